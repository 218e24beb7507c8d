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
        everything = ["--namespace=training", "jobs,secrets,configmaps", "--selector=mslaunch/run", "--wait=false"]
        engine.clear = lambda: engine.run("kubectl", "delete", *everything)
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


def test_an_evicted_pod_saves_first_and_its_replacement_goes_on_without_the_submitter(user):
    job_id = start_training(user, nodes=2, retries=1)
    user.kill_submitter(job_id)
    selector = f"--selector=mslaunch/run={job_id}-1,batch.kubernetes.io/job-completion-index=0"
    kubectl(user, "delete", "pods", selector, "--wait=false")
    kubectl(user, "wait", "--for=condition=Complete", f"job/{job_id}-1", "--timeout=200s")
    assert user.bucket.keys("out/saved") == ["out/saved-0", "out/saved-1"]
    log, status = user.follow(job_id)
    assert status["state"] == "succeeded" and "restored in attempt 2" in log, status
    TestKubernetes().assert_cleaned_up(user)


def test_the_cluster_alone_removes_the_keys_with_the_job(user):
    job_id = user.submit("", "--detach", resources={"gpus": 1, "memory": "1GiB", "cpus": 0.5})["id"]
    job = json.loads(kubectl(user, "get", "job", f"{job_id}-1", "--output=json"))["spec"]
    resources = {"limits": {"memory": "1073741824", "nvidia.com/gpu": "1"}, "requests": {"cpu": "500m"}}
    assert job["template"]["spec"]["containers"][0]["resources"] == resources and job["ttlSecondsAfterFinished"]
    user.await_status(job_id, lambda status: "Insufficient nvidia.com/gpu" in status["reason"])
    kubectl(user, "delete", "job", f"{job_id}-1")
    TestKubernetes().assert_cleaned_up(user)
    assert "was deleted" in user.ask("status", job_id)["reason"]


def read(user, kind, *selection):
    return json.loads(kubectl(user, "get", kind, *selection, "--output=json"))


def pods_of(user, job_id):
    return read(user, "pods", f"--selector=mslaunch/run={job_id}-1")["items"]


def install_pod_groups(user):
    """Volcano's kind, with only the fields that mslaunch sends. The API server refuses any other."""
    fields = {"minMember": {"type": "integer"}, "queue": {"type": "string"}, "priorityClassName": {"type": "string"}}
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}
    name = "podgroups.scheduling.volcano.sh"
    spec = {
        "group": "scheduling.volcano.sh",
        "names": {"kind": "PodGroup", "plural": "podgroups"},
        "scope": "Namespaced",
        "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}],
    }
    kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    file = user.engine.folder / "podgroups.json"
    file.write_text(json.dumps({**kind, "metadata": {"name": name}, "spec": spec}))
    kubectl(user, "create", f"--filename={file}")

    def succeeds(*arguments):
        return not user.engine.run("kubectl", "--namespace=training", *arguments, check=False).returncode

    wait_until(lambda: succeeds("get", name), "the cluster to serve the kind")
    kubectl(user, "create", "role", "groups", "--verb=create,get,patch,delete", f"--resource={name}")
    kubectl(user, "create", "rolebinding", "groups", "--role=groups", "--user=user")
    wait_until(lambda: succeeds("--context=user", "auth", "can-i", "create", name), "the user's right to it")


def test_with_volcano_the_pods_wait_for_it_as_one_group(user):
    assert 'no matches for kind "PodGroup"' in user.refusal(options={"gang": "volcano"})
    TestKubernetes().assert_cleaned_up(user)
    install_pod_groups(user)
    job_id = user.submit("", "--detach", nodes=2, options={"gang": "volcano"})["id"]
    name = f"{job_id}-1"
    group = read(user, "podgroup", name)
    assert group["spec"] == {"minMember": 2, "queue": "default"}
    assert group["metadata"]["ownerReferences"][0]["uid"] == read(user, "job", name)["metadata"]["uid"]
    wait_until(lambda: len(pods_of(user, job_id)) == 2, "both pods")
    for pod in pods_of(user, job_id):
        assert pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"] == name
        assert pod["spec"]["schedulerName"] == "volcano" and "nodeName" not in pod["spec"]
    assert "Volcano has not placed" in user.ask("status", job_id)["reason"]
    user.mslaunch("cancel", job_id)
    TestKubernetes().assert_cleaned_up(user)
    assert not read(user, "podgroups")["items"]


def test_with_kueue_a_job_waits_to_be_admitted_and_again_after_an_eviction(user):
    def suspend(suspended):
        kubectl(user, "patch", "job", f"{job_id}-1", f"--patch={json.dumps({'spec': {'suspend': suspended}})}")

    script = """
        if os.environ["MSLAUNCH_ATTEMPT"] == "1":
            (OUT / "started").write_text("yes")
            time.sleep(200)
    """
    options = {"gang": "kueue", "queue": "team"}
    job_id = user.submit(script, "--detach", retries=1, upload_interval=0.2, options=options)["id"]
    assert read(user, "job", f"{job_id}-1")["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team"
    assert "Kueue has not admitted" in user.ask("status", job_id)["reason"] and not pods_of(user, job_id)
    suspend(False)
    user.await_output("started")
    user.kill_submitter(job_id)
    suspend(True)
    wait_until(lambda: not pods_of(user, job_id), "the pod to go")
    assert user.ask("status", job_id)["state"] == "pending"
    suspend(False)
    _, status = user.follow(job_id)
    assert (status["state"], status["attempt"]) == ("succeeded", 2), status
    TestKubernetes().assert_cleaned_up(user)
