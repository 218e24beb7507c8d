"""TFRecordDataset and Schema give what MindSpore's give."""

import gzip
import json
import zlib

import pytest

import mslaunch.pipeline as ds
from support.records import exact, example, flip, ids, metered, tfrecord

pytest.importorskip("google.protobuf")


def content(numbers):
    features = {"v": [1, -2, 3, 300], "f": [1.5], "b": [b"abcd"], "bb": [b"ab", b"c"], "e": []}
    return tfrecord(example(id=[number], **features) for number in numbers)


@pytest.fixture
def files(tmp_path):
    for name, numbers in (("t0", range(5)), ("t1", range(5, 7)), ("t2", range(7, 10))):
        (tmp_path / name).write_bytes(content(numbers))
    return f"{tmp_path}/t?"


def schema_of(api, *columns):
    schema = api.Schema()
    for column in columns:
        schema.add_column(*column)
    return schema


COLUMNS = [("v", "int32", [2, -1]), ("id", "int32", []), ("f", "float64"), ("b", "uint8", [2, 2]), ("bb", "string")]


@pytest.mark.parametrize(
    "options",
    [
        lambda api: {},
        lambda api: {"columns_list": ["v", "b"], "num_samples": 3},
        lambda api: {"schema": schema_of(api, *COLUMNS)},
        lambda api: {"schema": schema_of(api, ("b", "string", []), ("bb", "uint8", [-1]))},
        lambda api: {"num_shards": 2, "shard_id": 0},
        lambda api: {"num_shards": 4, "shard_id": 3, "shard_equal_rows": True},
    ],
)
def test_rows_equal_mindspores(files, ms, options):
    ours, theirs = (
        api.TFRecordDataset(files, shuffle=False, num_parallel_workers=1, **options(api)) for api in (ds, ms.dataset)
    )
    assert exact(ours) == exact(theirs) and ours.get_dataset_size() == theirs.get_dataset_size()


def test_a_schema_file_gives_ranks_and_a_number_of_rows(files, tmp_path, ms):
    columns = {
        "v": {"type": "int64", "rank": 1},
        "f": {"type": "float32", "rank": 0},
        "b": {"type": "uint8", "rank": 1, "shape": [4]},
    }
    path = tmp_path / "s.json"
    path.write_text(json.dumps({"datasetType": "TF", "numRows": 3, "columns": columns}))
    ours, theirs = (
        api.TFRecordDataset(files, str(path), shuffle=False, num_parallel_workers=1) for api in (ds, ms.dataset)
    )
    assert exact(ours) == exact(theirs) and len(exact(ours)) == 3
    assert ds.Schema(str(path)).to_json() == ms.dataset.Schema(str(path)).to_json()
    built = [
        schema_of(api, ("a", ms.int32, [2, -1]), ("b", ms.string), ("c", ms.bool_, [])) for api in (ds, ms.dataset)
    ]
    assert built[0].to_json() == built[1].to_json()


@pytest.mark.parametrize(("kind", "pack"), [("GZIP", gzip.compress), ("ZLIB", zlib.compress)])
def test_compressed_files_are_read_and_recognised(tmp_path, kind, pack):
    (tmp_path / "a").write_bytes(pack(content(range(3))) + pack(content([3])))
    (tmp_path / "b").write_bytes(pack(content([4])))
    assert ids(ds.TFRecordDataset(tmp_path, shuffle=False, compression_type=kind)) == [0, 1, 2, 3, 4]
    with pytest.raises(ds.DataError, match="compression_type"):
        ds.TFRecordDataset(tmp_path / "a")


@pytest.mark.parametrize("cache_size", ["1GB", "100"])
def test_a_bucket_gives_each_rank_its_rows(files, tmp_path, bucket, monkeypatch, cache_size):
    monkeypatch.setenv("MSLAUNCH_CACHE_SIZE", cache_size)
    url = bucket.put_folder(tmp_path, "tf")
    with metered(bucket, monkeypatch, "--flip", 0.05, "--max-faults", 3):
        for equal, sizes in ((True, [5, 5]), (False, [8, 2])):
            shares = [ids(ds.TFRecordDataset(url, num_shards=2, shard_id=n, shard_equal_rows=equal)) for n in (0, 1)]
            assert list(map(len, shares)) == sizes and sorted(shares[0] + shares[1]) == list(range(10))


@pytest.mark.parametrize(
    ("column", "said"),
    [
        (("v", "uint8"), "do not fit uint8"),
        (("v", "int64", [3]), "size 4"),
        (("b", "int32"), "bytes"),
        (("x", "int8"), "missing"),
    ],
)
def test_a_feature_that_does_not_fit_is_named_with_its_record(files, column, said):
    with pytest.raises(ds.DataError, match=rf"t0, record 0 at offset 0: the feature '{column[0]}'.*{said}"):
        exact(ds.TFRecordDataset(files, schema_of(ds, column), shuffle=False))


def test_integers_declared_as_floats_keep_their_values(files):
    assert ids(ds.TFRecordDataset(files, schema_of(ds, ("id", "float32", [])), shuffle=False)) == list(range(10))


def test_a_changed_byte_fails_its_records_checksum(files, tmp_path):
    flip(tmp_path / "t1", len(content([5])) + 30)
    with pytest.raises(ds.DataError, match=rf"t1, record 1 at offset {len(content([5]))} is damaged"):
        exact(ds.TFRecordDataset(files))
