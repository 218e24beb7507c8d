"""Local files, with the extension that reads many at once and without it."""

import os
import random
import threading

import pytest

from mslaunch.storage.base.spans import Span
from mslaunch.storage.files import local, span_reader


@pytest.fixture(autouse=True, params=["native", "plain"])
def reader(request, monkeypatch):
    if request.param == "native":
        pytest.importorskip("mslaunch.storage.files._files", reason="needs a C compiler at install time")
    else:
        monkeypatch.setattr(local, "built_extension", lambda module: None)


def test_whole_files_and_parts_come_back_in_the_order_asked(tmp_path):
    rng = random.Random(0)
    spans, expected = [], []
    for number, size in enumerate([0, 1, 4096, 3 << 20, *(rng.randrange(9000) for _ in range(300))]):
        path, data = tmp_path / f"图 {number} \udcff", rng.randbytes(size)
        path.write_bytes(data)
        spans.append(Span(str(path)))
        expected.append(data)
        if number % 3 == 0:
            spans.append(Span(str(path), size // 2))
            expected.append(data[size // 2 :])
    before = os.listdir("/proc/self/fd")
    assert span_reader.read(spans) == expected
    assert len(os.listdir("/proc/self/fd")) <= len(before)


@pytest.mark.parametrize("path", ["/proc/version", "/sys/devices/system/cpu/possible"], ids=["longer", "shorter"])
def test_a_file_that_is_not_of_its_stated_size_is_read_to_its_end(path):
    with open(path, "rb") as file:
        data = file.read()
    assert len(data) != os.path.getsize(path)
    assert span_reader.read([Span(path)]) == [data]


def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(b"rows",), daemon=True).start()
    assert span_reader.read([Span(str(pipe))]) == [b"rows"]


@pytest.mark.parametrize(("name", "error"), [("missing", FileNotFoundError), ("folder", IsADirectoryError)])
def test_a_path_that_cannot_be_read_is_named(tmp_path, name, error):
    (tmp_path / "folder").mkdir()
    (tmp_path / "good").write_bytes(b"a")
    with pytest.raises(error, match=f"/{name}'"):
        span_reader.read([Span(str(tmp_path / each)) for each in ("good", name, "good")])
