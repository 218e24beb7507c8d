"""Network faults, injected before a real server. Each test also checks that its fault did strike."""

import contextlib
import io
import struct
import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest
from minio.datatypes import Part

from mslaunch import storage
from mslaunch.storage.errors import Changed, Corrupt, Unreachable
from mslaunch.storage.files import operations
from mslaunch.storage.files.span_reader import locate_file, read
from mslaunch.storage.objects import retry
from mslaunch.storage.stores import s3_requests
from support.obs import Refusal
from support.servers import fault_proxy, reserved_port, running, wait_until
from support.trees import MIB, noise, read_tree, write_tree

BIG = noise(11 * MIB)
OBJECT = "^GET /[^/]+/[^?]+$"
COPY = [sys.executable, "-c", "import sys; from mslaunch import storage; storage.copy(*sys.argv[1:])"]


def put_in_parts(bucket, key, sizes):
    """As another tool would: with no notes of ours."""
    client, data = bucket.server.client, io.BytesIO(BIG)
    upload = client._create_multipart_upload(bucket.name, key, {})
    parts = [
        Part(number, client._upload_part(bucket.name, key, data.read(size), None, upload, number))
        for number, size in enumerate(sizes, 1)
    ]
    client._complete_multipart_upload(bucket.name, key, upload, parts)


def open_uploads(bucket, key):
    return bucket.server.client._list_multipart_uploads(bucket.name, prefix=key).uploads


def wait_for_pieces(folder, *sizes):
    """Returns the half-written file, once its record says that so much of each piece has come."""
    record = struct.pack(f"<{len(sizes)}Q", *sizes)
    return wait_until(lambda: [path for path in folder.iterdir() if path.read_bytes().endswith(record)], "pieces")[0]


def by_copy(url, tmp_path):
    assert storage.copy(url, tmp_path / "copy").copied[0].verified
    return (tmp_path / "copy").read_bytes()


def by_stream(url, tmp_path):
    with storage.open(url, "rb") as file:
        return b"".join(iter(lambda: file.read(MIB), b""))


def by_span(url, tmp_path):
    return read([locate_file(url)])[0]


def by_mount(url, tmp_path):
    with storage.mount(url, mode="copy") as mounted:
        return next(mounted.folder.iterdir()).read_bytes()


@pytest.mark.parametrize("fault", ["slowdown", "error", "reset"])
def test_three_failures_in_a_row_are_ridden_out(bucket, faults, tmp_path, fault):
    bucket.put("a", b"data")
    counters = faults(f"--{fault}", 1, "--max-faults", 3)
    assert by_copy(bucket.url("a"), tmp_path) == b"data"
    assert counters()["faults"][fault] == 3


@pytest.mark.slow
def test_half_a_second_of_latency_is_no_fault(bucket, faults, tmp_path):
    bucket.put("a", b"data")
    counters = faults("--latency", 1, "--latency-ms", 500)
    assert by_copy(bucket.url("a"), tmp_path) == b"data"
    assert counters()["requests"] == {"HEAD": 1, "GET": 1}


@pytest.mark.parametrize("way", [by_copy, by_stream, by_span, by_mount])
@pytest.mark.parametrize(("fault", "size"), [("flip", 5000), ("flip", len(BIG)), ("truncate", 5000)])
def test_a_damaged_body_is_never_returned(bucket, faults, tmp_path, way, fault, size):
    if size == len(BIG):
        put_in_parts(bucket, "a", [6 * MIB, 5 * MIB])
    else:
        bucket.put("a", BIG[:size])
    counters = faults(f"--{fault}", 1, "--max-faults", 1, "--match", OBJECT)
    assert way(bucket.url("a"), tmp_path) == BIG[:size]
    assert counters()["faults"][fault] == 1


def test_a_flip_in_an_object_with_a_stored_crc32_is_mended(bucket, faults, tmp_path):
    import boto3

    client = boto3.client("s3", endpoint_url=bucket.server.endpoint, region_name="us-east-1")
    client.put_object(Bucket=bucket.name, Key="a", Body=BIG[:5000], ChecksumAlgorithm="CRC32")
    counters = faults("--flip", 1, "--max-faults", 1, "--match", OBJECT)
    assert by_copy(bucket.url("a"), tmp_path) == BIG[:5000]
    assert counters()["faults"]["flip"] == 1


def test_unequal_parts_are_verified(minio, bucket, tmp_path):
    put_in_parts(bucket, "a", [5 * MIB, 5 * MIB + 7, MIB - 7])
    assert by_copy(bucket.url("a"), tmp_path) == BIG


def test_endless_damage_is_an_error_that_leaves_the_good_copy(bucket, faults, tmp_path):
    bucket.put("a", BIG[: 2 * MIB])
    write_tree(tmp_path, {"a": b"good"})
    faults("--flip", 1, "--match", OBJECT)
    with pytest.raises(Corrupt, match="different bytes"):
        storage.copy(bucket.url("a"), tmp_path)
    assert read_tree(tmp_path) == {"a": b"good"}


def test_a_damaged_listing_is_read_again(bucket, faults):
    bucket.put("p/数据", b"")
    counters = faults("--flip", 1, "--max-faults", 3)
    for _ in range(3):  # a flip in the XML's namespace does no harm, and ends that listing
        assert [entry.key for entry in storage.ls(bucket.url("p/"))] == ["数据"]
    assert counters()["faults"]["flip"] == 3


@pytest.mark.slow
def test_a_stalled_body_is_fetched_again(bucket, faults, tmp_path):
    bucket.put("a", BIG[:MIB])
    counters = faults("--stall", 1, "--max-faults", 1)
    assert by_copy(bucket.url("a"), tmp_path) == BIG[:MIB]
    assert counters()["faults"]["stall"] == 1


@pytest.mark.slow
def test_a_slow_but_healthy_download_is_not_timed_out(bucket, faults, tmp_path, monkeypatch):
    monkeypatch.setattr(s3_requests, "IDLE_SECONDS", 4)
    monkeypatch.setenv("MSLAUNCH_STORAGE_PATIENCE", "0")  # one time-out would be the end
    tree = {"in memory": BIG[: 4 * MIB], "streamed": BIG[: 4 * MIB + 1]}
    bucket.put_folder(write_tree(tmp_path / "in", tree), "p")
    counters = faults("--bandwidth", MIB // 2)  # 8 s for each long request
    storage.copy(bucket.url("p"), tmp_path / "out")
    assert read_tree(tmp_path / "out") == tree
    assert 8 * MIB < counters()["bytes_down"]["GET"] < 8 * MIB + 10_000


def test_a_broken_request_goes_on_from_where_it_stopped(bucket, faults, tmp_path):
    put_in_parts(bucket, "a", [6 * MIB, 5 * MIB])
    counters = faults("--truncate", 1, "--max-faults", 3, "--match", OBJECT)
    assert by_copy(bucket.url("a"), tmp_path) == BIG
    assert (counters()["faults"]["truncate"], counters()["bytes_down"]["GET"]) == (3, len(BIG))


@pytest.mark.parametrize("fault", ["slowdown", "reset", "lost"])
def test_a_failed_put_is_sent_again(bucket, faults, fault):
    counters = faults(f"--{fault}", 1, "--max-faults", 1, "--match", "^PUT")
    operations.write_bytes(bucket.url("a"), b"data")
    assert (bucket.get("a"), counters()["faults"][fault]) == (b"data", 1)


@pytest.mark.parametrize("request_", ["^POST.*uploadId", "^POST.*uploads", "^PUT"], ids=["finish", "begin", "part"])
def test_a_lost_reply_in_a_multipart_upload_leaves_the_object_and_no_orphan(minio, bucket, faults, tmp_path, request_):
    counters = faults("--lost", 1, "--max-faults", 1, "--match", request_)
    storage.copy(write_tree(tmp_path, {"a": BIG}), bucket.url())
    assert (bucket.get("a"), open_uploads(bucket, "a"), counters()["faults"]["lost"]) == (BIG, [], 1)


def test_an_outage_ends_in_an_error_and_is_never_not_found(bucket, faults, monkeypatch):
    faults("--slowdown", 1)
    monkeypatch.setenv("MSLAUNCH_STORAGE_PATIENCE", "0.2")
    for call in (storage.exists, storage.ls, storage.open):
        with pytest.raises(Unreachable, match=r"kept failing .*503"):
            call(bucket.url("a"))


def test_a_minute_of_503s_is_ridden_out(obs, caplog, monkeypatch):
    clock = SimpleNamespace(now=100, monotonic=lambda: clock.now)
    monkeypatch.setattr(retry, "time", clock)
    monkeypatch.setattr(retry, "LONGEST_PAUSE", 0.01)
    monkeypatch.setattr(retry, "_last_warning", 0)

    def refuse(request):
        if clock.now < 165:
            clock.now += 1
            raise Refusal(503, "SlowDown")

    obs.before = refuse
    operations.write_bytes(obs.url("a"), b"data")
    assert obs.get("a") == b"data"
    assert "Trying for" in caplog.text


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_many_files_survive_a_mix_of_faults(bucket, faults, tmp_path, seed):
    tree = {f"{number % 7}/{number}": noise(3000, number) for number in range(200)}
    rates = [f"--{fault}=0.02" for fault in ("slowdown", "error", "reset", "truncate", "flip", "lost")]
    counters = faults(*rates, "--seed", seed)
    storage.copy(write_tree(tmp_path / "in", tree), bucket.url("p"))
    storage.copy(bucket.url("p"), tmp_path / "out")
    assert read_tree(tmp_path / "out") == tree
    assert sum(counters()["faults"].values()) > 10


@pytest.mark.parametrize("heeds_if_match", [True, False])
def test_an_object_replaced_during_a_download_is_never_mixed(obs, tmp_path, heeds_if_match):
    obs.put("a", BIG)
    obs.heeds_if_match = heeds_if_match
    obs.before = lambda request: obs.put("a", BIG[::-1]) if any(request is r for r in obs.reads()[1:2]) else None
    assert by_copy(obs.url("a"), tmp_path) == BIG[::-1]
    with storage.open(obs.url("a"), "rb") as file:
        file.read(10)
        obs.put("a", BIG)
        file.seek(10 * MIB)
        with pytest.raises(Changed):
            file.read(10)


@pytest.mark.parametrize("replaced", [False, True])
def test_a_killed_download_is_resumed_and_leaves_nothing_behind(obs, tmp_path, replaced):
    obs.put("a", BIG)
    with (
        stuck(obs, lambda request: f"={8 * MIB}-" in request.headers.get("range", "")),
        running([*COPY, obs.url("a"), tmp_path]),
    ):
        wait_for_pieces(tmp_path, 4 * MIB, 4 * MIB, 0)
    assert not (tmp_path / "a").exists()
    if replaced:
        obs.put("a", BIG[::-1])
    obs.requests.clear()
    storage.copy(obs.url("a"), tmp_path)
    assert read_tree(tmp_path) == {"a": obs.get("a")}
    assert replaced or [request.headers["range"] for request in obs.reads()] == [f"bytes={8 * MIB}-{len(BIG) - 1}"]


@pytest.mark.parametrize("damaged", [False, True])
def test_a_gap_in_the_middle_is_all_that_is_fetched_unless_the_rest_was_damaged(obs, tmp_path, damaged):
    data = bytes(4 * MIB) + BIG[4 * MIB :]  # zeros that arrived are not a gap
    obs.put("a", data)
    with (
        stuck(obs, lambda request: f"={4 * MIB}-" in request.headers.get("range", "")),
        running([*COPY, obs.url("a"), tmp_path]),
    ):
        left = wait_for_pieces(tmp_path, 4 * MIB, 0, 3 * MIB)
    if damaged:
        left.write_bytes(b"x" + left.read_bytes()[1:])
    obs.requests.clear()
    assert storage.copy(obs.url("a"), tmp_path).copied[0].verified
    assert read_tree(tmp_path) == {"a": data}
    assert damaged or [request.headers["range"] for request in obs.reads()] == [f"bytes={4 * MIB}-{8 * MIB - 1}"]


@pytest.mark.parametrize("rewritten", [False, True])
@pytest.mark.parametrize("etags", ["md5", "encrypted"])
def test_a_killed_upload_is_resumed_and_leaves_no_orphan(obs, tmp_path, rewritten, etags):
    obs.etags = etags
    write_tree(tmp_path, {"a": BIG})
    with stuck(obs, lambda request: request.query.get("partNumber") == "2"), running([*COPY, tmp_path, obs.url()]):
        wait_until(lambda: any(parts for _, _, parts in obs.uploads.values()), "the first part")
    assert obs.keys() == []
    if rewritten:
        write_tree(tmp_path, {"a": BIG[::-1]})
    obs.requests.clear()
    storage.copy(tmp_path, obs.url())
    assert (obs.get("a"), obs.uploads) == ((tmp_path / "a").read_bytes(), {})
    sent = sorted(request.query["partNumber"] for request in obs.requests if request.method == "PUT")
    assert sent == (["1", "2"] if rewritten else ["2"])


@pytest.mark.slow
def test_a_killed_upload_is_resumed_on_a_real_server(minio, bucket, faults, tmp_path, monkeypatch):
    write_tree(tmp_path, {"a": BIG})
    client = bucket.server.client
    with reserved_port() as port:
        address = "--listen", f"127.0.0.1:{port}"  # An upload is resumed only at the same endpoint.
        with fault_proxy(bucket.server.endpoint, *address, "--slowdown", 1, "--match", "partNumber=2") as proxy:
            monkeypatch.setenv("AWS_ENDPOINT_URL", proxy)
            with running([*COPY, tmp_path, bucket.url()]):
                upload = wait_until(lambda: open_uploads(bucket, "a"), "the upload")[0].upload_id
                wait_until(lambda: client._list_parts(bucket.name, "a", upload).parts, "the first part")
        counters = faults(*address)
    storage.copy(tmp_path, bucket.url())
    assert (bucket.get("a"), open_uploads(bucket, "a")) == (BIG, [])
    assert counters()["requests"]["POST"] == 1


@contextlib.contextmanager
def stuck(obs, chosen):
    """Fail the chosen requests for as long as the block runs."""
    obs.before = lambda request: (503, {}, "") if chosen(request) else None
    yield
    # The killed process's last request may not have been read yet. Its connection is half closed until then.
    port = urlsplit(obs.env["AWS_ENDPOINT_URL"]).port
    wait_until(
        lambda: not any(c.status == psutil.CONN_CLOSE_WAIT and c.laddr.port == port for c in psutil.net_connections()),
        "the last request",
    )
    obs.before = lambda request: None


FORKING = """
import atexit, os, sys
from mslaunch import storage
from mslaunch.storage.files import operations

def check(numbers):
    for number in numbers:
        assert operations.read_bytes(f"{sys.argv[1]}{number}") == b"%d" % number * 1000

check(range(20))
with storage.open(sys.argv[1] + "parent", "w") as file:
    file.write("written once")
    children = []
    for child in range(4):
        if not (pid := os.fork()):
            check(range(child, 20, 4))
            sys.exit()
        children.append(pid)
    check(range(20))
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * 4
    assert not storage.exists(sys.argv[1] + "parent")
check(range(20))
atexit.register(operations.write_bytes, sys.argv[1] + "at-exit", bytes(1 << 20))
"""


def test_forked_workers_and_exit_handlers_have_working_connections(tls_obs):
    for number in range(20):
        tls_obs.put(str(number), b"%d" % number * 1000)
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING, tls_obs.url()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    assert (tls_obs.get("parent"), tls_obs.get("at-exit")) == (b"written once", bytes(MIB))
