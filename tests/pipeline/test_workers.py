"""A user's functions: their order, their errors, their workers, and what is left behind."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
import traceback
import tracemalloc
import warnings

import numpy as np
import psutil
import pytest

import mslaunch.pipeline as ds
from mslaunch.pipeline import vision
from support.jobs import is_gone
from support.rows import augmented, firsts, iterator, numbers, rows
from support.servers import wait_until

WORKERS = {
    "in order": {},
    "threads": {"num_parallel_workers": 2},
    "processes": {"num_parallel_workers": 2, "python_multiprocessing": True},
}


class Noisy:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return np.full(100_000, index, np.float32), random.random() + np.random.rand(), os.getpid()


def test_without_workers_a_function_runs_in_order_and_keeps_its_state():
    calls = []
    data = numbers(500).map(lambda n: calls.append(int(n)) or len(calls)).shuffle(8)

    assert sorted(firsts(data)) == list(range(1, 501))
    assert calls == list(range(500))


@pytest.mark.parametrize(("shared", "method"), [(True, "fork"), (False, "fork"), (True, "spawn")])
def test_processes_give_large_rows_in_order(shared, method):
    ds.config.set_enable_shared_mem(shared)
    ds.config.set_multiprocessing_start_method(method)
    large = np.arange(600_000, dtype=np.float32).reshape(6, -1)
    source = [(row, row[:3]) for row in large]

    found = rows(
        ds.GeneratorDataset(source, ["large", "small"], shuffle=False, num_parallel_workers=2).map(
            np.negative, **WORKERS["processes"]
        )
    )

    np.testing.assert_equal(found, [[-row, row[:3]] for row in large])


def test_random_numbers_in_processes_depend_on_the_seed_and_the_row_alone():
    def epochs(workers):
        ds.config.set_seed(4)
        data = iterator(ds.GeneratorDataset(Noisy(), ["x", "noise", "pid"], num_parallel_workers=workers))
        found = [list(data), list(data)]
        assert os.getpid() not in {int(row[2]) for row in found[0]}
        return [float(row[1]) for epoch in found for row in epoch]

    three = epochs(3)
    assert epochs(2) == three
    assert len(set(three)) == 24


def test_more_workers_than_cpus_are_reduced_with_one_warning(folder):
    ds.config.set_seed(1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        many = rows(augmented(folder, workers=64, num_parallel_workers=32))

    assert [str(each.message)[:36] for each in caught if "workers" in str(each.message)] == [
        "num_parallel_workers is reduced to 4"
    ]
    np.testing.assert_equal(many, rows(augmented(folder, workers=1)))


class Unreadable(Exception):
    pass


@pytest.mark.parametrize("workers", WORKERS)
def test_a_users_error_keeps_its_type_and_traceback_and_gains_the_row_and_file(folder, workers):
    def refuse_dogs(image, label):
        if label == 1:
            raise ZeroDivisionError("no dogs")
        return image, label

    data = ds.ImageFolderDataset(folder, shuffle=False).map(lambda image: image)
    data = iterator(data.map(refuse_dogs, ["image", "label"], **WORKERS[workers]))
    with pytest.raises(ZeroDivisionError, match=r"no dogs \[in row 4 \(.*/dogs/\w+\.jpg\)\]") as raised:
        list(data)

    assert "in refuse_dogs" in "".join(traceback.format_exception(raised.type, raised.value, raised.tb))


def test_a_generators_error_names_its_row():
    def source():
        yield from range(3)
        raise Unreadable("torn")

    with pytest.raises(Unreadable, match=r"torn \[in row 3 of GeneratorDataset"):
        rows(ds.GeneratorDataset(source, ["n"]))


def test_after_an_error_the_iterator_tries_the_same_row_again():
    failures = [OSError("busy")]

    def flaky(n):
        if n == 5 and failures:
            raise failures.pop()
        return n

    data, seen = iterator(numbers().map(flaky)), []
    with pytest.raises(OSError, match="busy"):
        seen.extend(row[0].item() for row in data)

    assert seen + firsts(data) == list(range(10))


def test_a_killed_worker_is_an_error_that_can_be_caught():
    data = numbers().map(lambda n: os.kill(os.getpid(), signal.SIGKILL) if n == 4 else n, **WORKERS["processes"])

    with pytest.raises(ds.WorkerDied, match=r"Worker process \d+ of <lambda> was killed by SIGKILL"):
        rows(data)


def children():
    found = (child.as_dict(["pid", "cmdline"]) for child in psutil.Process().children())
    return {child["pid"] for child in found if "resource_tracker" not in " ".join(child["cmdline"] or ())}


def test_workers_outlast_a_preemption_signal():
    before = children()
    data = iterator(numbers(5000).map(lambda n: n, **WORKERS["processes"]))
    next(data)
    for worker in children() - before:
        os.kill(worker, signal.SIGTERM)

    assert firsts(data) == list(range(1, 5000))


def test_workers_outlast_signals_that_come_as_they_start():
    script = """
import os, signal
import mslaunch.pipeline as ds
os.sched_getaffinity = lambda pid: {0, 1}
os.register_at_fork(after_in_child=lambda: [signal.raise_signal(n) for n in (signal.SIGINT, signal.SIGTERM)])
data = ds.NumpySlicesDataset(list(range(50)), ["n"])
data = data.map(lambda n: os.getpid(), num_parallel_workers=2, python_multiprocessing=True)
pids = [row[0].item() for row in data.create_tuple_iterator(num_epochs=1, output_numpy=True)]
print(len(pids), os.getpid() in pids, signal.pthread_sigmask(signal.SIG_BLOCK, []))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)

    assert (done.stdout, done.stderr) == ("50 False set()\n", "")


@pytest.mark.parametrize("workers", WORKERS)
def test_break_leaves_no_thread_process_or_open_file(folder, workers):
    def leftovers():
        return (
            children(),
            {t for t in threading.enumerate() if t.name.startswith("mslaunch")},
            psutil.Process().num_fds(),
        )

    data = augmented(folder).map(lambda image: image, **WORKERS[workers]).repeat()
    before = leftovers()
    for _ in data:
        assert leftovers() != before
        break

    after = leftovers()
    assert (after[0] <= before[0], after[1] <= before[1], after[2] <= before[2]) == (True, True, True)


SCRIPT = """
import os, select
import mslaunch.pipeline as ds
os.sched_getaffinity = lambda pid: {0, 1}
rows = ds.GeneratorDataset(range(10**6), ["n"], num_parallel_workers=2).map(lambda n: n).create_tuple_iterator()
next(rows)
print(flush=True)
while not select.select([0], [], [], 0.1)[0]:  # input() can miss a signal that comes as it starts
    pass
"""


@pytest.mark.parametrize("ending", ["exit", "Ctrl-C", "kill -9"])
def test_no_worker_outlives_its_script(ending):
    options = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "start_new_session": True,
    }
    with subprocess.Popen([sys.executable, "-c", SCRIPT], **options) as script:
        script.stdout.readline()
        workers = psutil.Process(script.pid).children()
        if ending == "Ctrl-C":
            os.killpg(script.pid, signal.SIGINT)
            script.wait(30)
        elif ending == "kill -9":
            script.kill()
        errors = script.communicate(b"\n", 30)[1].decode()

    assert len(workers) == 2
    assert errors.count("Traceback") == (ending == "Ctrl-C"), errors
    wait_until(lambda: all(is_gone(worker.pid) for worker in workers), "the workers to end")


def test_a_generator_that_waits_for_the_training_loop_does_not_deadlock():
    turn = threading.Semaphore(4)

    def source():
        for number in range(40):
            assert turn.acquire(timeout=30)
            yield number

    for _ in ds.GeneratorDataset(source, ["n"]).map(lambda n: n + 1).batch(4):
        turn.release(4)


def test_a_held_batch_and_the_source_are_never_overwritten(folder):
    held = [
        (batch[0], batch[0].copy())
        for _ in range(3)
        for batch, _ in iterator(
            ds.ImageFolderDataset(folder).map([vision.RandomCropDecodeResize(320), vision.HWC2CHW()]).batch(4), 1
        )
    ]
    assert all(np.array_equal(view, copy) for view, copy in held)

    source, reused = np.zeros((4, 2)), np.zeros(1)

    def in_place(value):
        value += 1
        return value

    def one_buffer():
        for reused[0] in range(3):
            yield reused

    for data in (
        ds.NumpySlicesDataset(source),
        ds.NumpySlicesDataset([source[0], source[1, :1]]),
        ds.GeneratorDataset(source, "x"),
    ):
        rows(data.map(in_place))
        for (value,) in rows(data):
            value += 1
    assert not source.any()
    assert firsts(ds.GeneratorDataset(one_buffer, ["x"])) == [[0], [1], [2]]


def test_memory_stays_flat_over_ten_epochs(folder):
    data = iterator(augmented(folder).map(lambda image: image).shuffle(2).repeat(2))
    tracemalloc.start()
    try:
        used = [(sum(1 for _ in data), tracemalloc.get_traced_memory()[0])[1] for _ in range(10)]
    finally:
        tracemalloc.stop()

    assert used[-1] - used[1] < 12 * 3 * 3 * 32 * 32 * 4  # one epoch's batches


def test_an_iterator_goes_on_in_a_forked_child():
    data = iterator(numbers(4).map(lambda n: n))
    next(data)
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(sum(firsts(data))))
    child.start()
    child.join(30)

    assert child.exitcode == sum(firsts(data)) == 6


@pytest.mark.slow
def test_a_child_forked_while_the_threads_are_busy_can_drop_the_iterator():
    script = """
import gc, os, signal, sys
import mslaunch.pipeline as ds
sys.setswitchinterval(1e-6)  # so that some forks find a thread inside a lock
rows = ds.GeneratorDataset(lambda: ((n,) for n in range(10**9)), ["n"], shuffle=False).map(lambda n: n).batch(2)
for _ in range(150):
    data = rows.create_tuple_iterator(output_numpy=True)
    next(data)
    child = os.fork()
    if not child:
        signal.alarm(20)
        del data
        gc.collect()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True, timeout=120)


def slow(n):
    time.sleep(0.005)
    return n


def test_timings_name_the_bottleneck():
    data = iterator(numbers(60).map(lambda n: n).map(slow).batch(4))
    list(data)

    assert data.timings().bottleneck == "slow"
    assert "the limit is slow" in str(data.timings())
    assert {stage.name: stage.rows for stage in data.timings().stages}["slow"] == 60


def test_the_watchdog_says_where_a_stuck_pipeline_is():
    ds.config.set_multiprocessing_timeout_interval(1)

    def stuck_until_warned(n):
        for _ in range(600):
            if not any("test_workers.py" in str(warning.message) for warning in caught):
                time.sleep(0.05)
        return n

    with pytest.warns(ds.PipelineWarning, match=r"(?s)no data for 1 s.*test_workers\.py") as caught:
        rows(numbers(1).map(stuck_until_warned))


@pytest.mark.parametrize("interval", [0, 5])
def test_autotune_gives_the_bottleneck_more_workers_and_changes_no_row(tmp_path, interval):
    ds.config.set_enable_autotune(True, str(tmp_path / "tuned"))
    ds.config.set_autotune_interval(interval)
    data = iterator(numbers(80).map(slow, **WORKERS["threads"]).batch(4))

    assert firsts(data) == firsts(data) == np.arange(80).reshape(-1, 4).tolist()
    assert {stage.name: stage.workers for stage in data.timings().stages}["slow"] == 4
    assert '"num_parallel_workers": 4' in (tmp_path / "tuned_0.json").read_text()


def test_large_rows_with_small_results_are_not_read_far_ahead():
    made = []

    def frames():
        while True:
            made.append(1)
            yield np.zeros((1000, 2000, 3), np.uint8)

    data = iterator(ds.GeneratorDataset(frames, ["frame"]).map(vision.CenterCrop(4)))
    for _ in range(100):
        next(data)
    time.sleep(0.3)

    assert len(made) < 100 + 64


@pytest.mark.parametrize("once", [zip, lambda items: iter([(n,) for n in items]), lambda items: map(abs, items)])
def test_a_source_that_runs_once_still_has_its_rows_after_being_counted(once):
    data = ds.GeneratorDataset(once([1, 2, 3]), ["n"], shuffle=False)

    assert (len(data), firsts(data), firsts(data)) == (3, [1, 2, 3], [1, 2, 3])


def test_a_users_getitem_decides_what_an_index_past_its_length_means():
    class Wrapping(list):
        def __getitem__(self, index):
            return super().__getitem__(index % len(self))

    data = ds.GeneratorDataset(Wrapping([7, 8]), ["n"], sampler=[0, 3, -1])

    assert (data.source_len, firsts(data)) == (2, [7, 8, 8])


def most_at_once(base, *arguments, rows):
    """How many threads were ever inside a slow subclass of a built-in transform together, and the rows that it gave."""
    inside, counts = set(), []

    class Slow(base):
        def apply(self, value):
            inside.add(threading.get_ident())
            time.sleep(0.01)
            counts.append(len(inside))
            inside.remove(threading.get_ident())
            return super().apply(value)

    data = ds.NumpySlicesDataset({"x": rows}, shuffle=False).map(Slow(*arguments), num_parallel_workers=2)
    results = [value.tolist() for (value,) in data.create_tuple_iterator(num_epochs=1, output_numpy=True)]
    return max(counts), results


def test_threads_take_turns_at_text_and_share_other_transforms(monkeypatch):
    monkeypatch.setattr("mslaunch.pipeline.engine.autotune.usable_cpus", lambda: 2)
    words = [[str(number), "a"] for number in range(40)]
    assert most_at_once(ds.text.WhitespaceTokenizer, rows=np.array(list(map(" ".join, words)))) == (1, words)
    assert most_at_once(ds.vision.Crop, (0, 0), 1, rows=np.ones((40, 2, 2), np.uint8)) == (2, [[[1]]] * 40)
