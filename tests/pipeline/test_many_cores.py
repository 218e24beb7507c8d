"""Parallel functions: where their rows are put, their random numbers, and how their workers grow and move."""

import json
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import threading
import time
from random import randint

import numpy as np
import pytest
from PIL import Image

import mslaunch.pipeline as ds
from mslaunch.pipeline import vision
from mslaunch.pipeline.engine import placement, scaling, shared_memory
from mslaunch.pipeline.engine.function_state import state_of
from support.rows import iterator, numbers, rows

THREADS = {"num_parallel_workers": 2}
PROCESSES = {"num_parallel_workers": 2, "python_multiprocessing": True}
LARGE = 300_000
_reused = threading.local()


def filled(n):
    """Writes every row into the same array."""
    array = vars(_reused).setdefault("array", np.empty(LARGE, np.int32))
    array[:] = n
    return array


@pytest.mark.parametrize("workers", [{}, THREADS, PROCESSES], ids=["in order", "threads", "processes"])
def test_rows_are_written_into_their_batch_and_a_held_one_never_changes(workers, monkeypatch):
    stacked, in_place = placement.BatchBlocks.stacked, []

    def watched(*arguments):
        batch = stacked(*arguments)
        in_place.append(batch is not None)
        return batch

    monkeypatch.setattr(placement.BatchBlocks, "stacked", watched)
    batches = iterator(numbers(122).map(filled, **workers).batch(4))
    held = {number: batch[:, ::1000] for number, (batch,) in enumerate(batches) if number % 5 == 0}

    assert any(in_place)
    for number, batch in held.items():
        assert batch.tolist() == [[n] * 300 for n in range(4 * number, min(4 * number + 4, 122))]


@pytest.mark.parametrize("blocks", [3, 1024])
def test_rows_of_any_size_pass_through_two_stages_of_processes(blocks, monkeypatch):
    monkeypatch.setattr(shared_memory, "MOST_BLOCKS", blocks)
    data = numbers(60).map(lambda n: np.full((n % 7 + 1, 5000), n).T, **PROCESSES).map(np.negative, **PROCESSES)
    np.testing.assert_equal(rows(data), [[np.full((5000, n % 7 + 1), -n)] for n in range(60)])


def test_a_batch_that_only_a_forked_child_holds_never_changes():
    batches = iterator(numbers(200).map(filled, **PROCESSES).batch(2))
    held = [[next(batches) for _ in range(30)][-1][0]]
    context = multiprocessing.get_context("fork")
    read_on = context.Event()
    child = context.Process(target=lambda: sys.exit(not (read_on.wait(60) and (held[0].T == [58, 59]).all())))
    child.start()
    held.clear()
    rest = [batch[:, -1].tolist() for (batch,) in batches]
    read_on.set()
    child.join(60)

    assert (child.exitcode, rest) == (0, np.arange(60, 200).reshape(-1, 2).tolist())


def test_a_forked_child_that_changes_a_row_in_place_changes_only_its_own_copy():
    held = [row for (row,) in rows(numbers(60).map(filled, **PROCESSES))]
    child = multiprocessing.get_context("fork").Process(target=lambda: [row.fill(-1) for row in held])
    child.start()
    child.join(60)

    assert (child.exitcode, [row[0] for row in held]) == (0, list(range(60)))


def noisy(n):
    image = np.arange(300, dtype=np.uint8).reshape(10, 10, 3)
    crops = [np.asarray(vision.RandomCrop(1)(each))[0, 0, 0] for each in (image, Image.fromarray(image))]
    return np.array([random.gauss(0, 1), randint(0, 10**6), np.random.randn(), np.random.sample(), *crops])


def test_with_a_seed_threads_give_the_rows_of_processes_and_leave_the_scripts_generators_alone():
    def drawn(**workers):
        ds.config.set_seed(3)
        return np.array(rows(numbers(200).map(noisy, **workers))), random.random(), np.random.rand()

    expected, function = drawn(**PROCESSES), np.random.rand
    np.testing.assert_equal(drawn(**THREADS), expected)
    np.testing.assert_equal(drawn(num_parallel_workers=3), expected)
    assert len(np.unique(expected[0][..., 2])) == 200
    assert np.random.rand is function


def test_with_a_seed_each_new_iterator_on_threads_draws_anew_and_the_whole_series_repeats():
    def epochs():
        ds.config.set_seed(3)
        return [np.array(rows(numbers(8).map(noisy, **THREADS))).tobytes() for _ in range(3)]

    first = epochs()
    assert len(set(first)) == 3 and epochs() == first
    assert pickle.loads(pickle.dumps(random)) is random


def test_a_later_iterator_on_threads_resumes_with_its_own_draws_and_the_series_goes_on():
    def seeded():
        ds.config.set_seed(3)
        return numbers(8).map(noisy, **THREADS)

    data = seeded()
    rows(data)
    second = iterator(data)
    next(second)
    state = json.loads(json.dumps(second.state_dict()))
    expected = [list(second), rows(data)]

    data = seeded()
    resumed = iterator(data)
    resumed.load_state_dict(state)
    np.testing.assert_equal([list(resumed), rows(data)], expected)


def workers_of(batches, name):
    return {stage.name: stage.workers for stage in batches.timings().stages}[name]


@pytest.fixture
def prompt(monkeypatch):
    """Reviews come often, and depend neither on the machine's memory nor on what else it runs."""
    for name, value in {"REVIEW_SECONDS": 0.05, "BUSY": 0, "QUIET_SECONDS": 60}.items():
        monkeypatch.setattr(scaling, name, value)
    monkeypatch.setattr(scaling, "spare_memory", lambda: 1 << 40)
    monkeypatch.setattr(scaling, "_waited_for_cpus", lambda threads: 0)


def nap(n):
    time.sleep(0.01)
    return n


@pytest.mark.parametrize("workers", [THREADS, PROCESSES], ids=["threads", "processes"])
def test_a_function_that_the_script_waits_for_gets_the_ranks_cpus(workers, prompt):
    batches = iterator(numbers(20_000).map(nap, **workers))
    assert any(row[0] == n and workers_of(batches, "nap") == 4 for n, row in enumerate(batches))


@pytest.mark.parametrize("reason", ["one worker", "no memory", "turned off"])
def test_what_keeps_a_function_from_getting_more_workers(reason, monkeypatch):
    for name in ("REVIEW_SECONDS", "BUSY"):
        monkeypatch.setattr(scaling, name, 0)
    monkeypatch.setattr(scaling, "spare_memory", lambda: 0 if reason == "no memory" else 1 << 40)
    ds.config.set_worker_scaling(reason != "turned off")
    asked = 1 if reason == "one worker" else 2
    batches = iterator(numbers(20).map(nap, num_parallel_workers=asked))
    list(batches)
    assert workers_of(batches, "nap") == asked


class Adding:
    def __init__(self):
        self.offset, self.last, self.seen = 0, 10**6, []

    def __call__(self, n):
        if n == self.last:
            self.seen.append(int(n))
        return n + self.offset + 0 * sum(number for number in range(3000))


@pytest.mark.slow
@pytest.mark.parametrize("changer", ["script", "function"])
def test_a_function_that_queues_for_the_gil_moves_and_returns_when_its_state_changes(changer, prompt, monkeypatch):
    for name, value in {"LEAST_CPUS": 0, "RUNNING": 2, "ROW_SECONDS": 0}.items():
        monkeypatch.setattr(scaling, name, value)
    monkeypatch.setattr("mslaunch.pipeline.engine.chunks.MOST_CHUNK_ROWS", 4)  # so that few rows are read ahead
    add = Adding()
    batches = iterator(ds.GeneratorDataset(lambda: source(), ["n"]).map(add, num_parallel_workers=4))
    wanted = []

    def source():
        while True:
            yield wanted.pop() if wanted else 1

    next(batches)
    (caller,) = batches._run.parallel_callers
    deadline = time.monotonic() + 120
    while caller.processes is None:
        assert next(batches)[0] == 1
        assert time.monotonic() < deadline
    moved_at = caller.usage.rows
    while caller.usage.rows < moved_at + 1000:
        assert next(batches)[0] == 1
    assert caller.processes
    if changer == "script":
        add.offset = 10**6 - 1
    else:
        wanted.append(10**6)
    while next(batches)[0] == 1:
        assert time.monotonic() < deadline

    assert (caller.processes, add.seen) == (None, [10**6] if changer == "function" else [])


LOCK, GENERATOR, MANY, TABLE = threading.Lock(), np.random.default_rng(), list(range(6000)), {"scale": np.ones(2)}
calls = 0


def counting(n):
    global calls
    calls += 1


@pytest.mark.parametrize(
    "function",
    [
        *(lambda n: LOCK, lambda n: GENERATOR.random(), lambda n: MANY[n], lambda n: print(n), lambda n: os.getpid()),
        *(lambda n: os.environ["A"], iter([]).__next__, lambda n: globals(), [].append),
    ],
)
def test_state_that_cannot_be_compared_keeps_a_function_on_threads(function):
    assert state_of([function]) is None


def test_changes_are_seen_wherever_a_function_can_reach():
    crop = vision.RandomCrop(2)

    def function(n):
        return noisy(n), crop(TABLE["scale"]), counting(n), os.path.join("a", "b")

    for change in (lambda: counting(0), lambda: TABLE["scale"].fill(time.time()), lambda: TABLE.update({calls: 1})):
        state = state_of([function])
        noisy(0)
        crop(np.zeros((3, 3, 3), np.uint8))
        assert not state.has_changed()
        change()
        assert state.has_changed()


TEMPORARIES = """
import os, resource, numpy as np, cv2, mslaunch.pipeline as ds
os.sched_getaffinity = lambda pid: {0, 1}
def measure(n):
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        b"x" * (40 << 20)
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
    np.ones((400, 400)) @ np.ones((400, 400)), cv2.resize(np.ones((900, 900), np.uint8), (2000, 2000))
    return np.array([faults, len(os.listdir("/proc/self/task"))])
data = ds.NumpySlicesDataset([0]).map(measure, num_parallel_workers=2, python_multiprocessing=True)
print(*next(iter(data))[0])
"""


@pytest.mark.slow
def test_workers_reuse_large_temporaries_unless_told_otherwise_and_start_no_pools():
    def measured(**variables):
        env = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")} | variables
        return list(map(int, subprocess.check_output([sys.executable, "-c", TEMPORARIES], env=env).split()))

    faults, threads = measured()
    assert (faults < 10, threads) == (True, 1)
    assert measured(MALLOC_MMAP_THRESHOLD_="131072")[0] >= 10


def test_spare_memory_is_the_ranks_share_of_the_cgroups_without_its_file_cache(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("9000\n")
    (tmp_path / "memory.stat").write_text("anon 700\nfile 5000\nshmem 300\n")
    monkeypatch.setattr("mslaunch.pipeline.base.cpus._groups", lambda controller: [(tmp_path, True)])
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    assert scaling.spare_memory() == 1000
