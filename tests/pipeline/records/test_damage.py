"""A damaged file gives an error that names it, and never a wrong row, a crash or a huge allocation."""

import gzip
import os
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import mslaunch.pipeline as ds
from mslaunch.pipeline import mindrecord
from support.records import (
    NUMBERED,
    checksummed,
    edit_header,
    example,
    flip,
    ids,
    numbered,
    rows_of,
    tfrecord,
    without_checksums,
    write,
)  # fmt: skip

SCHEMA = NUMBERED | {
    "s": {"type": "string"},
    "i": {"type": "int32", "shape": [-1, 2]},
    "f": {"type": "float32", "shape": [-1]},
}
ROWS = [row | {"s": "猫", "i": np.arange(4) * 200, "f": np.ones(2)} for row in numbered(3, 5)]
FIRST_PAGE = 1 << 14


def read(path):
    return list(mindrecord.FileReader(path).get_next())


def mutations(data, count):
    """Changes to the bytes that mean something, and cuts."""
    rng, array = np.random.default_rng(0), np.frombuffer(data, np.uint8)
    used = np.flatnonzero(np.convolve(array != 0, np.ones(9), "same"))
    late = used[used >= min(FIRST_PAGE, used[-1] // 2)]
    for number in range(count):
        at = int(rng.choice(used if number % 2 else late))
        new = [rng.bytes(1), b"\xff" * 8, b"\xff\xff\xff\x7f", b"\0", b"9", b"-", b"\xdd\x7f\xff\xff\xff"][number % 7]
        yield data[:at] if number % 31 == 0 else data[:at] + new + data[at + len(new) :]


def survives(path, versions, reader):
    """What each version gave that was not refused."""
    results = []
    tracemalloc.start()
    try:
        for data in versions:
            Path(path).unlink(missing_ok=True)  # Overwriting a file makes ext4 wait for the disk.
            Path(path).write_bytes(data)
            try:
                results.append(reader(path))
            except ds.DataError as error:
                assert os.path.basename(path) in str(error)
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
    return results


@pytest.mark.parametrize("kind", ["checksums", "index", "neither"])
def test_fuzzed_mindrecord_is_read_or_refused(tmp_path, kind, effort):
    count = effort(250, 1500)
    path = write(tmp_path / "fuzzed", ROWS, SCHEMA)
    whole = read(path)
    if kind != "checksums":
        without_checksums(path)
    if kind == "neither":
        os.remove(f"{path}.db")
    results = survives(path, mutations(Path(path).read_bytes(), count), read)
    assert len(results) < count * 0.7
    if kind == "checksums":
        np.testing.assert_equal(results, [whole] * len(results))


@pytest.mark.parametrize("kind", ["frames", "gzip", "example"])
def test_fuzzed_tfrecord_is_read_or_refused(tmp_path, kind, effort):
    count = effort(100, 600)
    pytest.importorskip("google.protobuf")
    payload = example(id=[7], f=[1.5, 2.5], b=[b"abc", b"d"])
    versions = {
        "frames": mutations(tfrecord([payload] * 3), count),
        "gzip": mutations(gzip.compress(tfrecord([payload] * 3), mtime=0), count),
        "example": (tfrecord([each]) for each in mutations(payload, count)),
    }[kind]
    (tmp_path / "whole").write_bytes(tfrecord([payload]))
    assert ids(ds.TFRecordDataset(tmp_path / "whole")) == [7]  # and imports are not counted below
    compression = "GZIP" if kind == "gzip" else None
    results = survives(
        tmp_path / "fuzzed", versions, lambda p: rows_of(ds.TFRecordDataset(p, compression_type=compression))
    )
    assert len(results) < count * 0.7
    assert kind == "example" or all(row["id"] == 7 and row["f"].sum() == 4 for rows in results for row in rows)


def test_a_changed_byte_names_the_file_the_offset_and_the_row(tmp_path):
    path = write(tmp_path / "a", numbered(3))
    flip(path, FIRST_PAGE + 48 + 20)
    with pytest.raises(ds.DataError, match=rf"{path} is damaged at offset {FIRST_PAGE + 48}: in row 1"):
        ids(ds.MindDataset(path))
    assert ids(ds.MindDataset(path, sampler=[0, 2])) == [0, 2]


@pytest.mark.parametrize("size", [0, 5, 100, FIRST_PAGE + 10])
def test_a_truncated_file_is_refused_when_it_is_opened(tmp_path, size):
    path = write(tmp_path / "a", numbered(3))
    os.truncate(path, size)
    with pytest.raises(ds.DataError, match=rf"{path}.*(\({size} bytes|offset {size})"):
        ds.MindDataset(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda h: h["page"][0].update(end_row_id=2**40),
        lambda h: h["page"][0].update(page_size=2**31),
        lambda h: h["page"][0].update(page_id=2**50),
        lambda h: h["page"][1].update(page_id=0),
        lambda h: h["page"].pop(0),
        lambda h: h["page"].pop(1),
        lambda h: h.update(header_size=-1),
        lambda h: h.update(version="4.0"),
        lambda h: h["schema"][0]["schema"].update(id={"type": "number"}),
    ],
)
def test_a_header_that_cannot_be_true_is_refused(tmp_path, change):
    path = edit_header(without_checksums(write(tmp_path / "a", numbered(3))), change)
    with pytest.raises(ds.DataError, match=path):
        ds.MindDataset(path)


def test_deep_nesting_in_a_header_is_refused(tmp_path):
    text = b'{"a":' + b"[" * 100_000
    (tmp_path / "a").write_bytes(len(text).to_bytes(8, "little") + text)
    with pytest.raises(ds.DataError, match="header"):
        ds.MindDataset(tmp_path / "a")


def test_sibling_names_cannot_lead_out_of_the_folder(tmp_path):
    (tmp_path / "in").mkdir()
    write(tmp_path / "outside", numbered(1))
    path = without_checksums(write(tmp_path / "in/a", numbered(1)))
    edit_header(path, lambda header: header.update(shard_addresses=["a", "../outside"]))
    with pytest.raises(ds.DataError, match="missing"):
        ds.MindDataset(path)


def test_a_tfrecord_length_beyond_the_file_allocates_nothing(tmp_path):
    (tmp_path / "a").write_bytes(checksummed(struct.pack("<Q", 2**62)) + b"abc")
    with pytest.raises(ds.DataError, match="truncated: the record at offset 0"):
        ds.TFRecordDataset(tmp_path / "a")


def test_a_later_version_of_our_checksums_is_read_without_them(tmp_path):
    path = edit_header(write(tmp_path / "a", numbered(3)), lambda header: header.update(mslaunch={"version": 2}))
    assert read(path) == numbered(3)


def test_the_stored_sample_of_our_format_is_verified(tmp_path):
    sample = Path(__file__).with_name("data") / "mslaunch1/numbered.mindrecord"
    assert read(sample) == numbered(20, 2000)
    (tmp_path / "a").write_bytes(sample.read_bytes())
    flip(tmp_path / "a", FIRST_PAGE + 100)
    with pytest.raises(ds.DataError, match="row 0"):
        read(tmp_path / "a")


def test_large_rows_are_read_appended_to_and_checked_like_small_ones(tmp_path):
    schema = {**NUMBERED, "tokens": {"type": "int64", "shape": [-1]}}
    rows = [{**row, "tokens": np.arange(row["id"] + 1)} for row in numbered(4, 50_000)]
    path = write(tmp_path / "a", rows[:3], schema, page=1 << 20)
    with mindrecord.FileWriter.open_for_append(path) as writer:
        writer.write_raw_data(rows[3:])

    np.testing.assert_equal(list(mindrecord.FileReader(path).get_next()), rows)
    read = ds.MindDataset(path, shuffle=False).create_dict_iterator(num_epochs=1, output_numpy=True)
    assert [row["data"].tobytes() for row in read] == [row["data"] for row in rows]
    flip(path, FIRST_PAGE + 70_000)
    with pytest.raises(ds.DataError, match="in row 1, its bytes are not those that were written"):
        ids(ds.MindDataset(path))
