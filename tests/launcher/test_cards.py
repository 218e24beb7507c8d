"""Free cards for local jobs: the locks between real processes, and stand-ins for the vendors' tools."""

import contextlib
import json
import os
import random
import subprocess
import sys

import pytest

from mslaunch.launcher.base.accelerators import usable_cards
from mslaunch.launcher.base.card_locks import Need, Ticket
from support.cards import install_tools
from support.jobs import agents_of, is_gone
from support.servers import wait_until

HOLDING = """
    names = ("ASCEND_RT_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
    own = f"{os.environ['MSLAUNCH_JOB_ID']}-{RANK}"
    (SIGNALS / f"draft-{own}").write_text(json.dumps([os.getpid(), *map(os.environ.get, names)]))
    (SIGNALS / f"draft-{own}").rename(SIGNALS / own)
    time.sleep(600)
"""
# Takes two of four cards again and again, and proves with locks of its own that nobody else has them.
RACER = """
import fcntl, os, sys, time
from mslaunch.launcher.base.card_locks import Need, Ticket
for turn in range(10**6):
    ticket = Ticket(f"{os.getpid()}-{turn}", time.time(), [Need(2, list("abcd"))])
    while not ticket.take([]):
        time.sleep(0.001)
    proofs = [open(f"{sys.argv[1]}/proof-{card}", "w") for card in ticket.cards]
    for proof in proofs:
        fcntl.lockf(proof, fcntl.LOCK_EX | fcntl.LOCK_NB)  # A killed process loses this before any flock.
    print(flush=True)
    time.sleep(0.003)
    for proof in proofs:
        proof.close()
    for descriptor in ticket.descriptors:
        os.close(descriptor)
"""


@pytest.fixture(autouse=True)
def busy(tmp_path, monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MSLAUNCH_CARD_LOCKS", str(tmp_path / "locks"))
    monkeypatch.setenv("MSLAUNCH_ASCEND_ROOT", str(tmp_path / "machine"))
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return install_tools(tmp_path / "bin", 4)


def seen_by(project, job, rank=0):
    """The rank's process id, its Ascend cards and its GPUs."""
    project.await_signal(f"{job.id}-{rank}")
    return json.loads((project.signals / f"{job.id}-{rank}").read_text())


def await_reason(job, text):
    wait_until(lambda: text in job.status().reason, f"the reason {text!r}")
    assert job.status().state == "pending"


@pytest.mark.slow
def test_jobs_get_cards_of_their_own_wait_in_turn_and_free_them_when_killed(project, busy):
    (busy / "1").touch()
    first = project.start(HOLDING, resources={"npus": 2})
    script, cards, _ = seen_by(project, first)
    assert cards == "0,2"
    large = project.start(HOLDING, resources={"npus": 2}, nodes=2)
    await_reason(large, f"cards 0, 2 by {first.id}-1")
    small = project.start(HOLDING, resources={"npus": 1})
    await_reason(small, f"Ahead in the queue: {large.id}-1")  # although card 3 is free
    agents_of(first.id)[0].kill()
    await_reason(large, "In use: card 1 by process 4242.")
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        assert not os.listdir(f"/proc/{script}/fd")  # A dying process closes its files a moment before it is gone.
    wait_until(lambda: is_gone(script), "the script to end")
    (busy / "1").unlink()
    assert [seen_by(project, large, rank)[1] for rank in (0, 1)] == ["0,1", "2,3"]
    await_reason(small, f"cards 0, 1, 2, 3 by {large.id}-1")
    small.cancel()
    assert small.wait(60).state == "cancelled"
    wait_until(lambda: not agents_of(small.id), "the waiting job to leave the queue")


@pytest.mark.slow
def test_a_visible_list_limits_the_choice_and_retries_keep_the_cards(project, busy):
    (busy / "1").touch()
    script = "    if os.environ['MSLAUNCH_ATTEMPT'] == '1': sys.exit(1)" + HOLDING
    job = project.start(script, resources={"gpus": 1}, retries=1, env={"CUDA_VISIBLE_DEVICES": "1,GPU-3f5c"})
    assert seen_by(project, job)[1:] == [None, "3"]
    assert not Ticket("other", 0, [Need(1, [f"gpu-{usable_cards('gpus', {})[3].device}"])]).take([])


@pytest.mark.slow
def test_a_job_that_no_wait_can_help_fails_with_the_cause(project, tmp_path):
    status, _ = project.run(resources={"gpus": 5})
    assert status.state == "failed" and "needs 5 gpus" in status.reason and "can use 4" in status.reason
    (tmp_path / "bin/npu-smi").write_text("#!/bin/sh\necho 'dcmi module initialize failed'; exit 187")
    status, _ = project.run(resources={"npus": 1})
    assert status.state == "failed" and "dcmi module initialize failed" in status.reason
    (tmp_path / "bin/npu-smi").unlink()
    status, _ = project.run(resources={"npus": 1})
    assert status.state == "succeeded" and "this machine has none" in status.warnings[0]


@pytest.mark.slow
def test_racing_processes_that_are_killed_at_random_never_share_a_card(tmp_path):
    def start():
        return subprocess.Popen([sys.executable, "-c", RACER, tmp_path], stdout=subprocess.PIPE)

    def kill(racer):
        with racer:
            racer.kill()
        assert racer.returncode == -9

    chance, racers = random.Random(0), [start() for _ in range(4)]
    try:
        for _ in range(8):
            racer = racers.pop(0)
            racers.append(start())
            turns = [racer.stdout.readline() for _ in range(chance.randrange(5, 30))]
            kill(racer)
            assert all(turns)
    finally:
        for racer in racers:
            kill(racer)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as two other users")
def test_the_locks_work_between_users_whatever_their_umask(tmp_path, monkeypatch):
    def as_user(uid, job):
        """The child keeps its cards until its pipe is closed."""
        (answer, tell), (hold, release) = os.pipe(), os.pipe()
        child = os.fork()
        if not child:
            try:
                os.close(release)
                os.chroot(tmp_path)
                os.setuid(uid)
                os.umask(0o077)
                os.write(tell, b"%d" % Ticket(job, 0, [Need(1, ["npu-0"])]).take([]))
                os.read(hold, 1)
            finally:
                os._exit(0)
        os.close(tell)
        took = os.read(answer, 1)
        os.close(answer)
        os.close(hold)
        return took, lambda: (os.close(release), os.waitpid(child, 0))

    tmp_path.chmod(0o1777)
    monkeypatch.setenv("MSLAUNCH_CARD_LOCKS", "/locks")
    first, end_first = as_user(1001, "first")
    second, end_second = as_user(1002, "second")
    end_second()
    end_first()
    third, end_third = as_user(1002, "third")
    end_third()
    assert (first, second, third) == (b"1", b"0", b"1")


@pytest.mark.parametrize(
    ("rows", "users"),
    [
        pytest.param(
            """
            | 0     Ascend910  | OK            | 178.5   36         0    / 0     |
            | 0     0          | 0000:9D:00.0  | 0       0    / 0   3416 / 65536 |
            | 0     Ascend910  | OK            | -       36         0    / 0     |
            | 1     1          | 0000:9F:00.0  | 0       0    / 0   3195 / 65536 |
            | 0       1        | 77            | python  | 120                   |""",
            ["", "process 77"],
            id="two chips on a board",
        ),
        pytest.param(
            """
            | 1536    310P1    | OK            | NA      51         0     / 0    |
            | 0       0        | 0000:07:00.0  | 0       9486 / 21527            |
            | No running processes found in NPU 1536                             |""",
            [""],
            id="an inference card",
        ),
        pytest.param(
            """
            | 4     910B       | OK            | 68.1    40                      |
            | 0                | 0000:C1:00.0  | 0       2170 / 15171  0    / 32768 |
            | 5     910B       | OK            | 210.4   61                      |
            | 0                | 0000:81:00.0  | 97      3001 / 15171  31234/ 32768 |""",
            ["", "a program that holds its memory"],
            id="a driver that lists no processes",
        ),
    ],
)
def test_other_layouts_of_npu_smi(tmp_path, rows, users):
    (tmp_path / "bin/npu-smi").write_text(f"#!/bin/sh\necho '{rows}'")
    assert [(card.index, card.used_by) for card in usable_cards("npus", {})] == list(enumerate(users))
