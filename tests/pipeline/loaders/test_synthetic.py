"""`RandomDataset` and `FakeImageDataset`. MindSpore is asked only with a schema and a size: it can crash without."""

import numpy as np
import pytest

import mslaunch.pipeline as ds
from loaders.cases import rows_of


def schema_of(module, **columns):
    schema = module.Schema()
    for name, (kind, shape) in columns.items():
        schema.add_column(name, kind, shape)
    return schema


def forms(dataset):
    return [[(name, value.dtype, value.shape) for name, value in row.items()] for row in rows_of(dataset)]


@pytest.mark.parametrize("columns_list", [None, ["flags", "image"]])
def test_random_rows_have_mindspores_columns_types_and_shapes(ms, columns_list):
    columns = {"image": ("uint8", [4, 3]), "label": ("int32", None), "flags": ("bool", [3]), "x": ("float16", [])}
    ours, theirs = (m.RandomDataset(5, schema_of(m, **columns), columns_list) for m in (ds, ms.dataset))
    assert forms(ours) == forms(theirs)
    assert ours.get_dataset_size() == theirs.get_dataset_size()


def test_random_rows_are_finite_and_the_same_in_each_epoch_and_an_open_length_varies():
    dataset = ds.RandomDataset(50, schema_of(ds, x=("float32", [-1, 2])), shuffle=False)
    rows = [row["x"] for row in rows_of(dataset.repeat(2))]
    np.testing.assert_equal(rows[:50], rows[50:])
    assert len({row.shape for row in rows}) > 10
    assert all(row.shape[1] == 2 and np.isfinite(row).all() for row in rows)


def test_random_rows_follow_the_seed_and_need_no_arguments():
    def drawn(seed):
        ds.config.set_seed(seed)
        return [value.tobytes() for value in rows_of(ds.RandomDataset().take(1))[0].values()]

    assert drawn(1) == drawn(1) != drawn(2)


def test_random_rows_are_counted_and_sharded_as_asked(tmp_path):
    def values(*arguments, **more):
        return [int(row["x"]) for row in rows_of(ds.RandomDataset(*arguments, **more))]

    path = tmp_path / "schema.json"
    path.write_text('{"numRows": 8, "columns": {"x": {"type": "int64"}}}')
    whole = values(None, str(path))
    assert len(set(whole)) == 8
    assert len(set(values(20, str(path), num_samples=15))) == 15
    assert len(values(5, str(path), num_samples=9)) == 5
    assert len(values(None, schema_of(ds, x=("int8", [])), num_samples=3)) == 3
    assert sorted(x for rank in (0, 1) for x in values(None, str(path), num_shards=2, shard_id=rank)) == sorted(whole)


def test_wrong_arguments_are_refused():
    with pytest.raises(ValueError, match="columns_list has"):
        ds.RandomDataset(1, schema_of(ds, x=("int8", [])), ["y"])
    with pytest.raises(ValueError, match="makes numbers"):
        ds.RandomDataset(1, schema_of(ds, x=("string", [])))
    with pytest.raises(ValueError, match="image_size"):
        ds.FakeImageDataset(image_size=(4, 4))


def test_fake_images_have_mindspores_columns_types_and_shapes(ms):
    ours, theirs = (module.FakeImageDataset(6, (5, 4, 3), 3) for module in (ds, ms.dataset))
    assert forms(ours) == forms(theirs)


def test_base_seed_offsets_the_fake_images_and_every_class_occurs():
    first, second = (rows_of(ds.FakeImageDataset(60, (2, 2, 1), 4, seed, shuffle=False)) for seed in (0, 1))
    np.testing.assert_equal([row["image"] for row in first[1:]], [row["image"] for row in second[:-1]])
    assert len({row["image"].tobytes() for row in first}) == 60
    assert {int(row["label"]) for row in first} == {0, 1, 2, 3}
