import contextlib
import json
import signal

import psutil
import pytest

from mslaunch import launcher
from support.jobs import agents_of, invoke, log_of
from support.servers import wait_until

pytestmark = pytest.mark.slow
# `poll` holds the GIL here, and returns early if any signal reaches its thread.
HUNG_COLLECTIVE = """
    import ctypes, select, struct

    def all_reduce():
        os.mkfifo(SIGNALS / f"pipe-{RANK}")
        wanted = struct.pack("ihh", os.open(SIGNALS / f"pipe-{RANK}", os.O_RDWR), select.POLLIN, 0)
        print("poll gave", ctypes.PyDLL(None).poll(ctypes.create_string_buffer(wanted), 1, -1))

    def 读数据(key):
        (SIGNALS / f"pipe-{RANK}").touch(); time.sleep(200)

    if RANK == 2:
        读数据("very-s3cret")
    all_reduce()
"""


def await_hang(project, job, signals):
    def is_asleep():
        processes = [child for agent in agents_of(job.id).values() for child in agent.children(recursive=True)]
        with contextlib.suppress(psutil.NoSuchProcess):
            return all(process.status() == psutil.STATUS_SLEEPING for process in processes)

    for name in signals:
        project.await_signal(name)
    wait_until(lambda: job.status().state == "running" and is_asleep(), "the ranks to hang")


def test_a_hung_collective_is_found_through_a_bucket_and_goes_on_undisturbed(project, bucket, monkeypatch):
    monkeypatch.setenv("TOKEN", "very-s3cret")
    keys = {"nodes": 2, "procs_per_node": 2, "secrets": ["TOKEN"], "outputs": [{"url": bucket.url("out")}]}
    command = (
        "case $RANK_ID in 0) p=$MSLAUNCH_TEST_TOO_OLD_PYTHON;; 1) p=$MSLAUNCH_TEST_NEWEST_PYTHON;; esac; "
        '"${p:-python}" train.py'
    )
    job = project.start(HUNG_COLLECTIVE, command=command, **keys)
    await_hang(project, job, [f"pipe-{rank}" for rank in range(4)])

    alone, others = invoke("logs", job.id, "--stacks").stdout.split("\n\n")
    assert alone.startswith("Rank 2: train.py") and 'File "train.py", line' in alone and '读数据("***")' in alone
    assert "in 读数据" in alone
    assert others.startswith("Ranks 0, 1 and 3: train.py, with C code holding the GIL") and "in all_reduce" in others
    assert not any(b"very-s3cret" in bucket.get(key) for key in bucket.keys(".mslaunch/jobs/"))

    (project.signals / "pipe-0").write_text("go")
    wait_until(lambda: "poll gave" in log_of(job), "rank 0 to go on")
    assert log_of(job).count("poll gave") == 1 and "poll gave 1" in log_of(job)


def test_a_launch_scripts_ranks_workers_and_threads_are_told_apart(project):
    script = """
        import multiprocessing, threading

        def load():
            (SIGNALS / f"worker-{RANK}").touch(); time.sleep(200)

        def report():
            (SIGNALS / f"thread-{RANK}").touch(); time.sleep(200)

        multiprocessing.get_context("fork").Process(target=load).start()
        threading.Thread(target=report).start()
        (SIGNALS / f"main-{RANK}").touch(); time.sleep(200)
    """
    command = "for i in 0 1; do mkdir $i; cp train.py $i; (cd $i; RANK_ID=$i python train.py > log 2>&1 &); done"
    job = project.start(script, command=command)
    await_hang(project, job, [f"{name}-{rank}" for name in ("worker", "thread", "main") for rank in (0, 1)])

    found = launcher.get_stacks(job.id).groups
    assert [group.processes[0].main[-1].function for group in found] == ["<module>", "load"]
    assert [(group.ranks, group.processes[0].is_worker) for group in found] == [([0, 1], False), ([0, 1], True)]
    assert "<module>" not in [frame.function for frame in found[1].processes[0].main]
    page = invoke("logs", job.id, "--stacks", "--rank", 1).stdout
    assert page.startswith("Rank 1: train.py") and "1 worker of rank 1" in page
    assert "In another thread:" in page and "in report" in page


def test_ranks_that_cannot_answer_are_named_and_get_no_signal(project):
    script = HUNG_COLLECTIVE.replace("if RANK == 2:", "if RANK == 9:").replace(
        "    def all_reduce():",
        """
    if RANK == 0:
        signal.signal(signal.SIGURG, lambda *_: print("was signalled"))
    if RANK == 1:
        os.closerange(3, 200)
        files = [open(OUT / "own", "a") for _ in range(150)]
    if RANK == 5:
        for number in (signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, lambda *_: print("was signalled"))

    def all_reduce():""",
    )
    command = (
        "case $RANK_ID in 2) python -I train.py;; 3) touch $SIGNALS/pipe-3; exec sleep 200;; "
        "4) touch $SIGNALS/pipe-4;; *) python train.py;; esac"
    )
    job = project.start(script, command=command, procs_per_node=6)
    await_hang(project, job, [f"pipe-{rank}" for rank in range(6)])

    found = json.loads(invoke("logs", job.id, "--stacks", "--json").stdout)
    reasons = {each["rank"]: each["reason"] for each in found["unanswered"]}
    assert [group["ranks"] for group in found["groups"]] == [[5]] and found["ended"] == {"4": 0}
    assert sorted(reasons) == [0, 1, 2, 3]
    assert "own handler for SIGURG" in reasons[0] and "PYTHONPATH" in reasons[2] and "only sleep" in reasons[3]

    (agent,) = agents_of(job.id).values()
    agent.send_signal(signal.SIGSTOP)
    try:
        silent = launcher.get_stacks(job, rank=5, timeout=0.2)
    finally:
        agent.send_signal(signal.SIGCONT)
    assert [(each.rank, each.reason) for each in silent.unanswered] == [
        (5, "the node's agent did not reply within 0.2s")
    ]

    for name in ("pipe-0", "pipe-1", "pipe-2", "pipe-5"):
        (project.signals / name).write_text("go")
    wait_until(lambda: log_of(job).count("poll gave 1") == 4, "the ranks to go on")
    job.cancel()
    job.wait(120)
    assert "was signalled" not in log_of(job) and (project.out / "own").read_text() == ""
    with pytest.raises(launcher.LaunchError, match="its state is cancelled"):
        launcher.get_stacks(job)
