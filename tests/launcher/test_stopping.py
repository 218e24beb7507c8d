"""Cancel, timeout, preemption, dead ranks and vanished nodes."""

import os
import signal
import subprocess
import sys
import time

import pytest

from support.jobs import agents_of, invoke, is_gone, log_of
from support.servers import fault_proxy, reserved_port, running, wait_until

# On SIGTERM it needs its worker and its output pipe, and a while, to finish its step.
GRACEFUL = """
    import subprocess
    worker = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    helper = subprocess.Popen(["sleep", "600"])
    def finish(*_):
        time.sleep(0.5)
        print("saving")
        assert helper.poll() is None
        (OUT / "model").write_bytes(worker.communicate(b"saved")[0])
        helper.kill()
        sys.exit(0)
    signal.signal(signal.SIGTERM, finish)
    (SIGNALS / "ready").touch()
    time.sleep(600)
"""
WAITING = """
    import subprocess
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    (SIGNALS / "draft").with_suffix(f".{RANK}").write_text(f"{os.getpid()} {child.pid}")
    (SIGNALS / "draft").with_suffix(f".{RANK}").rename(SIGNALS / str(RANK))
    time.sleep(600)
"""


def pids_of(project, rank):
    project.await_signal(str(rank))
    return [int(pid) for pid in (project.signals / str(rank)).read_text().split()]


def test_cancel_signals_the_script_behind_shells_and_a_pipe_but_not_its_workers(project):
    (project.code / "run.sh").write_text("#!/bin/sh\npython train.py | tee /dev/null\ntouch $SIGNALS/went-on\n")
    (project.code / "run.sh").chmod(0o755)
    script = "    (OUT / 'model').write_text('an earlier and longer one')" + GRACEFUL
    job = project.start(script, command="cd . && ./run.sh; true", upload_interval=0.1)
    project.await_signal("ready")
    wait_until((project.out / "model").exists, "the first upload")
    job.cancel()
    assert job.wait(60).state == "cancelled"
    assert (project.out / "model").read_text() == "saved" and "saving" in log_of(job)
    assert not (project.signals / "went-on").exists()


def test_ctrl_c_cancels_and_still_stores_outputs(project):
    command = [sys.executable, "-m", "mslaunch", "submit", project.write(GRACEFUL)]
    with running(command, start_new_session=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as submitter:
        assert any(line.startswith(b"mslaunch: Job ") for line in submitter.stderr)  # From here on, it follows the job.
        project.await_signal("ready")
        os.killpg(submitter.pid, signal.SIGINT)
        assert (submitter.stdout.read(), submitter.wait(60)) == (b"saving\n", 130)
    assert (project.out / "model").read_text() == "saved"


@pytest.mark.slow
def test_preemption_gives_the_whole_grace_period(project):
    job = project.start(GRACEFUL.replace("0.5", "6"), grace_period=60)
    project.await_signal("ready")
    agents_of(job.id)[0].terminate()
    status = job.wait(60)
    assert (status.state, status.cause) == ("failed", "preempted")
    assert (project.out / "model").read_text() == "saved"


def test_a_script_that_ignores_its_timeout_is_killed_and_its_outputs_stored(project):
    command = 'trap "" TERM; echo done > $MSLAUNCH_OUTPUT/a; sleep 600'
    # Without a private view, the shell is the first thing that runs, so it sets its trap long before the timeout.
    status, _ = project.run(command=command, timeout=2, grace_period=0.2, local={"private_view": False})
    assert (status.state, status.cause) == ("failed", "timeout")
    assert (project.out / "a").read_text() == "done\n"
    assert f"mslaunch resume {status.id}" in invoke("status", status.id).output


@pytest.mark.slow
def test_a_dead_rank_stops_the_others_is_named_and_leaves_no_process(project):
    job = project.start(WAITING, nodes=2, procs_per_node=2, grace_period=600)
    pids = [pids_of(project, rank) for rank in range(4)]
    os.kill(pids[3][0], signal.SIGKILL)
    status = job.wait(60)
    assert (status.state, status.rank, status.exit_code) == ("failed", 3, 137)
    assert "rank 3 was killed by SIGKILL" in status.reason
    assert all(is_gone(pid) for rank in pids for pid in rank)


def test_a_failure_before_a_pipe_fails_the_job(project):
    status, _ = project.run(command="(exit 7) | cat")
    assert (status.state, status.exit_code) == ("failed", 7)


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [0, 1])
def test_a_vanished_node_is_seen_by_its_missing_heartbeat(project, frozen):
    job = project.start(WAITING, nodes=2, heartbeat_timeout=3, grace_period=0)
    survivor = pids_of(project, 1 - frozen)
    pids_of(project, frozen)
    agent = agents_of(job.id)[frozen]
    agent.suspend()  # to its engine it is still there
    wait_until(lambda: job.status().done, "the node to be missed")
    status = job.status()
    assert (status.state, status.cause) == ("failed", "lost") and f"Node {frozen} vanished" in status.reason
    wait_until(lambda: all(map(is_gone, survivor)), "the other node to stop its script")


def test_a_killed_agent_takes_its_ranks_along_and_the_job_fails(project):
    job = project.start(WAITING)
    script, _ = pids_of(project, 0)
    wait_until(lambda: job.status().state == "running", "the job to run")
    agents_of(job.id)[0].kill()
    status = job.wait(60)
    assert (status.state, status.cause) == ("failed", "lost") and "node 0 died" in status.reason
    wait_until(lambda: is_gone(script), "the script to be killed")


def test_a_script_that_the_engine_signals_too_and_that_exits_0_has_not_succeeded(project):
    status, _ = project.run(command="kill -TERM $PPID; exit 0")
    assert (status.state, status.cause) == ("failed", "preempted")


@pytest.mark.slow
def test_an_outage_longer_than_the_heartbeat_timeout_loses_no_node(project, bucket):
    script = "while not (SIGNALS / 'end').exists(): time.sleep(0.05)"
    with reserved_port() as port:
        with fault_proxy(bucket.server.endpoint, "--listen", port) as endpoint:
            keys = {"outputs": [{"url": bucket.url("out")}], "storage": {"endpoint": endpoint}}
            job = project.start(script, nodes=2, heartbeat_timeout=6, **keys)
            wait_until(lambda: [node.phase for node in job.status().nodes] == ["running"] * 2, "both nodes to run")
        time.sleep(7)
        with fault_proxy(bucket.server.endpoint, "--listen", port):
            assert job.status().state == "running"
            (project.signals / "end").touch()
            assert job.wait(60).state == "succeeded"


def test_a_node_that_cannot_stage_stops_the_others(project):
    job = project.start(nodes=2, requirements="absent.txt")
    status = job.wait(60)
    assert (status.state, status.cause) == ("failed", "setup") and "no file 'absent.txt'" in status.reason
