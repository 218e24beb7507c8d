"""Sweeps of real local jobs."""

import json
import os

import psutil
import pytest

from mslaunch import launcher
from mslaunch.launcher.records.record import SweepRecord
from support.jobs import is_gone, mslaunch, mslaunch_json
from support.servers import wait_until

pytestmark = pytest.mark.slow
AWKWARD = "a b 'c' \"d\" $HOME 猫"
# Each job notes how many are running beside it, and then waits to be let go.
GATED = """
name = sys.argv[1]
(SIGNALS / f"running-{name}").touch()
(OUT / "beside").write_text(str(len(list(SIGNALS.glob("running-*")))))
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
try:
    (SIGNALS / f"started-{name}").touch()
    while not (SIGNALS / "go").exists() and not (SIGNALS / f"go-{name}").exists():
        time.sleep(0.02)
finally:
    (SIGNALS / f"running-{name}").unlink()
"""


@pytest.fixture(autouse=True)
def no_job_is_left(project):
    yield
    for job in launcher.list_jobs():
        job.cancel(force=True)


def states(sweep):
    return [job.state for job in sweep.status().jobs]


def runner_of(sweep):
    return SweepRecord(sweep.record_url).runner()


def most_at_once(project):
    return max(int(file.read_text()) for file in project.out.rglob("beside"))


def test_arguments_follow_two_dashes_even_without_a_job_file(project):
    project.write("print(json.dumps(sys.argv[1:]))")
    done = mslaunch("submit", "--", "--json", "--", AWKWARD, cwd=project.code)
    assert json.loads(done.stdout) == ["--json", "--", AWKWARD]


def test_a_followed_grid_fills_in_its_values_and_fails_if_one_job_does(project):
    script = "(OUT / 'got').write_text(json.dumps([*sys.argv[1:], os.environ['N']])); print('hi'); sys.exit(FAIL)"
    file = project.write(script.replace("FAIL", "sys.argv[1] + os.environ['N'] == 'x2'"), env={"N": "{n}"})
    done = mslaunch("submit", file, "--sweep", f"v={AWKWARD},x", "--sweep", "n=1,2", "--json", "--", "{v}")
    status = json.loads(done.stdout)

    assert (done.returncode, status["state"]) == (1, "failed")
    assert [job["state"] for job in status["jobs"]] == ["succeeded"] * 3 + ["failed"]
    got = [json.loads((project.out / job["id"] / "got").read_text()) for job in status["jobs"]]
    assert got == [[AWKWARD, "1"], [AWKWARD, "2"], ["x", "1"], ["x", "2"]]
    assert got == [list(job["sweep_values"].values()) for job in status["jobs"]]
    assert "[v=x n=2] hi\n" in done.stderr and "3 succeeded, 1 failed" in done.stderr
    ids = [job["id"] for job in status["jobs"]]
    assert [job.id for job in launcher.get_jobs([ids[2], status["id"]])] == [ids[2], *ids[:2], ids[3]]
    with pytest.raises(launcher.JobNotFound, match="is a sweep"):
        launcher.get_job(status["id"])

    sweep = launcher.get_sweep(status["id"])
    sweep.resume()
    shown = set()
    final = sweep.wait(120, on_log=lambda job, line: shown.add((job.id, line.attempt)))
    assert [job.attempt for job in final.jobs] == [1, 1, 1, 2] and shown == {(ids[3], 2)}
    assert mslaunch("metrics", sweep.id).stdout.count("succeeded") == 3


def test_parallel_holds_after_detach_and_through_cancel_and_resume(project):
    file = project.write(GATED, command="python train.py {n}")
    sweep_id = mslaunch_json("submit", file, "--sweep", "n=1,2,3,4", "--parallel", 2, "--detach")["id"]
    sweep = launcher.get_sweep(sweep_id)
    project.await_signal("started-1")
    project.await_signal("started-2")
    waiting = mslaunch_json("status", sweep_id)["jobs"][2:]
    assert [(job["state"], "its turn" in job["reason"]) for job in waiting] == [("pending", True)] * 2
    with pytest.raises(launcher.LaunchError, match="still pending"):
        launcher.delete_job(waiting[0]["id"])

    (project.signals / "go-1").touch()
    project.await_signal("started-3")
    cancelled = mslaunch_json("cancel", sweep_id)
    assert [job["state"] for job in cancelled["jobs"]] == ["succeeded"] + ["cancelled"] * 3
    assert not (project.signals / "started-4").exists()

    for name in "23":
        (project.signals / f"started-{name}").unlink()
    assert mslaunch_json("resume", sweep_id, "--detach")["state"] == "running"
    project.await_signal("started-2")
    project.await_signal("started-3")
    sweep.jobs[3].cancel()
    sweep.jobs[3].resume()
    assert "its turn" in sweep.jobs[3].status().reason
    (project.signals / "go").touch()
    final = sweep.wait(120)
    assert (final.state, [job.attempt for job in final.jobs]) == ("succeeded", [1, 2, 2, 1])
    assert most_at_once(project) == 2
    wait_until(lambda: is_gone(runner_of(sweep).pid), "the runner to end")


def test_a_large_grid_runs_a_job_for_each_core_and_says_so_if_its_runner_is_killed(project):
    cores = len(os.sched_getaffinity(0))
    file = project.write(GATED, command="python train.py {n}", resources={"cpus": cores})
    sweep = launcher.submit_sweep(file, {"n": range(100)})
    project.await_signal("started-0")
    assert (sweep.parallel, states(sweep)[1:]) == (1, ["pending"] * 99)

    psutil.Process(runner_of(sweep).pid).kill()
    wait_until(lambda: states(sweep)[1:] == ["failed"] * 99, "the waiting jobs to fail")
    assert f"mslaunch resume {sweep.id}" in sweep.jobs[1].status().reason
    sweep.resume()
    (project.signals / "go-0").touch()
    project.await_signal("started-1")
    sweep.cancel()
    assert [job.state for job in sweep.wait(120).jobs] == ["succeeded"] + ["cancelled"] * 99
    assert most_at_once(project) == 1


def test_a_sweep_in_a_bucket_has_one_archive_one_listing_and_one_download(project, bucket, monkeypatch, tmp_path):
    bucket.put("data/a", b"first")
    script = GATED + "data = Path(os.environ['MSLAUNCH_DATASET'])\n"
    script += "(OUT / 'seen').write_text(' '.join(file.read_text() for file in data.iterdir()))"
    keys = {"datasets": [{"url": bucket.url("data"), "mode": "copy"}], "outputs": [{"url": bucket.url("out/{n}")}]}
    sweep = launcher.submit_sweep(project.write(script, **keys), {"n": [1, 2]}, arguments=["{n}"], parallel=1)
    project.await_signal("started-1")
    # The second job can only succeed with the first one's code, listing and download.
    (project.code / "train.py").write_text("raise SystemExit(1)")
    bucket.put("data/b", b"later")
    bucket.server.client.remove_object(bucket.name, "data/a")
    (project.signals / "go").touch()

    assert sweep.wait(120).state == "succeeded"
    assert [bucket.get(f"out/{n}/seen") for n in (1, 2)] == [b"first"] * 2
    assert len(bucket.keys(".mslaunch/code")) == 1

    monkeypatch.setenv("MSLAUNCH_HOME", str(tmp_path / "another machine"))
    records = bucket.url(".mslaunch")
    assert launcher.get_sweep(sweep.id[-8:], records).status().state == "succeeded"
    launcher.delete_job(sweep.jobs[0].id, records)
    assert [job.id for job in launcher.get_sweep(sweep.id, records).jobs] == [sweep.jobs[1].id]
    launcher.delete_job(sweep.id, records, outputs=True)
    assert {key.rpartition("/")[0] for key in bucket.keys("")} == {".mslaunch/code", "data", "out/1"}
