"""A folder of many small files, which are hashed in batches and written without a lock."""

import asyncio
import os
import resource
import signal
import subprocess
import sys

import pytest

from mslaunch import storage
from mslaunch.storage import CopyFailed
from mslaunch.storage.base import disk, event_loop
from support.trees import noise, read_tree, write_tree

TREE = {f"{number}": noise(2000, number) for number in range(5)}
COPY = "import os, sys; from mslaunch import storage; {}; storage.copy(*sys.argv[1:])"


@pytest.fixture
def folder(obs):
    for key, data in TREE.items():
        obs.put(f"p/{key}", data)
    return obs.url("p")


@pytest.mark.slow
def test_a_flip_is_mended_in_a_file_that_was_hashed_in_a_batch(bucket, faults, tmp_path):
    tree = {f"{number}": noise(17_000 + 300_000 * (number % 50 == 0), number) for number in range(300)}
    storage.copy(write_tree(tmp_path / "in", tree), bucket.url("p"))
    counters = faults("--flip", 0.05, "--match", "^GET /[^/]+/[^?]+$")
    report = storage.copy(bucket.url("p"), tmp_path / "out")
    assert read_tree(tmp_path / "out") == tree
    assert all(file.verified for file in report.copied)
    assert counters()["faults"]["flip"] > 3


def test_a_kill_before_the_rename_leaves_a_hidden_file_that_the_next_copy_removes(folder, tmp_path):
    dying = COPY.format("os.rename = lambda *_: os.kill(os.getpid(), 9)")
    assert subprocess.run([sys.executable, "-c", dying, folder, tmp_path], timeout=60).returncode == -signal.SIGKILL
    assert [name.endswith(disk.STAGING_SUFFIX) for name in os.listdir(tmp_path)] == [True]
    storage.copy(folder, tmp_path)
    assert read_tree(tmp_path) == TREE


def test_other_copies_that_clear_up_meanwhile_cost_no_file(folder, tmp_path, monkeypatch):
    def rename_after_clearing_up(hidden, path, rename=os.rename):
        for _ in range(2):
            disk.Staged.remove_if_abandoned(hidden)
        rename(hidden, path)

    monkeypatch.setattr(os, "rename", rename_after_clearing_up)
    storage.copy(folder, tmp_path)
    assert read_tree(tmp_path) == TREE


def test_a_pipe_that_appears_after_the_listing_is_not_replaced(obs, folder, tmp_path):
    obs.before = lambda request: os.mkfifo(tmp_path / "3") if request.key == "p/3" else None
    with pytest.raises(CopyFailed, match="is a pipe"):
        storage.copy(folder, tmp_path)
    assert (tmp_path / "3").is_fifo()
    assert read_tree(tmp_path) == {key: data for key, data in TREE.items() if key != "3"}


def test_a_short_write_leaves_no_file(folder, tmp_path):
    limited = COPY.format(f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (1000, 1000))")
    ended = subprocess.run([sys.executable, "-Bc", limited, folder, tmp_path], capture_output=True, timeout=60)
    assert b"File too large" in ended.stderr
    assert read_tree(tmp_path) == {}


def test_a_large_file_keeps_its_turn_for_memory_against_smaller_ones():
    order = []

    async def all_hold():
        budget = event_loop.Budget(100)

        async def hold(size):
            async with budget.hold(size):
                order.append(size)
                await asyncio.sleep(0)

        await event_loop.together(map(hold, (60, 70, 10)))

    event_loop.run(all_hold())
    assert order == [60, 70, 10]
