"""A job's endpoint is passed to whatever needs it, and the process's own stays as it is."""

import io
import os
import sys
import zipfile

import numpy  # noqa: F401  # Its first import sets OpenBLAS variables, which must happen before the recording.
import pytest

from mslaunch import launcher, storage
from mslaunch.launcher.checks.doctor import examine
from mslaunch.launcher.checks.job import check_job
from mslaunch.storage import mox
from mslaunch.storage.base import settings
from support.jobs import log_of
from support.obs import obs_server
from support.servers import point_at

_recordings = []


def _note_change(event, arguments):
    if _recordings and event in ("os.putenv", "os.unsetenv"):
        _recordings[-1].append(os.fsdecode(arguments[0]))


sys.addaudithook(_note_change)


@pytest.fixture
def servers(monkeypatch):
    """The process's own server, and another one for the job."""
    with obs_server() as own, obs_server() as of_job:
        point_at(own, monkeypatch)
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", own.env["AWS_ENDPOINT_URL"])
        yield own, of_job


def changes_to_the_environment(action):
    """The variables that were set or unset, even for a moment."""
    _recordings.append([])
    try:
        action()
        return _recordings[-1]
    finally:
        _recordings.pop()


def test_a_job_uses_its_own_server_and_no_call_changes_the_environment(servers, project):
    own, of_job = servers
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        packed.writestr("b.txt", "zipped")
    of_job.put("set/a.txt", b"plain")
    of_job.put("set.zip", archive.getvalue())
    script = """
        if os.environ["MSLAUNCH_ATTEMPT"] == "1":
            sys.exit(1)
        print("trained")
        (OUT / "result").write_text("done")
    """
    keys = {
        "storage": {"endpoint": of_job.env["AWS_ENDPOINT_URL"]},
        "datasets": [{"url": of_job.url(name), "path": f"data/{n}"} for n, name in enumerate(("set", "set.zip"))],
        "outputs": [{"url": of_job.url("out")}],
        "retries": 1,
    }

    def use_everything():
        file = project.write(script, **keys)
        assert [finding for finding in check_job(file) if finding.level == "error"] == []
        assert launcher.dry_run(file)["dry_run"]
        job = project.start(script, **keys)
        status = job.wait(120, on_log=lambda line: storage.exists(own.url("mine")))
        assert (status.state, status.attempt) == ("succeeded", 2), status.reason
        assert "trained" in log_of(launcher.get_job(job.id))
        assert [listed.id for listed in launcher.list_jobs()] == [job.id]
        job.report()
        job.cancel()

    assert changes_to_the_environment(use_everything) == []
    assert of_job.get("out/result") == b"done"
    assert {request.key or request.query.get("prefix", "mine") for request in own.requests} == {"mine", "mine/"}
    assert "mine" not in {request.key for request in of_job.requests}


def test_doctor_asks_the_jobs_server_and_no_metadata_service(servers, project, monkeypatch):
    own, of_job = servers
    file = project.write(storage={"endpoint": of_job.env["AWS_ENDPOINT_URL"]})
    asked = []
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", own.env["AWS_ENDPOINT_URL"])
    for name in ("AWS_EC2_METADATA_DISABLED", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setattr("botocore.credentials.InstanceMetadataProvider.load", lambda self: asked.append(self))
    findings = []
    assert changes_to_the_environment(lambda: findings.extend(examine(str(file), None))) == []
    assert any(f"{of_job.env['AWS_ENDPOINT_URL']} answers" in str(finding) for finding in findings)
    assert asked == []


def test_a_job_gets_the_connection_that_set_auth_gave(project, monkeypatch):
    monkeypatch.setattr(settings, "_overrides", {})
    with obs_server() as server:
        given = [server.env[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL")]
        assert changes_to_the_environment(lambda: mox.file.set_auth(*given, ssl_verify=True, path_style=False)) == []
        project.succeed("(OUT / 'result').write_text('done')", outputs=[{"url": server.url("out")}])
        assert server.get("out/result") == b"done"


@pytest.mark.slow
def test_a_job_that_is_resumed_by_its_records_path_keeps_its_endpoint(project):
    script = "print(os.environ['AWS_ENDPOINT_URL']); sys.exit(1)"
    status, _ = project.run(script, storage={"endpoint": "http://127.0.0.1:1"})
    job = launcher.get_job(status.record)
    job.resume()
    job.wait(60)
    assert [line.text for line in job.logs(rank=0)] == ["http://127.0.0.1:1\n"] * 2
