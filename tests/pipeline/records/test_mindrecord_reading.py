"""We read what MindSpore wrote, and MindDataset behaves as MindSpore's does."""

import hashlib
import json
import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import mslaunch.pipeline as ds
from mslaunch.backports import strict_zip
from mslaunch.pipeline import mindrecord, vision
from support.records import NUMBERED, SAMPLES, edit_header, exact, ids, numbered, rows_of, without_checksums, write

SETS = sorted(path.parent.relative_to(SAMPLES).as_posix() for path in SAMPLES.glob("*/*/expected.json"))


def assert_is(value, expected, declared):
    if declared["type"] == "bytes":
        assert (len(value), hashlib.sha256(value).hexdigest()) == (expected["length"], expected["sha256"])
    elif "shape" in declared:
        found = value.dtype.name, list(value.shape), hashlib.sha256(value.tobytes()).hexdigest()
        assert found == (expected["dtype"], expected["shape"], expected["sha256"])
    elif declared["type"] == "string":
        assert value == expected
    else:
        np.testing.assert_equal(np.array(value, declared["type"]), np.array(expected, declared["type"]))


@pytest.mark.parametrize("index", ["with .db", "without .db"])
@pytest.mark.parametrize("name", SETS)
def test_stored_samples_give_the_rows_that_were_written(name, index, tmp_path):
    expected = json.loads((SAMPLES / name / "expected.json").read_text())
    folder = shutil.copytree(SAMPLES / name, tmp_path / "set", ignore=shutil.ignore_patterns("*.db" * ("out" in index)))
    first, schema = folder / expected["files"][0]["name"], expected["schema"]
    read, piped = list(mindrecord.FileReader(first).get_next()), rows_of(ds.MindDataset(first, shuffle=False))

    assert len(read) == len(piped) == expected["row_count"]
    for plain, arrays, row in strict_zip(read, piped, expected["rows"]):
        assert list(arrays) == sorted(schema)
        for field, declared in schema.items():
            assert_is(plain[field], row[field], declared)
            if declared["type"] == "bytes":
                assert arrays[field].shape == (1,) and arrays[field].tobytes() == (plain[field] or b"\0")
            else:
                assert_is(arrays[field], row[field], declared)


def test_format_2_has_plain_integer_arrays(tmp_path, ms):
    values = np.array([[1, -2], [300, 70000]], np.int32)

    def as_old(header):
        header.update(version="2.0"), header.pop("compression_size")
        header["schema"][0]["schema"]["data"] = {"type": "int32", "shape": [-1, 2]}

    path = edit_header(without_checksums(write(tmp_path / "a", [{"id": 1, "data": values.tobytes()}])), as_old)
    with mindrecord.FileWriter.open_for_append(path) as writer:
        writer.write_raw_data([{"id": 2, "data": values[:1]}])

    assert [row["data"].tolist() for row in rows_of(ds.MindDataset(path, shuffle=False))] == [
        values.tolist(),
        [[1, -2]],
    ]
    assert exact(ds.MindDataset(path, shuffle=False)) == exact(ms.dataset.MindDataset(path, shuffle=False))


@pytest.fixture
def ten(tmp_path):
    return write(tmp_path / "ten", numbered(10), shards=2) + "0"


def test_a_name_is_its_whole_set_and_a_list_only_its_files(ten, tmp_path):
    assert ids(ds.MindDataset(dataset_file=ten, shuffle=False)) == list(range(10))
    assert ids(ds.MindDataset([tmp_path / "ten1", ten], shuffle=False)) == [5, 6, 7, 8, 9, 0, 1, 2, 3, 4]
    assert ids(ds.MindDataset([ten], shuffle=False)) == list(range(5))
    assert ids(ds.MindDataset(f"{tmp_path}/ten*", shuffle=False)) == list(range(10))
    (tmp_path / "notes.txt").write_text("about this set")
    with pytest.warns(ds.PipelineWarning, match="notes.txt"):
        assert ids(ds.MindDataset(tmp_path, shuffle=False)) == list(range(10))


def test_a_renamed_set_is_still_one_set(ten, tmp_path):
    os.rename(ten, tmp_path / "z"), os.rename(tmp_path / "ten1", tmp_path / "a")
    assert ids(ds.MindDataset(tmp_path / "a", shuffle=False)) == list(range(10))


@pytest.mark.parametrize("given", ["ten0", "ten*", ""])
def test_a_set_that_lacks_a_file_is_refused(ten, tmp_path, given):
    os.remove(tmp_path / "ten1")
    with pytest.raises(ds.DataError, match="missing, such as 'ten1'"):
        ds.MindDataset(tmp_path / given)


def test_files_of_two_writings_or_schemas_are_not_mixed(ten, tmp_path):
    other = write(tmp_path / "other", [{"id": 1}], {"id": {"type": "int64"}})
    with pytest.raises(ds.DataError, match=r"differ in the fields \['data', 'id'\]"):
        ds.MindDataset([ten, other])
    old = (tmp_path / "ten1").read_bytes()
    write(tmp_path / "ten", numbered(10, start=50), shards=2, overwrite=True)
    (tmp_path / "ten1").write_bytes(old)
    with pytest.raises(ds.DataError, match="not written together"):
        ds.MindDataset(ten)


@pytest.mark.parametrize(
    "harm", ["DELETE FROM INDEXES WHERE ROW_ID = 3", "UPDATE INDEXES SET PAGE_OFFSET_BLOB = 0", None]
)
def test_a_wrong_index_is_ignored(tmp_path, harm):
    path = without_checksums(write(tmp_path / "a", numbered(9)))
    if harm:
        with closing(sqlite3.connect(f"{path}.db")) as database, database:
            database.execute(harm)
    else:
        (tmp_path / "a.db").write_bytes(b"not a database")
    assert list(mindrecord.FileReader(path).get_next()) == numbered(9)


PADDED = {"columns_list": ["id", "data"], "padded_sample": {"id": -1, "data": b"pad"}, "num_padded": 2}


@pytest.mark.parametrize(
    "options",
    [
        lambda ds: {"shuffle": False, "columns_list": ["id"], "num_samples": 4},
        lambda ds: {"shuffle": False, "num_shards": 4, "shard_id": 3},
        lambda ds: {"shuffle": False, "num_shards": 4, "shard_id": 2, **PADDED},
        lambda ds: {"shuffle": False, **PADDED},
        lambda ds: {"sampler": ds.SequentialSampler(3, 4)},
        lambda ds: {"sampler": ds.SubsetSampler([7, 1, 1])},
    ],
)
def test_options_give_mindspores_rows(ten, ms, options):
    ours, theirs = (api.MindDataset(ten, **options(api)) for api in (ds, ms.dataset))
    assert exact(ours) == exact(theirs)
    assert ours.get_dataset_size() == theirs.get_dataset_size()


def test_shards_come_in_blocks_where_the_variable_asks(ten, monkeypatch):
    monkeypatch.setenv("MS_DEV_MINDRECORD_SHARD_BY_BLOCK", "True")
    assert ids(ds.MindDataset(ten, shuffle=False, num_shards=4, shard_id=3)) == [9, 0, 1]


def test_padding_that_does_not_divide_says_how_much_would(ten):
    with pytest.raises(ds.DataError, match="num_padded=2"):
        ds.MindDataset(ten, num_shards=4, shard_id=0, **PADDED | {"num_padded": 1})


def test_shuffle_modes_keep_what_they_promise(tmp_path):
    path = write(tmp_path / "a", numbered(80), shards=8) + "0"
    ds.config.set_seed(1)
    by_file, within, mixed = (
        np.reshape(ids(ds.MindDataset(path, shuffle=mode)), (8, 10))
        for mode in (ds.Shuffle.FILES, ds.Shuffle.INFILE, None)
    )
    assert (np.diff(by_file) == 1).all() and (np.diff(by_file[:, 0]) < 0).any()
    assert (within // 10 == np.arange(8)[:, None]).all() and (np.diff(within) < 0).any()
    assert sorted(mixed.ravel()) == list(range(80)) and len(set(mixed[0] // 10)) > 1


def test_pk_sampler_gives_rows_of_each_class(tmp_path):
    rows = [{**row, "label": f"c{row['id'] % 3}"} for row in numbered(12)]
    path = write(tmp_path / "a", rows, NUMBERED | {"label": {"type": "string"}})
    assert [n % 3 for n in ids(ds.MindDataset(path, sampler=ds.PKSampler(2)))] == [0, 0, 1, 1, 2, 2]


def test_it_indexes_splits_caches_and_resumes_like_any_loader(ten):
    assert ds.MindDataset(ten)[7][1] == 7
    assert [ids(part) for part in ds.MindDataset(ten, shuffle=False).split([7, 3], False)][1] == [7, 8, 9]
    assert ids(ds.MindDataset(ten, shuffle=False, cache=ds.DatasetCache(1))) == list(range(10))
    first, second = (
        ds.MindDataset(ten, ["id"]).create_tuple_iterator(num_epochs=1, output_numpy=True) for _ in range(2)
    )
    seen = [next(first) for _ in range(4)]
    second.load_state_dict(first.state_dict())
    assert sorted(int(row[0]) for row in [*seen, *second]) == list(range(10))


def test_jpegs_take_the_fused_path_and_give_the_plain_pixels(tmp_path, photo_files):
    path = write(tmp_path / "a", [{"id": 0, "data": file.read_bytes()} for file in photo_files[:4]], page=1 << 22)
    chain = [vision.RandomCropDecodeResize(32), vision.Normalize([1, 2, 3], [4, 5, 6]), vision.HWC2CHW()]
    results = []
    for fusing in (True, False):
        ds.config.set_seed(3), ds.config.set_fusing(fusing)
        batches = (
            ds.MindDataset(path).map(chain, "data").batch(4).create_tuple_iterator(num_epochs=2, output_numpy=True)
        )
        results.append(next(batches)[0])
        assert ("fused" in str(batches.timings())) == fusing
    np.testing.assert_array_equal(*results)


def test_file_reader_and_mind_page_answer_as_mindspores(tmp_path, ms):
    schema = {"l": {"type": "int32"}, "s": {"type": "string"}, "a": {"type": "int64", "shape": [-1, 2]}, **NUMBERED}
    rows = [{**row, "l": row["id"] % 12, "s": "猫狗"[row["id"] % 2], "a": np.arange(4)} for row in numbered(30)]
    path = write(tmp_path / "a", rows, schema, shards=2) + "0"

    def answers(api):
        reader, page = api.FileReader(path, columns=["s", "a"]), api.MindPage(path)
        found = [reader.len(), reader.schema(), list(reader.get_next()), page.candidate_fields, page.category_field]
        for page.category_field, name in (("l", "11"), ("s", "狗")):
            found += [
                page.read_category_info(),
                page.read_at_page_by_id(1, 1, 2),
                page.read_at_page_by_name(name, 0, 3),
            ]
        return found

    np.testing.assert_equal(answers(mindrecord), answers(ms.mindrecord))


def test_an_integer_field_is_padded_with_floats_only_if_they_are_whole(tmp_path):
    path = str(tmp_path / "boxes")
    with mindrecord.FileWriter(path) as writer:
        writer.add_schema({"box": {"type": "int32", "shape": [2]}})
        writer.write_raw_data([{"box": np.array([3, 4])}])

    padded = ds.MindDataset(path, shuffle=False, padded_sample={"box": np.zeros(2)}, num_padded=1).batch(2)
    np.testing.assert_array_equal(next(padded.create_tuple_iterator(output_numpy=True))[0], [[3, 4], [0, 0]])
    with pytest.raises(ds.DataError, match="does not fit"):
        ds.MindDataset(path, padded_sample={"box": np.full(2, 0.5)}, num_padded=1)
