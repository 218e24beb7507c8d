"""The vectorised MD5 against hashlib, and the way files are hashed with and without it."""

import hashlib

import pytest

from mslaunch import storage
from mslaunch.storage.base import checksums, event_loop
from support.trees import MIB, noise, write_tree


@pytest.mark.parametrize("widest", [256, 0])
def test_each_lane_gives_the_md5_of_its_part(tmp_path, widest):
    native = pytest.importorskip("mslaunch.storage.base._md5", reason="needs a C compiler at install time")
    data = noise(2 * MIB)
    with open(write_tree(tmp_path, {"a": data}) / "a", "rb") as file:
        sizes = (0, 1, 55, 56, 63, 64, 119, 120, 32767, 32768, 32769, 65536, 100_000) * 3
        for count in (1, 5, 16, len(sizes)):
            parts = tuple((3 + 7 * n, size, 0, size, b"") for n, size in enumerate(sizes[-count:]))
            expected = b"".join(hashlib.md5(data[start:][:size]).digest() for start, size, *_ in parts)
            assert native.advance(file.fileno(), parts, widest) == expected
        with pytest.raises(EOFError):
            native.advance(file.fileno(), ((MIB + 1, MIB, 0, MIB, b""),), widest)
        for wrong in ((0, 200, 0, 100, b""), (0, 200, 64, 200, b""), (0, 200, 0, 256, b""), (-1, 0, 0, 0, b"")):
            with pytest.raises(ValueError, match="cannot hash"):
                native.advance(file.fileno(), (wrong,), widest)


def test_messages_of_any_lengths_share_the_lanes():
    native = pytest.importorskip("mslaunch.storage.base._md5", reason="needs a C compiler at install time")
    messages = [noise(size, size) for size in (*range(200), *range(32700, 32840), 65536, 250_000)]
    for chosen in (messages, messages[::-1], messages[::7], [], *([message] for message in messages)):
        assert native.digests_of(*chosen) == b"".join(hashlib.md5(message).digest() for message in chosen)
    with pytest.raises(TypeError):
        native.digests_of(b"bytes", "text")


def test_small_files_that_are_hashed_together_each_get_their_own_md5():
    messages = [noise(20_000 + 999 * (number % 7), number) for number in range(40)]
    found = event_loop.run(event_loop.together(map(checksums.md5_of, messages)))
    assert found == [hashlib.md5(message).digest() for message in messages]


@pytest.mark.parametrize("size", [MIB - 1, MIB, 2 * MIB + 1, 5 * MIB + 1, 8 * MIB])
def test_few_or_many_parts_each_get_their_md5(tmp_path, size):
    data = noise(20 * MIB)
    parts = checksums.cut(len(data), size)
    with open(write_tree(tmp_path, {"a": data}) / "a", "rb") as file:
        digests = event_loop.run(checksums.all_digests(checksums.in_groups(file.fileno(), parts, "a")))
        assert digests == [hashlib.md5(data[part.start : part.stop]).digest() for part in parts]


@pytest.mark.parametrize("extension", [True, False])
def test_an_object_of_many_parts_is_verified_with_or_without_the_extension(obs, tmp_path, monkeypatch, extension):
    if not extension:
        monkeypatch.setattr(checksums, "native", lambda: None)
    monkeypatch.setattr(checksums, "PART_SIZE", MIB)
    write_tree(tmp_path, {"in": noise(21 * MIB + 5)})
    sent = storage.copy(tmp_path / "in", obs.url("a")).copied[0]
    assert sent.checksum == obs.objects["a"].etag
    assert storage.copy(obs.url("a"), tmp_path / "out").copied[0][1:] == sent[1:]
    assert len(obs.reads()) == 6 and (tmp_path / "out").read_bytes() == obs.get("a")
