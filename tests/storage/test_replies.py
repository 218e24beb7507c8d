"""Replies that real stores document: redirects, a bucket in another region, and listings with odd keys."""

from urllib.parse import quote, urlencode, urlsplit

import pytest

from mslaunch import storage
from mslaunch.storage import errors
from mslaunch.storage.base import event_loop, settings
from mslaunch.storage.files import operations
from mslaunch.storage.stores import hosts
from mslaunch.storage.stores.s3 import S3Store
from mslaunch.storage.stores.signing import Keys
from support.obs import obs_server, xml
from support.trees import MIB, noise, read_tree

ODD = {f"p/{name}": name.encode() for name in ("a b", "a+b", "a%20b", "bell\a", "d +%41/x", "tab\t\r", "数据", "z")}


def address_of(server):
    return server.env["AWS_ENDPOINT_URL"].replace("://", "://data.")


def redirect(server, to, folder=""):
    """Send each request on to the address `to`, with `folder` before its key."""

    def answer(request):
        if request.key and not (folder and request.key.startswith(folder)):
            location = f"{to}/{quote(folder + request.key)}?{urlencode(request.query)}"
            return 307, {"Location": location}, xml("Error", Code="TemporaryRedirect")

    server.before = answer


@pytest.mark.parametrize("absolute", [True, False])
def test_a_307_is_followed_with_bodies_and_streams(tls_obs, tmp_path, absolute):
    redirect(tls_obs, address_of(tls_obs) if absolute else "", "moved/")
    for key, data in {"a b+/../数据": b"small", "big": noise(9 * MIB)}.items():
        operations.write_bytes(tls_obs.url(key), data)
        storage.copy(tls_obs.url(key), tmp_path / "copy")
        assert tls_obs.get(f"moved/{key}") == (tmp_path / "copy").read_bytes() == data


def test_another_service_gets_the_request_and_no_keys(obs, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "a-token")
    obs.token = "a-token"
    with obs_server() as other:
        redirect(obs, address_of(other))
        with pytest.raises(errors.Denied, match="Keys are not sent to another service"):
            operations.read_bytes(obs.url("a"))
        other.public = True
        operations.write_bytes(obs.url("a"), b"data")
        assert operations.read_bytes(obs.url("a")) == other.get("a") == b"data"
        assert not any({"authorization", "x-amz-security-token"} & set(request.headers) for request in other.requests)
        redirect(other, address_of(obs), "private/")  # The other server must not choose what the keys sign.
        with pytest.raises(errors.Denied):
            operations.read_bytes(obs.url("a"))
    assert "private/a" not in [request.key for request in obs.requests]


def test_a_redirect_from_https_to_http_is_refused(tls_obs):
    with obs_server() as plain:
        plain.public = True
        redirect(tls_obs, address_of(plain))
        with pytest.raises(errors.Refused, match="must keep HTTPS"):
            operations.write_bytes(tls_obs.url("a"), b"data")
        assert not plain.requests


def test_redirects_in_a_circle_end(obs):
    redirect(obs, address_of(obs))
    with pytest.raises(errors.StorageError, match="redirected more than 5 times"):
        operations.read_bytes(obs.url("a"))


@pytest.mark.parametrize(
    ("own", "other", "same"),
    [
        ("s3.us-east-1.amazonaws.com", "data.s3-eu-west-1.amazonaws.com", True),
        ("s3.us-east-1.amazonaws.com", "data.s3.eu-west-1.amazonaws.com:443", True),
        ("s3.us-east-1.amazonaws.com", "s3-mine.us-east-1.elb.amazonaws.com", False),
        ("s3.us-east-1.amazonaws.com", "data.s3.amazonaws.com.example", False),
        ("obs.cn-north-4.myhuaweicloud.com", "data.obs.cn-east-3.myhuaweicloud.com", True),
        ("obs.cn-north-4.myhuaweicloud.com", "data.s3.amazonaws.com", False),
        ("store.example", "data.store.example", True),
        ("store.example", "store.example:8443", False),
    ],
)
def test_which_hosts_are_one_service(own, other, same):
    assert hosts.is_same_service(urlsplit(f"https://{own}"), urlsplit(f"https://{other}"), "data") == same


def test_a_301_that_cannot_be_followed_names_the_region(obs):
    body = xml("Error", Code="PermanentRedirect", Endpoint="data.far.example")
    obs.before = lambda request: (301, {"x-amz-bucket-region": "eu-west-1"}, body)
    with pytest.raises(errors.StorageError, match=r"in region eu-west-1, at data\.far\.example"):
        storage.exists(obs.url("a"))


@pytest.mark.parametrize("encoding", ["heeded", "ignored", "refused", "plain marker", "stuck marker"])
def test_odd_keys_are_listed_copied_and_removed(obs, tmp_path, encoding):
    obs.encoding, obs.page_size = encoding, 1
    for key, data in ODD.items():
        obs.put(key, data)
    assert "d +%41/" in [entry.key for entry in storage.ls(obs.url("p"))]
    assert obs.listings()[1].query["encoding-type"] == "url"
    storage.copy(obs.url("p"), tmp_path / "p")
    assert read_tree(tmp_path) == ODD
    storage.remove(obs.url("p"), recursive=True)
    assert obs.keys() == []


def test_a_key_that_no_disk_can_hold_fails_alone(obs, tmp_path):
    obs.put("p/a\0b", b"odd")
    obs.put("p/good", b"good")
    with pytest.raises(storage.CopyFailed, match="NUL"):
        storage.copy(obs.url("p"), tmp_path)
    assert read_tree(tmp_path) == {"good": b"good"}


@pytest.mark.slow
def test_names_that_need_encoding_page_by_page_on_seaweedfs(seaweedfs):
    bucket = seaweedfs.new_bucket()
    keys = ["p/a b", "p/a%20b", "p/a+b", "p/z", "p/数据"]
    for key in keys:
        bucket.put(key, b"data")
    keys_of_server = Keys(seaweedfs.env["AWS_ACCESS_KEY_ID"], seaweedfs.env["AWS_SECRET_ACCESS_KEY"], None)
    store = S3Store("s3", bucket.name, settings.endpoint(seaweedfs.endpoint), keys_of_server)
    listed, marker = [], ""
    for _ in keys:
        page = event_loop.run(store.list_page("p/", marker, limit=1))
        listed, marker = listed + [entry.key for entry in page.entries], page.next_marker
    assert listed == keys


def test_odd_keys_on_minio(minio, bucket, tmp_path):
    for key, data in ODD.items():
        bucket.put(key, data)
    storage.copy(bucket.url("p"), tmp_path / "p")
    assert read_tree(tmp_path) == ODD
    storage.remove(bucket.url("p"), recursive=True)
    assert bucket.keys() == []
