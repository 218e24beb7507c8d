"""Public buckets are read without keys, on request."""

import json

import pytest
from click.testing import CliRunner

from mslaunch import launcher, pipeline, storage
from mslaunch.launcher.cli.main import main
from mslaunch.storage import errors
from mslaunch.storage.files import operations
from support.servers import point_at


def open_to_all(bucket, *actions):
    resources = [f"arn:aws:s3:::{bucket.name}", f"arn:aws:s3:::{bucket.name}/*"]
    rule = {"Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": actions, "Resource": resources}
    bucket.server.client.set_bucket_policy(bucket.name, json.dumps({"Version": "2012-10-17", "Statement": [rule]}))


@pytest.fixture
def public(minio, bucket, monkeypatch):
    """A bucket that anyone may read, and no keys."""
    open_to_all(bucket, "s3:GetObject", "s3:ListBucket")
    bucket.put("set/a.txt", b"open\n")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    return bucket


def test_calls_read_without_keys_only_what_was_asked_for_and_only_meanwhile(public, tmp_path):
    with storage.anonymous(public.url("set")):
        assert [entry.key for entry in storage.ls(public.url("set"))] == ["a.txt"]
        assert storage.copy(public.url("set"), tmp_path).copied[0].verified
        assert not storage.exists(public.url("set/b.txt"))
        with pytest.raises(errors.NoKeys):
            storage.exists(public.url("set2"))
        with pytest.raises(errors.NoKeys):
            operations.write_bytes(public.url("set/b.txt"), b"")
    assert (tmp_path / "a.txt").read_bytes() == b"open\n"
    with pytest.raises(errors.NoKeys, match="--anonymous"):
        storage.ls(public.url("set"))


def test_a_private_bucket_says_that_it_needs_keys(minio, bucket):
    with storage.anonymous(bucket.url()), pytest.raises(errors.Denied, match="without keys"):
        storage.ls(bucket.url())


def test_a_store_that_wants_the_bucket_in_the_host_name(obs):
    obs.public = True
    obs.put("a", b"open")
    with storage.anonymous(obs.url("a")):
        assert storage.open(obs.url("a"), "rb").read() == b"open"
    assert not any("authorization" in request.headers for request in obs.requests)


def test_a_public_file_is_mounted_though_its_bucket_cannot_be_listed(public):
    open_to_all(public, "s3:GetObject")
    with storage.anonymous(public.url("set/a.txt")), storage.mount(public.url("set/a.txt"), mode="copy") as mounted:
        assert (mounted.folder / "a.txt").read_bytes() == b"open\n"


def test_the_command_line_reads_without_keys_and_writes_with_them(public, monkeypatch):
    assert "a.txt" in CliRunner().invoke(main, ["ls", "--no-sign-request", public.url("set")]).output
    point_at(public.server, monkeypatch)
    own = public.server.new_bucket()
    assert CliRunner().invoke(main, ["cp", "--anonymous", public.url("set"), own.url("mine")]).exit_code == 0
    assert own.get("mine/a.txt") == b"open\n"


def test_a_pipeline_reads_what_the_variable_names(public, monkeypatch):
    monkeypatch.setenv("MSLAUNCH_ANONYMOUS", f"s3://another {public.url()}")
    rows = pipeline.TextFileDataset(public.url("set/a.txt")).create_dict_iterator(num_epochs=1, output_numpy=True)
    assert [row["text"].item() for row in rows] == ["open"]
    monkeypatch.setenv("MSLAUNCH_ANONYMOUS", "1")
    with pytest.raises(errors.BadSetting, match="should be URLs"):
        storage.ls(public.url())


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["copy", "auto"])
def test_a_jobs_dataset(public, project, mode):
    script = f"""
        from mslaunch import storage
        mounted = Path(os.environ["MSLAUNCH_DATASET"], "a.txt").read_text()
        print(mounted, storage.open("{public.url("set/a.txt")}").read())
    """
    log = project.succeed(script, datasets=[{"url": public.url("set"), "anonymous": True, "mode": mode}])
    assert "open\n open\n" in log


def test_a_node_is_sent_no_keys_for_a_public_dataset(public, project):
    datasets = [{"url": public.url("set"), "anonymous": True}]
    file = project.write(datasets=datasets, backend="docker", docker={"image": "training:1"})
    command = launcher.dry_run(file)["request"][0]
    assert f"--env=MSLAUNCH_ANONYMOUS={public.url('set')}" in command and "--env=AWS_ACCESS_KEY_ID" not in command
