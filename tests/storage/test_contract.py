"""What every store does alike, through the public calls."""

import hashlib
import io
import os
import zipfile

import pytest

from mslaunch import storage
from mslaunch.storage.errors import IsFolder, Refused
from mslaunch.storage.files import operations
from mslaunch.storage.files.span_reader import locate_file, read, start_reading
from mslaunch.storage.objects.retry import retried, run
from mslaunch.storage.snapshots.take import snapshot
from mslaunch.storage.stores.registry import locate
from support.trees import MIB, noise, read_tree, write_tree

ODD_NAMES = [
    "a b",
    "数据.txt",
    "a+b",
    "100%",
    "a%20b",
    "#1",
    "*",
    "q?.txt",
    "img[1].txt",
    "img1.txt",
    "a&b<c>'\"",
    "~x=;",
]
DATASET = {"cat/1.jpg": b"one", "cat/2.jpg": b"", "cat.txt": b"notes", "dog/": None, "eel/deep/3.jpg": b"three"}


def names(url, **options):
    return [entry.key for entry in storage.ls(url, **options)]


@pytest.fixture
def dataset(root, tmp_path):
    storage.copy(write_tree(tmp_path / "dataset", DATASET), root)
    return root


def test_a_folder_comes_back_with_its_odd_names_and_empty_folders(root, tmp_path):
    tree = {**DATASET, **{f"odd {name}/{name}": name.encode() for name in ODD_NAMES}}
    report = storage.copy(write_tree(tmp_path / "in", tree), f"{root}/first")
    storage.copy(f"{root}/first", f"{root}/second")
    storage.copy(f"{root}/second", tmp_path / "out")

    assert read_tree(tmp_path / "out") == tree
    expected = [(key, len(data), hashlib.md5(data).hexdigest(), True) for key, data in tree.items() if data is not None]
    assert report.copied == sorted(expected)


def test_a_large_file_comes_back_verified_and_is_then_skipped_in_every_direction(root, tmp_path):
    write_tree(tmp_path / "in", {"big": noise(9 * MIB)})
    hops = [(tmp_path / "in", f"{root}/a"), (f"{root}/a", f"{root}/b"), (f"{root}/b", tmp_path / "out")]
    copied = [storage.copy(*hop).copied for hop in hops]

    assert (tmp_path / "out/big").read_bytes() == noise(9 * MIB)
    assert copied[0] == copied[1] == copied[2] and copied[0][0].verified
    assert [storage.copy(*hop).unchanged for hop in hops] == copied


def test_a_change_that_keeps_size_and_time_is_copied(dataset, tmp_path):
    storage.copy(dataset, tmp_path / "out")
    for folder in ("dataset", "out"):
        path = tmp_path / folder / "cat/1.jpg"
        before = path.stat()
        path.write_bytes(folder[:3].encode())
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert [file.key for file in storage.copy(tmp_path / "dataset", dataset).copied] == ["cat/1.jpg"]
    assert [file.key for file in storage.copy(dataset, tmp_path / "out").copied] == ["cat/1.jpg"]
    assert (tmp_path / "out/cat/1.jpg").read_bytes() == b"dat"


def test_listings_are_relative_and_in_byte_order(dataset):
    assert names(dataset) == ["cat.txt", "cat/", "dog/", "eel/"]
    assert names(dataset, recursive=True) == sorted(DATASET)
    assert names(f"{dataset}/dog") == names(f"{dataset}/dog", recursive=True) == []
    assert [entry[:2] for entry in storage.ls(f"{dataset}/cat.txt")] == [("cat.txt", 5)]


def test_a_name_is_never_taken_for_the_start_of_a_longer_one(dataset):
    found = [storage.exists(f"{dataset}/{name}") for name in ("cat", "dog/", "cat.txt", "ca", "cat.txt/", "cat/1")]
    assert found == [True, True, True, False, False, False]
    storage.remove(f"{dataset}/cat", recursive=True)
    assert names(dataset, recursive=True) == ["cat.txt", "dog/", "eel/deep/3.jpg"]


def test_patterns_in_a_name_match_nothing_else(root):
    for name in ODD_NAMES:
        operations.write_bytes(f"{root}/{name}", name.encode())
    assert [operations.read_bytes(f"{root}/{name}").decode() for name in ODD_NAMES] == ODD_NAMES
    storage.remove(f"{root}/img[1].txt")
    storage.remove(f"{root}/*")
    assert names(root) == sorted(set(ODD_NAMES) - {"img[1].txt", "*"})
    storage.remove(root, recursive=True)
    assert not storage.exists(root)


@pytest.mark.parametrize("call", [storage.open, storage.ls, storage.remove, snapshot, locate_file])
def test_what_is_missing_is_named(dataset, call):
    with pytest.raises(FileNotFoundError, match=f"{dataset}/nowhere"):
        call(f"{dataset}/nowhere")


def test_a_folder_is_not_opened_or_removed_by_mistake(dataset):
    for call in (storage.open, storage.remove):
        with pytest.raises(IsFolder):
            call(f"{dataset}/cat")
    assert len(storage.remove(dataset, recursive=True, dry_run=True)) == len(DATASET)
    storage.remove(f"{dataset}/dog")
    assert names(dataset, recursive=True) == sorted(DATASET.keys() - {"dog/"})


def test_a_file_goes_to_a_name_or_into_a_folder(dataset):
    for destination in ("renamed", "new/", "eel"):
        storage.copy(f"{dataset}/cat.txt", f"{dataset}/{destination}")
    assert set(names(dataset, recursive=True)) - set(DATASET) == {"renamed", "new/cat.txt", "eel/cat.txt"}


def test_text_is_read_as_it_was_written(root):
    with storage.open(f"{root}/a.csv", "w", encoding="gbk") as file:
        print("猫\ndog", file=file)
    with storage.open(f"{root}/a.csv", encoding="gbk") as file:
        assert list(file) == ["猫\n", "dog\n"]


def test_a_stream_is_read_from_any_offset(root):
    data = noise(9 * MIB)
    with storage.open(f"{root}/big", "wb") as file:
        file.writelines(data[at : at + 700_001] for at in range(0, len(data), 700_001))
        assert not storage.exists(f"{root}/big")
    with storage.open(f"{root}/big", "rb") as file:
        assert (file.seek(-5, io.SEEK_END), file.read(9), file.read(1)) == (len(data) - 5, data[-5:], b"")
        file.seek(4 * MIB - 3)
        assert (file.read(6), file.tell()) == (data[4 * MIB - 3 : 4 * MIB + 3], 4 * MIB + 3)
        file.seek(0)
        assert file.read() == data


def test_libraries_can_use_the_file_objects(root):
    with storage.open(f"{root}/a.zip", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("inner", "text")
    with storage.open(f"{root}/a.zip", "rb") as file, zipfile.ZipFile(file) as archive:
        assert archive.read("inner") == b"text"


@pytest.mark.parametrize(("mode", "half"), [("w", "half"), ("wb", bytes(9 * MIB))], ids=["text", "multipart"])
def test_an_exception_while_writing_leaves_the_old_file(root, mode, half):
    operations.write_bytes(f"{root}/model", b"good")
    with pytest.raises(KeyboardInterrupt), storage.open(f"{root}/model", mode) as file:
        file.write(half)
        raise KeyboardInterrupt
    assert operations.read_bytes(f"{root}/model") == b"good"
    assert names(root) == ["model"]


@pytest.mark.parametrize("mode", ["w", "wb"])
def test_a_file_that_is_never_closed_is_not_stored_and_says_so(root, mode, caplog):
    storage.open(f"{root}/model", mode).write("half" if mode == "w" else b"half")
    assert not storage.exists(f"{root}/model")
    assert "never closed" in caplog.text


def test_mirroring_deletes_only_what_the_source_lacks(dataset, tmp_path):
    smaller = write_tree(tmp_path / "smaller", {"cat/1.jpg": b"one", "new": b"new"})
    planned = storage.copy(smaller, dataset, delete=True, dry_run=True)
    assert names(dataset, recursive=True) == sorted(DATASET)
    done = storage.copy(smaller, dataset, delete=True)
    assert names(dataset, recursive=True) == ["cat/1.jpg", "new"]
    assert (planned.deleted, [file.key for file in planned.copied]) == (done.deleted, ["new"])


def test_a_folder_that_mirroring_empties_is_kept(dataset, tmp_path):
    storage.copy(write_tree(tmp_path / "emptied", {"cat/": None, "new": b""}), dataset, delete=True)
    assert names(dataset, recursive=True) == ["cat/", "new"]


def test_swapped_or_overlapping_arguments_destroy_nothing(dataset, tmp_path):
    with pytest.raises(Refused, match="swapped"):
        storage.copy(write_tree(tmp_path / "empty", {}), dataset, delete=True)
    with pytest.raises(FileNotFoundError):
        storage.copy(tmp_path / "missing", dataset, delete=True)
    with pytest.raises(Refused, match="inside"):
        storage.copy(f"{dataset}/cat", dataset, delete=True)
    with pytest.raises(Refused, match="inside"):
        storage.copy(dataset, f"{dataset}/cat")
    with pytest.raises(Refused, match="is a file"):
        storage.copy(tmp_path / "dataset", f"{dataset}/cat.txt")
    with pytest.raises(OSError, match="both a file and a folder"):
        storage.copy(write_tree(tmp_path / "clash", {"cat": b"a file", "cat.txt/x": b""}), dataset, delete=True)
    assert not storage.copy(dataset, f"{dataset}/", delete=True).copied
    assert not storage.copy(f"{dataset}/cat.txt", dataset).copied
    storage.copy(dataset, tmp_path / "out")
    assert read_tree(tmp_path / "out") == DATASET


def test_a_snapshot_and_its_spans_are_the_same_everywhere(dataset, tmp_path):
    listed = snapshot(dataset)
    assert list(listed.keys) == ["cat.txt", "cat/1.jpg", "cat/2.jpg", "eel/deep/3.jpg"]
    assert (listed.folders, listed.total_size, listed.size(1)) == (["cat", "dog", "eel", "eel/deep"], 13, 3)
    assert [listed.find(key) for key in ("cat/2.jpg", "cat", "zebra")] == [2, None, None]
    assert listed.fingerprint() == snapshot(tmp_path / "dataset").fingerprint()
    assert listed.fingerprint() != snapshot(f"{dataset}/cat").fingerprint()
    assert start_reading(listed.spans([3, 0, 2, 3])).result() == [b"three", b"notes", b"", b"three"]


def test_a_span_past_the_end_names_file_and_offset(dataset):
    whole = locate_file(f"{dataset}/cat.txt")
    assert read([whole._replace(offset=1, length=3), whole._replace(offset=5)]) == [b"ote", b""]
    with pytest.raises(OSError, match=r"cat\.txt has 5 bytes.* offset 4"):
        read([whole._replace(offset=4, length=2)])


def test_a_mount_shows_the_dataset(dataset):
    with storage.mount(dataset, mode="copy") as mounted:
        assert read_tree(mounted.folder) == DATASET
    with storage.mount(f"{dataset}/cat.txt", mode="copy") as mounted:
        assert read_tree(mounted.folder) == {"cat.txt": b"notes"}


def test_the_verbs_of_a_store(root):
    store, folder = locate(root)

    def ask(verb, *arguments):
        return run(store, retried(store, verb, *arguments))

    for name in ("a", "ab/c"):
        ask(store.put, f"{folder}/{name}", b"data", hashlib.md5(b"data").digest())
    version, streamed = ask(store.stat, f"{folder}/a").version, []
    ask(store.stream, f"{folder}/a", version.etag, range(2, 4), streamed.append)
    assert (version.size, b"".join(streamed)) == (4, b"ta")
    assert ask(store.get, f"{folder}/a", version.etag, range(1, 3))[0] == b"at"
    page = ask(store.list_page, f"{folder}/a", "", True)
    assert ([entry.key for entry in page.entries], page.folders) == ([f"{folder}/a"], [f"{folder}/ab/"])
    ask(store.delete, [f"{folder}/a", f"{folder}/missing"])
    for name in ("a", "ab"):
        with pytest.raises(FileNotFoundError):
            ask(store.stat, f"{folder}/{name}")
