"""A job that is silently waiting says so in `status`."""

import json
import os
import re
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner

from mslaunch.launcher.cli.main import main
from mslaunch.launcher.records.documents import Heartbeat
from mslaunch.launcher.records.record import Record
from support.job_records import write_record
from support.servers import fault_proxy, wait_until

QUICK_BEATS = {"heartbeat_timeout": 6}


def status_of(job):
    return CliRunner().invoke(main, ["status", job.record_url]).stdout


def await_status(job, *patterns):
    def shows_all():
        time.sleep(0.3)  # Each look builds a whole status, and heartbeats come more seldom still.
        text = status_of(job)
        return all(re.search(pattern, text) for pattern in patterns)

    wait_until(shows_all, patterns)


def test_status_names_who_is_missing_at_a_barrier_and_where_a_pipeline_is_stuck(project, monkeypatch):
    script = """
    from mslaunch import storage
    if RANK == 2:
        import mslaunch.pipeline as ds
        def stuck():
            while not (SIGNALS / "go").exists():
                time.sleep(0.05)
            yield (1,)
        list(ds.GeneratorDataset(stuck, ["x"]).create_tuple_iterator(num_epochs=1))
    storage.barrier(SIGNALS / os.environ["TOKEN"])
    """
    monkeypatch.setenv("TOKEN", "a-secret-value")
    job = project.start(script, procs_per_node=3, secrets=["TOKEN"], **QUICK_BEATS)
    await_status(
        job,
        r"Rank 0 +at barrier \S+/\*\*\*, waiting for rank 2",
        r"Rank 1 +at barrier \S+/\*\*\*",
        r"Rank 2 +waiting for data in stage stuck \(train.py, line \d+\)",
    )
    (project.signals / "go").touch()
    assert job.wait(120).state == "succeeded"
    assert re.search("Ranks 0-2 +exited 0", status_of(job))
    first, _, last = job.report().attempts[0].ranks
    assert first.at_barriers > 1 and first.at_barriers > last.at_barriers


@pytest.mark.slow
def test_status_shows_how_far_staging_has_come(project, bucket):
    for number in range(3):
        bucket.put(f"data/{number}", os.urandom(1_000_000))
    for_ever = "--latency", 1, "--latency-ms", 600_000
    with fault_proxy(bucket.server.endpoint, *for_ever, "--match", "GET .*/data/2") as slow:
        datasets = [{"url": bucket.url("data"), "mode": "copy"}]
        job = project.start(datasets=datasets, storage={"endpoint": slow}, **QUICK_BEATS)
        await_status(job, rf"staging on \S+, copied 2.0 MB of 3.0 MB from {bucket.url('data')}")
        assert job.report().verdict.text.startswith("The script has not started yet: copied")


@pytest.mark.slow
def test_status_tells_a_silent_rank_from_a_starved_one(project):
    script = """
    import mslaunch.pipeline as ds
    def slowly(x):
        time.sleep(0.1)
        return x
    for row in ds.NumpySlicesDataset(list(range(1000)), ["x"]).map(slowly) if RANK else ():
        print(row)
    time.sleep(100)
    """
    job = project.start(script, procs_per_node=2, **QUICK_BEATS)
    await_status(
        job, "Rank 0 +no output lately\n", r"Rank 1 +has waited for data about \d+% of the time in stage slowly\n"
    )


def test_many_ranks_in_one_plight_share_a_line_and_a_long_wait_is_the_verdict(tmp_path):
    job, now = write_record(tmp_path, nodes=32, procs=8), time.time()
    attempt = Record(job.record_url).attempt(1)
    os.remove(f"{attempt.url}/outcome.json")
    barrier = {"kind": "barrier", "subject": "s3://runs/sync", "since": now - 720}
    waits = dict.fromkeys(range(256), barrier) | {rank: {"kind": "silence", "since": now - 720} for rank in (2, 5)}
    waits[0] = {**barrier, "missing": [2, 5], "missing_count": 2}
    for node in range(32):
        ranks = dict.fromkeys(range(8 * node, 8 * node + 8))
        own = [{**waits[rank], "rank": rank} for rank in ranks]
        place = {"node": node, "host": "worker", "folder": "", "phase": "running", "phases": {"running": now - 900}}
        attempt.put_heartbeat(Heartbeat(**place, ranks=ranks, warnings=[], waits=own, time=now))
    assert [re.split("  +", line) for line in status_of(job).splitlines() if line.startswith("Rank")] == [
        ["Rank 0", "at barrier s3://runs/sync for 12 minutes, waiting for ranks 2 and 5"],
        ["Ranks 1, 3, 4 and 6-255", "at barrier s3://runs/sync for 12 minutes"],
        ["Ranks 2 and 5", "no output for 12 minutes"],
    ]
    verdict = job.report().verdict
    assert verdict.kind == "stalled" and "waiting for ranks 2 and 5" in verdict.text


@pytest.mark.parametrize("in_a_job", [False, True])
def test_only_a_process_in_a_job_keeps_a_file(tmp_path, in_a_job):
    script = (
        "import threading, mslaunch.pipeline as ds\n"
        "for _ in range(50): list(ds.NumpySlicesDataset([1, 2], ['x']))\n"
        "print('mslaunch-activity' in [thread.name for thread in threading.enumerate()])"
    )
    env = os.environ | ({"MSLAUNCH_ACTIVITY": str(tmp_path)} if in_a_job else {})
    done = subprocess.run([sys.executable, "-c", script], env=env, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{in_a_job}\n", "")
    assert [json.loads(file.read_bytes())["data"]["rows"] for file in tmp_path.iterdir()] == [100] * in_a_job
