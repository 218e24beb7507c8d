"""The types that functions and scripts are handed, beside MindSpore's: in dict columns, and between transforms."""

import numpy as np
import pytest
from PIL import Image

import mslaunch.pipeline as ds
from mslaunch.pipeline import transforms, vision
from support.rows import rows

IMAGE = np.random.default_rng(0).integers(0, 256, (8, 9, 3), np.uint8)
ENTRIES = {
    "numbers": {"int": 1, "float": 1.5, "bool": True, "scalar": np.float32(2), "array": np.ones(2, np.int16)},
    "text": {"str": "ab", "bytes": b"ab", "words": ["a", "b"]},
    "sequences": {"tuple": (3, 4.5), "list": [[1], [2]], "empty": []},
    "image": {"pil": Image.fromarray(IMAGE)},
}
UNSTACKABLE = {"none": None, "ragged": [np.ones(1), np.ones(2)], "nested": {"pair": (1, [{"n": 2}])}, "set": {1}}


def described(value):
    """Every type in a value, with the contents."""
    if isinstance(value, dict):
        return {key: described(entry) for key, entry in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value), list(map(described, value))
    if hasattr(value, "asnumpy"):
        return "tensor", described(value.asnumpy())
    if isinstance(value, (np.ndarray, Image.Image)):
        return type(value), np.asarray(value).dtype, np.asarray(value).tolist()
    return type(value), value


CHAINS = {
    "map": lambda data, look: data.map(look),
    "batch": lambda data, look: data.batch(2).map(look),
    "per_batch_map": lambda data, look: data.batch(2, per_batch_map=look),
}


def through(api, entries, chain, output_numpy):
    seen = []

    def look(value, info=None):
        seen.append(described(value))
        return (value,)

    data = chain(api.GeneratorDataset([(entry,) for entry in entries], ["meta"], shuffle=False), look)
    given = list(map(described, data.create_tuple_iterator(num_epochs=1, output_numpy=output_numpy)))
    return seen[-1], given


@pytest.mark.parametrize("output_numpy", [True, False])
@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("kind", ENTRIES)
def test_a_dict_column_has_mindspores_types(ms, kind, chain, output_numpy):
    arguments = [ENTRIES[kind]] * 2, CHAINS[chain], output_numpy
    assert through(ds, *arguments) == through(ms.dataset, *arguments)


@pytest.mark.parametrize(
    ("entries", "chain"),
    [([UNSTACKABLE], "map"), ([UNSTACKABLE] * 2, "per_batch_map"), ([{"n": 1}, {"n": 2.5}], "batch")],
)
def test_objects_nesting_and_mixed_numbers_in_a_dict_column_are_as_in_mindspore(ms, entries, chain):
    assert through(ds, entries, CHAINS[chain], True) == through(ms.dataset, entries, CHAINS[chain], True)


def test_a_list_that_a_source_reuses_is_copied():
    def source():
        size = [0]
        for size[0] in range(3):
            yield ({"size": size},)

    assert rows(ds.GeneratorDataset(source, ["meta"]).batch(3))[0][0]["size"].tolist() == [[0], [1], [2]]


def same(value):
    return value


SEQUENCES = {
    "function, function": lambda v: [Image.fromarray],
    "a list": lambda v: [lambda image: [1, 2]],
    "function, Resize": lambda v: [Image.fromarray, v.Resize(4)],
    "ToPIL, Resize": lambda v: [v.ToPIL(), v.Resize(4)],
    "ToPIL, function, Resize": lambda v: [v.ToPIL(), same, v.Resize(4)],
    "function, Grayscale, Resize": lambda v: [Image.fromarray, v.Grayscale(3), v.Resize(4)],
    "ToNumpy, function": lambda v: [v.ToNumpy(), Image.fromarray],
}
CONTAINERS = {
    "list": lambda t, steps: steps,
    "Compose": lambda t, steps: t.Compose(steps),
    "RandomApply": lambda t, steps: t.RandomApply(steps, 1.0),
    "RandomChoice of Compose": lambda t, steps: t.RandomChoice([t.Compose(steps)]),
}


WAYS = [*((name, False) for name in CONTAINERS), ("Compose", True), ("RandomApply", True)]
# MindSpore refuses the array that Grayscale gets in a random container.
HANDOVERS = [(name, *way) for name in SEQUENCES for way in WAYS if not ("Gray" in name and "Random" in way[0])]


@pytest.mark.parametrize(("sequence", "container", "direct"), HANDOVERS)
def test_what_a_function_returns_is_handed_on_as_in_mindspore(ms, sequence, container, direct):
    def handed(api):
        seen = []
        steps = [*SEQUENCES[sequence](api.vision), lambda value: seen.append(described(value)) or IMAGE]
        operations = CONTAINERS[container](api.transforms, steps)
        result = operations(IMAGE) if direct else rows(api.GeneratorDataset([(IMAGE,)], ["image"]).map(operations))
        return seen[0], described(result)

    assert handed(ds) == handed(ms.dataset)


def test_the_old_python_transforms_keep_a_functions_pil_image():
    steps = [Image.fromarray, vision.py_transforms.Resize((4, 4)), lambda image: image.convert("L")]
    expected = np.array(Image.fromarray(IMAGE).resize((4, 4), 2).convert("L"))
    for operations in steps, transforms.py_transforms.RandomApply(steps, 1.0), transforms.RandomApply(steps, 1.0):
        np.testing.assert_equal(rows(ds.GeneratorDataset([(IMAGE,)], ["image"]).map(operations)), [[expected]])
    assert transforms.py_transforms.Compose([Image.fromarray, same])(IMAGE)[0].size == (9, 8)
