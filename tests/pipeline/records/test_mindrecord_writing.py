"""MindSpore reads what we write, and a writer loses nothing silently."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mslaunch.pipeline as ds
from mslaunch.pipeline import mindrecord
from support.records import NUMBERED, exact, ids, numbered, rows_of, write

NUMBERS = ["int32", "int64", "float32", "float64"]
FIELDS = st.one_of(
    st.fixed_dictionaries({"type": st.sampled_from([*NUMBERS, "string", "bytes"])}),
    st.fixed_dictionaries(
        {"type": st.sampled_from(NUMBERS), "shape": st.sampled_from([[-1], [3], [-1, 2], [2, -1, 3]])}
    ),
)
SCHEMAS = st.dictionaries(st.sampled_from(["a", "B", "c_1", "Zeta", "_x", "label"]), FIELDS, min_size=1)


def value_for(field, rng):
    if field["type"] == "bytes":
        return rng.bytes(rng.integers(1, 3000)) + b"\0"
    if field["type"] == "string":
        return "".join(rng.choice(list("a猫'\"🙂 "), rng.integers(0, 600)))
    shape = [rng.integers(1, 40) if size == -1 else size for size in field.get("shape", ())]
    if field["type"].startswith("float"):
        values = np.array(rng.standard_normal(shape), field["type"])
    else:
        limits = np.iinfo(field["type"])
        values = np.array(
            rng.integers(limits.min, limits.max, shape) >> rng.integers(0, limits.bits, shape), limits.dtype
        )
    return values if shape else values.item()


@settings(max_examples=25)
@given(SCHEMAS, st.integers(1, 40), st.sampled_from([1, 3]))
def test_each_side_reads_what_the_other_wrote(tmp_path_factory, ms, schema, each, shards):
    folder, rng = tmp_path_factory.mktemp("sets"), np.random.default_rng(each)
    rows = [{name: value_for(field, rng) for name, field in schema.items()} for _ in range(each * shards)]
    ours, theirs = (
        write(folder / name, rows, schema, shards, api=api) + "0" * (shards > 1)
        for name, api in (("ours", mindrecord), ("theirs", ms.mindrecord))
    )
    expected = exact(ms.dataset.MindDataset(theirs, shuffle=False))
    assert len(expected) == len(rows)
    assert exact(ms.dataset.MindDataset(ours, shuffle=False)) == expected
    assert exact(ds.MindDataset(theirs, shuffle=False)) == expected
    assert exact(ds.MindDataset(ours, shuffle=False)) == expected


def test_integers_survive_at_every_packing_boundary(tmp_path):
    edges = [sign * 2**bits + step for bits in (7, 15, 31) for sign in (1, -1) for step in (-1, 0)] + [
        2**63 - 1,
        -(2**63),
    ]
    rows = [{"a": np.array(edges[:count], np.int64)} for count in range(len(edges) + 1)] * 9
    path = write(tmp_path / "a", rows, {"a": {"type": "int64", "shape": [-1]}})
    np.testing.assert_equal(list(mindrecord.FileReader(path).get_next()), rows)


def test_both_sides_append_to_our_files_and_we_to_mindspores(tmp_path, ms):
    path = write(tmp_path / "a", numbered(30, 2000), shards=2) + "0"
    for start, api in ((30, ms.mindrecord), (32, mindrecord), (34, ms.mindrecord)):
        writer = api.FileWriter.open_for_append(path)
        writer.write_raw_data(numbered(2, 2000, start))
        writer.commit()
        assert exact(ds.MindDataset(path, shuffle=False)) == exact(ms.dataset.MindDataset(path, shuffle=False))
    assert sorted(mindrecord.FileReader(path).get_next(), key=lambda row: row["id"]) == numbered(36, 2000)


def test_shards_are_named_and_filled_as_in_mindspore(tmp_path):
    with mindrecord.FileWriter(tmp_path / "a", 3) as writer:
        writer.add_schema(NUMBERED)
        assert writer.write_raw_data(numbered(6)) == writer.write_raw_data(numbered(6, start=6)) == mindrecord.SUCCESS
    assert ids(ds.MindDataset(tmp_path / "a1", shuffle=False)) == [0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11]
    write(tmp_path / "b", numbered(3), shards=11)
    assert sorted(path.name for path in tmp_path.glob("b??")) == [f"b{n:02}" for n in range(11)]


def test_a_parallel_writer_deals_whole_calls_to_files_that_stand_alone(tmp_path, ms):
    with mindrecord.FileWriter(tmp_path / "a", 2) as writer:
        writer.add_schema(NUMBERED)
        for start in (0, 2, 4):
            writer.write_raw_data(numbered(2, start=start), parallel_writer=True)
    for api in (ds, ms.dataset):
        assert [ids(api.MindDataset(f"{tmp_path}/a{n}", shuffle=False)) for n in (0, 1)] == [[0, 1, 4, 5], [2, 3]]


SCHEMA = NUMBERED | {"x": {"type": "float32"}, "s": {"type": "string"}, "box": {"type": "int32", "shape": [-1, 2]}}
GOOD = {"id": 1, "data": b"a", "x": 0.5, "s": "a", "box": np.zeros((1, 2), np.int32)}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("id", bad) for bad in (2**31, 1.5, "1", None, np.arange(2))],
        *[("box", bad) for bad in (np.arange(3), np.zeros((2, 3), int), np.zeros(2), [2**40, 0], [[1], [1, 2]], "ab")],
        ("x", 1e39),
        ("s", b"a"),
        ("s", "\ud800"),
        ("data", "text"),
        ("data", bytes(1 << 15)),
        ("data", ...),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_row_that_does_not_fit_is_named_and_its_call_writes_nothing(tmp_path, field, value):
    bad = {name: each for name, each in (GOOD | {field: value}).items() if each is not ...}
    with mindrecord.FileWriter(tmp_path / "a") as writer:
        writer.add_schema(SCHEMA), writer.set_page_size(1 << 15), writer.write_raw_data([GOOD] * 3)
        with pytest.raises(mindrecord.MRMValidateDataError, match=rf"Row 4\b.*'{field}'"):
            rows = [GOOD, bad]
            writer.write_raw_data(rows)
    assert len(rows) == 2 and mindrecord.FileReader(tmp_path / "a").len() == 3


def test_values_that_fit_are_taken_whatever_their_type(tmp_path, ms):
    rows = [GOOD | {"id": np.int64(7), "x": 1, "box": [[1, 2]]}, GOOD | {"x": np.nan, "data": b"", "box": []}]
    path = write(tmp_path / "a", rows, SCHEMA)
    first, second = rows_of(ds.MindDataset(path, shuffle=False))
    assert (first["id"], first["x"], first["box"].tolist()) == (7, 1, [[1, 2]])
    assert np.isnan(second["x"]) and second["box"].shape == (0, 2) and second["data"].item() == b""
    assert ids(ms.dataset.MindDataset(path, shuffle=False)) == [7, 1]


def test_field_names_that_sqlite_would_confuse_can_be_written(tmp_path):
    row = {"a": 1, "A": 2, "INC": 3, "1st": 4, "select": 5}
    path = write(tmp_path / "a", [row], {name: {"type": "int32"} for name in row})
    assert list(mindrecord.FileReader(path).get_next()) == [row]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda w: w.add_schema({"a b": {"type": "int32"}}), "field name 'a b'"),
        (lambda w: w.add_schema({"a": {"type": "uint8"}}), "one of int32"),
        (lambda w: w.add_schema({"a": {"type": "string", "shape": [2]}}), "has a shape"),
        (lambda w: w.add_schema({"a": {"type": "int32", "shape": [-1, -1]}}), "at most once"),
        (lambda w: (w.add_schema(NUMBERED), w.add_index(["data"])), "not among the schema's scalars"),
        (lambda w: w.set_page_size(100), "from 32768"),
        (lambda w: w.set_header_size(1 << 30), "from 16384"),
        (lambda w: w.write_raw_data([{}]), "add_schema"),
        (lambda w: (w.add_schema(NUMBERED), w.commit(), w.write_raw_data(numbered(1))), "has been committed"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(tmp_path, call, error):
    with pytest.raises(mindrecord.MindRecordException, match=error):
        call(mindrecord.FileWriter(tmp_path / "a"))


def test_a_header_that_will_not_fit_is_reported_before_the_commit(tmp_path):
    writer = mindrecord.FileWriter(tmp_path / "a")
    writer.add_schema(NUMBERED), writer.set_header_size(1 << 14), writer.set_page_size(1 << 15)
    with pytest.raises(mindrecord.MRMInvalidHeaderSizeError, match="set_header_size"):
        writer.write_raw_data(numbered(1, 20_000) * 200)
    assert not os.listdir(tmp_path)


def test_a_header_with_no_room_for_checksums_goes_without(tmp_path, caplog):
    rows = numbered(1, 20_000) * 84
    path = write(tmp_path / "a", rows)
    assert "no checksums" in caplog.text and list(mindrecord.FileReader(path).get_next()) == rows


def test_an_existing_set_stays_until_its_replacement_is_committed(tmp_path):
    path = write(tmp_path / "a", numbered(2))
    with pytest.raises(mindrecord.MRMOpenError, match="already exists"):
        write(path, numbered(3))
    with pytest.raises(KeyError), mindrecord.FileWriter(path, overwrite=True) as writer:
        writer.add_schema(NUMBERED), writer.write_raw_data(numbered(3))
        raise KeyError
    assert ids(ds.MindDataset(path, shuffle=False)) == [0, 1] and sorted(os.listdir(tmp_path)) == ["a", "a.db"]


def test_a_killed_writer_leaves_nothing_that_looks_complete(tmp_path, bucket):
    script = """if True:
        import os, sys
        from mslaunch.pipeline.mindrecord import FileWriter
        writers = [FileWriter(name, 2) for name in sys.argv[1:]]
        for writer in writers:
            writer.add_schema({"id": {"type": "int32"}})
            writer.write_raw_data([{"id": 1}] * 9)
        os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "a", bucket.url("a")]).returncode == -9
    assert bucket.keys() == [] and all(name.startswith(".") for name in os.listdir(tmp_path))
    write(tmp_path / "a", numbered(2), shards=2)
    assert sorted(os.listdir(tmp_path)) == ["a0", "a0.db", "a1", "a1.db"]


def test_a_commit_that_failed_can_be_repeated(bucket):
    writer = mindrecord.FileWriter(f"s3://{bucket.name}-later/a", overwrite=True)
    writer.add_schema(NUMBERED), writer.set_header_size(1 << 14), writer.set_page_size(1 << 15)
    writer.write_raw_data(numbered(3))
    with pytest.raises(OSError, match="later"):
        writer.commit()
    bucket.server.client.make_bucket(f"{bucket.name}-later")
    writer.commit()
    assert ids(ds.MindDataset(f"s3://{bucket.name}-later/a", shuffle=False)) == [0, 1, 2]


@pytest.mark.parametrize("place", ["disk", pytest.param("bucket", marks=pytest.mark.slow)])
def test_memory_does_not_grow_with_the_data(tmp_path, request, place):
    name = tmp_path / "a" if place == "disk" else request.getfixturevalue("bucket").url("a")
    tracemalloc.start()
    with mindrecord.FileWriter(name) as writer:
        writer.add_schema(NUMBERED)
        for number in range(40 if place == "disk" else 200):
            writer.write_raw_data([{"id": number, "data": bytes(1 << 20)}])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (10 if place == "disk" else 100) << 20


def test_save_writes_what_mindspore_writes(tmp_path, ms):
    kinds = ["bool", "uint8", "int16", "uint32", "uint64", "float16", "float64"]
    columns = {f"{kind}/{len(shape)}": np.ones((3, *shape), kind) for kind in kinds for shape in ((), (2, 2))}
    columns |= {"text": np.array(["猫", "", "b"]), "jpeg": np.array([b"abc", b"def", b"ghi"])}
    ds.NumpySlicesDataset(columns, shuffle=False).save(str(tmp_path / "ours"))
    ms.dataset.NumpySlicesDataset(columns, shuffle=False).save(str(tmp_path / "theirs"))
    ours, theirs = (ms.dataset.MindDataset(str(tmp_path / name), shuffle=False) for name in ("ours", "theirs"))
    assert exact(ours) == exact(theirs)


def test_saved_image_files_decode_to_the_same_pixels(tmp_path, photo_files):
    def photos():
        return ds.ImageFolderDataset(photo_files[0].parents[1], shuffle=False, num_samples=2)

    photos().save(str(tmp_path / "a"), num_files=2)
    saved = ds.MindDataset(tmp_path / "a0", shuffle=False).map(ds.transforms.TypeCast(np.uint8), "image")
    assert exact(saved.map(ds.vision.Decode(), "image")) == exact(photos().map(ds.vision.Decode(), "image"))
