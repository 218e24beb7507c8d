"""What toolkits read, assign and subclass beyond MindSpore's documented API."""

import copy
import pickle

import numpy as np
import pytest
from PIL import Image

import mslaunch.pipeline as ds
from mslaunch.pipeline import transforms, vision
from support.rows import firsts, iterator, numbers


def generated(api=ds, count=12):
    return api.GeneratorDataset([(n,) for n in range(count)], ["n"], shuffle=False)


def double(value):
    return value * 2


OPERATIONS = {
    "map": (lambda data: data.map(double, "n"), "operations input_columns output_columns num_parallel_workers"),
    "batch": (lambda data: data.batch(5, True), "batch_size drop_remainder per_batch_map input_columns"),
    "padded_batch": (lambda data: data.padded_batch(5), "batch_size drop_remainder"),
    "buckets": (lambda data: data.bucket_batch_by_length(["n"], [1], [2, 2]), "column_names bucket_batch_sizes"),
    "filter": (lambda data: data.filter(bool, ["n"]), "input_columns"),
    "shuffle": (lambda data: data.shuffle(3), "buffer_size"),
    "repeat": (lambda data: data.repeat(), "count num_parallel_workers dataset_size"),
    "skip": (lambda data: data.skip(2), "count"),
    "take": (lambda data: data.take(2), "count"),
    "project": (lambda data: data.project("n"), "columns"),
    "rename": (lambda data: data.rename("n", "m"), "input_column_names output_column_names"),
    "zip": (lambda data: data.zip(copy.deepcopy(data).rename("n", "m")), "dataset_size"),
    "concat": (lambda data: data + copy.deepcopy(data), "num_parallel_workers"),
    "sync_wait": (lambda data: data.sync_wait("step"), "dataset_size"),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_has_mindspores_class_and_attributes(ms, name):
    operation, attributes = OPERATIONS[name]
    source = generated()
    ours, theirs = operation(source), operation(generated(ms.dataset))

    assert type(ours) is getattr(ds, type(theirs).__name__)
    assert [getattr(ours, each) for each in attributes.split()] == [
        getattr(theirs, each) for each in attributes.split()
    ]
    assert ours.children[0] is source and source.children == []


def test_the_base_classes_hold_the_datasets_that_mindspores_do(ms, folder, tmp_path):
    (tmp_path / "a.txt").write_text("a\n")

    def table(api):
        images, text = api.ImageFolderDataset(folder), api.TextFileDataset(str(tmp_path / "a.txt"))
        names = "VisionBase TextBase AudioBase UnionBase Source Generator Batch"
        datasets = images, text, text.batch(1), numbers(3, api), generated(api), None
        return [[isinstance(data, getattr(api, f"{name}Dataset")) for name in names.split()] for data in datasets]

    assert table(ds) == table(ms.dataset)


@pytest.mark.parametrize("level", range(3))
@pytest.mark.parametrize("size", [4, 40])
def test_an_assigned_size_is_reported_as_in_mindspore(ms, level, size):
    def sizes(api):
        chain = [generated(api)]
        chain += [chain[0].batch(2)]
        chain += [chain[1].repeat(2)]
        before = chain[level].dataset_size
        chain[level].dataset_size = size
        return before, [(data.get_dataset_size(), len(data), data.dataset_size, len(firsts(data))) for data in chain]

    assert sizes(ds) == sizes(ms.dataset)


def test_an_assigned_size_moves_no_step_and_ends_with_its_sampler():
    data = numbers(10)
    data.dataset_size = 4
    data.set_init_step(6)
    assert firsts(data) == [6, 7, 8, 9]
    data.use_sampler(ds.SequentialSampler(num_samples=7))
    assert len(data) == 7


ASSIGNMENTS = {
    "count": (lambda api: generated(api).repeat(2), lambda api: 3),
    "batch_size": (lambda api: generated(api).batch(2), lambda api: 5),
    "drop_remainder": (lambda api: generated(api).batch(5), lambda api: True),
    "operations": (lambda api: generated(api).map(double), lambda api: [double, double]),
    "children": (lambda api: generated(api).batch(2), lambda api: [generated(api, 3)]),
    "source": (generated, lambda api: [(-n,) for n in range(12)]),
    "sampler": (generated, lambda api: api.SequentialSampler(3, 2)),
}


@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_an_assignment_gives_mindspores_rows_and_leaves_earlier_iterators_alone(ms, name):
    build, value = ASSIGNMENTS[name]
    ours, theirs = build(ds), build(ms.dataset)
    later, before, earlier = ours.skip(0), firsts(ours), iterator(ours)
    assert len(later) == len(before)
    setattr(ours, name, value(ds))
    setattr(theirs, name, value(ms.dataset))

    assert firsts(later) == firsts(theirs) != before
    assert len(later) == len(firsts(theirs))
    assert firsts(earlier) == before


def test_a_generators_stated_length_spares_the_count():
    passes = []
    data = ds.GeneratorDataset(lambda: passes.append(1) or range(6), ["n"])
    data.source_len = 6
    assert (len(data.batch(2)), passes) == (3, [])


def test_lists_of_a_dataset_are_assigned_and_never_changed_in_place():
    given = [double]
    data = numbers(3).map(given)
    given.append(double)
    with pytest.raises(TypeError, match="Assign a new list"):
        data.operations.append(double)
    data.operations += [np.negative]
    assert firsts(data) == [0, -2, -4]
    assert pickle.loads(pickle.dumps(data.operations)) == copy.copy(data.operations) == [double, np.negative]


def test_what_cannot_be_honoured_is_refused(folder, tmp_path):
    (tmp_path / "a.txt").write_text("a\n")
    for owner, name, value in [
        (ds.ImageFolderDataset(folder), "decode", True),
        (ds.TextFileDataset(str(tmp_path / "a.txt")), "num_shards", 2),
        (generated(), "column_names", ["m"]),
        (generated(), "source_len", 3),
        (generated().map(double), "output_columns", ["m"]),
        (generated().batch(2), "children", [generated().rename("n", "m")]),
        (vision.Resize(8), "size", 9),
        (transforms.Slice(1), "slices", (2,)),
    ]:
        with pytest.raises(AttributeError, match=f"{name} cannot be .* Build"):
            setattr(owner, name, value)


def test_a_scripts_own_attributes_are_kept():
    class Counted(ds.GeneratorDataset):
        def __init__(self, items):
            self.dataset_size = 1
            super().__init__(items, ["n"], shuffle=False)
            self.column_names, self.num_samples, self.dataset_dir = ["n"], len(items), "data"

    data = Counted([(0,), (1,), (2,)])
    batches = data.batch(2)
    batches.count = batches.__loop_size__ = 7
    assert (data.num_samples, data.dataset_dir, len(data), batches.count, len(batches)) == (3, "data", 3, 7, 2)
    assert iterator(batches).dataset is batches


@pytest.mark.parametrize(
    ("sampler", "name", "value", "expected"),
    [
        (lambda: ds.DistributedSampler(2, 0), "shuffle", False, [0, 2, 4, 6, 8]),
        (lambda: ds.DistributedSampler(2, 0, False), "shard_id", 1, [1, 3, 5, 7, 9]),
        (lambda: ds.SubsetSampler([1]), "indices", [4, 2], [4, 2]),
        (lambda: ds.WeightedRandomSampler([1, 0], 3), "weights", [0, 1], [1, 1, 1]),
    ],
)
def test_an_assignment_to_a_sampler_is_honoured(sampler, name, value, expected):
    data = numbers(sampler=sampler())
    setattr(data.sampler, name, value)
    assert firsts(data) == expected


class Spans(ds.Sampler):
    def __iter__(self):
        span = []
        for end in 2, 3, 6:
            span[:] = range(end - 2, end)
            yield span


def test_a_sampler_may_give_a_generators_source_lists_of_indices():
    data = ds.GeneratorDataset(np.arange(9) * 10, ["n"], sampler=Spans())
    assert (len(data), firsts(data)) == (3, [[0, 10], [10, 20], [40, 50]])
    first, second = iterator(data), iterator(data)
    next(first)
    second.load_state_dict(first.state_dict())
    assert firsts(second) == [[10, 20], [40, 50]]
    with pytest.raises(ds.DataError, match="must yield integers"):
        firsts(numbers(sampler=Spans()))


def test_a_subclass_of_a_transform_may_set_its_arguments_first():
    class Named(vision.Resize):
        def __init__(self, size, interpolation):
            self.size, self.interpolation, self.random = size, vision.Inter[interpolation], False
            super().__init__(size, self.interpolation)
            self.size = size

    image = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    np.testing.assert_equal(Named(2, "NEAREST")(image), image[::2, ::2])


def test_a_transform_can_be_told_to_run_on_arrays(ms):
    def shrunk(api):
        resize = api.vision.Resize(4)
        resize.implementation = api.Implementation.C
        image = np.arange(256, dtype=np.uint8).reshape(16, 16) ** 2
        mapped = api.GeneratorDataset([(image,)], ["image"]).map([api.vision.ToPIL(), resize])
        return firsts(mapped)[0], np.array(resize(Image.fromarray(image))).tolist()

    mapped, direct = shrunk(ds)
    assert (mapped, direct) == shrunk(ms.dataset)
    assert mapped != direct


@pytest.mark.parametrize("names", [["a"], ["a", "b"], ["b", "a"]])
def test_batch_may_name_its_present_columns_as_outputs(ms, names):
    def batches(api):
        data = api.NumpySlicesDataset({"a": [1, 2], "b": [3, 4]}, shuffle=False).batch(2, output_columns=names)
        return [(name, value.tolist()) for name, value in next(data.create_dict_iterator(1, True)).items()]

    assert batches(ds) == batches(ms.dataset)


def test_other_output_columns_of_a_plain_batch_rename_nothing_and_warn():
    with pytest.warns(ds.PipelineWarning, match="renames nothing"):
        assert numbers().batch(2, output_columns=["m"]).get_col_names() == ["n"]
