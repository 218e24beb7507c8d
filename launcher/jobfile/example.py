"""The example job, which is installed with mslaunch and written out by `mslaunch init --example`."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import mslaunch
from mslaunch.launcher.backends.kit import OPENCV
from mslaunch.launcher.backends.shipped.boot import version_of
from mslaunch.launcher.errors import LaunchError

_EXAMPLE = Path(mslaunch.__path__[0], "example")
_NEW_FOLDER = "Name a new folder: `mslaunch init --example FOLDER`."


def write_example(folder: Path) -> Path:
    """Copy the example into `folder`, and return its job file. If anything is in the way, nothing is written."""
    if not _EXAMPLE.is_dir():
        raise LaunchError("This copy of mslaunch is for a job's nodes, and has no example. Run this where you submit.")
    if folder.suffix == ".py" or (os.path.lexists(folder) and not folder.is_dir()):
        raise LaunchError(f"{folder} is not a folder, and the example brings its own script. {_NEW_FOLDER}")
    taken = [str(folder / name) for name in ("job.yaml", "train.py", "photos") if os.path.lexists(folder / name)]
    if taken:
        raise LaunchError(f"The example would replace {', '.join(taken)}, so nothing was written. {_NEW_FOLDER}")
    photos = [file.relative_to(_EXAMPLE) for file in (_EXAMPLE / "photos").rglob("*") if file.is_file()]
    ignore_file = [] if os.path.lexists(folder / ".gitignore") else [Path(".gitignore")]
    # The job file comes last, so that a copy that was cut short cannot be submitted.
    for name in (*photos, *ignore_file, Path("train.py"), Path("job.yaml")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_EXAMPLE / name, folder / name)  # It copies no mode, since an installed file may be read-only.
    return folder / "job.yaml"


def command_for_opencv() -> str:
    """The command that installs OpenCV, which a wheel leaves to an extra. Empty if any flavour of it is there."""
    if find_spec("cv2"):
        return ""
    # The newest OpenCV would bring NumPy 2, which breaks a MindSpore that was installed with NumPy 1.
    numpy = ["numpy<2"] if version_of("numpy").startswith("1.") else []
    return shlex.join([sys.executable, "-m", "pip", "install", OPENCV, *numpy])
