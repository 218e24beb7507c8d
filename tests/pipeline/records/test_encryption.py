"""Encrypted files pass between MindSpore and us."""

import os

import pytest

import mslaunch.pipeline as ds
from mslaunch.pipeline import mindrecord
from support.records import flip, ids, numbered, write

KEY = "0123456789abcdef"


@pytest.fixture(autouse=True)
def with_a_key():
    pytest.importorskip("cryptography")
    mindrecord.set_enc_key(KEY)
    yield
    mindrecord.set_enc_key(None), mindrecord.set_enc_mode(), mindrecord.set_dec_mode(None)


def scramble(source, size, target, key):
    target.write(size.to_bytes(4, "big") + source.read(size)[::-1])


def unscramble(source, size, target, key):
    target.write(source.read(int.from_bytes(source.read(4), "big"))[::-1])


@pytest.mark.parametrize("modes", [("AES-GCM", "AES-GCM"), (scramble, unscramble)])
def test_each_side_reads_what_the_other_encrypted(tmp_path, ms, modes):
    rows = numbered(5, 1 << 20)  # more than one of our frames
    try:
        for api in (mindrecord, ms.mindrecord):
            api.set_enc_key(KEY), api.set_enc_mode(modes[0]), api.set_dec_mode(modes[1])
        for writer, reader in ((mindrecord, ms.mindrecord), (ms.mindrecord, mindrecord)):
            path = write(tmp_path / writer.__name__, rows, page=1 << 21, api=writer)
            assert list(reader.FileReader(path).get_next()) == rows
            assert rows[0]["data"][:32] not in (tmp_path / writer.__name__).read_bytes()
    finally:
        ms.mindrecord.set_enc_key(None), ms.mindrecord.set_enc_mode(), ms.mindrecord.set_dec_mode(None)


def test_reading_leaves_no_plain_copy_and_works_from_a_bucket(tmp_path, bucket):
    for name in (tmp_path / "a", bucket.url("a")):
        assert ids(ds.MindDataset(write(name, numbered(4), shards=2) + "0", shuffle=False)) == [0, 1, 2, 3]
    assert sorted(os.listdir(tmp_path)) == ["a0", "a0.db", "a1", "a1.db"]
    assert b"SQLite" not in bucket.get("a0.db")


def test_a_missing_key_a_wrong_key_and_damage_are_told_without_the_key(tmp_path):
    path = write(tmp_path / "a", numbered(3))
    for key, said in ((None, "set_enc_key"), ("x" * 16, "key is wrong"), (KEY, "damaged")):
        mindrecord.set_enc_key(key)
        if key == KEY:
            flip(path, 500)
        with pytest.raises(ds.DataError, match=said) as caught:
            ds.MindDataset(path)
        assert KEY not in str(caught.value)
    with pytest.raises(ValueError, match="16, 24 or 32"):
        mindrecord.set_enc_key("short")
