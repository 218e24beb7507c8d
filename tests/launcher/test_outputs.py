"""Outputs reach the store whatever happens, and only whole."""

import hashlib
import os
import re
from pathlib import Path

import pytest

from support.jobs import AS_ORDINARY_USER, log_of, mslaunch_json, needs_namespaces
from support.servers import fault_proxy, wait_until


@pytest.mark.parametrize(("code", "state"), [(0, "succeeded"), (1, "failed")])
def test_outputs_are_stored_with_a_receipt_however_the_script_exits(project, code, state):
    status, _ = project.run(f"(OUT / 'a').mkdir(); (OUT / 'a/model').write_text('weights'); sys.exit({code})")
    assert (status.state, status.exit_code) == (state, code)
    (file,) = status.outputs
    assert (file.name, file.size, file.sha256) == ("a/model", 7, hashlib.sha256(b"weights").hexdigest())
    assert Path(file.url).read_text() == (project.out / "a/model").read_text() == "weights"


def test_while_running_only_whole_and_changed_files_are_sent_and_final_names_remain(project, bucket):
    script = """
        def pause(name):
            while not (SIGNALS / name).exists():
                time.sleep(0.02)
        log = open(OUT / "train.log", "w", buffering=1)
        log.write("one\\n")
        for name in ("model", "constant", "draft"):
            (OUT / name).write_text(f"whole {name}")
        print("live")
        pause("first")
        with open(OUT / "model", "w") as model:
            model.write("half"); model.flush()
            log.write("two\\n")
            pause("second")
            model.write(" and the rest")
        (OUT / "draft").rename(OUT / "final")
    """
    job = project.start(script, outputs=[{"url": bucket.url("out")}], upload_interval=0.2)
    wait_until(lambda: len(bucket.keys("out/")) == 4 and "live" in log_of(job), "the first upload")
    sent = bucket.server.client.stat_object(bucket.name, "out/constant").last_modified
    (project.signals / "first").touch()
    wait_until(lambda: bucket.get("out/train.log") == b"one\ntwo\n", "the log to grow")
    assert (job.status().state, bucket.get("out/model")) == ("running", b"whole model")
    (project.signals / "second").touch()
    assert [file.name for file in job.wait(60).outputs] == ["constant", "final", "model", "train.log"]
    assert bucket.keys("out/") == ["out/constant", "out/final", "out/model", "out/train.log"]
    assert bucket.get("out/model") == b"half and the rest"
    assert bucket.server.client.stat_object(bucket.name, "out/constant").last_modified == sent


@pytest.mark.parametrize(
    "ending",
    [
        "os.kill(os.getpid(), signal.SIGKILL)",
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(0)); os.kill(os.getppid(), signal.SIGTERM); time.sleep(60)",
        pytest.param("os.kill(os.getppid(), signal.SIGTERM); time.sleep(60)", marks=pytest.mark.slow),
        pytest.param("raise MemoryError", marks=pytest.mark.slow),
    ],
    ids=["killed", "preempted and exits 0", "preempted", "raises"],
)
def test_a_checkpoint_cut_off_in_mid_save_never_replaces_the_whole_one(project, ending):
    script = f"""
        (OUT / "model").write_text("a whole checkpoint")
        while not os.path.exists({str(project.out / "model")!r}):
            time.sleep(0.02)
        with open(OUT / "model", "w") as model:
            model.write("half"); model.flush()
            {ending}
    """
    status, _ = project.run(script, command=["python", "train.py"], upload_interval=0.1)
    assert status.state == "failed"
    assert (project.out / "model").read_text() == "a whole checkpoint"
    assert (project.out / "model.partial").read_text() == "half"
    assert "model was being written" in status.warnings[0]


def test_a_file_that_is_emptied_for_its_next_save_keeps_its_stored_version_while_the_script_runs(project):
    script = f"""
        def save_and_await_upload(name):
            (OUT / name).write_text("whole")
            while not Path({str(project.out)!r}, name).exists():
                time.sleep(0.02)
        save_and_await_upload("state")
        os.truncate(OUT / "state", 0)
        for name in ("one", "two"):  # The upload that saw the empty file is over once a later one has begun.
            save_and_await_upload(name)
        print(Path({str(project.out)!r}, "state").read_text())
    """
    assert project.succeed(script, upload_interval=0.1) == "whole\n"
    assert (project.out / "state").read_text() == ""


def test_two_nodes_writing_one_name_both_keep_theirs(project):
    status, _ = project.run("(OUT / 'same').write_text(str(RANK)); (OUT / f'own{RANK}').touch()", nodes=2)
    assert status.state == "succeeded"
    assert sorted(Path(file.url).read_text() for file in status.outputs if file.name == "same") == ["0", "1"]
    assert {"own0", "own1"} <= set(os.listdir(project.out))
    assert "Another node also writes same" in status.warnings[0]


@pytest.mark.parametrize(
    "ending", ["os._exit(143)", "signal.signal(number, signal.SIG_DFL); signal.raise_signal(number)"]
)
def test_a_checkpoint_that_a_handler_saves_is_whole_however_abruptly_it_then_ends(project, ending):
    script = f"""
        def save(number, frame):
            with open(OUT / "model", "w") as model:
                time.sleep(0.2)
                model.write("weights")
            {ending}
        signal.signal(signal.SIGTERM, save)
        os.kill(os.getppid(), signal.SIGTERM)
        time.sleep(60)
    """
    status, _ = project.run(script, command=["python", "train.py"])
    assert [(file.name, file.size) for file in status.outputs] == [("model", 7)]


def test_two_outputs_with_one_url_both_keep_a_name_that_they_share(project):
    outputs = [{"url": str(project.out), "path": path} for path in ("a", "b")]
    status, _ = project.run(command="echo a > a/model; echo b > b/model", outputs=outputs)
    assert [Path(file.url).read_text() for file in status.outputs] == ["a\n", "b\n"]
    assert "Another output also has model" in status.warnings[0]


def test_outputs_that_cannot_be_stored_fail_the_job_and_stay_on_disk(project):
    status, _ = project.run(f"(OUT / 'model').write_text('weights'); Path({str(project.out)!r}).touch()")
    assert (status.state, status.cause) == ("failed", "outputs")
    (kept,) = map(Path, status.unsaved)
    assert kept.read_text() == "weights" and str(kept.parent) in status.reason


@pytest.mark.slow
def test_a_swallowed_upload_error_with_the_store_down_fails_the_job_and_says_where_the_files_are(
    project, bucket, monkeypatch
):
    script = """
        import moxing
        (OUT / "model").write_text("weights")
        (SIGNALS / "written").touch()
        while not (SIGNALS / "down").exists():
            time.sleep(0.02)
        try:
            moxing.file.copy_parallel(str(OUT), os.environ["OUTPUT_URL"])
        except Exception as error:
            print(error)
    """
    monkeypatch.setenv("MSLAUNCH_STORAGE_PATIENCE", "0.3")
    with fault_proxy(bucket.server.endpoint) as endpoint:
        job = project.start(script, outputs=[{"url": bucket.url("out")}], storage={"endpoint": endpoint})
        project.await_signal("written")
    (project.signals / "down").touch()
    status = job.wait(100)
    assert status.state == "failed"
    assert Path(re.search(r"are kept on \S+ in ([^\s,]+)", status.reason)[1], "model").read_text() == "weights"


@pytest.mark.slow
@pytest.mark.parametrize("force", [False, True])
def test_cancelling_with_50_mb_unsent_finishes_the_upload_unless_forced(project, bucket, force):
    script = "(OUT / 'model').write_bytes(os.urandom(50_000_000)); (SIGNALS / 'saved').touch(); time.sleep(600)"
    with fault_proxy(bucket.server.endpoint, "--bandwidth", 1e5 if force else 1e7) as endpoint:
        keys = {"outputs": [{"url": bucket.url("out")}], "storage": {"endpoint": endpoint}, "upload_interval": 600}
        job = project.start(script, **keys)
        project.await_signal("saved")
        job.cancel()
        if force:
            wait_until(lambda: job.status().nodes[0].phase == "uploading", "the upload to begin")
            job.cancel(force=True)
        status = job.wait(100)
    assert status.state == "cancelled"
    if force:
        assert [os.path.getsize(path) for path in status.unsaved] == [50_000_000]
        assert not bucket.keys("out/")
    else:
        assert not status.unsaved and len(bucket.get("out/model")) == 50_000_000


def test_a_swallowed_upload_error_fails_the_job_and_a_swallowed_download_error_is_shown(project, bucket):
    script = f"""
        import contextlib, moxing
        Path("model").write_text("weights")
        with contextlib.suppress(OSError):
            moxing.file.copy({bucket.url("absent")!r}, "pretrained")
        with contextlib.suppress(OSError):
            moxing.file.copy("model", "s3://no-such-bucket/model")
    """
    status, _ = project.run(script)
    assert (status.state, status.cause) == ("failed", "outputs")
    assert "upload to s3://no-such-bucket/model failed" in status.reason
    assert bucket.url("absent") in status.warnings[0]
    assert [path.read_text() for path in Path(status.reason.rpartition(" ")[2]).rglob("model")] == ["weights"]


def test_links_are_followed_as_the_script_sees_them(project):
    script = """
        scratch = Path(os.environ["MSLAUNCH_SCRATCH"])
        for name in ("train", "moved"):
            (scratch / name).mkdir()
        (scratch / "train/model").write_text("weights")
        OUT.rmdir()
        OUT.symlink_to(scratch / "moved")
        links = {"ckpt": scratch / "train", "latest": OUT / "ckpt/model", "up": "..", "loop": "loop", "host": "/usr"}
        for name, target in {**links, "data": os.environ["MSLAUNCH_DATASET"]}.items():
            (OUT / name).symlink_to(target)
    """
    status, _ = project.run(script, datasets=[{"url": str(project.code)}])
    assert status.state == "succeeded"
    assert {file.name: Path(file.url).read_text() for file in status.outputs} == {
        "ckpt/model": "weights",
        "latest": "weights",
    }
    (warning,) = status.warnings
    assert "host is a link to /usr" in warning


@needs_namespaces
def test_an_unreadable_folder_fails_the_job(project):
    file = project.write("(OUT / 'closed').mkdir(); (OUT / 'closed/model').touch(); (OUT / 'closed').chmod(0)")
    status = mslaunch_json("submit", file, prefix=AS_ORDINARY_USER)
    assert status["state"] == "failed" and "closed cannot be read" in status["reason"]
