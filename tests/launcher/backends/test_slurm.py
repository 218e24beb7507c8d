import pytest
from backends.enclosure import EnclosedSuite, enclosed, real_engine

from mslaunch.launcher.backends.testing import start_training
from support.jobs import environment_without
from support.servers import wait_until

pytestmark = real_engine


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with enclosed("slurm", tmp_path_factory.mktemp("slurm")) as engine:
        engine.job_keys = {"backend": "slurm"}
        engine.clear = lambda: engine.run("scancel", "--quiet", "--user=root", check=False)
        yield engine


class TestSlurm(EnclosedSuite):
    def held(self, user):
        return user.engine.run("squeue", "--noheader").stdout


def number_of(user, job_id):
    return user.engine.run("squeue", "--noheader", "--format=%i", f"--name={job_id}-1").stdout.strip()


def test_a_requeued_job_saves_first_and_goes_on_as_the_next_attempt(user):
    job_id = start_training(user, nodes=2)
    user.engine.run("scontrol", "requeue", number_of(user, job_id))
    log, status = user.follow(job_id)
    assert (status["state"], status["attempt"]) == ("succeeded", 2), status
    assert "restored in attempt 2" in log and user.bucket.get("out/saved-1") == b"checkpoint"


def test_a_node_that_goes_down_during_the_last_retry_is_requeued_without_the_submitter(user):
    script = """
        attempt = os.environ["MSLAUNCH_ATTEMPT"]
        if attempt == "1":
            sys.exit(1)
        (OUT / f"attempt-{attempt}").write_text("yes")
        time.sleep(200 * (attempt == "2"))
    """
    job_id = user.submit(script, "--detach", retries=1, upload_interval=0.2)["id"]
    user.kill_submitter(job_id)
    user.await_output("attempt-2")
    node = user.engine.run("squeue", "--noheader", "--format=%N", f"--name={job_id}-1").stdout.strip()
    user.engine.run("scontrol", "update", f"nodename={node}", "state=down", "reason=test")
    try:
        user.await_output("attempt-3")
    finally:
        user.engine.run("scontrol", "update", f"nodename={node}", "state=resume", check=False)
    assert user.follow(job_id)[1]["state"] == "succeeded"


def test_a_job_waits_for_a_closed_partition_says_why_and_can_be_cancelled(user):
    job_id = user.submit("", "--detach", options={"partition": "closed"})["id"]
    user.await_status(job_id, lambda status: status["reason"])
    status = user.ask("status", job_id)
    assert status["state"] == "pending" and "for the reason Partition" in status["reason"]
    user.mslaunch("cancel", job_id)
    assert user.follow(job_id)[1]["state"] == "cancelled"
    wait_until(lambda: not TestSlurm().held(user), "the queue to empty")


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"resources": {"cpus": 4000}}, "for the reason PartitionConfig"),
        ({"resources": {"gpus": 1}}, "Invalid generic resource"),
        ({"options": {"partition": "absent"}}, "Invalid partition name"),
        ({"options": {"time": "2h"}}, "for the reason Partition"),
        ({"nodes": 3}, "for the reason Partition"),
        ({"options": {"setup": "module9 load cuda"}}, "module9: command not found"),
    ],
)
def test_what_cannot_run_is_reported_in_slurms_words_and_leaves_the_queue(user, keys, reason):
    assert reason in user.refusal(**keys)
    TestSlurm().assert_cleaned_up(user)


def test_an_interpreter_without_mslaunch_runs_a_job_on_shared_folders(user, tmp_path):
    python = environment_without(("mslaunch", "__editable__"), tmp_path / "venv")
    assert user.engine.run(python, "-c", "import mslaunch", check=False).returncode
    script = "import mslaunch; (OUT / 'from').write_text(f'{mslaunch.__file__} {os.environ[\"LOADED\"]}')"
    options = {"python": python, "setup": "export LOADED=yes"}
    user.succeed(script, options=options, outputs=[{"url": str(tmp_path / "out")}], env={"PATH": "/usr/bin:/bin"})
    assert (tmp_path / "out/from").read_text().endswith("/mslaunch/__init__.py yes")
    assert (tmp_path / "out/from").read_text().startswith(f"{user.home}/shipped/")
