"""Requests, including the parts that no engine here can run: accelerators, and Docker on other systems."""

import json
import os
import sys

import pytest

from mslaunch import launcher
from mslaunch.errors import MslaunchError

SECTIONS = {
    "docker": {"image": "training:1"},
    "ssh": {"hosts": ["a", "b"]},
    "kubernetes": {"image": "training:1"},
    "slurm": {"partition": "gpu"},
    "ray": {"address": "http://127.0.0.1:8265"},
    "modelarts": {"region": "cn-north-4", "project_id": "p", "image": "team/training:1", "flavor_id": "npu"},
}


@pytest.fixture
def job(tmp_path, monkeypatch):
    """One job for every back end. PATH is empty, so no engine can be asked."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "TOKEN"):
        monkeypatch.setenv(name, "very-private")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9000")
    monkeypatch.setenv("PATH", str(tmp_path))
    keys = {"name": "job", "command": "true", "code": tmp_path, "outputs": {"url": "s3://runs/out"}, "nodes": 2}
    return {**keys, "secrets": ["TOKEN"], **SECTIONS}


def request(job, backend, **overrides):
    return launcher.dry_run(job, {"backend": backend, **overrides})["request"]


@pytest.mark.parametrize("backend", SECTIONS)
def test_a_dry_run_shows_the_request_without_a_secret_and_writes_nothing(job, backend):
    plan = launcher.dry_run(job, {"backend": backend})
    assert f"{plan['id']}-1" in json.dumps(plan["request"]) and "http://127.0.0.1:9000" in json.dumps(plan["request"])
    assert "very-private" not in json.dumps(plan)
    assert not os.path.exists(os.environ["MSLAUNCH_HOME"])


@pytest.mark.parametrize(
    ("backend", "device", "expected"),
    [
        ("docker", "gpus", r"--gpus=\"device=2,3\""),
        ("docker", "npus", '"--device=/dev/davinci2", "--device=/dev/davinci3", "--device=/dev/davinci_manager"'),
        ("kubernetes", "npus", '"limits": {"huawei.com/Ascend910": "2"}'),
        ("slurm", "gpus", "--gres=gpu:2"),
        ("slurm", "npus", "--gres=npu:2"),
        ("ray", "npus", r"\"NPU\": 2"),
    ],
)
def test_each_node_asks_for_its_accelerators(job, backend, device, expected):
    assert expected in json.dumps(request(job, backend, resources={device: 2}))


def test_on_macos_a_container_reaches_a_store_on_loopback_through_the_hosts_name(job, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    command = request(job, "docker")[0]
    assert "--env=AWS_ENDPOINT_URL=http://host.docker.internal:9000" in command and "--network=host" not in command


def test_a_store_elsewhere_needs_no_share_in_the_hosts_network(job):
    command = request(job, "docker", storage={"endpoint": "https://store.invalid"})[0]
    assert "--env=AWS_ENDPOINT_URL=https://store.invalid" in command and "--network=host" not in command


@pytest.mark.parametrize(
    ("backend", "program"), [("docker", "docker"), ("ssh", "ssh"), ("kubernetes", "kubectl"), ("slurm", "sbatch")]
)
def test_a_missing_program_is_named(s3, job, bucket, backend, program, monkeypatch):
    monkeypatch.delenv("AWS_SESSION_TOKEN")
    with pytest.raises(MslaunchError, match=f"needs `{program}`, which is not on PATH"):
        launcher.submit(job, {"backend": backend, "outputs": {"url": bucket.url("out")}, "secrets": []})


@pytest.mark.parametrize(
    ("hosts", "said"),
    [
        (["a"], "has 2 nodes"),
        (["a", "a"], "listed twice"),
        ("a, b", "is not a host name"),
        (["-oProxyCommand=x"], "is not a host name"),
    ],
)
def test_a_wrong_list_of_hosts_is_refused(job, hosts, said):
    with pytest.raises(MslaunchError, match=said):
        request(job, "ssh", ssh={"hosts": hosts})


def test_a_pod_group_has_the_pods_priority_and_a_queue_needs_a_gang(job):
    options = {"image": "training:1", "queue": "team", "pod": {"priorityClassName": "high"}}
    *_, group, _ = request(job, "kubernetes", kubernetes=options | {"gang": "volcano"})["items"]
    assert group["spec"] == {"minMember": 2, "queue": "team", "priorityClassName": "high"}
    with pytest.raises(MslaunchError, match="`queue` needs `gang"):
        request(job, "kubernetes", kubernetes=options)
