"""With no endpoint, s3:// means AWS. Here a proxy on loopback leads AWS's names to a fake, so none is looked up."""

import json
import os

import pytest

from mslaunch import launcher, storage
from mslaunch.launcher.checks import doctor
from mslaunch.launcher.checks.endpoint import check_endpoint
from mslaunch.launcher.checks.job import check_job
from mslaunch.storage import errors
from mslaunch.storage.base import settings
from mslaunch.storage.files import operations
from mslaunch.storage.stores import hosts, registry
from support.jobs import log_of
from support.obs import xml
from support.servers import tunnel_to


@pytest.fixture
def aws(tls_obs, monkeypatch):
    """The fake, whose bucket is in eu-west-1. `asked` lists the hosts that were connected to."""

    def insist_on_the_region(request):
        if request.headers["host"] != "data.s3.eu-west-1.amazonaws.com":
            return 301, {"x-amz-bucket-region": "eu-west-1"}, xml("Error", Code="PermanentRedirect")
        assert "/eu-west-1/s3/" in request.headers.get("authorization", "/eu-west-1/s3/")

    tls_obs.host, tls_obs.before = "s3.", insist_on_the_region
    with tunnel_to(int(tls_obs.env["AWS_ENDPOINT_URL"].rpartition(":")[2])) as (proxy, tls_obs.asked):
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("https_proxy", proxy)
        monkeypatch.delenv("AWS_ENDPOINT_URL")
        monkeypatch.delenv("MSLAUNCH_AWS_BY_DEFAULT")
        registry._s3.cache_clear()  # A store remembers its bucket's region.
        yield tls_obs


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    return (tmp_path / "config").write_text


def test_other_tests_cannot_reach_aws():
    with pytest.raises(errors.NoEndpoint):
        settings.endpoint()


def test_s3_means_aws_and_follows_the_bucket_to_its_region(aws):
    operations.write_bytes("s3://data/a", b"data")
    assert operations.read_bytes("s3://data/a") == aws.get("a") == b"data"
    assert aws.asked == ["data.s3.us-east-1.amazonaws.com", "data.s3.eu-west-1.amazonaws.com"]


@pytest.mark.parametrize("endpoint", [None, "https://s3.eu-west-1.amazonaws.com", "s3.amazonaws.com"])
def test_obs_never_goes_to_aws(aws, project, endpoint):
    with pytest.raises(errors.NoEndpoint, match="obs://"):
        storage.exists("obs://data/a", endpoint=endpoint)
    with pytest.raises(launcher.LaunchError, match="obs://"):
        project.start(outputs=[{"url": "obs://data/out"}], storage={"endpoint": endpoint})
    assert not aws.asked


@pytest.mark.parametrize(
    ("region", "host"), [("eu-west-1", "s3.eu-west-1.amazonaws.com"), ("cn-north-1", "s3.cn-north-1.amazonaws.com.cn")]
)
def test_the_profiles_region_chooses_the_host(aws, config, region, host):
    config(f"[default]\nregion = {region}\n")
    assert hosts.first_address(settings.endpoint())[0].netloc == host


def test_the_cache_tells_aws_from_another_store_and_not_one_region_from_another(aws, monkeypatch):
    first = registry.locate("s3://data/a")[0].identity
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert registry.locate("s3://data/a")[0].identity == first
    assert registry.locate("s3://data/a", aws.env["AWS_ENDPOINT_URL"])[0].identity != first


@pytest.mark.parametrize(
    "text",
    [
        "[profile team]\nendpoint_url = {url}\n",
        "[profile team]\nendpoint_url = unused.localhost\nservices = own\n[services own]\ns3 =\n  endpoint_url = {url}",
    ],
)
def test_the_aws_config_names_the_endpoint(obs, config, monkeypatch, text):
    config(text.format(url=obs.env["AWS_ENDPOINT_URL"]))
    monkeypatch.setenv("AWS_PROFILE", "team")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    obs.put("a", b"data")
    assert operations.read_bytes("s3://data/a") == operations.read_bytes("obs://data/a") == b"data"
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:2")
    assert settings.endpoint().url == "http://127.0.0.1:2"


@pytest.mark.parametrize("text", ["[default]\n", "[profile team\n", "[profile team]\nservices = missing\n"])
def test_a_config_that_cannot_be_read_does_not_mean_aws(aws, config, monkeypatch, text):
    config(text)
    monkeypatch.setenv("AWS_PROFILE", "team")
    with pytest.raises(errors.NoEndpoint, match="AWS config cannot be used"):
        storage.exists("s3://data/a")
    assert not aws.asked


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "MSLAUNCH_JOB_ENDPOINT=https://s3.amazonaws.com"),
        ("endpoint_url = https://store.invalid", "AWS_ENDPOINT_URL=https://store.invalid"),
    ],
)
def test_nodes_without_the_config_get_its_endpoint_and_region(aws, config, project, text, expected):
    config(f"[default]\nregion = eu-west-1\n{text}\n")
    file = project.write(outputs=[{"url": "s3://data/out"}], backend="docker", docker={"image": "training:1"})
    command = launcher.dry_run(file)["request"][0]
    assert {f"--env={expected}", "--env=AWS_REGION=eu-west-1"} <= set(command)


def test_doctor_asks_aws_only_with_keys_and_for_a_job_that_is_there(aws, project, monkeypatch):
    monkeypatch.setattr(doctor, "fuse_obstacle", lambda: "")
    list(doctor.examine(str(project.write(outputs=[{"url": "obs://data/out"}])), None))
    with monkeypatch.context() as patch:
        patch.delenv("AWS_ACCESS_KEY_ID")
        assert next(check_endpoint(None)).level == "absent"
    assert not aws.asked
    assert next(check_endpoint(None)).message == "https://s3.us-east-1.amazonaws.com answers."


@pytest.mark.slow
def test_a_job_on_aws_stays_there_and_leaves_other_clients_their_default(aws, project, monkeypatch):
    aws.put("set/a", b"read")
    script = """
        import boto3
        print(boto3.client("s3").meta.endpoint_url, os.environ.get("S3_ENDPOINT"))
        os.environ["S3_ENDPOINT"] = "http://127.0.0.1:1"  # as a platform sets it on its nodes
        from mslaunch import storage
        storage.copy("s3://data/set/a", OUT / "copied")
        (OUT / "mounted").write_bytes(Path(os.environ["MSLAUNCH_DATASET"], "a").read_bytes())
    """
    keys = {"datasets": [{"url": "s3://data/set"}], "outputs": [{"url": "s3://data/out"}]}
    assert [finding for finding in check_job(project.write(script, **keys)) if finding.level == "error"] == []
    job = project.start(script, **keys)
    assert job.wait(120).state == "succeeded", log_of(job)
    assert aws.get("out/copied") == aws.get("out/mounted") == b"read"
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    assert "https://s3.amazonaws.com None" in log_of(launcher.get_job(job.id))


def test_a_job_without_buckets_is_not_tied_to_aws(aws, project):
    plan = launcher.dry_run(project.write(backend="docker", docker={"image": "training:1"}))
    assert "amazonaws" not in json.dumps(plan)


def test_an_endpoint_under_env_is_not_taken_for_aws(aws, project):
    file = project.write(outputs=[{"url": "s3://runs/a"}], env={"AWS_ENDPOINT_URL": "http://127.0.0.1:1"})
    with pytest.raises(launcher.LaunchError, match=r"storage\.endpoint"):
        launcher.dry_run(file)
