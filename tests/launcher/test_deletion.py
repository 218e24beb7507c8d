"""`delete` removes what is the job's own, and nothing else."""

import contextlib
import json
import shutil
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from mslaunch import launcher, storage
from mslaunch.launcher.backends.local import LocalBackend
from mslaunch.launcher.backends.protocol import Poll
from mslaunch.launcher.base.home import home, remembered, work_folder
from mslaunch.launcher.client import attempts, sweep_queue, sweep_runner
from mslaunch.launcher.records.documents import Outcome, Stop
from mslaunch.launcher.records.record import Record, SweepRecord
from support.jobs import mslaunch, mslaunch_json

RECORD = Path(__file__).with_name("record-v1")
WAIT = "(SIGNALS / 'started').touch(); time.sleep(100)"


def run(project, files, **keys):
    job = project.start(f"for name, text in {files!r}.items(): (OUT / name).write_text(text)", **keys)
    assert job.wait(120).state == "succeeded"
    return job


def contents(url):
    names = [entry.key for entry in storage.ls(url, recursive=True)]
    return {name: storage.open(f"{url}/{name}").read() for name in names}


@pytest.mark.slow
@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_outputs_that_another_job_replaced_or_also_stored_stay(project, place, request):
    url = str(project.out) if place == "disk" else request.getfixturevalue("bucket").url("out")
    keys = {"outputs": [{"url": url}]}
    first = run(project, {"own": "1", "replaced": "1", "same": "1", "edited": "1"}, **keys)
    second = run(project, {"replaced": "2", "same": "1"}, **keys)
    for name in ("edited", "stranger"):
        with storage.open(f"{url}/{name}", "w") as file:
            file.write("by hand")
    before = contents(url)

    # The earlier job's receipt holds `same` too, so the later one may not take it either.
    assert launcher.delete_job(second.id, outputs=True, dry_run=True).outputs == [f"{url}/replaced"]
    planned = mslaunch_json("delete", first.id, "--outputs", "--dry-run")
    assert planned["outputs"] == [f"{url}/own"]
    assert {kept["url"] for kept in planned["kept"]} == {f"{url}/{name}" for name in ("replaced", "same", "edited")}
    assert contents(url) == before and first.status().state == "succeeded"

    assert launcher.delete_job(first.id, outputs=True).model_dump() == planned | {"dry_run": False}
    assert contents(url) == {name: text for name, text in before.items() if name != "own"}
    assert not storage.exists(first.record_url) and not (home() / "agents" / first.id).exists()
    assert list(remembered()) == [job.id for job in launcher.list_jobs()] == [second.id]
    assert storage.exists(second._record.code_url(first._job.code_digest))


@pytest.mark.slow
def test_without_the_option_even_outputs_inside_the_record_stay(project):
    job = run(project, {"best": "weights"}, outputs=[])
    kept, neighbour = (work_folder() / f"{job.id}-{rest}-abcd_123" for rest in ("1-0", "0a1b2c3d-1-0"))
    for folder in (kept, neighbour):
        (folder / "cache").mkdir(parents=True)
    (kept / "cache/data").symlink_to(project.code)
    done = mslaunch("delete", job.id)

    assert contents(job.record_url) == {"outputs/best": "weights"}
    assert "outputs/best stays" in done.stderr and str(kept) in done.stdout
    assert not kept.exists() and neighbour.exists() and project.file.exists()
    assert launcher.list_jobs(str(home() / "records")) == []


@pytest.mark.slow
def test_a_running_job_is_refused_and_so_are_outputs_that_one_reads(project):
    first = run(project, {"best": "weights"}, outputs=[{"url": f"{project.out}/{{job_id}}"}])
    reader = project.start(WAIT, models=[{"url": f"{project.out}/{first.id}"}], outputs=[])
    project.await_signal("started")
    for job in (first, reader):
        with pytest.raises(launcher.LaunchError, match=f"{reader.id} is still"):
            launcher.delete_job(job.id, outputs=True)
    assert contents(project.out) == {f"{first.id}/best": "weights"}

    reader.cancel(force=True)
    reader.wait(120)
    launcher.delete_job(first.id, outputs=True)
    assert list(project.out.iterdir()) == []


def test_a_receipt_without_versions_goes_by_checksums(tmp_path):
    record = Path(shutil.copytree(RECORD, tmp_path / "records/jobs/old"))
    digest = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824"  # of "hello"
    files = [{"output": 0, "name": name, "url": str(tmp_path / name), "size": 5, "sha256": digest} for name in "abc"]
    (record / "receipts/0.json").write_text(json.dumps({"files": files}))
    (tmp_path / "a").write_text("hello")
    (tmp_path / "b").write_text("other")

    assert launcher.delete_job(str(record), outputs=True).outputs == [str(tmp_path / "a")]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "records"] and not record.exists()


class Containers:
    """An engine that acts as Docker does: `cancel` only signals a running node, and removes one that has exited.

    Each job records its outcome as it starts, and its node exits once the engine has been asked three times.
    """

    def __init__(self):
        self.polls_left, self.outcome, self.on_poll = {}, Outcome(), lambda: None

    def start(self, run, request):
        Record(run.record_url).attempt(run.attempt).put_outcome(self.outcome)
        self.polls_left[run.name] = 3
        return run.name

    def poll(self, name):
        self.on_poll()
        if not self.polls_left.get(name):
            return Poll("ended")
        self.polls_left[name] -= 1
        return Poll("running")

    def cancel(self, name):
        if not self.polls_left.get(name):
            self.polls_left.pop(name, None)


@pytest.fixture
def engine(monkeypatch):
    containers = Containers()
    for name in ("start", "poll", "cancel"):
        monkeypatch.setattr(LocalBackend, name, getattr(containers, name))
    monkeypatch.setattr(attempts, "_CLEARING_PAUSE", 0)
    return containers


@pytest.fixture
def queued_sweep(project, engine, monkeypatch):
    """Two jobs that run in turn. In place of the runner, which would lack the fake engine, a process only waits."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as idle:
        monkeypatch.setattr(sweep_queue, "start_with_endpoint", lambda *_: psutil.Process(idle.pid))
        yield launcher.submit_sweep(project.write(env={"N": "{n}"}), {"n": [1, 2]}, parallel=1)


def test_a_sweeps_status_lets_the_engine_go_of_a_job_that_has_only_just_ended(queued_sweep, engine):
    assert [job.state for job in queued_sweep.status().jobs] == ["succeeded", "pending"]
    assert not engine.polls_left


def test_so_does_its_runner_before_it_ends(queued_sweep, engine, monkeypatch):
    monkeypatch.setattr(sweep_runner, "_keep_reporting", lambda *_: None)  # Its thread would outlive the test.
    record = SweepRecord(queued_sweep.record_url)
    sweep_runner.main(record, record.runner_token())
    assert list(engine.polls_left) == [f"{queued_sweep.jobs[1].id}-1"]


@pytest.mark.parametrize("age", [0, 3600])
def test_delete_lets_the_engine_go_of_every_launch_whose_nodes_are_still_exiting(project, engine, age):
    engine.outcome = Outcome(stop=Stop(cause="script", reason="It failed."), time=time.time() - age)
    job = project.start()
    job.resume()
    assert len(engine.polls_left) == 2

    assert launcher.delete_job(job.id).kept == []
    assert not engine.polls_left


def test_delete_says_so_if_the_engine_cannot_be_reached(project, engine):
    def refuse():
        raise launcher.LaunchError("The daemon is not running.")

    job, engine.on_poll = project.start(), refuse
    (kept,) = launcher.delete_job(job.id).kept
    assert (kept.url, kept.reason) == (f"local:{job.id}", "The daemon is not running")


@pytest.mark.parametrize("step", ["poll", "cancel"])
def test_a_job_that_is_deleted_while_another_process_asks_its_engine_stays_deleted(project, engine, monkeypatch, step):
    job = project.start()
    engine.polls_left.clear()
    monkeypatch.setattr(LocalBackend, step, lambda *_: shutil.rmtree(job.record_url) or Poll("ended"))

    with contextlib.suppress(launcher.JobNotFound):
        job.status()
    assert not Path(job.record_url).exists()
