"""Lets scripts written for MindSpore, OpenI and ModelArts import what they expect. Nothing loads until they ask."""

import os
import sys

from mslaunch.launcher.compat.finder import CompatFinder

SITE_FOLDER = os.path.join(os.path.dirname(__file__), "site")
# In a kit, this folder beside the package holds c2net. It is off the path, so that an image's own copy comes first.
SPARE_FOLDER = "spare"


def activate() -> None:
    """Install the import hook in this process, and in the Python processes that it starts."""
    install()
    os.environ["PYTHONPATH"] = with_site_folder(os.environ.get("PYTHONPATH", ""))


def install() -> CompatFinder:
    """Put our finder first in this process, once."""
    for finder in sys.meta_path:
        if isinstance(finder, CompatFinder):
            return finder
    finder = CompatFinder(own_engine=os.environ.get("MSLAUNCH_ENGINE") != "mindspore")
    sys.meta_path.insert(0, finder)
    if "mindspore" in sys.modules:
        finder.adapt_mindspore()
    return finder


def with_site_folder(python_path: str) -> str:
    """A PYTHONPATH under which every new interpreter activates itself."""
    others = [entry for entry in python_path.split(os.pathsep) if entry and entry != SITE_FOLDER]
    return os.pathsep.join([SITE_FOLDER, *others])
