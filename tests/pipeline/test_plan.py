"""A plan is frozen, and nothing that a script can still change is reachable from it."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping

import pytest

import mslaunch.pipeline as ds
from mslaunch.backports import strict_zip
from mslaunch.pipeline import vision
from mslaunch.pipeline.engine.plan import Node
from support.rows import firsts, iterator, numbers


def subclasses(kind):
    return [each for child in kind.__subclasses__() for each in (child, *subclasses(child))]


def reachable(value, found):
    """Every object that `value` holds, by id, through attributes, containers, bound methods and closures."""
    if id(value) in found or inspect.isclass(value) or inspect.ismodule(value):
        return found
    found[id(value)] = value
    if isinstance(value, Mapping):
        parts = list(value.values())
    elif isinstance(value, (list, tuple, set, frozenset)):
        parts = list(value)
    elif isinstance(value, functools.partial):
        parts = [value.func, *value.args]
    elif inspect.ismethod(value):
        parts = [value.__self__]
    elif inspect.isfunction(value):
        parts = [cell.cell_contents for cell in value.__closure__ or ()]
    else:
        parts = list(getattr(value, "__dict__", {}).values())
    for part in parts:
        reachable(part, found)
    return found


@pytest.fixture
def pipeline(folder):
    """A pipeline with most kinds of node, and the objects in it that a script may change."""
    child, sampler = ds.SequentialSampler(), ds.RandomSampler()
    sampler.add_child(child)
    photos = ds.ImageFolderDataset(folder, sampler=sampler).map([vision.Decode(), vision.Resize((8, 8))])
    dealer, shape = ds.DistributedSampler(2, 0, shuffle=False), [8, 8, 3]
    joined = numbers(8) + ds.GeneratorDataset(lambda: iter(range(8)), ["n"])
    joined.use_sampler(dealer)
    rows = photos.zip(joined.filter(bool).rename("n", "m")).shuffle(4).repeat(2).skip(1).take(9).project(["image", "m"])
    return rows.padded_batch(2, pad_info={"image": (shape, 0)}), [child, sampler, dealer, shape]


def test_every_kind_of_node_is_a_frozen_dataclass(pipeline):
    kinds = [Node, *subclasses(Node)]
    assert len(kinds) > 20
    assert [kind for kind in kinds if not vars(kind)["__dataclass_params__"].frozen] == []


def test_a_plan_holds_no_dataset_and_none_of_the_scripts_samplers_or_lists(pipeline):
    dataset, changeable = pipeline
    held = reachable(dataset._plan(), {})

    assert [value for value in held.values() if isinstance(value, ds.Dataset)] == []
    assert [value for value in changeable if id(value) in held] == []


def test_a_rewritten_node_keeps_every_field(pipeline):
    plan = pipeline[0]._plan()
    for old, new in strict_zip(plan.walk(), plan.rewritten(lambda node: node).walk()):
        names = [field.name for field in dataclasses.fields(old) if field.name != "children"]
        assert type(new) is type(old) and all(getattr(new, name) is getattr(old, name) for name in names)


def test_a_change_of_sampler_reaches_no_iterator_that_exists_and_no_shared_counter():
    sampler = ds.SequentialSampler(2)
    source = numbers(5, sampler=sampler, shuffle=None)
    rows = iterator(source)
    sampler.start_index = 4
    source.use_sampler([0])

    assert (firsts(rows), firsts(source)) == ([2, 3, 4], [0])
    assert numbers(5)._edits == ds.Dataset._edits == 0
