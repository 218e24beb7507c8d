"""Random chains of operations, built on MindSpore and on ours from one seed."""

import random
from importlib import import_module

import numpy as np
import pytest

import mslaunch.pipeline as ds
from support.rows import firsts, rows


class Indexable:
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return np.full(2, index, np.int32), float(index) / 4, int(index)


def source(api, rng):
    count, names = rng.randint(4, 24), ["a", "b", "c"]
    options = rng.choice([{}, {}, {"num_samples": rng.randint(1, 30)}, {"num_shards": 3, "shard_id": rng.randrange(3)}])
    items = Indexable(count)
    kind = rng.randrange(4)
    if kind == 0:
        return api.GeneratorDataset(items, names, shuffle=False, **options)
    if kind == 1:
        return api.GeneratorDataset(lambda: (items[index] for index in range(count)), names)
    if kind == 2:
        return api.GeneratorDataset(items, names, sampler=[rng.randrange(count) for _ in range(count)])
    columns = np.arange(2 * count, dtype=np.int32).reshape(-1, 2), np.arange(count) / 2, np.arange(count)
    return api.NumpySlicesDataset(columns, names, shuffle=False, **options)


def extend(api, rng, data, step):
    transforms = import_module(f"{api.__name__}.transforms")
    columns, fresh = data.get_col_names(), f"new{step}"
    one, two = rng.choice(columns), rng.sample(columns, min(2, len(columns)))
    count, dtype = rng.randint(1, 5), rng.choice([np.float32, np.int64, np.int16])
    batched = data.get_batch_size() != 1  # a short batch may follow whole ones, and they do not stack
    return rng.choice(
        [
            lambda: data.map(lambda value: value + 1),
            lambda: data.map([lambda value: value * 2, transforms.TypeCast(dtype)], one, fresh),
            lambda: data.map(transforms.TypeCast(dtype), one),
            lambda: data.map(transforms.Duplicate(), one, [one, fresh]),
            lambda: data.map(lambda *values: values[::-1], two),
            lambda: data.map(lambda *values: values[0].sum() + values[-1].sum(), two, [fresh]),
            lambda: data.filter(lambda value: int(value.sum()) % 3 != 1, [one]),
            lambda: data if batched else data.batch(count, drop_remainder=rng.random() < 0.5),
            lambda: data if batched else data.batch(lambda info: info.get_batch_num() % count + 1),
            lambda: data if batched else data.padded_batch(count + 1, pad_info={}),
            lambda: data if batched else data.batch(2, input_columns=[one], per_batch_map=lambda v, info: (v[::-1],)),
            lambda: data.repeat(rng.randint(1, 3)),
            lambda: data.skip(count - 1),
            lambda: data.take(count * 3),
            lambda: data.project(rng.sample(columns, rng.randint(1, len(columns)))),
            lambda: data.rename(one, fresh),
            lambda: data.zip(source(api, rng).project("c").rename("c", fresh)),
            lambda: data + source(api, rng) if step == 0 else data,
        ]
    )()


def chain(api, seed):
    rng = random.Random(seed)
    data = source(api, rng)
    for step in range(rng.randint(1, 6)):
        data = extend(api, rng, data, step)
    return data


def forms(table):
    return [[(value.dtype, value.shape) for value in row] for row in table]


@pytest.mark.parametrize("seed", [*range(60), *(pytest.param(n, marks=pytest.mark.slow) for n in range(60, 300))])
def test_a_random_chain_gives_mindspores_rows_types_columns_and_size(ms, seed):
    theirs, ours = chain(ms.dataset, seed), chain(ds, seed)
    expected, found = rows(theirs), rows(ours)

    assert ours.get_col_names() == theirs.get_col_names()
    assert forms(found) == forms(expected)
    np.testing.assert_equal(found, expected)
    assert ours.get_dataset_size() == len(expected)
    assert ours.get_repeat_count() == theirs.get_repeat_count()
    if expected:
        assert (ours.output_shapes(), ours.output_types()) == (
            [list(v.shape) for v in expected[0]],
            [v.dtype for v in expected[0]],
        )


@pytest.mark.parametrize("seed", range(120))
def test_a_random_chain_resumes_anywhere(seed):
    rng = random.Random(seed)
    data = chain(ds, seed)
    data = data.shuffle(rng.randint(2, 9)) if seed % 2 else data
    data = data.repeat(2) if seed % 3 == 0 else data
    ds.config.set_seed(seed)
    expected = rows(data)
    first, second = (data.create_tuple_iterator(output_numpy=True) for _ in range(2))
    seen = [next(first) for _ in range(rng.randint(0, len(expected)))]
    second.load_state_dict(first.state_dict())

    np.testing.assert_equal(seen + list(second), expected)


def ragged(api):
    return api.GeneratorDataset([(np.arange(n % 5 + 1), n) for n in range(11)], ["a", "b"], shuffle=False)


def sampled(api, sampler):
    return api.GeneratorDataset(Indexable(10), ["a", "b", "c"], sampler=sampler).project("c")


def with_child(api):
    parent = api.SequentialSampler(1, 3)
    parent.add_child(api.SubsetSampler([9, 7, 5, 3, 1]))
    return sampled(api, parent)


def added_sampler(api):
    data = api.NumpySlicesDataset(list(range(10)), sampler=api.SubsetSampler([9, 7, 5, 3, 1]))
    data.add_sampler(api.DistributedSampler(2, 1, shuffle=False))
    return data


def sharded_concat(api, rank):
    data = api.NumpySlicesDataset({"a": np.arange(5)}, shuffle=False) + api.PaddedDataset([{"a": np.array(-1)}] * 2)
    data.use_sampler(api.DistributedSampler(4, rank, shuffle=False))
    return data


def users_sampler(api):
    class EveryThird(api.Sampler):
        def __iter__(self):
            yield from range(0, self.dataset_size, 3)

    return sampled(api, EveryThird())


CASES = {
    "pad all": lambda api: ragged(api).padded_batch(3, pad_info={}),
    "pad and truncate": lambda api: ragged(api).padded_batch(3, pad_info={"a": ([2], -1)}),
    "pad to the longest": lambda api: ragged(api).padded_batch(4, True, pad_info={"a": ([None], 7)}),
    "pad text": lambda api: api.GeneratorDataset(
        [np.array(["a"]), np.array(["b", "cc"])], "t", shuffle=False
    ).padded_batch(2, pad_info={}),
    "buckets": lambda api: ragged(api).bucket_batch_by_length(["a"], [2, 4], [2, 3, 2], pad_info={"a": ([None], -1)}),
    "buckets by function": lambda api: ragged(api).bucket_batch_by_length(["a", "b"], [4], [3, 2], lambda a, b: int(b)),
    "buckets to boundary": lambda api: ragged(api).bucket_batch_by_length(
        ["a"], [2, 6], [2, 3, 2], None, {"a": ([None], -1)}, True, True
    ),
    "flat_map": lambda api: ragged(api).flat_map(lambda a, b: api.NumpySlicesDataset(a, ["x"], shuffle=False)),
    "apply": lambda api: ragged(api).apply(lambda data: data.project("b").batch(4)),
    "batch info": lambda api: (
        ragged(api)
        .project("b")
        .batch(4, per_batch_map=lambda b, info: ([np.array([info.get_batch_num(), info.get_epoch_num()])] * len(b),))
        .repeat(2)
    ),
    "batch_sampler": lambda api: api.GeneratorDataset(Indexable(9), ["a", "b", "c"], batch_sampler=[[1, 2], [3]]),
    "text": lambda api: api.NumpySlicesDataset({"x": ["a", "bcd"], "y": [1.5, 2.5]}, shuffle=False),
    "ragged slices": lambda api: api.NumpySlicesDataset([[1, 2], [3]], shuffle=False),
    "generator object": lambda api: api.GeneratorDataset((n for n in range(3)), ["a"]).repeat(2),
    "sequential": lambda api: sampled(api, api.SequentialSampler(7, 2)),
    "subset": lambda api: sampled(api, api.SubsetSampler([3, 3, 1, 9], 3)),
    "chained samplers": with_child,
    "add_sampler": added_sampler,
    "a user's sampler": users_sampler,
    **{f"shard {r}": lambda api, r=r: sampled(api, api.DistributedSampler(4, r, False)) for r in (0, 3)},
    **{f"offset {o}": lambda api, o=o: sampled(api, api.DistributedSampler(4, 0, False, offset=o)) for o in (0, 1)},
    **{f"concat shard {r}": lambda api, r=r: sharded_concat(api, r) for r in (0, 1, 3)},
    **{
        f"split {sizes} {part}": lambda api, s=sizes, p=part: sampled(api, api.SequentialSampler()).split(s, False)[p]
        for sizes in ([0.25, 0.25, 0.5], [0.35, 0.35, 0.3], [2, 3, 5])
        for part in (0, 1)
    },
}


@pytest.mark.parametrize("name", CASES)
def test_an_operation_gives_mindspores_rows(ms, name):
    theirs, ours = CASES[name](ms.dataset), CASES[name](ds)

    assert ours.get_col_names() == theirs.get_col_names()
    assert forms(rows(ours)) == forms(rows(theirs))
    np.testing.assert_equal(rows(ours), rows(theirs))
    assert len(ours) == len(rows(theirs))


@pytest.mark.parametrize(
    "options",
    [{}, {"extensions": [".jpg"], "class_indexing": {"newts": 7, "cats": 3}}, {"num_shards": 3, "shard_id": 2}],
)
def test_image_folder_gives_mindspores_rows_and_classes(ms, folder, tmp_path, options):
    (tmp_path / "train/cats-big").mkdir()  # sorts before "cats/" in a listing, and after "cats" as a name
    for name in ("10.jpg", "9.JPG", "1.jpg"):
        (tmp_path / "train/cats-big" / name).write_bytes(name.encode())
    theirs, ours = (api.ImageFolderDataset(folder, shuffle=False, **options) for api in (ms.dataset, ds))

    np.testing.assert_equal(rows(ours), rows(theirs))
    assert ours.output_types() == theirs.output_types()
    assert (ours.num_classes(), ours.get_class_indexing()) == (theirs.num_classes(), theirs.get_class_indexing())


def test_a_shuffle_buffer_moves_rows_as_far_as_mindspores_does(ms):
    def distances(api):
        api.config.set_seed(3)
        return np.array(firsts(api.NumpySlicesDataset(np.arange(3000), shuffle=False).shuffle(50))) - np.arange(3000)

    ours, theirs = distances(ds), distances(ms.dataset)
    assert ours.max() <= 50
    assert np.abs(ours).mean() == pytest.approx(np.abs(theirs).mean(), rel=0.1)
