import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mslaunch import storage
from mslaunch.storage.base.locks import Locks
from mslaunch.storage.base.spans import Span, Version
from mslaunch.storage.errors import Changed, StorageError
from mslaunch.storage.files import operations
from mslaunch.storage.files.span_reader import locate_file, read
from mslaunch.storage.mounts.mount import environment_for
from mslaunch.storage.snapshots import mount_table
from mslaunch.storage.snapshots.take import snapshot
from support.obs import Stored
from support.trees import read_tree, write_tree

SAMPLE = Path(__file__).with_name("snapshot-v1.bin")
keys = st.lists(st.sampled_from(["a", "a-", "a0", "é", ""]), min_size=1, max_size=4).map("/".join)


def test_a_stored_snapshot_of_version_1_opens():
    listed = operations.load_snapshot(SAMPLE)
    assert (list(listed.keys), listed.folders) == (["cat/1.jpg", "猫/2.jpg"], ["cat", "empty", "猫"])
    assert listed.spans([1]) == [Span("s3://data/train/猫/2.jpg", version=Version(5_000_000_000, "beef-2"))]


def test_a_damaged_or_newer_snapshot_is_refused(tmp_path):
    sample = SAMPLE.read_bytes()
    for data, message in [
        (b"", "cut short"),
        (sample[:-9], "cut short"),
        (sample.replace(b'n": 1', b'n": 2'), "Upgrade"),
    ]:
        with pytest.raises(StorageError, match=message):
            operations.load_snapshot(write_tree(tmp_path, {"saved": data}) / "saved")


@settings(max_examples=25)
@given(st.sets(keys, min_size=1, max_size=25), st.integers(1, 5))
def test_a_listing_has_every_key_once_however_it_is_paged(obs, names, page_size):
    obs.objects, obs.page_size = {f"p/{name}": Stored(b"x", "e") for name in {*names, "z"}}, page_size
    obs.put("p0", b"")
    assert list(snapshot(obs.url("p")).keys) == sorted(name for name in {*names, "z"} if name and name[-1] != "/")


def test_large_folders_are_listed_in_parallel(obs):
    obs.objects = {f"p/{folder}/{number}": Stored(b"", "e") for folder in range(4) for number in range(30)}
    obs.page_size, all_four = 30, threading.Barrier(4, timeout=60)

    def meet(request):
        if len(request.query.get("prefix", "")) > 2:
            all_four.wait()

    obs.before = meet
    assert len(snapshot(obs.url("p"))) == 120
    assert not all_four.broken and len([r for r in obs.listings() if len(r.query.get("prefix", "")) > 2]) == 4


def test_ranks_that_ask_at_once_share_one_paged_listing(obs, monkeypatch):
    obs.objects = {f"p/{number // 16:04}/{number}": Stored(b"", "e") for number in range(16_000)}
    storage.exists(obs.url())
    obs.requests.clear()
    all_ranks, hold = threading.Barrier(8, timeout=60), Locks.hold

    def hold_once_all_have_asked(locks, name, what, **options):
        if what.startswith("the listing of"):
            all_ranks.wait()
        return hold(locks, name, what, **options)

    with monkeypatch.context() as patches, ThreadPoolExecutor(8) as ranks:
        patches.setattr(Locks, "hold", hold_once_all_have_asked)
        assert list(map(len, ranks.map(snapshot, [obs.url("p")] * 8))) == [16_000] * 8
    assert len(obs.requests) == 16
    obs.put("p/new", b"")
    assert len(snapshot(obs.url("p"))) == 16_001


def test_a_local_folder_is_listed_through_links_with_no_stat_per_file(tmp_path, monkeypatch):
    write_tree(tmp_path, {"real/gbk\udcc4": b"1", "real/鸟": b"22", "data/own": b"333"})
    (tmp_path / "data/linked").symlink_to(tmp_path / "real")
    (tmp_path / "real/loop").symlink_to(tmp_path / "data")
    stated, stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: stated.append(path) or stat(path, **options))
    listed = snapshot(tmp_path / "data")
    monkeypatch.setattr(os, "stat", stat)
    assert all(map(os.path.isdir, stated))
    assert (list(listed.keys), listed.folders) == (["linked/gbk\udcc4", "linked/鸟", "own"], ["linked"])
    assert (listed.total_size, listed.find("linked/鸟")) == (6, 1)


def test_a_mounted_dataset_is_read_by_its_snapshot_with_no_request(obs, monkeypatch, tmp_path):
    for key in ("train/cat/1", "train/dog/", "train2/x", "val/2"):
        obs.put(f"p/{key}", key.encode())
    with storage.mount(obs.url("p"), mode="copy") as mounted:
        (tmp_path / "seen").symlink_to(mounted.folder)
        monkeypatch.setenv(mount_table.VARIABLE, environment_for({tmp_path / "seen": mounted})[mount_table.VARIABLE])
        obs.put("p/train/cat/later", b"")
        obs.requests.clear()
        for place in (tmp_path / "seen", mounted.folder, obs.url("p")):
            listed = pickle.loads(pickle.dumps(snapshot(f"{place}/train")))
            assert (listed.url, list(listed.keys), listed.folders) == (f"{place}/train", ["cat/1"], ["cat", "dog"])
            assert read([*listed.spans([0]), locate_file(f"{place}/val/2")]) == [b"train/cat/1", b"val/2"]
        assert obs.requests == []
        operations.save_snapshot(listed, tmp_path / "part")
        assert operations.load_snapshot(tmp_path / "part").spans([0]) == listed.spans([0])


def test_a_mount_shows_the_snapshot_that_it_is_given(obs):
    obs.put("p/a", b"a")
    operations.save_snapshot(snapshot(obs.url("p")), obs.url("saved"))
    obs.put("p/later", b"")
    with storage.mount(obs.url("p"), mode="copy", snapshot=operations.load_snapshot(obs.url("saved"))) as mounted:
        assert read_tree(mounted.folder) == {"a": b"a"}
    obs.put("q/a", b"a")
    listed = snapshot(obs.url("q"))
    obs.put("q/a", b"b")
    with pytest.raises(Changed, match="q/a"), storage.mount(obs.url("q"), mode="copy", snapshot=listed):
        pass


def test_local_paths_load_no_heavy_library(tmp_path):
    script = """
import sys
from mslaunch import storage
from mslaunch.storage.files import span_reader
from mslaunch.storage.snapshots import take
storage.copy(sys.argv[1] + "/in", sys.argv[1] + "/out")
with storage.mount(sys.argv[1] + "/out") as mounted:
    assert span_reader.read(take.snapshot(mounted).spans([0])) == [b"a"]
print(sorted({"boto3", "botocore", "pycurl", "rich", "fsspec", "numpy"} & set(sys.modules)))
"""
    write_tree(tmp_path, {"in/a": b"a"})
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "[]\n"
