import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mslaunch as package
from mslaunch import launcher
from support.jobs import invoke, mslaunch, mslaunch_json
from support.servers import free_port


def test_help_names_the_exit_codes_and_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mslaunch", "--help"], capture_output=True, text=True
    )
    assert "submit" in done.stdout and "130  the job was cancelled" in done.stdout
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded and not loaded & {"pydantic", "numpy", "yaml", "rich", "mslaunch.storage"}
    assert invoke("--version").output == f"mslaunch {package.__version__}\n"


def test_with_json_standard_output_is_one_object_and_a_failure_exits_1(project):
    done = mslaunch("submit", project.write("print('from the script'); sys.exit(7)"), "--json")
    status = json.loads(done.stdout)
    assert (done.returncode, status["state"], status["exit_code"]) == (1, "failed", 7)
    assert "from the script" in done.stderr
    assert json.loads(invoke("status", status["id"][-8:-3], "--json").output) == status
    assert "rank 0 exited with code 7" in invoke("status", status["id"]).output


def test_a_dry_run_shows_the_request_and_writes_nothing(project):
    plan = json.loads(invoke("submit", project.write(), "--dry-run", "--json", "--set", "nodes=2").output)
    assert [request[-2:] for request in plan["request"]] == [["--node", "0"], ["--node", "1"]]
    assert plan["code"]["files"] == 2
    assert not os.path.exists(os.environ["MSLAUNCH_HOME"]) and not project.out.exists()


def test_a_detached_job_is_followed_and_cancelled_from_another_machine(project, bucket, tmp_path, monkeypatch):
    script = "print('hello from', RANK); (OUT / str(RANK)).touch(); time.sleep(100)"
    file = project.write(script, procs_per_node=2, outputs=[{"url": bucket.url("out")}])
    job_id = mslaunch_json("submit", file, "--detach")["id"]
    monkeypatch.setenv("MSLAUNCH_HOME", str(tmp_path / "elsewhere"))
    monkeypatch.setattr("socket.gethostname", lambda: "elsewhere")
    assert "--records" in invoke("status", job_id).output
    monkeypatch.setenv("MSLAUNCH_RECORDS", bucket.url(".mslaunch"))
    for rank in range(2):
        assert next(launcher.get_job(job_id).logs(rank, follow=True)).text == f"hello from {rank}\n"
    assert [found["id"] for found in json.loads(invoke("jobs", "--json").output)] == [job_id]
    assert json.loads(invoke("cancel", job_id, "--json").output)["state"] == "cancelled"
    assert invoke("logs", job_id, "-f", "--rank", 1).output == "hello from 1\n"
    assert "[rank 0] hello from 0" in invoke("logs", job_id).output


def test_unchanged_code_is_stored_once(project):
    jobs = [project.start(command="true") for _ in range(2)]
    (archive,) = Path(os.environ["MSLAUNCH_HOME"], "records/code").iterdir()
    stored = archive.stat()
    jobs.append(project.start(command="true"))
    assert [job.wait(60).state for job in jobs] == ["succeeded"] * 3
    assert (archive.stat().st_ino, archive.stat().st_mtime_ns) == (stored.st_ino, stored.st_mtime_ns)
    assert [job.id for job in launcher.list_jobs()] == [job.id for job in reversed(jobs)]


@pytest.mark.parametrize(
    ("setting", "code", "message"),
    [
        ("nodez=2", 2, "Did you mean 'nodes'?"),
        ("datasets.0.url={bucket}imagnet", 1, "{bucket}imagnet"),
        ("datasets.0.url=/no/such/folder", 1, "/no/such/folder"),
        ("outputs.0.url=s3://no-such-bucket/out", 1, "no-such-bucket"),
        ("outputs.0.url=/dev/null/out", 1, "/dev/null is not a folder"),
        ("storage.endpoint=http://127.0.0.1:{port}", 1, "cannot reach"),
    ],
)
def test_bad_input_fails_before_anything_starts_with_one_message(project, bucket, monkeypatch, setting, code, message):
    monkeypatch.setenv("MSLAUNCH_STORAGE_PATIENCE", "0.1")
    bucket.put("imagenet/a", b"")
    words = {"bucket": bucket.url(), "port": free_port()}
    done = invoke("submit", project.write(datasets=[{"url": bucket.url("imagenet")}]), "--set", setting.format(**words))
    assert (done.exit_code, done.output.count("\n")) == (code, 1)
    assert message.format(**words) in done.output
    assert not launcher.list_jobs()


def test_wrong_keys_fail_before_anything_starts(project, bucket, minio, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    done = invoke("submit", project.write(outputs=[{"url": bucket.url("out")}]))
    assert (done.exit_code, done.output.count("\n")) == (1, 1)
    assert "AWS_SECRET_ACCESS_KEY" in done.output and "a-wrong-secret" not in done.output


def test_a_record_of_version_1_can_be_read_and_a_later_one_is_refused(tmp_path):
    record = shutil.copytree(Path(__file__).with_name("record-v1"), tmp_path / "records/jobs/sample")
    job = launcher.get_job(str(record))
    status = job.status()
    assert (status.state, status.exit_code, [file.name for file in status.outputs]) == ("failed", 3, ["model"])
    assert [line.text for line in job.logs(rank=0)] == ["hello\n"]
    (record / "job.json").write_text('{"version": 2}')
    with pytest.raises(launcher.LaunchError, match="newer mslaunch"):
        launcher.get_job(str(record))
