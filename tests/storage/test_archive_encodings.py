"""Archives whose names are not UTF-8, as Chinese Windows makes them."""

import io
import os
import tarfile
import zipfile

import pytest

from mslaunch import storage
from mslaunch.storage.errors import BadSetting

NAMES = ["猫/1.jpg", "診/2.jpg"]  # In GBK, the second byte of 診 is a backslash.


class WindowsName(zipfile.ZipInfo):
    def _encodeFilenameFlags(self):
        return self.filename.encode("gbk"), self.flag_bits


def make_archive(path):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for info in map(WindowsName, NAMES):
                info.create_system = 0
                archive.writestr(info, b"x")
    else:
        with tarfile.open(path, "w", format=tarfile.GNU_FORMAT, encoding="gbk") as archive:
            for info in map(tarfile.TarInfo, NAMES):
                archive.addfile(info, io.BytesIO())
    return path


@pytest.mark.parametrize("name", ["data.zip", "data.tar"])
def test_names_are_read_in_the_given_encoding_and_without_one_the_user_is_told(name, tmp_path, caplog):
    archive = make_archive(tmp_path / name)
    for _ in ("unpacked", "from the cache"):
        caplog.clear()
        with storage.mount(archive, encoding="GBK") as mounted:
            assert list(mounted.snapshot.keys) == NAMES and sorted(os.listdir(mounted)) == ["猫", "診"]
        assert "UTF-8" not in caplog.text
        with storage.mount(archive) as mounted:
            assert "猫".encode("gbk") in os.listdir(os.fsencode(mounted))
        assert "are not UTF-8" in caplog.text and "`encoding`" in caplog.text
    with pytest.raises(BadSetting, match="is not utf-8"), storage.mount(archive, encoding="utf-8"):
        pass


def test_names_that_are_marked_as_utf8_stay(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped, tarfile.open(tmp_path / "a.tar", "w") as tarred:
        zipped.writestr(NAMES[0], b"")
        tarred.addfile(tarfile.TarInfo(NAMES[0]))
    for name in ("a.zip", "a.tar"):
        with storage.mount(tmp_path / name, encoding="gbk") as mounted:
            assert list(mounted.snapshot.keys) == NAMES[:1]


@pytest.mark.parametrize(
    ("name", "encoding", "message"),
    [
        ("a.zip", "chinese-windows", "not an encoding"),
        ("a.zip", "utf-16", "not an encoding"),
        ("folder", "gbk", "is neither"),
    ],
)
def test_an_encoding_that_cannot_apply_is_refused(name, encoding, message, tmp_path):
    with pytest.raises(BadSetting, match=message), storage.mount(tmp_path / name, encoding=encoding):
        pass
