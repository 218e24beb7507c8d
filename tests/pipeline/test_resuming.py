import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import mslaunch.pipeline as ds
from support.rows import augmented, firsts, iterator, numbers, rows


def resumed(dataset, state):
    again = iterator(dataset)
    again.load_state_dict(json.loads(json.dumps(state)))
    return again


def state_after(dataset, steps):
    first = iterator(dataset)
    return [next(first)[0].tolist() for _ in range(steps)], first.state_dict()


@pytest.mark.parametrize(("workers", "fusing"), [(1, True), (4, True), (2, False)])
def test_a_seed_fixes_the_augmentation_whatever_the_workers_and_fusing(photos, workers, fusing):
    ds.config.set_seed(5)
    expected = rows(augmented(photos))
    ds.config.set_fusing(fusing)
    found = iterator(augmented(photos, workers))

    np.testing.assert_equal(list(found), expected)
    assert fusing or not any("fused" in stage.name for stage in found.timings().stages)
    ds.config.set_seed(6)
    assert not np.array_equal(rows(augmented(photos))[0][0], expected[0][0])


@pytest.mark.parametrize("steps", [0, 2, 6])
def test_an_unseeded_run_resumes_in_its_second_epoch_with_the_same_augmentation_and_later_epochs(photos, steps):
    first = iterator(augmented(photos, workers=1))
    list(first)
    for _ in range(steps):
        next(first)
    second = resumed(augmented(photos, workers=3), first.state_dict())

    rest, later = list(first), list(first)
    np.testing.assert_equal([list(second), list(second)], [rest, later])
    assert len(later) == 6


def test_resuming_reads_nothing_before_its_place(folder):
    def build():
        return ds.ImageFolderDataset(folder, shuffle=False).map(lambda image: image[:4]).shuffle(2).batch(2).repeat(1)

    ds.config.set_seed(0)
    expected, (_, state) = rows(build()), state_after(build(), 6)
    again = resumed(build(), state)
    for file in Path(folder, "cats").iterdir():
        file.unlink()

    np.testing.assert_equal(list(again), expected[6:])


def test_an_indexable_source_is_not_asked_for_the_rows_before():
    asked = []

    class Source:
        def __len__(self):
            return 1_281_167

        def __getitem__(self, index):
            asked.append(index)
            return index

    data = ds.GeneratorDataset(Source(), ["n"], shuffle=False).batch(100)
    data.set_init_step(10_000)

    assert next(iterator(data))[0][0] == min(asked) == 1_000_000


def test_an_opaque_generator_is_run_again_up_to_the_place():
    def build():
        return ds.GeneratorDataset(lambda: iter(range(9)), ["n"]).batch(2)

    assert firsts(resumed(build(), state_after(build(), 3)[1])) == [[6, 7], [8]]


CHAINS = {
    "plain": lambda data, size: data.batch(size),
    "buffer and function": lambda data, size: data.shuffle(7).map(lambda n: n).batch(size),
    "repeated": lambda data, size: data.batch(size).repeat(1),
}


def on_ranks(chain, ranks, size):
    shards = [{"num_shards": ranks, "shard_id": rank} if ranks > 1 else {} for rank in range(ranks)]
    return [CHAINS[chain](numbers(120, shuffle=True, **shard), size) for shard in shards]


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize(
    "layouts", [[(4, 2), (4, 2)], [(4, 2), (2, 4)], [(1, 5), (3, 5)], [(4, 3), (3, 2), (7, 1), (1, 4)]]
)
def test_rank_zeros_state_resumes_any_number_of_ranks_with_each_remaining_row_once(chain, layouts):
    ds.config.set_seed(1)
    seen, state = [], None
    for number, layout in enumerate(layouts, 1):
        ranks = [resumed(data, state) if state else iterator(data) for data in on_ranks(chain, *layout)]
        for rank in ranks:
            batches = firsts(rank) if number == len(layouts) else [next(rank)[0].tolist() for _ in range(3)]
            seen += [row for batch in batches for row in batch]
        state = ranks[0].state_dict()

    assert sorted(seen) == list(range(120))
    assert {row for rank in ranks for batch in firsts(rank) for row in batch} == set(range(120))


def test_a_row_keeps_its_augmentation_on_another_number_of_ranks(folder):
    def images(ranks, state=None):
        datasets = [augmented(folder, batch=2, num_shards=ranks, shard_id=rank) for rank in range(ranks)]
        iterators = [resumed(data, state) if state else iterator(data) for data in datasets]
        return Counter(image.tobytes() for each in iterators for batch, _ in each for image in batch)

    ds.config.set_seed(2)
    rest = images(2, state_after(augmented(folder, batch=2, num_shards=4, shard_id=0), 1)[1])

    assert sum(rest.values()) == 8
    assert not rest - images(4)


@pytest.mark.parametrize("chain", [*CHAINS, "whole batches", "two laps"])
@pytest.mark.parametrize(
    ("total", "layouts"), [(41, [(2, 4), (4, 4)]), (25, [(3, 4), (5, 2)]), (71, [(1, 3), (4, 2), (3, 2)])]
)
def test_every_rank_gives_as_many_batches_after_a_change_of_ranks(chain, total, layouts):
    chains = CHAINS | {
        "whole batches": lambda data, size: data.batch(size, drop_remainder=True),
        "two laps": lambda data, size: data.batch(size).repeat(2),
    }
    ds.config.set_seed(1)
    seen, state = [], None
    for ranks, size in layouts:
        datasets = [
            chains[chain](numbers(total, shuffle=True, num_shards=ranks, shard_id=r), size) for r in range(ranks)
        ]
        epochs = [firsts(resumed(data, state) if state else iterator(data)) for data in datasets]
        assert len(set(map(len, epochs))) == 1
        given = seen + [row for epoch in epochs for batch in epoch for row in batch]
        assert set(given) == set(range(total)) or chain == "whole batches"
        assert len(given) < total * (2 if chain == "two laps" else 1) + 2 * ranks

        first = resumed(datasets[0], state) if state else iterator(datasets[0])
        next(first)
        state = first.state_dict()
        assert [firsts(resumed(data, state)) for data in datasets] == [epoch[1:] for epoch in epochs]
        seen += [row for epoch in epochs for row in epoch[0]]


def test_a_state_of_version_1_from_an_epoch_whose_ranks_ended_apart_evens_them_out():
    taken = [{"position": 1, "ranks": [ranks], "batch_sizes": [4]} for ranks in (2, 4)]
    seeds = {"draws": 1, "order": 1, "shared": True}
    state = {"version": 1, "data": "0c1cd571baf184bee19ff760", "seeds": seeds, "epoch": 0, "taken": taken}
    ranks = [numbers(41, shuffle=True, num_shards=4, shard_id=rank).batch(4) for rank in range(4)]

    assert [firsts(resumed(data, state)) for data in ranks] == [
        [[6, 1, 37, 26], [13]],
        [[11, 20, 31, 35], [6]],
        [[38, 33, 23, 28], [11]],
        [[25, 12, 39, 3], [38]],
    ]


def test_an_evaluation_sampler_is_not_padded_on_other_ranks_either():
    def build(ranks, rank):
        return numbers(9, sampler=ds.DistributedSampler(ranks, rank, shuffle=False, pad=False))

    state = state_after(build(2, 0), 1)[1]

    assert [firsts(resumed(build(3, rank), state)) for rank in range(3)] == [[2, 5, 8], [3, 6], [4, 7]]


def test_changing_ranks_is_refused_where_it_cannot_be_exact():
    def build(ranks):
        return numbers(20, num_shards=ranks, shard_id=0).filter(lambda n: n != 3)

    with pytest.raises(ds.DataError, match="filter cannot resume in mid-epoch on another number of ranks"):
        resumed(build(2), state_after(build(4), 2)[1])


def test_a_state_fits_the_same_data_anywhere_and_no_other(folder, bucket):
    state = state_after(augmented(folder), 2)[1]
    assert len(list(resumed(augmented(bucket.put_folder(folder, "train")), state))) == 4

    with pytest.raises(ds.DataError, match="other data"):
        resumed(augmented(folder, shuffle=False), state)
    shutil.move(next(Path(folder, "cats").iterdir()), Path(folder, "dogs"))
    with pytest.raises(ds.DataError, match="other data"):
        resumed(augmented(folder), state)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 3}, "newer mslaunch"), ({"epoch": -1}, "not a state"), ({"taken": []}, "not a state")],
)
def test_a_damaged_or_newer_state_is_refused(change, message):
    with pytest.raises(ds.DataError, match=message):
        resumed(numbers(), state_after(numbers(), 1)[1] | change)


def test_a_stored_state_of_version_1_gives_the_rows_that_it_always_gave(folder):
    sample = json.loads(Path(__file__).with_name("state_v1.json").read_text())
    data = ds.ImageFolderDataset(folder, num_shards=2, shard_id=1).shuffle(3).map(lambda image: len(image)).batch(2)
    again = resumed(data.repeat(2), sample["state"])

    assert [firsts(again), firsts(again)] == sample["file_sizes"]
