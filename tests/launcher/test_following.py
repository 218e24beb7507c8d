"""Ending a command that follows a job does nothing to the job. Only Ctrl-C and `cancel` stop it."""

import os
import signal
import subprocess
import sys

import pytest

from mslaunch import launcher
from support.servers import running

UNTIL_RELEASED = """
    if os.environ["MSLAUNCH_ATTEMPT"] == os.environ.get("FAILING"):
        sys.exit(1)
    print("training")
    deadline = time.monotonic() + 100
    while not (SIGNALS / "release").exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    (OUT / "model").write_text("trained")
"""


def following(*arguments, prefix=()):
    command = [*prefix, sys.executable, "-m", "mslaunch", *map(str, arguments)]
    return running(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


def end_with(number, *arguments):
    with following(*arguments) as follower:
        assert follower.stdout.readline() == "training\n"
        os.killpg(follower.pid, number)  # to its whole group, as `timeout` and a closing terminal do
        assert follower.wait(60) == 128 + number
        (job,) = launcher.list_jobs()
        assert f"Follow it with `mslaunch logs -f {job.id}`" in follower.stderr.read()
    return job


def assert_goes_on(project, job):
    (project.signals / "release").touch()
    assert job.wait(60).state == "succeeded"
    assert (project.out / "model").read_text() == "trained"


def test_a_job_outlives_a_killed_submit_and_the_closed_terminal_of_its_log(project):
    job = end_with(signal.SIGTERM, "submit", project.write(UNTIL_RELEASED))
    end_with(signal.SIGHUP, "logs", "-f", job.id)
    assert_goes_on(project, job)


@pytest.mark.slow
def test_a_job_outlives_a_killed_resume(project):
    status, _ = project.run(UNTIL_RELEASED, env={"FAILING": "1"})
    assert_goes_on(project, end_with(signal.SIGTERM, "resume", status.id))


@pytest.mark.slow
def test_under_nohup_submit_keeps_following(project):
    with following("submit", project.write(UNTIL_RELEASED), prefix=["nohup"]) as follower:
        assert follower.stdout.readline() == "training\n"
        follower.send_signal(signal.SIGHUP)
        (project.signals / "release").touch()
        assert follower.wait(60) == 0
