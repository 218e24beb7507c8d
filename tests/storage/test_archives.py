import gzip
import io
import os
import stat
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from mslaunch import storage
from mslaunch.storage.cache import directory
from mslaunch.storage.errors import Corrupt, Refused, WontFit
from mslaunch.storage.mounts.archives import unpack
from support.trees import noise, read_tree

TREE = {"cat/1.jpg": noise(3000), "cat/2.jpg": b"", "cat.txt": b"notes", "dog/": None, "猫/a/b": b"deep"}


def tar_of(rows, compression=""):
    """A row's content is bytes, None for a folder, or a member type and a link's target."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=f"w:{compression}", format=tarfile.GNU_FORMAT) as archive:
        for name, content in rows.items() if isinstance(rows, dict) else rows:
            info = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                info.size = len(content)
            else:
                info.type, info.linkname = content or (tarfile.DIRTYPE, "")
            archive.addfile(info, io.BytesIO(content) if info.isreg() else None)
    return file.getvalue()


def zip_of(tree, system=3):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in tree.items():
            info = zipfile.ZipInfo(name)
            info.create_system = system
            if isinstance(content, tuple):
                info.external_attr, content = (stat.S_IFLNK | 0o777) << 16, content[1]
            archive.writestr(info, content or b"", zipfile.ZIP_DEFLATED)
    return file.getvalue()


@pytest.fixture
def unpacked(tmp_path):
    def unpack(data, name="data.tar"):
        (tmp_path / name).write_bytes(data)
        with storage.mount(tmp_path / name) as mounted:
            assert not any(path.is_symlink() for path in mounted.folder.rglob("*"))
            return read_tree(mounted.folder)

    return unpack


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.zip", zip_of(TREE)),
        ("WINDOWS.ZIP", zip_of({key.replace("/", "\\"): data for key, data in TREE.items()}, system=0)),
        ("a.tar", tar_of({".": None, **{f"./{key}": data for key, data in TREE.items()}})),
        ("a.tgz", tar_of(TREE, "gz")),
        ("a.tar.bz2", tar_of(TREE, "bz2")),
        ("a.tar.xz", tar_of(TREE, "xz")),
        ("misnamed.tar.gz", zip_of(TREE)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_format_gives_the_same_folder(unpacked, name, data):
    assert unpacked(data, name) == TREE


def test_a_zip_name_of_no_stated_encoding_keeps_its_bytes(unpacked):
    assert unpacked(zip_of({"XYZ/a": b"1"}).replace(b"XYZ", "猫".encode()), "mac.zip") == {"猫/a": b"1"}


def test_a_checkpoint_called_tar_stays_whole(unpacked):
    assert unpacked(zip_of(TREE), "model.pth.tar") == {"model.pth.tar": zip_of(TREE)}


def test_it_is_fetched_and_unpacked_once_until_it_changes_or_is_evicted(obs, caplog):
    caplog.set_level("INFO")

    def read(_=None):
        with storage.mount(obs.url("a.zip")) as mounted:
            assert (mounted.mode, mounted.snapshot.total_size) == ("unpacked", 3009)
            assert list(mounted.snapshot.keys) == sorted(key for key in read_tree(mounted.folder) if key != "dog/")
            return read_tree(mounted.folder)

    obs.put("a.zip", zip_of(TREE))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, range(4))) == [TREE] * 4
    assert (len(obs.reads()), caplog.text.count("Unpacking")) == (1, 1)
    next(path for path in directory.settings.cache_folder().rglob("*") if path.stat().st_size == 3000).unlink()
    assert (read(), len(obs.reads())) == (TREE, 1)
    obs.put("a.zip", zip_of(changed := {**TREE, "cat.txt": b"other"}))
    assert read() == changed


def test_links_inside_become_files_and_a_later_member_wins(unpacked):
    rows = [("d/soft", (tarfile.SYMTYPE, "../a")), ("a", b"old"), ("hard", (tarfile.LNKTYPE, "a")), ("a", b"new")]
    assert unpacked(tar_of(rows)) == {"a": b"new", "hard": b"old", "d/soft": b"new"}
    assert unpacked(zip_of({"a": b"1", "b": (tarfile.SYMTYPE, "a")})) == {"a": b"1", "b": b"1"}


@pytest.mark.parametrize("pack", [tar_of, zip_of])
def test_nothing_outside_is_written_or_shown(unpacked, tmp_path, pack):
    (outside := tmp_path / "outside").mkdir()
    (outside / "private").write_text("private")
    climb = os.path.relpath(outside, directory.settings.cache_folder() / "mounts/any/files")
    for tree in (
        {f"{climb}/new": b"x"},
        {f"{outside}/new": b"x"},
        {"link": (tarfile.SYMTYPE, str(outside)), "link/new": b"x"},
        {"link": (tarfile.SYMTYPE, f"{climb}/private")},
        {"link": (tarfile.LNKTYPE, f"{outside}/private")},
        {"a": (tarfile.SYMTYPE, "b"), "b": (tarfile.SYMTYPE, "a")},
        {"a/b": b"", "a": b""},
        {"a/" * 200 + "b": b""},
        {"a" * 300: b""},
        {},
    ):
        with pytest.raises((Refused, Corrupt), match=r"data\.tar"):
            unpacked(pack(tree))
    assert read_tree(outside) == {"private": b"private"}


def test_a_device_is_refused(unpacked):
    with pytest.raises(Refused, match="device"):
        unpacked(tar_of({"a": (tarfile.FIFOTYPE, "")}))


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :]


DAMAGED = {
    "cut in a file": tar_of(TREE)[:2000],
    "cut between files": tar_of(TREE)[:3584],
    "damaged header": flip(tar_of(TREE), 3590),
    "zeroed header": tar_of(TREE)[:3584] + bytes(512) + tar_of(TREE)[4096:],
    "gzip checksum": flip(tar_of(TREE, "gz"), 1500),
    "cut gzip": tar_of(TREE, "gz")[:-4],
    "cut zip": zip_of(TREE)[:-30],
    "zip checksum": flip(zip_of(TREE), 1500),
    "huge header": gzip.compress(tar_of({"a" * 2_000_000: b""})),
    "a web page": b"<html>Please log in</html>",
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_damage_is_an_error_every_time_and_never_fewer_files(unpacked, damage):
    for _ in range(2):
        with pytest.raises(Corrupt, match=r"data\.tar"):
            unpacked(DAMAGED[damage])


def test_a_bomb_is_refused_before_it_is_written(unpacked, monkeypatch):
    header = tarfile.TarInfo("zeros")
    header.size = 10**9
    with pytest.raises(Refused, match="200 times"):
        unpacked(gzip.compress(header.tobuf() + bytes(10**6)))
    assert directory.current().usage().size == 0
    monkeypatch.setattr(unpack, "MOST_MEMBERS", 3)
    with pytest.raises(Refused, match="over 3 members"):
        unpacked(zip_of(TREE))


def test_the_cache_limit_holds(unpacked, monkeypatch):
    monkeypatch.setenv("MSLAUNCH_CACHE_SIZE", "100kB")
    with pytest.raises(WontFit, match="MSLAUNCH_CACHE_SIZE"):
        unpacked(zip_of({str(number): bytes(30_000) for number in range(9)}))
    assert directory.current().usage().size <= 100_000
