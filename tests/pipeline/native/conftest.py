import functools
from importlib.util import find_spec

import numpy as np
import pytest
from native.samples import jpegs_of
from PIL import Image

from mslaunch.pipeline.native import extension


@pytest.fixture
def built(monkeypatch):
    if not find_spec("mslaunch.pipeline.native._images"):
        pytest.skip("needs the extension: install a C compiler and libjpeg-turbo's headers, then mslaunch again")
    monkeypatch.delenv(extension.SETTING, raising=False)
    return extension.load()


@pytest.fixture(params=["on", "off"])
def either_path(request, monkeypatch):
    if request.param == "on":
        request.getfixturevalue("built")
    monkeypatch.setenv(extension.SETTING, request.param)
    monkeypatch.setattr(extension, "loops", functools.cache(extension.loops.__wrapped__))


@pytest.fixture(scope="session")
def photo(photo_files):
    """In colour, with sides that are no multiple of a block's."""
    (file,) = [file for file in photo_files if file.stem == "astronaut"]
    return np.array(Image.open(file).resize((203, 157)))


@pytest.fixture(scope="session")
def jpegs(photo):
    return jpegs_of(photo)
