"""How a large download reaches its file, with and without the extension."""

import os
import random

import pytest

from mslaunch import storage
from mslaunch.storage.errors import StorageError
from mslaunch.storage.objects import aligned_writer
from support.trees import MIB, noise, read_tree, write_tree

BIG = noise(11 * MIB)


@pytest.fixture(autouse=True, params=["native", "plain"])
def writer(request, monkeypatch):
    if request.param == "native":
        pytest.importorskip("mslaunch.storage.objects._blocks", reason="needs a C compiler at install time")
    else:
        monkeypatch.setattr(aligned_writer, "built_extension", lambda module: None)


@pytest.mark.parametrize("start", [0, 1, aligned_writer.BLOCK - 1, aligned_writer.BLOCK, MIB + 77])
def test_chunks_of_any_size_land_in_their_span_and_are_told_only_once_they_are_there(tmp_path, start):
    chance, data, told = random.Random(start), BIG[: 3 * MIB + 5], []
    path = write_tree(tmp_path, {"a": b"." * 5 * MIB}) / "a"

    def tell(count):
        told.append(count)
        assert os.pread(file.fileno(), sum(told), start) == data[: sum(told)]

    with (
        open(path, "r+b") as file,
        aligned_writer.writing(file.fileno(), range(start, start + len(data)), tell) as write,
    ):
        rest = data
        while rest:
            size = chance.choice([0, 1, 999, 16 << 10, aligned_writer.BLOCK, aligned_writer.BLOCK + 1, 300_000])
            write(rest[:size])
            rest = rest[size:]
        assert sum(told) > len(data) - MIB
        with pytest.raises(OverflowError):
            write(b"x")
    assert sum(told) == len(data)
    assert path.read_bytes() == (b"." * start + data).ljust(5 * MIB, b".")


def test_what_came_before_a_failure_is_kept(tmp_path):
    told = []
    with (
        open(tmp_path / "a", "wb") as file,
        pytest.raises(ConnectionError),
        aligned_writer.writing(file.fileno(), range(2, 100), told.append) as write,
    ):
        write(b"some")
        raise ConnectionError
    assert ((tmp_path / "a").read_bytes(), sum(told)) == (b"\0\0some", 4)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux's /dev/full")
def test_a_full_disk_ends_a_download_and_leaves_the_good_copy(obs, tmp_path, monkeypatch):
    def full_near_the_end(descriptor, span, tell, real=aligned_writer.writing):
        return real(full.fileno() if span.start > 5 * MIB else descriptor, span, tell)

    obs.put("a", BIG)
    write_tree(tmp_path, {"a": b"good"})
    monkeypatch.setattr(aligned_writer, "writing", full_near_the_end)
    with open("/dev/full", "wb") as full, pytest.raises(OSError, match="No space"):
        storage.copy(obs.url("a"), tmp_path)
    assert read_tree(tmp_path) == {"a": b"good"}


def answer_in_chunks(obs, change):
    """Such a reply does not give its length. The body of the one at 4 MiB is changed."""

    def answer(request):
        if request.method == "GET" and "range" in request.headers:
            status, headers, body = obs.read(request)
            chosen = request.headers["range"].startswith(f"bytes={4 * MIB}-")
            return status, {**headers, "Transfer-Encoding": "chunked"}, change(body) if chosen else body
        return None

    obs.put("a", BIG)
    obs.before = answer


def test_a_reply_that_ends_early_is_gone_on_with(obs, tmp_path):
    answer_in_chunks(obs, lambda body: body[:1000])
    assert storage.copy(obs.url("a"), tmp_path).copied[0].verified
    assert read_tree(tmp_path) == {"a": BIG}
    assert f"bytes={4 * MIB + 1000}-{8 * MIB - 1}" in [request.headers["range"] for request in obs.reads()]


def test_a_reply_that_runs_over_is_refused(obs, tmp_path):
    answer_in_chunks(obs, lambda body: body + b"more")
    with pytest.raises(StorageError, match=f"asked for {4 * MIB} bytes at {4 * MIB}, and got more"):
        storage.copy(obs.url("a"), tmp_path)
    assert not (tmp_path / "a").exists()
