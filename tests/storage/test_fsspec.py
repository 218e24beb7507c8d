import posixpath
import subprocess
import sys

import fsspec
import pytest
from fsspec.tests import abstract

from mslaunch import storage
from mslaunch.storage.obs_filesystem import OBSFileSystem
from support.obs import Refusal, obs_server
from support.servers import point_at


@pytest.fixture(scope="module")
def shared_obs():
    with obs_server() as server:
        yield server


class TestFsspecsOwnSuite(
    abstract.AbstractFixtures,
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractPutTests,
    abstract.AbstractOpenTests,
    abstract.AbstractPipeTests,
):
    pytestmark = pytest.mark.slow

    @pytest.fixture
    def fs(self):
        return OBSFileSystem()

    @pytest.fixture
    def fs_path(self, shared_obs, monkeypatch):
        point_at(shared_obs, monkeypatch)
        shared_obs.objects.clear()
        return shared_obs.url().removeprefix("obs://").rstrip("/")

    @pytest.fixture
    def fs_join(self):
        return posixpath.join


def test_pandas_reads_and_writes_with_no_import_of_ours(bucket):
    pytest.importorskip("pandas")
    bucket.put("in.csv", "label,n\n猫,1\n".encode())
    script = "import pandas, sys; pandas.read_csv(sys.argv[1] + 'in.csv').to_csv(sys.argv[1] + 'out.csv', index=False)"
    subprocess.run([sys.executable, "-c", script, f"obs://{bucket.name}/"], check=True)
    assert bucket.get("out.csv") == bucket.get("in.csv")


def test_names_are_literal_and_listings_fresh(obs):
    fs = OBSFileSystem()
    fs.pipe({obs.url("d/img[1].txt"): b"odd", obs.url("d/img1.txt"): b"plain"})
    assert (fs.cat(obs.url("d/img[1].txt")), fs.cat_file(obs.url("d/img1.txt"), -3, -1)) == (b"odd", b"ai")
    assert len(fs.ls(obs.url("d"))) == 2
    fs.rm([obs.url("d/img[1].txt")])
    assert obs.keys() == ["d/img1.txt"] and len(fs.ls(obs.url("d"))) == 1


@pytest.mark.parametrize("verb", ["exists", "isfile", "isdir", "find", "glob"])
def test_an_outage_is_never_taken_for_a_missing_file(obs, verb, monkeypatch):
    def fail(request):
        raise Refusal(503, "SlowDown")

    assert not storage.exists(obs.url("d"))
    obs.before = fail
    monkeypatch.setenv("MSLAUNCH_STORAGE_PATIENCE", "0")
    with pytest.raises(ConnectionError):
        getattr(OBSFileSystem(), verb)(obs.url("d/*" if verb == "glob" else "d"))


@pytest.mark.parametrize(("mode", "half"), [("w", "half"), ("wb", b"half")])
def test_an_exception_while_writing_keeps_the_old_object(obs, mode, half):
    obs.put("f", b"good")
    with pytest.raises(KeyError), OBSFileSystem().open(obs.url("f"), mode) as file:
        file.write(half)
        raise KeyError
    assert obs.get("f") == b"good"


def test_a_listed_key_cannot_lead_a_download_outside(obs, tmp_path):
    obs.put("d/../../outside", b"x")
    with pytest.raises((OSError, ValueError), match=r"\.\."):
        OBSFileSystem().get(obs.url("d"), str(tmp_path / "a/b"), recursive=True)
    assert not list(tmp_path.rglob("outside"))


def test_another_file_system_is_a_store_that_says_it_cannot_verify(obs, tmp_path):
    url = f"memory://{tmp_path.name}/data"
    fsspec.filesystem("memory").pipe(f"{url}/a/b", b"bytes")
    assert [file.verified for file in storage.copy(url, obs.url("data")).copied] == [False]
    assert obs.get("data/a/b") == b"bytes"
    with pytest.raises(OSError, match="not a kind of store"):
        storage.ls("obz://bucket")


@pytest.mark.parametrize("mode", ["w", "wb"])
def test_an_exception_inside_fsspec_open_leaves_the_old_object(obs, mode):
    data = "new" if mode == "w" else b"new"
    obs.put("f", b"old")
    with pytest.raises(KeyError), fsspec.open(obs.url("f"), mode) as file:
        file.write(data)
        raise KeyError
    assert obs.get("f") == b"old"
    unclosed = fsspec.open(obs.url("g"), mode).open()
    try:
        raise KeyError
    except KeyError:  # a script that saves what it can
        with fsspec.open(obs.url("f"), mode) as file:
            file.write(data)
        unclosed.write(data)
        unclosed.close()
    assert obs.get("f") == obs.get("g") == b"new"


def test_a_table_that_pandas_fails_to_write_leaves_the_old_object(obs):
    pandas = pytest.importorskip("pandas")

    class Unprintable:
        def __str__(self):
            raise KeyError

    obs.put("t.csv", b"old")
    with pytest.raises(KeyError):
        pandas.DataFrame({"a": [1, Unprintable()]}).to_csv(obs.url("t.csv"))
    assert obs.get("t.csv") == b"old"
