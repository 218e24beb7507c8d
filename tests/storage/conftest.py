import contextlib
import json
import shutil
import urllib.request

import pytest

from support.jobs import Project
from support.obs import make_certificate, obs_server
from support.seaweedfs import seaweedfs_server
from support.servers import fault_proxy, point_at


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl program")
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    yield made
    made.stop_all()


@pytest.fixture
def obs(monkeypatch):
    """The strict fake of OBS, over plain HTTP."""
    with obs_server() as server:
        yield point_at(server, monkeypatch)


@pytest.fixture
def tls_obs(certificate, monkeypatch):
    with obs_server(certificate) as server:
        yield point_at(server, monkeypatch)


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS: put conda-forge's seaweedfs on PATH")
    with seaweedfs_server(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture(params=["disk", "s3", "obs", pytest.param("seaweedfs", marks=pytest.mark.slow)])
def root(request, tmp_path, monkeypatch):
    """The URL of an empty place in each kind of store."""
    if request.param == "disk":
        return str(tmp_path / "store")
    if request.param == "seaweedfs":
        return point_at(request.getfixturevalue("seaweedfs"), monkeypatch).new_bucket().url("root")
    return request.getfixturevalue("bucket" if request.param == "s3" else "tls_obs").url("root")


@pytest.fixture
def faults(bucket, monkeypatch):
    """Call it with the fault proxy's options to put one before `bucket`. It returns a way to read the counters."""
    with contextlib.ExitStack() as proxies:

        def start(*options):
            url = proxies.enter_context(fault_proxy(bucket.server.endpoint, *options))
            monkeypatch.setenv("AWS_ENDPOINT_URL", url)

            def counters():
                with urllib.request.urlopen(f"{url}/_faultproxy/stats", timeout=30) as reply:
                    return json.load(reply)

            return counters

        yield start
