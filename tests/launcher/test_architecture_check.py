"""`check` says when the fast decoder will not load on the nodes. tests/test_wheels.py follows its advice."""

import platform
import zipfile

import pytest

from mslaunch.launcher.backends.kit import NODE_WHEEL
from mslaunch.launcher.checks.job import Inspection, check_job
from mslaunch.launcher.jobfile.load import load_job

OTHER, OTHER_LABEL = ("x86_64", "amd64") if platform.machine() == "aarch64" else ("aarch64", "arm64")


@pytest.fixture
def job(tmp_path):
    (tmp_path / "train.py").touch()
    return {"name": "job", "command": "python train.py", "code": str(tmp_path)}


def on_kubernetes(job, **pod):
    return {**job, "backend": "kubernetes", "kubernetes": {"image": "image", "pod": pod}}


def about_architecture(findings):
    return [finding for finding in findings if finding.topic == "architecture"]


def test_nodes_of_another_architecture_get_a_warning_with_the_remedy(job):
    docker = {**job, "backend": "docker", "docker": {"arguments": ["--platform", f"linux/{OTHER_LABEL}"]}}
    for elsewhere in (docker, on_kubernetes(job, nodeSelector={"kubernetes.io/arch": OTHER_LABEL})):
        (finding,) = about_architecture(check_job(elsewhere))
        assert finding.level == "warning" and f"The nodes are {OTHER}" in finding.message
        assert "scripts/build-wheels" in finding.fix and NODE_WHEEL in finding.fix


def test_unknown_nodes_are_mentioned_by_check_and_by_submit_only_for_ascend(job):
    if OTHER != "aarch64":
        pytest.skip("needs a machine that is not aarch64")
    assert not about_architecture(check_job(job))
    remote = on_kubernetes(job)
    (finding,) = about_architecture(check_job(remote))
    assert finding.message.startswith("If the nodes are aarch64")
    assert not about_architecture(Inspection(load_job(remote), quick=True).findings)
    assert about_architecture(Inspection(load_job({**remote, "resources": {"npus": 8}}), quick=True).findings)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("missing.whl", "full path"), ("train.py", "not a wheel built from"), ("old.whl", "not a wheel built from")],
)
def test_a_wrong_node_wheel_is_refused(job, tmp_path, monkeypatch, name, cause):
    with zipfile.ZipFile(tmp_path / "old.whl", "w") as wheel:
        wheel.writestr("mslaunch/pipeline/native/jpeg/module.c", "/* another release */")
    monkeypatch.setenv(NODE_WHEEL, str(tmp_path / name))
    (finding,) = about_architecture(check_job(on_kubernetes(job)))
    assert finding.level == "error" and cause in finding.message
