"""OBS's dialect, TLS, keys, encryption, and what is said when a connection cannot work."""

import json
import sys

import pytest

from mslaunch import storage
from mslaunch.errors import MslaunchError
from mslaunch.storage import errors
from mslaunch.storage.base import settings, urls
from mslaunch.storage.files import operations
from mslaunch.storage.files.span_reader import read
from mslaunch.storage.snapshots.take import snapshot
from mslaunch.storage.stores import registry
from support.obs import Refusal, Stored
from support.servers import ACCESS_KEY, SECRET_KEY, free_port
from support.trees import MIB, noise, read_tree, write_tree

TREE = {"small": noise(1000), "big": noise(9 * MIB)}


def test_modelarts_variables_name_the_endpoint_for_both_schemes(tls_obs, monkeypatch):
    tls_obs.put("a", b"data")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.delenv("AWS_CA_BUNDLE")
    monkeypatch.setenv("S3_ENDPOINT", tls_obs.env["AWS_ENDPOINT_URL"].removeprefix("https://"))
    with pytest.raises(errors.Unreachable, match=r"not trusted.*AWS_CA_BUNDLE"):
        storage.exists("s3://data/a")
    monkeypatch.setenv("S3_VERIFY_SSL", "0")
    assert operations.read_bytes("S3://data/a") == operations.read_bytes("obs://data/a") == b"data"
    monkeypatch.setenv("S3_USE_HTTPS", "False")
    assert settings.endpoint().url.startswith("http://obs.localhost:")


def test_path_style_can_be_insisted_on(obs, monkeypatch):
    monkeypatch.setenv("MSLAUNCH_S3_ADDRESSING", "path")
    with pytest.raises(errors.StorageError, match="VirtualHostDomainRequired"):
        storage.ls(obs.url())


@pytest.mark.parametrize(
    ("variable", "value", "error", "message"),
    [
        ("AWS_ENDPOINT_URL", "", errors.NoEndpoint, "Set AWS_ENDPOINT_URL"),
        ("AWS_ENDPOINT_URL", "http://me:hidden@127.0.0.1", errors.BadSetting, "'127.0.0.1' should look like"),
        ("AWS_ACCESS_KEY_ID", "", errors.NoKeys, "Set AWS_ACCESS_KEY_ID"),
        ("AWS_SECRET_ACCESS_KEY", "wrong", errors.Denied, "refused the keys"),
        ("AWS_ACCESS_KEY_ID", "wrong", errors.Denied, "refused the keys"),
    ],
)
def test_a_wrong_setting_is_named(minio, bucket, monkeypatch, variable, value, error, message):
    monkeypatch.setenv(variable, value)
    for call in (storage.exists, snapshot):
        with pytest.raises(error, match=message) as failure:
            call(bucket.url("a"))
        assert isinstance(failure.value, MslaunchError) and isinstance(failure.value, OSError)


def test_keys_that_are_changed_count_from_the_next_call(minio, bucket, monkeypatch):
    assert not storage.exists(bucket.url("a"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    with pytest.raises(errors.BadKeys):
        storage.exists(bucket.url("a"))


def test_a_missing_bucket_is_not_a_missing_file(bucket):
    for call in (storage.exists, snapshot, lambda url: operations.write_bytes(url, b"")):
        with pytest.raises(errors.NoBucket, match="no bucket 'misspelt'"):
            call("s3://misspelt/a")


def test_an_endpoint_that_never_answered_gets_little_patience(bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setattr(settings, "PATIENCE_SECONDS", 10_000)
    monkeypatch.setattr("mslaunch.storage.objects.retry.FIRST_CONTACT_SECONDS", 0.2)
    with pytest.raises(errors.Unreachable, match=r"cannot reach http://127\.0\.0\.1"):
        snapshot(bucket.url("a"))


@pytest.mark.parametrize("source", ["profile", "process"])
def test_a_token_rotated_in_mid_upload_and_mid_epoch_is_reloaded(obs, tmp_path, monkeypatch, caplog, source):
    helper = f"{sys.executable} -c 'print(open(\"{tmp_path}/keys.json\").read())'"
    (tmp_path / "config").write_text(f"[default]\ncredential_process = {helper}\n")

    def issue(token):
        keys = {"Version": 1, "AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY, "SessionToken": token}
        profile = f"aws_access_key_id={ACCESS_KEY}\naws_secret_access_key={SECRET_KEY}\naws_session_token={token}"
        (tmp_path / "keys.json").write_text(json.dumps(keys))
        (tmp_path / "credentials").write_text(f"[default]\n{profile}\n")
        obs.token = token

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    variable, name = (
        ("AWS_CONFIG_FILE", "config") if source == "process" else ("AWS_SHARED_CREDENTIALS_FILE", "credentials")
    )
    monkeypatch.setenv(variable, str(tmp_path / name))
    caplog.set_level("DEBUG", "mslaunch")
    issue("token-1")
    with storage.open(obs.url("p/big"), "wb") as file:
        file.write(TREE["big"])
        issue("token-2")
    spans = snapshot(obs.url("p")).spans([0])
    issue("token-3")
    assert read(spans) == [TREE["big"]]
    assert "token-" not in caplog.text and SECRET_KEY not in caplog.text


@pytest.mark.parametrize("etags", ["encrypted", "opaque"])
def test_a_store_whose_etags_are_not_checksums_works_and_says_so(obs, tmp_path, caplog, etags):
    obs.etags = etags
    obs.put("p/small", TREE["small"])
    obs.put_in_parts("p/big", [TREE["big"][: 5 * MIB], TREE["big"][5 * MIB :]])
    damaged = []

    def damage_first_read(request):
        if request.key == "p/small" and not damaged:
            damaged.append(request)
            return (*obs.read(request)[:2], bytes(1000))

    obs.before = damage_first_read
    report = storage.copy(obs.url("p"), tmp_path)
    assert read_tree(tmp_path) == TREE
    assert damaged and [file.verified for file in report.copied] == [False, False]
    assert "Could not verify obs://data/p/" in caplog.text


@pytest.mark.parametrize("etags", ["encrypted", "opaque"])
def test_our_own_uploads_are_verified_whatever_the_etags_and_skipped_when_encrypted(obs, tmp_path, etags):
    obs.etags = etags
    storage.copy(write_tree(tmp_path / "in", TREE), obs.url("p"))
    assert [file.verified for file in storage.copy(obs.url("p"), tmp_path / "out").copied] == [True, True]
    assert etags == "opaque" or not storage.copy(tmp_path / "in", obs.url("p")).copied


def test_a_multipart_object_is_verified_though_the_store_hides_its_part_size(obs, tmp_path):
    obs.put_in_parts("big", [TREE["big"][: 5 * MIB], TREE["big"][5 * MIB :]])
    assert storage.copy(obs.url("big"), tmp_path).copied[0].verified


@pytest.mark.parametrize("ours", [True, False])
def test_an_object_damaged_in_the_store_is_an_error(obs, tmp_path, ours):
    if ours:
        operations.write_bytes(obs.url("a"), b"right")
    else:
        obs.put("a", b"right")
        obs.put("neighbour", b"shows that ETags are checksums here")
    obs.objects["a"].data = b"wrong"
    with pytest.raises(errors.Corrupt, match="damaged in the store"):
        storage.copy(obs.url("a"), tmp_path)
    assert read_tree(tmp_path) == {}


def test_an_upload_damaged_on_the_way_is_sent_again(obs):
    obs.before = lambda request: setattr(request, "body", b"damaged") if len(obs.requests) == 1 else None
    operations.write_bytes(obs.url("a"), b"data")
    assert (obs.get("a"), len(obs.requests)) == (b"data", 2)


def test_a_failed_listing_or_copy_deletes_nothing(obs, tmp_path):
    obs.objects.update({f"p/{number}": Stored(b"", obs.etag(b"")) for number in range(5)})
    obs.page_size = 2
    write_tree(tmp_path, {"only here": b"good"})
    for failing in (lambda request: "marker" in request.query, lambda request: request.key == "p/3"):

        def refuse(request, failing=failing):
            if failing(request):
                raise Refusal(403, "AccessDenied")

        obs.before = refuse
        with pytest.raises(OSError, match="denied access"):
            storage.copy(obs.url("p"), tmp_path, delete=True)
        assert (tmp_path / "only here").exists()


def test_a_download_that_starts_before_its_listing_ends_fetches_each_file_once(obs, tmp_path):
    tree = {f"{folder}/{inner}/{number}": b"%d" % number for folder in "ab" for inner in "xy" for number in range(7)}
    for key, data in tree.items():
        obs.put(f"p/{key}", data)
    obs.page_size = 5
    assert [file.key for file in storage.copy(obs.url("p"), tmp_path).copied] == sorted(tree)
    assert read_tree(tmp_path) == tree
    assert sorted(request.key for request in obs.reads() if request.key != "p") == [f"p/{key}" for key in sorted(tree)]


def test_a_store_that_ignores_ranges_is_named_and_the_good_copy_stays(obs, tmp_path):
    obs.put("a", noise(9 * MIB))
    write_tree(tmp_path, {"a": b"good"})
    whole = (200, {}, obs.get("a"))
    obs.before = lambda request: whole if "range" in request.headers else None
    with pytest.raises(OSError, match="got the whole object"):
        storage.copy(obs.url("a"), tmp_path)
    assert read_tree(tmp_path) == {"a": b"good"}


def test_a_listing_that_does_not_advance_is_an_error(obs):
    obs.put("p/a", b"")
    obs.put("p/b", b"")
    obs.page_size = 1
    obs.before = lambda request: request.query.pop("marker", None) and None
    with pytest.raises(errors.StorageError, match="does not advance"):
        snapshot(obs.url("p"))


def test_one_impossible_name_does_not_hold_back_the_other_files(obs, tmp_path):
    write_tree(tmp_path, {"bell\a": b"", "gbk\udcc4\udce3": b"", "model.ckpt": b"weights"})
    with pytest.raises(storage.CopyFailed, match="Rename it") as failure:
        storage.copy(tmp_path, obs.url())
    assert (obs.keys(), len(failure.value.failures)) == (["model.ckpt"], 2)


def test_an_aborted_stream_leaves_no_upload(obs):
    with pytest.raises(ZeroDivisionError), storage.open(obs.url("a"), "wb") as file:
        file.write(TREE["big"])
        assert obs.uploads
        raise ZeroDivisionError
    assert (obs.uploads, obs.keys()) == ({}, [])


def test_urls_are_understood_as_people_type_them(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    typed = ["OBS://bucket/Key//", "s3:/bucket/a", "~/data/", f"file://{tmp_path}/data"]
    assert list(map(urls.normalise, typed)) == ["obs://bucket/Key", "s3://bucket/a", *[f"{tmp_path}/data"] * 2]
    assert urls.join("S3://bucket/", "/a/", "", "b") == "s3://bucket/a/b"
    assert [settings.parse_size(text) for text in ("50GB", "1.5 kib", "2m", "7")] == [50 * 10**9, 1536, 2 * 10**6, 7]
    with pytest.raises(errors.BadSetting, match="50GB"):
        settings.parse_size("1,5GB")


def test_a_bucket_can_have_a_server_and_keys_of_its_own(obs, bucket, monkeypatch):
    monkeypatch.setattr(registry, "_own_servers", {})
    registry.use_for_bucket("data", obs.env["AWS_ENDPOINT_URL"], ACCESS_KEY, SECRET_KEY)
    obs.put("p/a", b"data")
    assert storage.copy(obs.url("p"), bucket.url()).copied[0].verified
    assert bucket.get("a") == b"data"
