"""Resuming over a user's generator, sampler or filter is exact or an error, and never repeats and skips rows."""

import json
import random

import numpy as np
import pytest

import mslaunch.pipeline as ds
from support.rows import firsts, iterator, numbers

ROWS = 600  # more than are read ahead


def resumed(dataset, state):
    again = iterator(dataset)
    again.load_state_dict(json.loads(json.dumps(state)))
    return again


def in_second_epoch(dataset, steps=3):
    first = iterator(dataset)
    list(first)
    for _ in range(steps):
        next(first)
    return first


class OwnGenerator:
    def __init__(self, generator):
        self.generator = generator

    def __iter__(self):
        order = list(range(ROWS))
        self.generator.shuffle(order)
        return iter(order)


class CountsEpochs:
    """As the samplers of MindSpore's model zoo do."""

    def __init__(self, rank=0, ranks=1):
        self.seed, self.share = 0, slice(rank, None, ranks)

    def __iter__(self):
        self.seed += 1
        np.random.seed(self.seed)
        return iter(np.random.permutation(ROWS)[self.share].tolist())


class Unrepeatable:
    def __iter__(self):
        return iter(np.random.default_rng().permutation(ROWS).tolist())


def over_a_variable():
    generator = np.random.default_rng()
    return lambda: iter(generator.permutation(ROWS))


RESTORABLE = {
    "numpy": lambda: lambda: iter(np.random.permutation(ROWS)),
    "random, for each row": lambda: lambda: (random.randrange(10**9) for _ in range(ROWS)),
    "its own Generator": lambda: OwnGenerator(np.random.default_rng()),
    "its own RandomState": lambda: OwnGenerator(np.random.RandomState()),
    "its own Random": lambda: OwnGenerator(random.Random()),
    "a variable": over_a_variable,
    "a counter": CountsEpochs,
}
CHAINS = {
    "batch": lambda data: data.batch(7),
    "shuffle and filter": lambda data: data.shuffle(5).filter(lambda n: n % 3),
    "repeat": lambda data: data.repeat(2).batch(250),
    "take": lambda data: data.take(5),
    "concat": lambda data: numbers(2) + data,
    "flat_map": lambda data: numbers(1).flat_map(lambda n: data),
}


def generated(source):
    return ds.GeneratorDataset(source, ["n"])


@pytest.mark.parametrize(
    ("source", "chain"), [*((name, "batch") for name in RESTORABLE), *(("numpy", name) for name in list(CHAINS)[1:])]
)
def test_a_generator_whose_draws_can_be_restored_resumes_exactly(source, chain):
    first = in_second_epoch(CHAINS[chain](generated(RESTORABLE[source]())))
    state = first.state_dict()
    expected = firsts(first)

    assert firsts(resumed(CHAINS[chain](generated(RESTORABLE[source]())), state)) == expected


@pytest.mark.parametrize("chain", CHAINS)
def test_another_series_is_an_error_before_any_row(chain):
    state = in_second_epoch(CHAINS[chain](generated(Unrepeatable()))).state_dict()
    again = resumed(CHAINS[chain](generated(Unrepeatable())), state)

    for _ in range(2):
        with pytest.raises(ds.DataError, match="than when the state was saved"):
            next(again)


@pytest.mark.parametrize("changed", [[0, 1], [0, 1, 9, 3, 4, 5]])
def test_a_series_that_ends_sooner_or_changes_late_is_an_error(changed):
    def images(series):
        return generated(lambda: (np.full((99, 99), n) for n in series))

    with pytest.raises(ds.DataError, match="gives other rows"):
        next(resumed(images(changed), in_second_epoch(images(range(6))).state_dict()))


def test_going_on_after_close_is_checked_too():
    rows = in_second_epoch(generated(Unrepeatable()))
    rows.close()

    with pytest.raises(ds.DataError, match="gives other rows"):
        next(rows)


def test_a_state_from_between_epochs_resumes_any_series():
    state = in_second_epoch(generated(Unrepeatable()), steps=0).state_dict()

    assert sorted(firsts(resumed(generated(Unrepeatable()), state))) == list(range(ROWS))


def test_a_state_stays_small_however_often_a_generator_is_repeated():
    rows = iterator(generated(lambda: iter(range(2))).repeat().batch(200))
    next(rows)

    assert len(json.dumps(rows.state_dict())) < 2000


DECIDING = {
    "filter": lambda data, draw: data.filter(lambda n: draw() < 0.5),
    "filter after a function": lambda data, draw: data.map(lambda n: n * (draw() < 0.5)).filter(bool),
    "batch_size": lambda data, draw: data.batch(lambda info: 1 + int(draw() * 30)),
    "flat_map": lambda data, draw: data.take(30).flat_map(lambda n: numbers(1 + int(draw() * 9))),
    "buckets": lambda data, draw: data.bucket_batch_by_length(["n"], [1], [4, 4], lambda n: int(draw() * 2)),
}


@pytest.mark.parametrize("name", DECIDING)
def test_a_function_that_picks_rows_at_random_resumes_exactly_or_is_an_error(name):
    def build(draw):
        return DECIDING[name](numbers(ROWS), draw)

    first = in_second_epoch(build(np.random.rand), steps=6)
    state = first.state_dict()
    expected = firsts(first)
    assert firsts(resumed(build(np.random.rand), state)) == expected

    state = in_second_epoch(build(random.Random(1).random), steps=6).state_dict()
    with pytest.raises(ds.DataError, match="gives other rows"):
        next(resumed(build(random.Random(2).random), state))


def test_rank_zeros_state_resumes_a_filter_on_another_rank(monkeypatch):
    def build(rank):
        return numbers(20, num_shards=2, shard_id=rank).filter(lambda n: np.random.rand() < 1)

    state = in_second_epoch(build(0)).state_dict()
    monkeypatch.setenv("RANK_ID", "1")

    assert firsts(resumed(build(1), state)) == [7, 9, 11, 13, 15, 17, 19]


def test_a_users_sampler_resumes_exactly_or_is_an_error():
    first = in_second_epoch(numbers(ROWS, sampler=CountsEpochs()))
    assert firsts(resumed(numbers(ROWS, sampler=CountsEpochs()), first.state_dict())) == firsts(first)

    state = in_second_epoch(numbers(ROWS, sampler=Unrepeatable())).state_dict()
    with pytest.raises(ds.DataError, match="The sampler of NumpySlicesDataset gives other rows"):
        next(resumed(numbers(ROWS, sampler=Unrepeatable()), state))


@pytest.mark.parametrize("source", [lambda rank: CountsEpochs(rank, 2), lambda rank: lambda: iter(range(rank, 20, 2))])
def test_rank_zeros_state_resumes_a_generator_that_takes_its_own_share(source, monkeypatch):
    state = in_second_epoch(generated(source(0))).state_dict()
    monkeypatch.setenv("RANK_ID", "1")

    assert firsts(resumed(generated(source(1)), state)) == firsts(in_second_epoch(generated(source(1))))


def test_rank_zeros_state_cannot_restore_the_draws_of_another_rank(monkeypatch):
    state = in_second_epoch(generated(RESTORABLE["numpy"]())).state_dict()
    monkeypatch.setenv("RANK_ID", "1")

    with pytest.raises(ds.DataError, match="one for each rank"):
        next(resumed(generated(RESTORABLE["numpy"]()), state))
