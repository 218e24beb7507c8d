"""What another job or an earlier attempt stored can always be got back."""

import hashlib
from pathlib import Path

import pytest

from mslaunch import storage
from mslaunch.launcher.records.record import Record
from support.jobs import invoke
from support.obs import obs_server
from support.servers import point_at, wait_until


def read(url):
    with storage.open(url) as file:
        return file.read()


@pytest.fixture(params=["disk", pytest.param("bucket", marks=pytest.mark.slow)])
def url(request, project):
    return str(project.out) if request.param == "disk" else request.getfixturevalue("bucket").url("out")


def test_a_retry_from_scratch_keeps_the_earlier_best(project, url):
    script = """
        attempt = os.environ["MSLAUNCH_ATTEMPT"]
        (OUT / "best.ckpt").write_text(f"best of attempt {attempt}")
        (OUT / "same").write_text("same")
        with open(OUT / "train.log", "a") as log:
            log.write(attempt)
        sys.exit(attempt != "3")
    """
    status, _ = project.run(script, retries=2, outputs=[{"url": url}])
    assert (read(f"{url}/best.ckpt"), read(f"{url}/train.log")) == ("best of attempt 3", "123")
    assert [read(file.url) for file in status.replaced] == ["best of attempt 1", "best of attempt 2"]
    assert status.replaced[0].url in invoke("status", status.id).stdout


def test_a_second_job_keeps_the_firsts_files_and_the_first_resumes_from_its_own(project, url):
    script = """
        print("found", [path.read_text() for path in OUT.iterdir()])
        if os.environ["MSLAUNCH_ATTEMPT"] == "1":
            (OUT / "model").write_text(os.environ["WHO"])
            sys.exit(os.environ["WHO"] == "first")
    """
    jobs = []
    for who in ("first", "second"):
        jobs.append(project.start(script, outputs=[{"url": url}], env={"WHO": who}))
        jobs[-1].wait(60)
    first, second = (job.status() for job in jobs)
    assert [file.url for file in second.outputs] == [f"{url}/model"] and read(f"{url}/model") == "second"
    assert [read(file.url) for file in (*first.outputs, *second.replaced)] == ["first", "first"]
    jobs[0].resume()
    assert [read(file.url) for file in jobs[0].wait(60).outputs] == ["first"]
    assert [line.text for line in jobs[0].logs(rank=0)] == ["found []\n", "found ['first']\n"]


@pytest.mark.slow
def test_two_jobs_at_once_both_keep_their_last_version(project):
    script = """
        for version in "12":
            (OUT / "model").write_text(os.environ["WHO"] + version)
            while not (SIGNALS / (os.environ["WHO"] + version)).exists():
                time.sleep(0.02)
    """
    model, jobs = project.out / "model", {}

    def await_stored(text):
        record, checksum = Record(jobs[text[0]].record_url), hashlib.sha256(text.encode()).hexdigest()
        wait_until(lambda: [file.sha256 for file in record.receipt(0).files] == [checksum], f"{text} to be stored")
        assert model.read_text() == text

    for who in "ab":
        jobs[who] = project.start(script, env={"WHO": who}, upload_interval=0.1)
        await_stored(f"{who}1")
    for who in "ba":
        (project.signals / f"{who}1").touch()
        await_stored(f"{who}2")
    for who in "ab":
        (project.signals / f"{who}2").touch()
        assert [Path(file.url).read_text() for file in jobs[who].wait(60).outputs] == [f"{who}2"]


@pytest.mark.parametrize("etags", ["md5", "encrypted"])
def test_a_file_that_is_replaced_the_moment_it_is_stored_is_kept(project, monkeypatch, etags):
    def replace_ours(request):
        if request.key == "out/model" and request.key in server.objects and server.get(request.key) == b"mine":
            server.put(request.key, b"your")

    with obs_server() as server:
        point_at(server, monkeypatch)
        server.etags, server.before = etags, replace_ours
        script = "for name in ('model', 'other'): (OUT / name).write_text('mine')"
        status, _ = project.run(script, outputs=[{"url": server.url("out")}])
        assert (status.state, server.get("out/model")) == ("succeeded", b"your")
        assert [(read(file.url), ".replaced" in file.url) for file in status.outputs] == [
            ("mine", True),
            ("mine", False),
        ]
        assert len([key for key in server.objects if ".replaced" in key]) == 1


@pytest.mark.slow
def test_a_retry_that_copies_to_its_train_url_itself_keeps_the_earlier_best(project, bucket):
    script = """
        import moxing
        (OUT / "best.ckpt").write_text(os.environ["MSLAUNCH_ATTEMPT"])
        moxing.file.copy_parallel(str(OUT), sys.argv[1].removeprefix("--train_url="))
        sys.exit(os.environ["MSLAUNCH_ATTEMPT"] == "1")
    """
    status, _ = project.run(script, retries=1, outputs=[{"url": bucket.url("out")}], arguments={"train_url": "url"})
    assert [read(file.url) for file in (*status.replaced, *status.outputs)] == ["1", "2"]
