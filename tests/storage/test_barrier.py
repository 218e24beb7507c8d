import contextlib
import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from unittest import mock

import pytest

from mslaunch import storage
from mslaunch.storage.barriers.flag_files import FlagFiles
from mslaunch.storage.barriers.protocol import BarrierTimeout
from mslaunch.storage.files.operations import read_bytes
from support.servers import fault_proxy, wait_until

FORK = multiprocessing.get_context("fork")


@pytest.fixture(params=["folder", "bucket"])
def url(request, tmp_path):
    return str(tmp_path / "sync") if request.param == "folder" else request.getfixturevalue("bucket").url("sync")


def left_at(url):
    return [entry.key for entry in storage.ls(url, recursive=True)] if storage.exists(url) else []


@contextlib.contextmanager
def forked(ranks, work):
    processes = [FORK.Process(target=work, args=(rank,)) for rank in ranks]
    try:
        for process in processes:
            process.start()
        yield processes
    finally:
        for process in filter(lambda process: process.pid, processes):
            process.kill()
            process.join()


def succeed(processes):
    for process in processes:
        process.join(120)
    return [process.exitcode for process in processes] == [0] * len(processes)


def meet(url, timeouts, size):
    """What each rank raised."""
    with ThreadPoolExecutor(len(timeouts)) as pool:
        calls = [pool.submit(storage.barrier, url, rank=rank, size=size, timeout=t) for rank, t in timeouts.items()]
    return [call.exception() for call in calls]


def call_at(url):
    """What rank 0 has posted. It changes whenever another rank answers."""
    for key in left_at(url):
        if key.endswith(".call"):
            return read_bytes(f"{url}/{key}").decode()  # Unlike `open`, this tries again if the file has just changed.
    return ""


def give_up_in_turn(url, ranks, size, once):
    """The ranks' errors, when their time runs out in this order, after each has seen that `once()` holds."""
    all_have_seen, mine = threading.Barrier(len(ranks), timeout=60), threading.local()

    def polls(longest, deadline):
        while not once() and time.monotonic() < deadline:
            yield
            time.sleep(0.02)
        yield
        all_have_seen.wait()
        wait(mine.earlier, timeout=60)

    def take_part(rank, earlier):
        mine.earlier = earlier
        storage.barrier(url, rank=rank, size=size, timeout=60)

    calls = []
    with mock.patch("mslaunch.storage.barriers.protocol._polls", polls), ThreadPoolExecutor(len(ranks)) as pool:
        for rank in ranks:
            calls.append(pool.submit(take_part, rank, list(calls)))
    return [call.exception() for call in calls]


@pytest.mark.parametrize("size", [5, pytest.param(64, marks=pytest.mark.slow)])
def test_nobody_passes_before_all_arrive_however_often_a_url_is_used(url, size):
    arrivals = FORK.Array("i", 3)

    def work(rank):
        for turn in range(3):
            time.sleep(0.2 * (rank == turn))
            with arrivals.get_lock():
                arrivals[turn] += 1
            storage.barrier(url, rank=rank, size=size, timeout=100)
            assert arrivals[turn] == size

    with forked(range(size), work) as processes:
        assert succeed(processes)
    assert left_at(url) == []


def test_every_waiter_names_the_missing_ranks_even_after_others_gave_up(url):
    errors = give_up_in_turn(url, [1, 0, 3], size=5, once=lambda: '"heard": 2' in call_at(url))
    assert [error.missing for error in errors] == [[2, 4]] * 3
    assert isinstance(errors[0], TimeoutError) and "ranks [2, 4]" in str(errors[0])


def test_a_missing_rank_0_is_named_and_a_timeout_leaves_nothing(tmp_path):
    errors = give_up_in_turn(
        tmp_path, [1, 2], size=3, once=lambda: sum(key.endswith(".waits") for key in left_at(tmp_path)) == 2
    )
    assert [error.missing for error in errors] == [[0], [0]]
    assert left_at(tmp_path) == []


def test_the_flags_of_a_killed_attempt_release_nobody_and_are_swept(url):
    with forked([0, 1], lambda rank: storage.barrier(url, rank=rank, size=3)):
        wait_until(lambda: "heard" in call_at(url), "an answer")
    stale = call_at(url)
    assert meet(url, {2: 0.3}, size=3)[0].missing == [0]
    errors = give_up_in_turn(url, [2, 0], size=3, once=lambda: call_at(url) != stale and "heard" in call_at(url))
    assert [error.missing for error in errors] == [[1], [1]]
    assert meet(url, dict.fromkeys(range(3), 60), size=3) == [None] * 3
    assert [key for key in left_at(url) if not key.endswith("-part")] == []


def test_a_release_that_was_never_tidied_releases_nobody(tmp_path, monkeypatch):
    with monkeypatch.context() as crash:
        remove = FlagFiles.remove
        crash.setattr(FlagFiles, "remove", lambda files, names: remove(files, [n for n in names if "call" not in n]))
        assert meet(tmp_path, {0: 60, 1: 60}, size=2) == [None, None]
    assert left_at(tmp_path)
    assert isinstance(meet(tmp_path, {1: 0.2}, size=2)[0], BarrierTimeout)


@pytest.mark.parametrize("variable", ["MSLAUNCH_JOB_ID", "MSLAUNCH_ATTEMPT"])
def test_a_live_rank_of_another_job_or_attempt_does_not_count(tmp_path, variable):
    def other(rank):
        os.environ[variable] = "7"
        storage.barrier(tmp_path, rank=rank, size=2)

    with forked([1], other):
        wait_until(lambda: left_at(tmp_path), "the other's flag")
        assert meet(tmp_path, {0: 0.3}, size=2)[0].missing == [1]


@pytest.mark.slow
def test_a_rank_only_polls_one_object_however_many_ranks_there_are(bucket, monkeypatch):
    asked = []
    for verb, real in [(verb, getattr(FlagFiles, verb)) for verb in ("names", "write", "remove")]:
        monkeypatch.setattr(FlagFiles, verb, lambda files, *a, verb=verb, do=real: asked.append(verb) or do(files, *a))
    with forked([0, *range(2, 12)], lambda rank: storage.barrier(bucket.url("b"), rank=rank, size=12)) as others:
        storage.barrier(bucket.url("b"), rank=1, size=12)
        assert succeed(others)
    assert asked in (["write", "remove"], ["write", "write", "remove"])


@pytest.mark.slow
def test_it_holds_through_faults(bucket, monkeypatch):
    faults = [word for fault in ("slowdown", "reset", "lost", "flip") for word in (f"--{fault}", 0.05)]
    with fault_proxy(bucket.server.endpoint, *faults) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy)
        for _ in range(2):
            assert meet(bucket.url("b"), dict.fromkeys(range(4), 60), size=4) == [None] * 4
    assert bucket.keys() == []


def test_ranks_that_disagree_on_the_size_are_told(tmp_path):
    with forked([1], lambda rank: storage.barrier(tmp_path, rank=rank, size=3)), pytest.raises(ValueError, match="=3"):
        storage.barrier(tmp_path, rank=0, size=2)


@pytest.mark.parametrize("wrong", [{"rank": 2}, {"rank": -1}, {"size": 0}, {"timeout": 0}, {"rank": None}])
def test_wrong_arguments_are_refused(tmp_path, wrong, monkeypatch):
    monkeypatch.delenv("RANK_ID", raising=False)
    with pytest.raises(ValueError, match=next(iter(wrong))):
        storage.barrier(tmp_path, **{"rank": 0, "size": 2, **wrong})
