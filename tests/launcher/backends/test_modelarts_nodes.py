"""The shared suite on the fake ModelArts, whose nodes are real containers here."""

import tempfile
import threading
from pathlib import Path

import pytest
from backends.enclosure import IMAGE, EnclosedSuite, enclosed, real_engine
from backends.fake_modelarts import Platform

from mslaunch.launcher.backends.testing import start_training
from support.servers import Bucket, wait_until

pytestmark = real_engine
JOB_DIR = "/home/ma-user/modelarts/user-job-dir"
# As the Ascend engine is documented to: the boot file once per card. The first to end takes the container with it.
PER_CARD = """
for card in 0 1; do ASCEND_DEVICE_ID=$card RANK_ID=$((2 * VC_TASK_INDEX + card)) python "$0" & cards+=($!); done
trap 'kill ${cards[@]}; wait -n; exit' TERM
wait -n
"""


class ContainerPlatform(Platform):
    def __init__(self, engine):
        super().__init__()
        self.engine, self._ending = engine, threading.Lock()

    def start(self, job):
        algorithm, job.phase = job.request["algorithm"], "Running"
        _, bucket, prefix = algorithm["code_dir"].split("/", 2)
        bucket, folder = Bucket(self.engine.store, bucket), Path(tempfile.mkdtemp(dir=self.engine.folder))
        folder.chmod(0o755)
        for key in bucket.keys(prefix):
            (folder / key.removeprefix(prefix)).write_bytes(bucket.get(key))
        for node in range(job.request["spec"]["resource"]["node_count"]):
            threading.Thread(target=self._run_node, args=[job, node, folder]).start()

    def _run_node(self, job, node, folder):
        algorithm, task = job.request["algorithm"], f"worker-{node}"
        code = f"{JOB_DIR}/{Path(algorithm['code_dir']).name}"
        env = {**algorithm["environments"], "MA_JOB_DIR": JOB_DIR, "VC_TASK_INDEX": node, "MA_CURRENT_IP": "127.0.0.1"}
        options = ["--rm", "--init", "--network=host", "--user=1000:100", f"--name={job.id}-{node}"]
        options += [f"--volume={folder}:{code}", "--tmpfs=/cache:exec", *(f"--env={k}={v}" for k, v in env.items())]
        words = (
            [algorithm["command"]]
            if "command" in algorithm
            else [PER_CARD, f"{code}/{Path(algorithm['boot_file']).name}"]
        )
        restarts = int(job.request["metadata"].get("annotations", {}).get("fault-tolerance/job-retry-num", 0))
        for _ in range(1 + restarts):
            done = self.engine.run("docker", "run", *options, IMAGE, "bash", "-c", *words, check=False)
            if done.returncode != 137:  # Only a killed container stands for a fault of the platform's.
                break
        with self._ending:
            job.logs[task], job.exit_codes = done.stdout + done.stderr, job.exit_codes | {task: done.returncode}
            if len(job.exit_codes) == job.request["spec"]["resource"]["node_count"]:
                job.phase = "Failed" if any(job.exit_codes.values()) else "Completed"

    def stop(self, job):
        with self._ending:
            job.phase = "Terminating" if job.phase == "Running" else job.phase
        for node in range(job.request["spec"]["resource"]["node_count"]):
            self.engine.run("docker", "kill", "--signal=TERM", f"{job.id}-{node}", check=False)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    pytest.importorskip("huaweicloudsdkmodelarts")
    with enclosed("docker", tmp_path_factory.mktemp("modelarts")) as engine, engine.network():
        engine.platform = ContainerPlatform(engine)
        with engine.platform.serving() as options:
            engine.job_keys = {"backend": "modelarts", "modelarts": {**options, "engine_id": "ascend"}}
            engine.libraries = ["huaweicloudsdkmodelarts.v1.modelarts_client"]
            engine.clear = engine.remove_containers
            yield engine


class TestTheBootFileOncePerCard(EnclosedSuite):
    def held(self, user):
        running = [job for job in user.engine.platform.jobs.values() if job.phase in ("Running", "Terminating")]
        return running or [key for key in user.bucket.keys("") if "/boot-" in key]


def test_a_node_that_the_platform_restarts_goes_on_without_the_submitter(user):
    job_id = start_training(user, retries=1, heartbeat_timeout=6)
    user.kill_submitter(job_id)
    job = list(user.engine.platform.jobs.values())[-1]
    user.engine.run("docker", "kill", f"{job.id}-0")
    wait_until(lambda: job.phase == "Completed", "the restarted node to finish", 150)
    status = user.follow(job_id)[1]
    assert (status["state"], status["attempt"]) == ("succeeded", 2), status


def test_of_two_requests_that_both_arrive_in_the_end_only_one_runs_the_script(user):
    platform, script = user.engine.platform, "print('ran'); (OUT / os.urandom(4).hex()).touch()"
    platform.faults = ["request delayed"]
    options = {"engine_id": None, "image": "team/training:1", "request_timeout": 10}
    # Without --json nobody asks for the status, which would remove what the late job needs if the other has ended.
    job_id = user.mslaunch("submit", user.write(script, options=options), "--detach").stdout.strip()
    late = platform.admit(platform.late.pop())
    wait_until(lambda: late.phase == "Failed", "the first request's job to end")
    assert "The later copy runs" in late.logs["worker-0"]
    log, status = user.follow(job_id)
    assert status["state"] == "succeeded" and log.count("ran") == len(user.bucket.keys("out/")) == 1
