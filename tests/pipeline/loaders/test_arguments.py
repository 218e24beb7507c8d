"""A loader's arguments are visible to scripts, to `help()` and to type checkers."""

import inspect
import pydoc
import re
import subprocess
import sys

import pytest

import mslaunch.pipeline as ds
from loaders.miniatures import picture, write
from support.type_checkers import assert_finds_the_mistakes


@pytest.fixture
def photos(tmp_path):
    write(tmp_path, [picture("cat/a.jpg"), picture("dog/b.jpg")])
    return tmp_path


def test_arguments_are_attributes_and_hide_no_method(photos):
    data = ds.ImageFolderDataset(photos, 1, shuffle=False, extensions=[".jpg"])
    assert (data.dataset_dir, data.num_samples, data.extensions, data.decode) == (photos, 1, [".jpg"], False)
    assert (data.num_shards, data.shard_id) == (1, 0)
    assert data.shuffle(2).get_dataset_size() == 1
    assert ds.FakeImageDataset(2, (4, 4, 3), num_classes=3).num_classes() is None


def test_a_subclass_with_other_arguments_is_sampled_by_those_that_it_passes_on(photos):
    class Photos(ds.ImageFolderDataset):
        def __init__(self, num_samples):
            super().__init__(photos, num_samples=num_samples - 4)

    assert Photos(5).get_dataset_size() == 1


def test_a_misspelt_argument_names_the_loader(photos):
    with pytest.raises(TypeError, match=r"ImageFolderDataset.*'shufle'" if sys.version_info >= (3, 10) else "'shufle'"):
        ds.ImageFolderDataset(photos, shufle=True)


def test_help_explains_the_shared_arguments_that_a_loader_takes():
    assert "num_shards: How many ranks" in pydoc.render_doc(ds.MnistDataset, renderer=pydoc.plaintext)
    assert "decode:" not in inspect.getdoc(ds.MnistDataset.__init__)


def test_writing_records_does_not_load_the_converters():
    script = "import sys; from mslaunch.pipeline.mindrecord import FileWriter; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "mslaunch.pipeline.formats.mindrecord.writer" in loaded
    assert [name for name in loaded if re.search(r"pipeline\.(loaders|datasets)|^cv2", name)] == []


@pytest.mark.slow
@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_a_type_checker_finds_a_misspelt_argument_or_method_of_every_loader(checker, tmp_path):
    lines = ["from typing import Any", "import mslaunch.pipeline as ds", "x: Any = None"]
    for name in ds.__all__:
        loader = getattr(ds, name)
        if inspect.isclass(loader) and issubclass(loader, ds.MappableDataset) and loader is not ds.MappableDataset:
            required = ", ".join("x" for p in inspect.signature(loader).parameters.values() if p.default is p.empty)
            lines += [f"ds.{name}({required}).batch(4)", f"ds.{name}({required}).num_shards"]
            lines += [f"ds.{name}({required}).bach(4)  # wrong"]
            lines += [f"ds.{name}({', '.join(filter(None, [required, 'shufle=True']))})  # wrong"]
    assert len(lines) > 200
    assert_finds_the_mistakes(checker, sys.executable, tmp_path, "\n".join(lines))
