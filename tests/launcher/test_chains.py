"""Jobs that read other jobs' outputs through job:// URLs, and `ls` and `cp` of those."""

import hashlib
import json
import os
from pathlib import Path

import psutil
import pytest

from mslaunch import launcher, storage
from mslaunch.launcher.base.home import home, remember
from mslaunch.launcher.checks.chain import check_chain
from mslaunch.launcher.checks.job import Inspection, check_job
from mslaunch.launcher.client.chain import Chain
from mslaunch.launcher.jobfile.load import load_job
from mslaunch.launcher.records.documents import Launch, Outcome, Receipt, Stop, Submission
from mslaunch.launcher.records.record import Record
from mslaunch.launcher.records.replaced import replaced_url, version_at
from mslaunch.launcher.spec import JobSpec
from support.cards import install_tools
from support.jobs import is_gone, mslaunch, mslaunch_json
from support.servers import wait_until

AWKWARD = "it's $HOME 猫.ckpt"
# Stores what it finds in its first dataset or model.
LOOK = """
top = Path(os.environ.get("MSLAUNCH_DATASET") or os.environ["MSLAUNCH_MODEL"])
found = {str(path.relative_to(top)): path.read_text() for path in top.rglob("*") if path.is_file()}
(OUT / f"seen-{RANK}").write_text(json.dumps(found))
"""
GATE = """
while not (SIGNALS / f"go-{os.environ['MSLAUNCH_ATTEMPT']}").exists():
    time.sleep(0.02)
"""


@pytest.fixture(autouse=True)
def no_job_is_left(project):
    yield
    for job in launcher.list_jobs():
        job.cancel(force=True)


@pytest.fixture(params=["disk", "bucket"])
def place(request, tmp_path):
    return str(tmp_path / "runs") if request.param == "disk" else request.getfixturevalue("bucket").url("runs")


class Earlier:
    """A job's record and outputs as its agent leaves them, without the seconds that running one takes."""

    def __init__(self, place, *outputs):
        self.id = f"earlier-{os.urandom(4).hex()}"
        self.record = Record.of(str(home() / "records"), self.id, os.environ.get("AWS_ENDPOINT_URL"))
        self.urls = [f"{place}/{self.id}/{index}" for index in range(len(outputs))]
        listed = [{"url": url, "path": f"/cache/{index}"} for index, url in enumerate(self.urls)]
        spec = JobSpec(name="earlier", command="true", outputs=listed)
        self.record.put_submission(Submission(id=self.id, spec=spec, code_digest=""))
        self.record.attempt(1).put_launch(Launch(host="elsewhere", retries_left=0))
        remember(self.id, self.record.url, self.record.endpoint)
        self.files = {}
        for index, contents in enumerate(outputs):
            for name, text in contents.items():
                url = f"{self.urls[index]}/{name}"
                write(url, text)
                digest = hashlib.sha256(text.encode()).hexdigest()
                self.files[url] = launcher.StoredFile(
                    output=index, name=name, url=url, size=len(text), sha256=digest, version=version_at(url)
                )
        self.record.put_receipt(0, Receipt(files=list(self.files.values())))

    def end(self, stop=None):
        self.record.attempt(1).put_outcome(Outcome(stop=stop))
        return self

    def url(self, path=""):
        return f"job://{self.id}/{path}"


def write(url, text):
    with storage.open(url, "w") as file:
        file.write(text)


def read(url):
    with storage.open(url) as file:
        return file.read()


def seen_by(job, rank=0):
    status = job.wait(120)
    assert status.state == "succeeded", status.reason
    return json.loads(read(next(file.url for file in status.outputs if file.name == f"seen-{rank}")))


def tree(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def names(url, recursive=False):
    return [entry.key for entry in launcher.list_stored(url, recursive)]


@pytest.mark.slow
def test_convert_train_and_evaluate_are_three_submits(project, place, tmp_path):
    def submit(name, script, **keys):
        file = project.write(script, name=name, outputs=[{"url": f"{place}/{name}"}], **keys)
        return mslaunch_json("submit", file, "--detach")

    write(f"{place}/convert/shards/stranger", "from an earlier run")
    script = "(OUT / 'shards').mkdir()\nfor n in '01': (OUT / 'shards' / n).write_text(n)\n(OUT / 'notes').touch()"
    convert = submit("convert", GATE + script)
    script = LOOK + f"(OUT / {AWKWARD!r}).write_text('+'.join(sorted(found.values())))"
    train = submit("train", script, datasets=[{"url": f"job://{convert['id']}/shards"}])
    evaluate = submit("evaluate", LOOK, models=[{"url": f"JOB://{train['id'][:-2]}/{AWKWARD}"}])

    for job, needed in ((train, convert), (evaluate, train)):
        assert (job["state"], job["needs"]) == ("pending", [needed["id"]])
        assert job["reason"] == f"Waiting for the outputs of {needed['id']}."
    (project.signals / "go-1").touch()
    assert seen_by(launcher.get_job(evaluate["id"])) == {AWKWARD: "0+1"}
    assert seen_by(launcher.get_job(train["id"])) == {"0": "0", "1": "1"}
    assert [entry["key"] for entry in mslaunch_json("ls", f"job://{convert['id']}/shards")] == ["0", "1"]
    copied = mslaunch_json("cp", f"job://{train['id']}/{AWKWARD}", tmp_path)
    assert [file["key"] for file in copied["copied"]] == [AWKWARD] and (tmp_path / AWKWARD).read_text() == "0+1"


def test_ls_and_cp_give_exactly_the_receipts_files(place, tmp_path):
    stored = {"best.ckpt": "best", "logs/0": "zero", "logs/deep/1": "one", "logs2": "", "empty": ""}
    job = Earlier(place, stored).end()
    write(f"{job.urls[0]}/logs/stranger", "other")

    assert names(job.url()) == names(f"job://{job.id}") == ["best.ckpt", "empty", "logs/", "logs2"]
    assert names(job.url("logs/"), recursive=True) == ["0", "deep/1"]
    assert names(job.url("logs/deep/1")) == ["1"]
    assert len(launcher.copy_stored(job.url(), tmp_path / "all", dry_run=True).copied) == 5
    assert not (tmp_path / "all").exists()
    launcher.copy_stored(job.url(), tmp_path / "all")
    assert tree(tmp_path / "all") == stored
    assert len(launcher.copy_stored(job.url(), tmp_path / "all").unchanged) == 5
    launcher.copy_stored(job.url("best.ckpt"), f"{place}/renamed")
    assert read(f"{place}/renamed") == "best"
    with pytest.raises(FileNotFoundError, match=r"no 'logs/stranger'\. It has 'best.ckpt', 'empty', 'logs/'"):
        names(job.url("logs/stranger"))


def test_a_changed_or_deleted_file_is_an_error_and_a_moved_one_is_followed(project, place, tmp_path):
    job = Earlier(place, {"changed": "ours", "deleted": "ours", "moved": "ours", "touched": "ours"}).end()
    folder = job.urls[0]
    write(replaced_url(job.files[f"{folder}/moved"]), "ours")
    for name, text in {"changed": "else", "moved": "else", "touched": "ours"}.items():
        write(f"{folder}/{name}", text)
    storage.remove(f"{folder}/deleted")

    for path, error in (("changed", "has changed since"), ("deleted", "is gone since"), ("", "has changed since")):
        with pytest.raises(OSError, match=error):
            names(job.url(path))
        with pytest.raises(OSError, match=error):
            launcher.copy_stored(job.url(path), tmp_path / "copy")
        with pytest.raises(launcher.LaunchError, match=error):
            project.start(models=[{"url": job.url(path)}])
    assert not (tmp_path / "copy").exists()
    for name in ("moved", "touched"):
        launcher.copy_stored(job.url(name), f"{tmp_path}/copy/")
    assert tree(tmp_path / "copy") == {"moved": "ours", "touched": "ours"}


@pytest.mark.slow
def test_an_edit_that_keeps_a_files_size_and_time_is_noticed(project, tmp_path):
    job = Earlier(str(tmp_path), {"best.ckpt": "ours"}).end()
    file = Path(job.urls[0], "best.ckpt")
    before = file.stat()
    file.write_text("else")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    with pytest.raises(OSError, match="has changed since job"):
        launcher.copy_stored(job.url(), tmp_path / "copy")
    status = project.start(LOOK, models=[{"url": job.url("best.ckpt")}]).wait(60)
    assert (status.state, status.nodes) == ("failed", []) and "has changed since job" in status.reason


def test_outputs_are_one_folder_unless_they_share_a_name(tmp_path):
    apart = Earlier(str(tmp_path), {"a/1": "first"}, {"a/2": "second"}).end()
    assert names(apart.url(), recursive=True) == ["a/1", "a/2"]
    assert names(apart.url("output-1/a")) == ["2"]

    job = Earlier(str(tmp_path), {"same": "first", "own": "own"}, {"same/file": "second"}).end()
    assert names(job.url(), recursive=True) == ["output-0/own", "output-0/same", "output-1/same/file"]
    assert names(job.url("own")) == ["own"]
    with pytest.raises(OSError, match=f"Write {job.url('output-0/same')} or {job.url('output-1/same')}"):
        names(job.url("same"))


@pytest.mark.slow
def test_two_nodes_get_files_from_several_outputs_and_one_that_was_replaced(project, place, tmp_path):
    job = Earlier(place, {"a": "ours", "b": "b"}, {"c/d": "d"}).end()
    write(replaced_url(job.files[f"{job.urls[0]}/a"]), "ours")
    write(f"{job.urls[0]}/a", "else")
    outputs = [{"url": f"{place}/{{job_id}}"}]
    follower = project.start(LOOK, datasets=[{"url": job.url()}], nodes=2, outputs=outputs)

    assert seen_by(follower, 0) == seen_by(follower, 1) == {"a": "ours", "b": "b", "c/d": "d"}
    launcher.delete_job(follower.id, outputs=True)
    assert not storage.exists(follower.record_url) and read(f"{job.urls[0]}/b") == "b"


@pytest.mark.slow
def test_a_waiting_job_holds_no_card_and_outlasts_a_retry(project, tmp_path, monkeypatch):
    install_tools(tmp_path / "bin", 1)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    script = GATE + "(OUT / 'best').write_text(os.environ['MSLAUNCH_ATTEMPT'])\n"
    first = project.start(script + "sys.exit(os.environ['MSLAUNCH_ATTEMPT'] == '1')", retries=1)
    keys = {"resources": {"npus": 1}, "outputs": [{"url": str(tmp_path / "{job_id}")}]}
    follower = project.start(LOOK, models=[{"url": f"job://{first.id}/best"}], **keys)

    (project.signals / "go-1").touch()
    assert "card 0" in project.succeed("print('card', os.environ['ASCEND_RT_VISIBLE_DEVICES'])", **keys)
    wait_until(lambda: first.status().attempt == 2, "the retry")
    assert follower.status().state == "pending"
    (project.signals / "go-2").touch()
    assert seen_by(follower) == {"best": "2"} and follower.status().attempt == 1


@pytest.mark.slow
def test_a_failure_goes_down_the_chain_and_resuming_goes_on(project, tmp_path):
    first = Earlier(str(tmp_path), {"best": "best"})
    second = project.start(LOOK, models=[{"url": first.url()}], retries=2)
    third = project.start(models=[{"url": f"job://{second.id}/"}])
    first.end(Stop(cause="script", reason="Rank 0 exited with code 3."))

    status = third.wait(60)
    assert status.state == "failed" and status.reason.startswith(f"Job {second.id}, whose")
    assert status.reason.endswith(f"{first.id}, whose outputs this one needs, has failed: Rank 0 exited with code 3.")
    assert (second.status().state, second.status().attempt) == ("failed", 1)
    with pytest.raises(launcher.LaunchError, match="has failed: Rank 0"):
        project.start(models=[{"url": first.url()}])
    first.end()
    second.resume()
    assert seen_by(second) == {"best": "best"}


@pytest.mark.slow
def test_a_needed_job_cannot_be_deleted_until_the_waiting_one_is_cancelled(project, tmp_path):
    done, running = Earlier(str(tmp_path), {"a": "a"}).end(), Earlier(str(tmp_path), {"b": "b"})
    job = project.start(datasets=[{"url": done.url()}], models=[{"url": running.url()}])
    last = project.start(models=[{"url": f"job://{job.id}/"}])
    wait_until(lambda: job.status().reason == f"Waiting for the outputs of {running.id}.", "the reason")
    with pytest.raises(launcher.LaunchError, match=f"{job.id} has not ended, and needs"):
        launcher.delete_job(done.id)

    job.cancel()
    assert job.status().state == "cancelled"
    assert last.wait(60).reason == f"Job {job.id}, whose outputs this one needs, was cancelled."
    wait_until(lambda: is_gone(Record(job.record_url).runner().pid), "the runner to end")
    launcher.delete_job(done.id)
    assert not done.record.exists()


@pytest.mark.slow
def test_the_wait_has_a_deadline_and_a_killed_runner_is_reported(project, tmp_path):
    first = Earlier(str(tmp_path), {"a": "a"})
    job = project.start(models=[{"url": first.url()}], wait_timeout=0.1)
    assert "raise `wait_timeout`" in job.wait(60).reason

    job = project.start(models=[{"url": first.url()}])
    psutil.Process(Record(job.record_url).runner().pid).kill()
    assert f"To continue, run `mslaunch resume {job.id}`" in job.wait(60).reason
    job.resume()
    assert (job.status().state, job.status().attempt) == ("pending", 1)


@pytest.mark.slow
def test_a_sweep_waits_as_one_and_a_job_of_it_resumes_after_its_source_is_deleted(project, tmp_path):
    first = Earlier(str(tmp_path), {"a": "a"})
    script = LOOK + "sys.exit(sys.argv[1] == '2' and os.environ['MSLAUNCH_ATTEMPT'] == '1')"
    file = project.write(script, command="python train.py {n}", datasets=[{"url": first.url()}])
    sweep = launcher.submit_sweep(file, {"n": [1, 2]})
    assert {job.reason for job in sweep.status().jobs} == {f"Waiting for the outputs of {first.id}."}

    first.end()
    assert [job.state for job in sweep.wait(120).jobs] == ["succeeded", "failed"]
    launcher.delete_job(first.id, outputs=True)
    sweep.resume()
    assert [seen_by(job) for job in sweep.jobs] == [{"a": "a"}] * 2


@pytest.mark.parametrize("backend", ["docker", "kubernetes"])
def test_local_files_are_linked_for_this_machine_and_uploaded_for_a_cluster(bucket, tmp_path, backend):
    first = Earlier(str(tmp_path), {"best": "best"}).end()
    spec = JobSpec(name="next", command="true", backend=backend, models=[{"url": first.url("best")}])
    record = Record.of(bucket.url("records"), "next-1")
    job = Submission(id="next-1", spec=spec, code_digest="", sources=check_chain(spec, quick=True).sources)

    assert Chain(job, record).is_ready()
    (url,) = record.input_urls().values()
    assert read(url) == "best"
    assert os.path.samefile(url, f"{first.urls[0]}/best") if backend == "docker" else url.startswith(record.url)


def test_the_other_jobs_outputs_are_not_packed_as_code(project):
    first = Earlier(str(project.code), {"shard": "data"})
    file = project.write(datasets=[{"url": first.url()}])

    packed = Inspection(load_job(file), quick=True).code.names
    assert "train.py" in packed and not any(name.endswith("shard") for name in packed)


@pytest.mark.slow
def test_check_and_a_dry_run_know_of_chains(project, tmp_path):
    first = Earlier(str(tmp_path), {"train/a": "a"})
    file = project.write("open('/cache/data/val/a')", datasets=[{"url": first.url(), "path": "/cache/data"}])

    def findings(**overrides):
        return "\n".join(f"{each.level}: {each}" for each in check_job(file, overrides))

    assert f"warning: Job {first.id} has not ended" in findings()
    assert launcher.dry_run(file)["needs"] == [first.id]
    first.end()
    assert "has no 'val/a'" in findings() and "error" not in findings()
    assert "error: Cannot use 'data': There is no job 'nobody'" in findings(**{"datasets.0.url": "job://nobody/"})
    assert "write job://ID/ or job://ID/PATH" in findings(**{"datasets.0.url": "job:///train"})
    assert "are named job://ID/" in findings(**{"datasets.0.url": "job:/first/train"})
    assert "can only be read" in findings(**{"outputs.0.url": first.url()})
    assert not first.record.followers()


def test_jobs_on_two_servers_are_refused_and_a_job_without_one_takes_the_others(project, bucket, monkeypatch):
    first = Earlier(bucket.url("runs"), {"a": "a"}).end()
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    file = project.write(models=[{"url": first.url()}])

    assert check_chain(load_job(file), quick=True).spec.storage.endpoint == bucket.server.endpoint
    other = bucket.server.endpoint.replace("127.0.0.1", "localhost")
    with pytest.raises(launcher.LaunchError, match="Give both the same"):
        launcher.submit(file, {"storage.endpoint": other})


@pytest.mark.parametrize("words", [("rm", "job://a/b"), ("cp", ".", "job://a/"), ("sync", "job://a/", ".", "--delete")])
def test_other_commands_say_what_to_do_instead(words):
    done = mslaunch(*words)
    assert done.returncode == 2 and "names what a job stored" in done.stderr
