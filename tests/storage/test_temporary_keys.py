"""Temporary keys are renewed where they can be, `check` tells when they run out elsewhere, and no log shows them."""

import json
from collections import deque

import pytest

from mslaunch import launcher
from mslaunch.launcher.agent.secrets import Secrets
from mslaunch.launcher.base.home import home
from mslaunch.launcher.checks.job import Inspection
from mslaunch.launcher.jobfile.load import load_job
from mslaunch.storage import errors
from mslaunch.storage.files import operations
from mslaunch.storage.stores import signing
from support.jobs import log_of
from support.servers import ACCESS_KEY, SECRET_KEY, wait_until

DOCKER = {"backend": "docker", "docker": {"image": "training:1"}}


@pytest.fixture(autouse=True)
def no_keys_remembered(monkeypatch):
    monkeypatch.setattr(signing, "loaded", deque(maxlen=32))
    monkeypatch.setattr(signing, "_run_out", {})


@pytest.fixture
def issue(obs, tmp_path, monkeypatch):
    """A profile whose `credential_process` gives the token that was last issued. The store takes no other."""
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path}/keys.json\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    def issue(token):
        keys = {"AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY, "SessionToken": token}
        (tmp_path / "keys.json").write_text(json.dumps({"Version": 1, "Expiration": "2099-01-02T03:04:05Z", **keys}))
        obs.token = token

    return issue


def said_of_keys(project, obs, **keys):
    spec = load_job(project.write(outputs=[{"url": obs.url("out")}], **keys))
    return "".join(str(finding) for finding in Inspection(spec, quick=True).findings if finding.topic == "keys")


def test_check_tells_when_keys_in_variables_run_out(obs, project, monkeypatch):
    assert said_of_keys(project, obs) == ""
    obs.token = "the-token"
    monkeypatch.setenv("AWS_SESSION_TOKEN", obs.token)
    assert "do not say when they run out" in said_of_keys(project, obs)
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", "2099-01-02T11:04:05+08:00")
    assert "run out at 2099-01-02 03:04 UTC" in said_of_keys(project, obs)


def test_check_warns_of_renewable_keys_only_where_nodes_get_a_copy(obs, issue, project):
    issue("the-token")
    assert said_of_keys(project, obs) == ""
    said = said_of_keys(project, obs, **DOCKER)
    plan = json.dumps(launcher.dry_run(project.file))
    assert "run out at 2099-01-02 03:04 UTC" in said and "MSLAUNCH_COPIED_KEYS=1" in plan
    assert "the-token" not in said + plan and SECRET_KEY not in said + plan


def test_a_node_whose_copy_has_run_out_goes_on_with_its_own_keys(obs, issue, monkeypatch):
    issue("of-the-node")
    for name, value in {**obs.env, "AWS_SESSION_TOKEN": "of-the-submitter"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(errors.BadKeys):  # Outside such a node, other keys never stand in for the user's.
        operations.write_bytes(obs.url("a"), b"data")
    monkeypatch.setenv("MSLAUNCH_COPIED_KEYS", "1")
    operations.write_bytes(obs.url("a"), b"data")
    issue("renewed-on-the-node")
    assert operations.read_bytes(obs.url("a")) == b"data"
    assert Secrets([]).mask("of-the-node renewed-on-the-node") == "*** ***"


def test_a_profiles_keys_are_hidden_as_soon_as_they_are_written(tmp_path, monkeypatch):
    file = tmp_path / "credentials"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    secrets = Secrets([])
    for number in (1, 2):
        file.write_text(f"[default]\naws_secret_access_key = secret-{number}\naws_session_token = token-{number}\n")
        assert secrets.mask(f"secret-1 secret-{number} token-{number}") == "*** *** ***"
    assert secrets.are_in(file)


@pytest.mark.slow
def test_a_job_outlives_its_keys_and_its_log_shows_neither_the_old_nor_the_new(obs, issue, project):
    script = """
        import botocore.session
        def show():
            print(tuple(botocore.session.Session().get_credentials().get_frozen_credentials())[1:3])
        show()
        (SIGNALS / "shown").touch()
        while not (SIGNALS / "renewed").exists():
            print("training")
            time.sleep(0.05)
        show()
        (OUT / "model").write_text("weights")
    """
    issue("first-token")
    job = project.start(script, outputs=[{"url": obs.url("out")}])
    project.await_signal("shown")
    issue("second-token")
    wait_until(lambda: obs.requests[-1].headers["x-amz-security-token"] == "second-token", "the agent to renew")
    (project.signals / "renewed").touch()
    assert job.wait(120).state == "succeeded" and obs.get("out/model") == b"weights"
    assert log_of(job).count("('***', '***')") == 2
    kept = [stored.data for stored in obs.objects.values()]
    kept += [path.read_bytes() for path in home().rglob("*") if path.is_file()]
    assert not any(b"-token" in data or SECRET_KEY.encode() in data for data in kept)
