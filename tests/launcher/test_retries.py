"""Who starts a retry: the nodes themselves, and the submitting machine only for a node that nothing restarts."""

import psutil
import pytest

from mslaunch.launcher.records.record import Record
from support.jobs import agents_of, is_gone

pytestmark = pytest.mark.slow
SCRIPT = """
    attempt = os.environ["MSLAUNCH_ATTEMPT"]
    (SIGNALS / f"{attempt}-{RANK}").touch()
    time.sleep(600 * (attempt in os.environ["HANGS"]))
"""


def await_attempt(project, number):
    for rank in (0, 1):
        project.await_signal(f"{number}-{rank}")


def launches(job):
    record = Record(job.record_url)
    return [number for number in range(1, job.status().attempt + 1) if record.attempt(number).launch()]


def test_killed_agents_are_retried_with_the_submitter_gone_until_the_retries_are_used_up(project):
    job = project.start(SCRIPT, nodes=2, retries=2, env={"HANGS": "123"})
    for child in psutil.Process().children():
        if (child.as_dict(["cmdline"])["cmdline"] or [])[-2:] == ["mslaunch.launcher.client.retrier", job.record_url]:
            child.kill()
    for number, node in ((1, 0), (2, 1), (3, 0)):
        await_attempt(project, number)
        agents_of(job.id, number)[node].kill()
    status = job.wait(60)
    assert (status.state, status.cause, status.attempt) == ("failed", "lost", 3) and "node 0 died" in status.reason
    assert launches(job) == [1]


def test_a_node_that_is_lost_whole_is_sent_anew_and_costs_one_retry(project):
    job = project.start(SCRIPT, nodes=2, retries=1, env={"HANGS": "1"})
    await_attempt(project, 1)
    agent = agents_of(job.id)[1]
    agent.parent().kill()
    status = job.wait(60)
    assert (status.state, status.attempt) == ("succeeded", 2) and is_gone(agent.pid)
    assert launches(job) == [1, 2]
