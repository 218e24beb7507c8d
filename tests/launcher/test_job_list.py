"""`jobs` with its filters and its index, and `logs --tail`, on records that are written by hand."""

import json
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from mslaunch import launcher
from mslaunch.launcher.base.home import remember
from mslaunch.launcher.cli.main import main
from mslaunch.launcher.client import job_list
from mslaunch.launcher.records.documents import Launch, Outcome, Stop, Submission
from mslaunch.launcher.records.record import Record

LONG_NAME = "猫" * 100
# Each job's name, its age in hours, and whether it failed.
JOBS = {
    "c-1": ("ResNet 50", 1, False),
    "a-2": (LONG_NAME, 5, True),
    "d-3": ("resnet/18", 30, True),
    "b-4": ("vit", 99, False),
}


def write(records, job_id, name="n", hours=0, failed=False, **keys):
    record = Record.of(records, job_id)
    spec = {"name": name, "command": "true", **keys}
    record.put_submission(Submission(id=job_id, time=time.time() - 3600 * hours, spec=spec, code_digest=""))
    record.attempt(1).put_launch(Launch(host="elsewhere", retries_left=0))
    record.attempt(1).put_outcome(Outcome(stop=Stop(cause="script", reason="") if failed else None))
    return record


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def listed(*options):
    return [job["id"] for job in json.loads(invoke("jobs", "--json", *options).stdout)]


@pytest.mark.parametrize("place", ["own list", "disk", pytest.param("bucket", marks=pytest.mark.slow)])
def test_jobs_are_filtered_before_the_limit(place, tmp_path, request):
    records = request.getfixturevalue("bucket").url("records") if place == "bucket" else str(tmp_path)
    for job_id, fields in reversed(JOBS.items()):
        remember(job_id, write(records, job_id, *fields).url, None)
    where = [] if place == "own list" else ["--records", records]

    assert listed(*where) == [*JOBS]
    assert listed(*where, "--name", "resnet") == ["c-1", "d-3"]
    assert listed(*where, "--name", "res*8") == ["d-3"]
    assert listed(*where, "--name", "猫", "-n", 1) == ["a-2"]
    assert listed(*where, "--state", "failed", "--state", "running") == ["a-2", "d-3"]
    assert listed(*where, "--since", "1d") == ["c-1", "a-2"]
    assert listed(*where, "--older-than", "2h", "--state", "succeeded", "-n", 1) == ["b-4"]


def test_a_wrong_filter_is_refused():
    assert [invoke("jobs", *wrong).exit_code for wrong in (("--since", "soon"), ("--state", "done"))] == [2, 2]
    with pytest.raises(ValueError, match="one of pending"):
        launcher.list_jobs(state="done")


@pytest.mark.slow
def test_old_records_join_the_index_and_the_first_page_reads_no_others(bucket, monkeypatch):
    records = bucket.url("records")
    for job_id, fields in JOBS.items():
        write(records, job_id, *fields)
    old = Path(__file__).with_name("record-v1")
    submitted = json.loads((old / "job.json").read_text())
    bucket.put_folder(old, f"records/jobs/{submitted['id']}")
    bucket.put(f"records/jobs/{submitted['id']}/job.json", json.dumps(submitted | {"time": 1}).encode())

    assert listed("--records", records) == [*JOBS, submitted["id"]]
    assert len(bucket.keys("records/by-time")) == 5

    monkeypatch.setattr(job_list, "_FIRST_PAGE", 3)
    assert listed("--records", records) == [*JOBS, submitted["id"]]
    for job_id in ("d-3", "not-indexed"):
        bucket.put(f"records/jobs/{job_id}/job.json", b"reading this would fail")
    assert listed("--records", records, "-n", 2) == ["c-1", "a-2"]


def test_tail_is_the_end_of_the_log_and_reads_no_more(tmp_path):
    record = write(str(tmp_path), "a-1", nodes=2)
    record.attempt(2).put_outcome(Outcome())
    for attempt in (1, 2):
        for node in (0, 1):
            for chunk in range(12):
                rows = [json.dumps([node, 0, f"{attempt} {node} {chunk} {row}\n"]) for row in range(2)]
                record.attempt(attempt).put_log(node, chunk, "\n".join(rows).encode())
    job = launcher.get_job(record.url)

    for rank in (None, 0):
        whole = list(job.logs(rank))
        for tail in (0, 1, 3, 25, 60, 1000):
            assert list(job.logs(rank, tail=tail)) == list(job.logs(rank, True, tail)) == whole[::-1][:tail][::-1]
    record.attempt(2).put_log(1, 9, b"reading this would fail")
    assert invoke("logs", record.url, "--tail", 3, "--rank", 1).stdout == "2 1 10 1\n2 1 11 0\n2 1 11 1\n"


@pytest.mark.slow
def test_tail_goes_on_with_what_comes_later(project):
    job = project.start("print('a\\nb')\nwhile not (SIGNALS / 'go').exists(): time.sleep(0.02)\nprint('c')")
    next(line for line in job.logs(0, follow=True) if line.text == "b\n")
    lines = job.logs(0, follow=True, tail=1)
    (project.signals / "go").touch()
    assert [line.text for line in lines] == ["b\n", "c\n"]
