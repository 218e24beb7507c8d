"""What is sent to ModelArts and made of its answers, on a fake that runs nothing."""

import json

import pytest
from backends.fake_modelarts import Platform

from mslaunch import launcher
from mslaunch.errors import MslaunchError
from support.servers import SECRET_KEY

pytest.importorskip("huaweicloudsdkmodelarts")
TIMEOUT = 5  # A busy machine answers well within it. The pauses between tries grow with it.


@pytest.fixture
def platform(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # the SDK writes there
    for name in ("AK", "SK"):
        monkeypatch.delenv(f"HUAWEICLOUD_SDK_{name}", raising=False)
    (tmp_path / "code").mkdir()
    platform = Platform()
    with platform.serving() as options:
        keys = {"name": "训练", "command": "true", "code": tmp_path / "code", "outputs": {"url": bucket.url("out")}}

        def submit(storage=None, **more):
            section = {**options, "image": "team/training:1", **more}
            return launcher.submit({**keys, "storage": storage, "backend": "modelarts", "modelarts": section})

        platform.submit = submit
        yield platform


def test_neither_the_request_nor_the_bucket_holds_a_key_and_cancelling_removes_what_was_shipped(platform, bucket):
    volumes = [{"nfs": {"nfs_server_path": "10.0.0.1:/", "local_path": "/sfs", "read_only": True}}]
    job = platform.submit(pool_id="pool", volumes=volumes)
    (sent,) = platform.jobs.values()
    assert sent.request["spec"]["volumes"] == volumes
    assert SECRET_KEY not in json.dumps(sent.request)
    assert not any(SECRET_KEY.encode() in bucket.get(key) for key in bucket.keys(""))
    sent.events = [{"level": "Warning", "message": "Insufficient resources"}, {"level": "Info", "message": "Queued"}]
    assert (job.status().state, job.status().reason) == ("pending", "Insufficient resources")
    job.cancel()
    assert (sent.phase, job.wait(60).state) == ("Terminated", "cancelled")
    assert not [key for key in bucket.keys("") if "/boot-" in key]


def test_the_kit_goes_to_the_jobs_own_endpoint_and_is_removed_there(platform, bucket, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    job = platform.submit(storage={"endpoint": bucket.server.endpoint})
    assert [key for key in bucket.keys("") if key.endswith("/boot-1/mslaunch.tar.gz")]
    job.cancel()
    assert not [key for key in bucket.keys("") if "/boot-" in key]


def test_a_job_that_never_ran_fails_with_the_platforms_event(platform):
    job = platform.submit()
    (sent,) = platform.jobs.values()
    sent.phase, sent.events = "Abnormal", [{"level": "Error", "message": "Failed to pull image"}]
    status = job.wait(60)
    assert status.state == "failed" and "Abnormal. Failed to pull image" in status.reason


def test_a_job_that_was_deleted_in_the_console_fails_and_what_was_shipped_is_removed(platform, bucket):
    job = platform.submit()
    platform.jobs.clear()
    status = job.wait(60)
    assert status.state == "failed" and "was deleted" in status.reason
    assert not [key for key in bucket.keys("") if "/boot-" in key]


@pytest.mark.parametrize("fault", [pytest.param("answer lost", marks=pytest.mark.slow), "unavailable"])
def test_a_request_without_an_answer_makes_exactly_one_job(platform, fault):
    platform.faults = [fault]
    job = platform.submit(request_timeout=TIMEOUT)
    (sent,) = platform.jobs.values()
    job.cancel()
    assert sent.phase == "Terminated"


def test_a_request_that_turns_up_late_is_stopped_with_the_job(platform):
    platform.faults = ["request delayed"]
    job = platform.submit(request_timeout=TIMEOUT)
    platform.admit(platform.late.pop())
    job.cancel()
    assert [sent.phase for sent in platform.jobs.values()] == ["Terminated"] * 2


@pytest.mark.slow
def test_a_refusal_is_given_in_the_platforms_words_and_not_retried(platform, bucket, monkeypatch):
    with pytest.raises(MslaunchError, match=r"ModelArts\.400 body.spec.volumes\[\].nsf is no field"):
        platform.submit(pool_id="pool", volumes=[{"nsf": {}}])
    platform.faults = ["unavailable"] * 3
    with pytest.raises(MslaunchError, match="Backend unavailable"):
        platform.submit(request_timeout=TIMEOUT)
    monkeypatch.setenv("HUAWEICLOUD_SDK_AK", "wrong")
    monkeypatch.setenv("HUAWEICLOUD_SDK_SK", "wrong")
    with pytest.raises(MslaunchError, match=r"APIGW\.0301 Incorrect IAM"):
        platform.submit()
    assert not platform.jobs and not [key for key in bucket.keys("") if "/boot-" in key]
