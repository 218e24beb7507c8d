from collections import Counter
from itertools import cycle

import numpy as np
import pytest

import mslaunch.pipeline as ds
from support.rows import augmented, firsts, iterator, numbers, rows


def test_the_default_shuffles_anew_each_epoch_and_a_seed_replays_the_series():
    def two_epochs():
        epochs = iterator(ds.NumpySlicesDataset(np.arange(50)))
        return firsts(epochs), firsts(epochs)

    assert two_epochs() != two_epochs()
    ds.config.set_seed(9)
    first, second = two_epochs()
    assert (first, second) == two_epochs()
    assert first != second
    assert sorted(first) == sorted(second) == list(range(50))


def test_unseeded_ranks_deal_from_one_order_that_changes_each_epoch():
    ranks = [iterator(numbers(12, shuffle=True, num_shards=4, shard_id=rank)) for rank in range(4)]
    epochs = [[row for rank in ranks for row in firsts(rank)] for _ in range(2)]

    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(12))
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize("count", [2, 10])
def test_sharding_for_evaluation_neither_pads_nor_drops(count):
    ranks = [numbers(count, sampler=ds.DistributedSampler(4, rank, pad=False)) for rank in range(4)]

    assert sorted(row for rank in ranks for row in firsts(rank)) == list(range(count))
    assert sum(map(len, ranks)) == count


def test_random_samplers_draw_what_they_promise(folder):
    ds.config.set_seed(0)
    weights = [1, 0, 3] + [0] * 3997
    drawn = Counter(firsts(numbers(4000, sampler=ds.WeightedRandomSampler(weights))))
    assert drawn.keys() == {0, 2}
    assert drawn[2] / drawn[0] == pytest.approx(3, rel=0.1)
    assert sorted(firsts(numbers(4, sampler=ds.WeightedRandomSampler([1, 0, 3, 2], 3, False)))) == [0, 2, 3]

    subset = firsts(numbers(99, sampler=ds.SubsetRandomSampler(range(0, 99, 3))))
    assert sorted(subset) == list(range(0, 99, 3)) != subset
    assert len(set(firsts(numbers(99, sampler=ds.RandomSampler(num_samples=50))))) == 50
    assert len(set(firsts(numbers(99, sampler=ds.RandomSampler(replacement=True))))) < 80
    assert len(set(firsts(numbers(99, shuffle=True, num_samples=99)))) < 80

    labels = ds.ImageFolderDataset(folder, sampler=ds.PKSampler(5)).project("label")
    assert firsts(labels) == [label for label in range(4) for _ in range(5)]


def test_a_users_sampler_runs_once_an_epoch_and_not_to_be_counted():
    class Rotating:
        epoch = 0

        def __len__(self):
            return 3

        def __iter__(self):
            self.epoch += 1
            return iter(np.arange(3) + self.epoch)

    data = ds.GeneratorDataset(range(10), ["n"], sampler=Rotating(), shuffle=True).batch(3)
    epochs = iterator(data)

    assert (len(data), firsts(epochs), firsts(epochs)) == (1, [[1, 2, 3]], [[2, 3, 4]])


def test_use_sampler_changes_the_datasets_made_from_it():
    source = numbers()
    batches = source.batch(2)
    assert len(batches) == 5
    source.use_sampler(ds.SubsetSampler([7, 3]))

    assert (len(batches), firsts(batches)) == (1, [[7, 3]])


SPLITTABLE = {
    "source": lambda: numbers(100, shuffle=True),
    "mapped": lambda: numbers(100, shuffle=True).map(lambda n: n).shuffle(10),
    "generator": lambda: ds.GeneratorDataset(lambda: iter(range(100)), ["n"]),
}


@pytest.mark.parametrize("randomize", [True, False])
@pytest.mark.parametrize("kind", SPLITTABLE)
def test_unseeded_parts_never_overlap_across_epochs_ranks_or_chains(kind, randomize):
    train, test = SPLITTABLE[kind]().split([0.8, 0.2], randomize)
    epochs = iterator(train)
    first = firsts(epochs)

    assert first == firsts(epochs) == firsts(SPLITTABLE[kind]().split([80, 20], randomize)[0])
    assert sorted(firsts(test + train)) == sorted(first + firsts(test)) == list(range(100))
    assert first != list(range(80)) or not randomize


def reshuffled():
    return np.random.permutation(300).tolist()


class ReshufflingSampler(ds.Sampler):
    def __iter__(self):
        return iter(reshuffled())


RESHUFFLING = {
    "generator": lambda: ds.GeneratorDataset(reshuffled, ["n"]),
    "noisy": lambda: ds.GeneratorDataset(lambda: ((n + np.random.rand(), n % 5) for n in reshuffled()), ["x", "y"]),
    "counted": lambda: ds.GeneratorDataset(lambda: enumerate(np.random.permutation(20)), ["position", "n"]),
    "constant": lambda: ds.GeneratorDataset(lambda: ((n, 1) for n in reshuffled()), ["n", "weight"]),
    "sampler": lambda: numbers(300, sampler=ReshufflingSampler(), shuffle=None).map(lambda n: n),
}


@pytest.mark.parametrize("kind", RESHUFFLING)
def test_split_refuses_a_source_that_reshuffles_itself(kind):
    with pytest.raises(ds.DataError, match="the parts would overlap"):
        RESHUFFLING[kind]().split([0.8, 0.2])


def test_split_takes_a_source_that_augments_in_a_fixed_order_and_leaves_its_random_numbers_alone():
    class Noisy:
        def __len__(self):
            return 10

        def __iter__(self):
            return ((n, np.random.rand()) for n in range(10))

    np.random.seed(3)
    train, test = ds.GeneratorDataset(Noisy(), ["n", "noise"]).split([7, 3])

    assert np.random.rand() == np.random.RandomState(3).rand()
    assert sorted(firsts(train) + firsts(test)) == list(range(10))


def test_a_part_can_be_sharded_and_is_augmented_anew_each_epoch(folder):
    train, _ = numbers(20, shuffle=True).split([12, 8])
    whole = firsts(train)
    train.use_sampler(ds.DistributedSampler(2, 1, shuffle=False))
    assert firsts(train) == whole[1::2]

    epochs = iterator(augmented(folder, batch=1).split([2, 14])[0])
    first, second = list(epochs), list(epochs)
    assert [row[1] for row in first] == [row[1] for row in second]
    assert not np.array_equal(first[0][0], second[0][0])


def test_zipped_sources_shuffle_alike_only_with_a_seed():
    def paired():
        return all(a == b for a, b in rows(numbers(40, shuffle=True).zip(numbers(40, shuffle=True).rename("n", "m"))))

    assert not paired()
    ds.config.set_seed(1)
    assert paired()


def test_a_random_sampler_mixes_concatenated_datasets():
    data = numbers(100) + numbers(50).map(lambda n: n + 100)
    data.use_sampler(ds.RandomSampler())
    found = firsts(data)

    assert sorted(found) == list(range(150)) != found
    assert [n for n in found if n < 100] == list(range(100))


class Cycling:
    """Only its length ends an epoch."""

    def __len__(self):
        return 4

    def __iter__(self):
        return cycle([5, 3, 1])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"sampler": Cycling()}, [5, 3, 1, 5]),
        ({"sampler": Cycling(), "num_samples": 2}, [5, 3]),
        ({"sampler": [4, 2, 0], "num_samples": 2}, [4, 2]),
    ],
)
def test_a_users_sampler_is_cut_to_its_length_and_to_num_samples(options, expected):
    data = ds.GeneratorDataset(range(10), ["n"], **options)

    assert (len(data), firsts(data)) == (len(expected), expected)


def test_a_users_sampler_that_is_wrong_is_named():
    with pytest.raises(ds.DataError, match="Cycling asks for row 5"):
        rows(numbers(4, sampler=Cycling()))


def test_a_sampler_of_mindspores_own_engine_is_refused_with_the_way_out(ms):
    with pytest.raises(TypeError, match=r"Import it from `mindspore\.dataset`"):
        numbers(sampler=ms.dataset.engine.samplers.SequentialSampler())


def test_a_loader_that_is_not_sharded_reads_back_as_the_one_shard():
    whole, part = numbers(), numbers(num_shards=3, shard_id=2)

    assert (whole.num_shards, whole.shard_id, part.num_shards, part.shard_id) == (1, 0, 3, 2)
