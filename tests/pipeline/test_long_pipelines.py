"""Pipelines of 1,000 operations are built in linear work, and run within Python's recursion limit."""

import copy
import cProfile
import functools
import pstats
import sys

import pytest

import mslaunch.pipeline as ds
from mslaunch.pipeline import transforms
from support.rows import firsts, iterator, numbers

STEPS = {
    "append": lambda data, n: data + numbers(2),
    "prepend": lambda data, n: numbers(2) + data,
    "append and map": lambda data, n: data + numbers(1) if n % 10 == 0 else data.map(transforms.PadEnd([])),
    "map": lambda data, n: data.map(transforms.PadEnd([])),
    "function": lambda data, n: data.map(lambda value: value),
    "filter": lambda data, n: data.filter(lambda value: True),
    "columns": lambda data, n: data.rename("n", "m").project("m").rename("m", "n") if n % 3 == 0 else data,
    "order": lambda data, n: [data.shuffle(2), data.take(9), data.skip(0), data.repeat(1)][n % 4],
    "zip": lambda data, n: data.zip(numbers(4).rename("n", "m")).project("n"),
}
ADDED = {"append": 2000, "prepend": 2000, "append and map": 100}


def built(step, count):
    data = numbers(4)
    for n in range(count):
        data = STEPS[step](data, n)
    return data


def calls(work):
    profile = cProfile.Profile()
    profile.runcall(work)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("step", STEPS)
def test_building_and_compiling_take_linear_work(step):
    ds.config.set_seed(1)

    def work(count):
        return calls(lambda: iterator(built(step, count)).state_dict())

    work(10)  # loads the modules
    assert work(240) < 4.4 * work(60)


@pytest.mark.parametrize(
    "step", [step if step in ("append", "map") else pytest.param(step, marks=pytest.mark.slow) for step in STEPS]
)
def test_a_thousand_operations_have_a_size_iterate_and_resume(step):
    data = built(step, 1000)
    first = iterator(data)
    given = [next(first)[0].tolist() for _ in range(3)]
    again = iterator(copy.deepcopy(data))
    again.load_state_dict(first.state_dict())
    rest = firsts(first)

    assert len(given + rest) == data.get_dataset_size() == 4 + ADDED.get(step, 0)
    assert set(given + rest) == {0, 1, 2, 3}
    assert firsts(again) == rest
    assert (data.num_classes(), data.get_init_step(), data.is_shuffled()) == (None, 0, step == "order")


def test_a_long_chain_resumes_on_other_ranks():
    def build(ranks, rank):
        data = numbers(8, num_shards=ranks, shard_id=rank)
        for n in range(1000):
            data = STEPS["map"](data, n)
        return iterator(data)

    first, again = build(2, 0), build(3, 1)
    next(first)
    again.load_state_dict(first.state_dict())

    assert firsts(again) == [3, 6]


def test_many_parts_are_saved_as_one_concat():
    assert len(built("append", 1000).to_json()["children"]) == 1001


@pytest.mark.parametrize("step", ["map", "order"])
def test_a_long_chain_becomes_a_dict_and_back_and_is_refused_only_as_text(step, folder, tmp_path, request):
    request.addfinalizer(functools.partial(sys.setrecursionlimit, sys.getrecursionlimit()))
    sys.setrecursionlimit(1000)  # some libraries raise it
    data = ds.ImageFolderDataset(folder).project("label")
    for n in range(1000):
        data = STEPS[step](data, n)
    again = ds.deserialize(data.to_json())

    assert ds.compare(again, data) and not ds.compare(again, data.skip(1))
    if sys.version_info < (3, 12):  # later, the json module's depth does not follow the recursion limit
        with pytest.raises(ds.DataError, match="too long to nest as JSON"):
            data.to_json(tmp_path / "chain.json")
        assert not (tmp_path / "chain.json").exists()


def test_a_new_sampler_reaches_its_own_pipelines_and_no_other():
    passes = []
    counted = ds.GeneratorDataset(lambda: iter(passes.append(1) or range(3)), ["n"])
    loader = numbers(6)
    batches = loader.batch(2)
    running = iterator(batches)
    assert (len(counted), len(batches)) == (3, 3)

    loader.use_sampler(ds.SequentialSampler(num_samples=2))

    assert (len(counted), len(passes), len(batches), len(firsts(running))) == (3, 1, 1, 3)


def test_an_iterator_keeps_the_source_that_it_was_made_with():
    data = ds.GeneratorDataset(lambda: iter(range(3)), ["n"])
    running = iterator(data)
    data.source = lambda: iter(range(5))

    assert (len(firsts(running)), len(firsts(data))) == (3, 5)
