"""A cache entry that is damaged on disk, and a local file that changes after its snapshot, are noticed."""

import io
import os
import random
import zipfile
from pathlib import Path

import pytest

from mslaunch import storage
from mslaunch.storage.base.spans import Span
from mslaunch.storage.cache import directory
from mslaunch.storage.errors import Changed, Corrupt
from mslaunch.storage.files import operations
from mslaunch.storage.files.span_reader import locate_file, read
from mslaunch.storage.mounts.mount import snapshot_of_dataset
from mslaunch.storage.snapshots import local_versions
from mslaunch.storage.snapshots.take import snapshot
from support.fuse import needs_fuse
from support.trees import MIB, noise, read_tree, write_tree

TREE = {"cat/1": noise(100, 1), "cat/2": noise(300_000, 2), "dog/3": noise(5000, 3)}


def entries(size=None):
    found = Path(os.environ["MSLAUNCH_CACHE_DIR"]).glob("objects-v1/*/*")
    return [path for path in found if size in (None, path.stat().st_size)]


def rot(*paths, at=50):
    """Flip a bit as a failing disk would, leaving size and times as they were."""
    assert paths
    for path in paths:
        status = path.stat()
        path.chmod(0o644)
        data = bytearray(path.read_bytes())
        data[at] ^= 1
        path.write_bytes(data)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def edit(path):
    """Other bytes of the same size. The clock of a file system may not have moved since the file was made."""
    later = path.stat().st_mtime_ns + 10**9
    path.write_bytes(bytes(path.stat().st_size))
    os.utime(path, ns=(later, later))


def zipped(tree):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for key, data in tree.items():
            archive.writestr(key, data)
    return file.getvalue()


def images(folder):
    import mslaunch.pipeline as ds

    rows = ds.ImageFolderDataset(str(folder), shuffle=False).create_tuple_iterator(num_epochs=1, output_numpy=True)
    return [image.tobytes() for image, _ in rows]


@pytest.fixture
def url(obs):
    for key, data in TREE.items():
        obs.put(f"set/{key}", data)
    obs.put("set.zip", zipped(TREE))
    return obs.url("set")


@pytest.fixture(params=["native", "plain"])
def folder(request, tmp_path, monkeypatch):
    if request.param == "plain":
        monkeypatch.setattr(local_versions, "built_extension", lambda module: None)
    return write_tree(tmp_path / "set", TREE)


def announce(mounted, monkeypatch):
    for name, value in mounted.environment.items():
        monkeypatch.setenv(name, value)


def test_a_pipeline_fetches_a_damaged_entry_again_and_no_other(url, obs):
    assert images(url) == images(url) == list(TREE.values())
    rot(*entries(5000))
    obs.requests.clear()
    assert images(url) == images(url) == list(TREE.values())
    assert [request.key for request in obs.reads()] == ["set/dog/3"]
    assert directory.current().recorded_size() == directory.current().usage().size


@pytest.mark.parametrize("size", [3000, 300_000, 6 * MIB + 1, 9 * MIB])
@pytest.mark.parametrize("read_before", [False, True])
def test_a_range_is_right_wherever_the_damage_is(tls_obs, size, read_before):
    data, rng = noise(size), random.Random(size)
    tls_obs.put("big", data)
    whole = locate_file(tls_obs.url("big"))
    read([whole])
    for at in (0, size - 1, rng.randrange(size)):
        start = max(0, at - rng.randrange(9000))
        span = whole._replace(offset=start, length=min(at + 1 + rng.randrange(9000), size) - start)
        if read_before:
            tls_obs.requests.clear()
            assert read([span]) == [data[start : start + span.length]] and not tls_obs.reads()
        rot(*entries(size), at=at)
        assert read([span]) == [data[start : start + span.length]]
        assert read([whole]) == [data]


def test_damaged_blocks_and_their_stored_checksums_give_no_wrong_range(tls_obs):
    data = noise(9 * MIB)
    tls_obs.put("big", data)
    span = locate_file(tls_obs.url("big"))._replace(offset=4 * MIB - 100, length=200)
    for damaged in (lambda: entries(4 * MIB), lambda: entries(4 * 1025)):
        assert read([span]) == read([span]) == [data[4 * MIB - 100 : 4 * MIB + 100]]
        rot(*damaged(), at=4)
        directory._open.cache_clear()  # as in a new process
        assert read([span]) == [data[4 * MIB - 100 : 4 * MIB + 100]]


@pytest.mark.parametrize(
    ("suffix", "mode"), [("", "copy"), (".zip", "copy"), pytest.param("", "fuse", marks=needs_fuse)]
)
def test_a_mount_replaces_damaged_entries(url, suffix, mode):
    for _ in range(2):
        with storage.mount(url + suffix, mode=mode) as mounted:
            assert read_tree(mounted.folder) == TREE
            assert mounted.differences() == ([], [], [])
        rot(*entries(300_000), *entries(100))
    rot(*entries(), at=1)  # with an archive's list of files, and the archive
    with storage.mount(url + suffix, mode=mode) as mounted:
        assert read_tree(mounted.folder) == TREE


@pytest.mark.parametrize("suffix", ["", ".zip"])
def test_damage_during_a_mount_is_an_error(url, suffix, monkeypatch):
    with storage.mount(url + suffix, mode="copy") as mounted:
        announce(mounted, monkeypatch)
        assert images(mounted.folder) == list(TREE.values())
        rot(mounted.folder / "cat/2")
        (mounted.folder / "dog/3").chmod(0o644)
        (mounted.folder / "dog/3").write_bytes(bytes(5000))
        with pytest.raises(Corrupt, match="cat/2"):
            read(snapshot(mounted).spans([1]))
        with pytest.raises(Changed, match="dog/3"):
            read([Span(f"{mounted.folder}/dog/3", 10, 10)])
        assert mounted.differences() == (["cat/2", "dog/3"], [], [])


def test_entries_from_before_checksums_are_not_trusted(url):
    images(url)
    rot(*entries())
    for path in entries():
        os.utime(path, (0, 946_684_800))  # the time that every entry had then
    assert images(url) == list(TREE.values())


def test_a_changed_local_file_is_an_error_on_every_path(folder, tmp_path, monkeypatch):
    operations.save_snapshot(snapshot_of_dataset(folder), tmp_path / "saved")
    with storage.mount(folder, snapshot=operations.load_snapshot(tmp_path / "saved")) as mounted:
        announce(mounted, monkeypatch)
        assert images(folder) == list(TREE.values()) and mounted.differences() == ([], [], [])
        path = folder / "cat/2"
        with storage.open(path, "rb") as opened:
            edit(path)
            attempts = [
                lambda: opened.read(10),
                lambda: images(folder),
                lambda: read([Span(str(path))]),
                lambda: read([Span(str(path), 5, 5)]),
                lambda: locate_file(path),
                lambda: storage.open(path, "rb"),
            ]
            for attempt in attempts:
                with pytest.raises(Exception, match="cat/2 was changed after it was listed"):
                    attempt()
        (folder / "dog/3").rename(folder / "dog/4")
        with pytest.raises(Changed, match="dog/3 was removed"):
            read(mounted.snapshot.spans([2]))
        assert read(mounted.snapshot.spans([0])) == [TREE["cat/1"]]
        assert mounted.differences() == (["cat/2"], ["dog/3"], ["dog/4"])


@needs_fuse
def test_a_changed_local_file_is_an_error_through_fuse(tmp_path):
    with storage.mount(write_tree(tmp_path / "set", TREE), tmp_path / "view", mode="fuse") as mounted:
        edit(tmp_path / "set/cat/2")
        assert (mounted.folder / "cat/1").read_bytes() == TREE["cat/1"]
        with pytest.raises(OSError, match="Input/output"):
            (mounted.folder / "cat/2").read_bytes()


@pytest.mark.parametrize("name", ["set.zip", "model.ckpt"])
def test_a_dataset_of_one_local_file_must_be_the_snapshots(tmp_path, name, monkeypatch):
    path = write_tree(tmp_path / "in", {name: zipped(TREE), "neighbour": b""}) / name
    listed = snapshot_of_dataset(path)
    with storage.mount(path, snapshot=listed) as mounted:
        announce(mounted, monkeypatch)
        assert read(snapshot(mounted).spans([0])) == [TREE["cat/1"] if name == "set.zip" else path.read_bytes()]
        assert mounted.differences() == ([], [], [])
    edit(path)
    with pytest.raises(Changed, match=name), storage.mount(path, snapshot=listed):
        pass


def test_a_local_snapshot_without_versions_still_mounts(folder, tmp_path, monkeypatch):
    """Jobs once stored the plain listing, which has neither sizes nor times."""
    operations.save_snapshot(snapshot(folder), tmp_path / "saved")
    with storage.mount(folder, snapshot=operations.load_snapshot(tmp_path / "saved")) as mounted:
        announce(mounted, monkeypatch)
        assert images(folder) == list(TREE.values())
        (folder / "dog/3").unlink()
        assert mounted.differences() == ([], ["dog/3"], [])


def test_a_changed_image_is_an_error_where_the_kernel_opens_it(photo_files, tmp_path, monkeypatch):
    import mslaunch.pipeline as ds
    from mslaunch.pipeline import vision

    folder = write_tree(tmp_path / "set", {"cat/1.jpg": photo_files[0].read_bytes()})
    with storage.mount(folder) as mounted:
        announce(mounted, monkeypatch)
        (folder / "cat/1.jpg").write_bytes(photo_files[1].read_bytes())
        data = ds.ImageFolderDataset(str(folder)).map([vision.Decode(), vision.Resize((8, 8))], "image").batch(1)
        with pytest.raises(Changed, match="cat/1"):
            list(data.create_tuple_iterator(num_epochs=1, output_numpy=True))


def test_a_mindrecord_file_that_changes_while_it_is_read_is_an_error(tmp_path, monkeypatch):
    import mslaunch.pipeline as ds
    from mslaunch.pipeline.mindrecord import FileWriter

    path = write_tree(tmp_path / "set", {"notes": b""}) / "rows.mindrecord"
    writer = FileWriter(str(path))
    writer.add_schema({"data": {"type": "bytes"}}, "rows")
    writer.write_raw_data([{"data": b"old bytes"}])
    writer.commit()
    with storage.mount(path.parent) as mounted:
        announce(mounted, monkeypatch)
        data = ds.MindDataset(str(path))
        assert len(list(data.create_tuple_iterator(num_epochs=1, output_numpy=True))) == 1
        path.write_bytes(path.read_bytes().replace(b"old bytes", b"new bytes"))
        with pytest.raises(Changed, match="rows"):
            list(data.create_tuple_iterator(num_epochs=1, output_numpy=True))
