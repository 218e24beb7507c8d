"""The cache is bounded and shared, and survives whatever happens to its users."""

import contextlib
import os
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from mslaunch import storage
from mslaunch.storage.cache import directory
from mslaunch.storage.errors import Changed, WontFit
from mslaunch.storage.files.span_reader import locate_file, read, start_reading
from mslaunch.storage.snapshots.take import snapshot
from support.servers import running, wait_until
from support.trees import MIB, noise, read_tree, write_tree

READERS = """
import os, random, sys
from mslaunch.storage.files.span_reader import read
from mslaunch.storage.snapshots.take import snapshot

listed, share = snapshot(sys.argv[1]), int(sys.argv[2])
for rank in range(8):
    if not os.fork():
        order = list(range(rank % share, len(listed), share))
        for at in range(0, len(order), 8):
            for index, blob in zip(order[at:], read(listed.spans(order[at : at + 8]))):
                assert blob == random.Random(index).randbytes(listed.size(index))
        sys.exit()
assert [os.wait()[1] for _ in range(8)] == [0] * 8
"""
MOUNT = "import sys, time; from mslaunch import storage\nwith storage.mount(sys.argv[1], mode='copy'): time.sleep(600)"


def fill(obs, prefix, count, size):
    for number in range(count):
        obs.put(f"{prefix}/{number:04}", noise(size, number))
    return obs.url(prefix)


def read_all(url):
    listed = snapshot(url)
    return read(listed.spans(range(len(listed))))


def bytes_in_cache():
    """What is there at one moment: of the files seen, only those that outlast the walk."""
    paths = [f"{folder}/{name}" for folder, _, names in os.walk(os.environ["MSLAUNCH_CACHE_DIR"]) for name in names]
    sizes = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(path)
            sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def test_eight_readers_fetch_each_object_once(obs):
    subprocess.run([sys.executable, "-c", READERS, fill(obs, "p", 60, 2000), "1"], check=True)
    assert Counter(request.key for request in obs.reads()) == dict.fromkeys(obs.keys(), 1)
    assert not [request for request in obs.requests if request.method == "HEAD"]


def test_the_limit_holds_for_eight_readers_of_ten_times_as_much(obs, monkeypatch):
    monkeypatch.setenv("MSLAUNCH_CACHE_SIZE", "5MB")
    peak = 0
    with subprocess.Popen([sys.executable, "-c", READERS, fill(obs, "p", 200, 250_000), "8"]) as readers:
        while readers.poll() is None:
            peak = max(peak, bytes_in_cache())
    assert readers.returncode == 0
    assert 4_000_000 < max(peak, bytes_in_cache()) <= 5_000_000


def test_a_dataset_ten_times_the_cache_trains_to_the_end(obs, photo_files, monkeypatch):
    import mslaunch.pipeline as ds

    for copy in range(4):
        for path in photo_files:
            obs.put(f"p/{copy}/{path.name}", path.read_bytes())
    limit = sum(len(stored.data) for stored in obs.objects.values()) // 10
    monkeypatch.setenv("MSLAUNCH_CACHE_SIZE", str(limit))
    rows = ds.ImageFolderDataset(obs.url("p")).create_tuple_iterator(num_epochs=2, output_numpy=True)
    for _ in range(2):
        assert sorted(image.tobytes() for image, _ in rows) == sorted(map(obs.get, obs.keys()))
        assert 0 < bytes_in_cache() <= limit


def test_what_was_used_longest_ago_goes_first_and_local_files_never(obs, tmp_path, monkeypatch):
    monkeypatch.setenv("MSLAUNCH_CACHE_SIZE", "100KiB")
    mine = write_tree(Path(os.environ["MSLAUNCH_CACHE_DIR"], "mine"), {"a": noise(MIB)})
    for url in (mine, fill(obs, "old", 20, 4000), fill(obs, "new", 15, 4000)):
        read_all(url)
    obs.requests.clear()
    read_all(obs.url("new"))
    directory.current().prune()
    assert (obs.reads(), read_tree(mine)) == ([], {"a": noise(MIB)})


def test_a_large_object_is_cached_by_block(tls_obs):
    data = noise(20 * MIB)
    tls_obs.put("big", data)
    whole = locate_file(tls_obs.url("big"))
    offsets = [5 * MIB, 6 * MIB, 8 * MIB - 50, 5 * MIB]
    for _ in range(2):
        assert read([whole._replace(offset=at, length=100) for at in offsets]) == [
            data[at : at + 100] for at in offsets
        ]
    asked = {request.headers["range"] for request in tls_obs.reads()}
    assert asked == {f"bytes={at * MIB}-{(at + 4) * MIB - 1}" for at in (4, 8)} and len(tls_obs.reads()) == 2


def test_a_span_reads_its_own_version_or_fails(obs):
    obs.put("a", b"old")
    old = locate_file(obs.url("a"))
    read([old])
    obs.put("a", b"new")
    assert read([old, locate_file(obs.url("a"))]) == [b"old", b"new"]
    directory.current().prune()
    with pytest.raises(Changed, match="obs://data/a"):
        read([old])


def test_a_cancelled_read_holds_nobody_up(obs):
    spans, proceed = snapshot(fill(obs, "p", 3, 10)).spans(range(3)), threading.Event()
    obs.before = lambda request: proceed.wait(60) and None
    abandoned, wanted = start_reading(spans), start_reading(spans)
    wait_until(lambda: len(obs.reads()) == 3, "the requests")
    assert abandoned.cancel()
    proceed.set()
    assert wanted.result(60) == [noise(10, number) for number in range(3)]


def test_reading_works_without_a_writable_cache(obs, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MSLAUNCH_CACHE_DIR", str(write_tree(tmp_path, {"file": b""}) / "file/cache"))
    assert read_all(fill(obs, "p", 1, 10)) == [noise(10)]
    assert "cache cannot be written" in caplog.text


def test_a_killed_download_is_neither_served_nor_left_behind(obs):
    url = fill(obs, "p", 1, 9 * MIB)
    obs.before = lambda request: (503, {}, "") if f"={8 * MIB}-" in request.headers.get("range", "") else None
    with running([sys.executable, "-c", MOUNT, url]):
        wait_until(lambda: len(obs.reads()) > 3, "the download")
    obs.before = lambda request: None
    assert bytes_in_cache() > 9 * MIB
    assert read_all(url) == [noise(9 * MIB)]
    assert directory.current().usage() == (1, 9 * MIB, 0)


def test_a_mounted_copy_is_not_evicted_and_is_fetched_once(obs, monkeypatch):
    monkeypatch.setenv("MSLAUNCH_CACHE_SIZE", "100KiB")
    url = fill(obs, "p", 15, 4000)
    with storage.mount(url, mode="copy") as mounted:
        read_all(fill(obs, "other", 40, 4000))
        directory.current().prune()
        obs.requests.clear()
        with storage.mount(url, mode="copy") as again:
            assert list(read_tree(again.folder).values()) and read_tree(again.folder) == read_tree(mounted.folder)
        assert read_all(url) == [noise(4000, number) for number in range(15)]
        assert obs.reads() == []
    assert not mounted.folder.exists()
    assert directory.current().usage() == (15, 15 * 4096, 0)


def test_a_copy_that_will_not_fit_is_refused_before_any_download(obs, monkeypatch):
    monkeypatch.setenv("MSLAUNCH_CACHE_SIZE", "100KiB")
    with storage.mount(fill(obs, "first", 15, 4000), mode="copy"):
        obs.requests.clear()
        for count, message in ((30, r"limit is 102\.4 kB\."), (15, "other jobs use")):
            with pytest.raises(WontFit, match=message), storage.mount(fill(obs, f"p{count}", count, 4000), mode="copy"):
                pass
        assert obs.reads() == []
    with storage.mount(obs.url("p15"), mode="copy") as mounted:
        assert len(read_tree(mounted.folder)) == 15


def test_a_killed_job_gives_up_its_room(obs, monkeypatch):
    monkeypatch.setenv("MSLAUNCH_CACHE_SIZE", "100KiB")
    with running([sys.executable, "-c", MOUNT, fill(obs, "first", 20, 4000)]):
        wait_until(lambda: directory.current().usage().in_use == 20 * 4096, "the mount")
    with storage.mount(fill(obs, "second", 20, 4000), mode="copy") as mounted:
        assert len(read_tree(mounted.folder)) == 20


def test_an_entry_written_to_through_a_mount_is_not_served_again(obs):
    with storage.mount(fill(obs, "p", 1, 10), mode="copy") as mounted:
        (mounted.folder / "0000").chmod(0o644)
        (mounted.folder / "0000").write_bytes(bytes(10))
    assert read_all(obs.url("p")) == [noise(10)]
