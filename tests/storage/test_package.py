"""What the package exports and loads."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mslaunch import storage
from mslaunch.extras import built_extension
from mslaunch.storage.base import urls

PACKAGE = Path(storage.__file__).parent
LOCAL_CALLS = """
import sys, threading
from mslaunch import storage
from mslaunch.storage.files import span_reader
path = sys.argv[1] + "/a"
with storage.open(path, "w") as file:
    file.write("text")
assert storage.exists(path) and storage.open(path).read() == "text"
assert span_reader.read([span_reader.locate_file(path)]) == [b"text"]
assert len(storage.ls(sys.argv[1])) == len(storage.ls(sys.argv[1], recursive=True)) == len(storage.remove(path))
print(threading.active_count())
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler at install time")
def test_each_extension_loads_under_the_name_that_the_code_asks_for():
    code = "".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    names = [f"mslaunch.storage.{source.parent.name}.{source.stem}" for source in PACKAGE.rglob("*.c")]
    assert names
    for name in names:
        assert built_extension(name), name
        assert f'built_extension("{name}")' in code


def test_local_calls_start_no_event_loop(tmp_path):
    assert subprocess.check_output([sys.executable, "-c", LOCAL_CALLS, tmp_path], text=True, timeout=60) == "1\n"


def test_results_and_errors_are_of_the_exported_types(tmp_path):
    (tmp_path / "a").write_text("text")
    report = storage.copy(tmp_path / "a", tmp_path / "b")
    assert (type(report), type(report.copied[0])) == (storage.CopyReport, storage.Copied)
    assert type(storage.ls(tmp_path)[0]) is storage.Entry
    assert storage.mox.file.exists(tmp_path / "b")
    for name in ("BarrierTimeout", "Changed", "CopyFailed", "Corrupt"):
        assert issubclass(getattr(storage, name), storage.StorageError)


def test_a_path_is_within_itself_and_its_parents_only():
    folders = ["/data/train", "/data", "/", "/data/tr", "/data/train/a", ""]
    assert [urls.within("/data/train", folder) for folder in folders] == [True, True, True, False, False, False]
