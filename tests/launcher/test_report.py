"""The figures and the verdict of `mslaunch report`."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from mslaunch import launcher
from mslaunch.launcher.cli.main import main
from mslaunch.launcher.records.record import Record
from mslaunch.launcher.report import verdicts
from support import ROOT
from support.job_records import write_record
from support.jobs import agents_of
from support.servers import fault_proxy, wait_until

PHOTOS = ROOT / "jobs/imagenet/photos/train"
PIPELINE = "import numpy as np\nimport mslaunch.pipeline as ds\nfrom mslaunch.pipeline import vision\n"


def invoke(*words):
    return CliRunner().invoke(main, list(map(str, words)))


@pytest.fixture
def project(project, monkeypatch):
    """A real job may be slow to start on a busy machine, which must not become its verdict."""
    monkeypatch.setattr(verdicts, "LEAST_OTHER_SECONDS", 600)
    return project


def report_of(project, script, **keys):
    job = project.start(PIPELINE + script, **keys)
    status = job.wait(120)
    assert status.state == "succeeded", "".join(line.text for line in job.logs())
    return job.report()


def test_a_slow_function_is_blamed_and_rows_are_counted_over_iterators_and_forks(project):
    script = """
def sluggish(x):
    time.sleep(0.02)
    return x
data = ds.NumpySlicesDataset(np.arange(20), ["x"]).map(sluggish).batch(4)
for epoch in range(3):
    list(data.create_tuple_iterator(num_epochs=1))
if os.fork() == 0:
    list(data.create_tuple_iterator(num_epochs=1))
    sys.exit()
os.wait()
"""
    report = report_of(project, script)
    assert report.data.rows == 80
    assert report.data.waited > 1.2
    assert report.verdict.kind == "function"
    assert "your Python function `sluggish` is the limit" in report.verdict.text


@pytest.mark.slow
def test_a_resumed_job_in_a_bucket_shows_each_attempt_and_its_cache_hits(project, bucket, tmp_path, monkeypatch):
    script = """
data = ds.ImageFolderDataset(os.environ["MSLAUNCH_DATASET"], decode=True)
print(len(list(data.create_tuple_iterator(num_epochs=1))), "photos")
(OUT / "model").write_text("weights")
sys.exit(3 if os.environ["MSLAUNCH_ATTEMPT"] == "1" else 0)
"""
    dataset = {"url": bucket.put_folder(PHOTOS, "photos"), "mode": "copy"}
    job = project.start(PIPELINE + script, datasets=[dataset], outputs=[{"url": bucket.url("out")}])
    assert job.wait(120).state == "failed"
    failure = job.report().verdict
    assert failure.kind == "failed" and "exited with code 3" in failure.text and "mslaunch resume" in failure.advice
    job.resume()
    assert job.wait(120).state == "succeeded"

    monkeypatch.setenv("MSLAUNCH_HOME", str(tmp_path / "another machine"))
    monkeypatch.chdir(tmp_path)
    report = json.loads(invoke("report", job.id, "--records", bucket.url(".mslaunch"), "--json").stdout)
    assert not list(tmp_path.glob("*.html"))
    size = sum(path.stat().st_size for path in PHOTOS.rglob("*.jpg"))
    assert report["cache"]["staging"] == {"cached": size, "downloaded": size}
    assert [(one["cause"], one["failed_rank"]) for one in report["attempts"]] == [("script", 0), (None, None)]
    assert report["data"]["rows"] == 32
    assert {stage["kind"] for stage in report["data"]["stages"]} == {"read", "decode"}
    assert [file["name"] for file in report["outputs"]] == ["model"]
    assert (report["log"][-1]["attempt"], report["log"][-1]["text"]) == (2, "16 photos")


@pytest.mark.slow
def test_a_slow_store_is_blamed_and_the_second_epoch_comes_from_the_cache(project, bucket):
    script = """
data = ds.ImageFolderDataset(os.environ["PHOTOS"])
for epoch in range(2):
    list(data.create_tuple_iterator(num_epochs=1))
"""
    with fault_proxy(bucket.server.endpoint, "--latency", 1, "--latency-ms", 1000, "--match", "jpg") as slow:
        env = {"PHOTOS": bucket.put_folder(PHOTOS, "photos"), "AWS_ENDPOINT_URL": slow}
        report = report_of(project, script, env=env)
    size = sum(path.stat().st_size for path in PHOTOS.rglob("*.jpg"))
    assert (report.cache.running.cached, report.cache.running.downloaded) == (size, size)
    assert report.verdict.kind == "download"


@pytest.mark.slow
def test_figures_outlive_a_killed_rank_and_a_killed_agent(project):
    script = """
def numbers():
    while True:
        time.sleep(0.01)
        yield (np.zeros(1),)
for row in ds.GeneratorDataset(numbers, ["x"]).create_tuple_iterator(num_epochs=1):
    if (SIGNALS / os.environ["MSLAUNCH_ATTEMPT"]).exists():
        os.kill(os.getpid(), signal.SIGKILL)
"""
    job = project.start(PIPELINE + script, heartbeat_timeout=6)
    wait_until(lambda: job.report().attempts[0].throughput, "a running job's throughput")
    running = job.report()
    assert (running.state, running.ended, running.verdict.kind) == ("running", None, "generator")
    (project.signals / "1").touch()
    job.wait(120)
    killed = job.report()
    assert killed.data.rows >= running.data.rows > 0
    assert "memory" in killed.verdict.advice and killed.findings[0].kind == "generator"

    job.resume()
    wait_until(lambda: job.report().data.rows > killed.data.rows, "the second attempt's rows")
    agents_of(job.id)[0].kill()
    assert job.wait(120).cause == "lost"
    assert job.report().attempts[1].ranks[0].rows > 0


@pytest.mark.slow
def test_the_files_of_ended_processes_are_counted_once_and_removed(project):
    script = """
data = ds.NumpySlicesDataset(np.arange(10), ["x"])
for child in range(20):
    if os.fork() == 0:
        list(data)
        sys.exit()
    os.wait()
while os.listdir(os.environ["MSLAUNCH_ACTIVITY"]):
    time.sleep(0.1)
"""
    assert report_of(project, script, timeout=60).data.rows == 200


def test_a_script_that_spoils_the_figures_still_succeeds_and_the_verdict_is_honest(project):
    script = """
import shutil
from mslaunch import storage
folder = Path(os.environ["MSLAUNCH_ACTIVITY"])
if RANK:
    shutil.rmtree(folder)
    storage.copy("train.py", OUT / "copy")
else:
    (folder / "1-cut.json").write_text('{"counts": {')
    (folder / "stray").write_text("")
    print("".join(f"line {n}\\n" for n in range(300)) + "10%\\r\\x1b[32m100%\\x1b[0m\\r", end="")
"""
    job = project.start(script, procs_per_node=2)
    assert job.wait(120).state == "succeeded"
    report = job.report()
    assert report.data is None and report.verdict.kind == "unmeasured"
    assert [line.text for line in report.log] == [*(f"line {n}" for n in range(201, 300)), "100%"]


@pytest.mark.parametrize(
    ("record", "kind", "words"),
    [
        ({"waiting": lambda _: 0.41}, "decode", "Waited for data 41% of the time: decoding is the limit, give it more"),
        ({"waiting": lambda _: 0.02}, "fine", "waited for it 2% of the time"),
        ({"nodes": 4, "procs": 8, "waiting": lambda rank: 0.6 * (rank == 21)}, "decode", "Rank 21 waited for data 60%"),
        ({"waiting": lambda _: 0.15, "staging": 3000}, "staging", "Staging took 50 minutes, 45% of the job's time"),
        ({"uploading": 2400}, "uploading", "took 40 minutes"),
        ({"waiting": lambda _: None, "figures": {"copying": 1800}}, "copying", "own copying took 30 minutes"),
        ({"figures": {"at_barriers": 1800}}, "barrier", "at barriers took 30 minutes"),
        ({"waiting": lambda _: None, "spec": {"engine": "mindspore"}}, "unmeasured", "`engine: mindspore`"),
        ({"ending": {"stop": {"cause": "timeout", "reason": "Too long."}}}, "failed", "raise `timeout`"),
        ({"ending": {"stop": {"cause": "cancelled", "reason": "Cancelled."}}}, "cancelled", "mslaunch resume made"),
    ],
)
def test_the_verdict_names_what_cost_most(tmp_path, record, kind, words):
    verdict = write_record(tmp_path, **record).report().verdict
    assert verdict.kind == kind
    assert words in f"{verdict.text} {verdict.advice}"


def test_throughput_is_that_of_all_ranks_together(tmp_path):
    report = write_record(tmp_path, nodes=3, procs=2, waiting=lambda rank: rank / 10).report()
    assert (report.data.rows, report.data.rows_per_second) == (6 * 100 * 3600, pytest.approx(600))
    assert report.data.waiting == pytest.approx(0.25)
    for interval in report.attempts[0].throughput[0], report.attempts[0].throughput[-1]:
        assert (interval.rows_per_second, interval.waiting) == pytest.approx((600, 0.25))
    assert sum(report.seconds.values()) == pytest.approx(5 + 10 + 3600 + 2)


def test_a_job_that_no_node_has_begun_has_a_page(tmp_path):
    job = write_record(tmp_path)
    attempt = Path(Record(job.record_url).attempt(1).url)
    shutil.rmtree(attempt / "heartbeats")
    (attempt / "outcome.json").unlink()
    (attempt / "launch.json").write_text('{"host": "elsewhere", "retries_left": 0, "handle": 1}')
    assert "has not started yet" in invoke("report", job.record_url, "-o", tmp_path / "page.html").stdout
    assert "No node has started" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_first_version_of_the_record_has_a_report(tmp_path, monkeypatch):
    record = shutil.copytree(Path(__file__).with_name("record-v1"), tmp_path / "records/jobs/sample")
    monkeypatch.chdir(tmp_path)
    result = invoke("report", record)
    assert result.exit_code == 0 and "exited with code 3" in result.stdout
    assert "No exception ended it. Its last line was `hello`" in result.stdout
    assert "hello" in (tmp_path / "sample-9d31b84b.html").read_text(encoding="utf-8")
    assert launcher.get_job(str(record)).report().seconds["running"] == pytest.approx(0.073, abs=0.001)
    refused = invoke("report", record, "-o", tmp_path / "absent/page.html")
    assert refused.exit_code == 1 and "cannot be written" in refused.output
