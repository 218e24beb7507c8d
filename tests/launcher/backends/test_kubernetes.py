import json

import pytest
from backends.enclosure import ABSENT_IMAGE, IMAGE, EnclosedSuite, enclosed, real_engine

from mslaunch.launcher.backends.testing import start_training
from support.servers import wait_until

pytestmark = real_engine
RESTRICTED = {
    "pod": {"securityContext": {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}},
    "container": {"securityContext": {"capabilities": {"drop": ["ALL"]}}},
}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with enclosed("kubernetes", tmp_path_factory.mktemp("kubernetes"), store_host="10.193.0.1") as engine:
        options = {"image": IMAGE, "context": "user", "namespace": "training", **RESTRICTED}
        engine.job_keys = {"backend": "kubernetes", "kubernetes": options}
        yield engine


def kubectl(user, *arguments):
    return user.engine.run("kubectl", "--namespace=training", *arguments).stdout


class TestKubernetes(EnclosedSuite):
    def held(self, user):
        return kubectl(user, "get", "jobs,pods,secrets,configmaps", "--selector=mslaunch/run", "--output=name")


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"options": {"image": ABSENT_IMAGE}}, "failed to pull and unpack image"),
        ({"options": {"scale_timeout": 0}, "resources": {"cpus": 4000}}, "Insufficient cpu"),
        ({"options": {"scale_timeout": 0}, "resources": {"npus": 8}}, "Insufficient huawei.com/Ascend910"),
        ({"options": {"context": "stranger"}}, "provide credentials"),
        ({"options": {"namespace": "default"}}, 'User "user" cannot create resource "jobs"'),
        ({"options": {"pod": {}}}, "violates PodSecurity"),
        ({"options": {"pod": {"nodeSelektor": {}}}}, 'unknown field "nodeSelektor"'),
    ],
)
def test_what_cannot_run_is_reported_in_the_clusters_words_and_removed(user, keys, reason):
    assert reason in user.refusal(**keys)
    TestKubernetes().assert_cleaned_up(user)


def test_an_evicted_pod_saves_first_and_the_retry_goes_on_from_there(user):
    job_id = start_training(user, retries=1)
    kubectl(user, "delete", "pods", f"--selector=mslaunch/run={job_id}-1", "--wait=false")
    log, status = user.follow(job_id)
    assert status["state"] == "succeeded" and "restored in attempt 2" in log, status
    TestKubernetes().assert_cleaned_up(user)


def test_the_cluster_alone_removes_the_keys_with_the_job(user):
    job_id = user.submit("", "--detach", resources={"gpus": 1, "memory": "1GiB", "cpus": 0.5})["id"]
    job = json.loads(kubectl(user, "get", "job", f"{job_id}-1", "--output=json"))["spec"]
    resources = {"limits": {"memory": "1073741824", "nvidia.com/gpu": "1"}, "requests": {"cpu": "500m"}}
    assert job["template"]["spec"]["containers"][0]["resources"] == resources and job["ttlSecondsAfterFinished"]
    wait_until(lambda: "Insufficient nvidia.com/gpu" in user.ask("status", job_id)["reason"], "the scheduler's reason")
    kubectl(user, "delete", "job", f"{job_id}-1")
    TestKubernetes().assert_cleaned_up(user)
    assert "was deleted" in user.ask("status", job_id)["reason"]
