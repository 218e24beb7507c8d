"""Building one transform in both libraries from plain data, and comparing what they make."""

import inspect
import math
from dataclasses import dataclass
from enum import Enum

import numpy as np

from mslaunch.backports import strict_zip


class Op:
    """A call, such as `Op("Resize", 20)`. Enums and other `Op`s among its arguments follow it into either library."""

    def __init__(self, name, /, *args, **kwargs):
        self.name, self.args, self.kwargs = name, args, kwargs

    def build(self, *modules):
        def find(name):
            return next(getattr(module, name) for module in modules if hasattr(module, name))

        def translate(value):
            if isinstance(value, Op):
                return value.build(*modules)
            if isinstance(value, Enum):
                return find(type(value).__name__)[value.name]
            return type(value)(map(translate, value)) if isinstance(value, (list, tuple)) else value

        return find(self.name)(*translate(self.args), **{key: translate(value) for key, value in self.kwargs.items()})

    def __repr__(self):
        def show(value):
            return value.name if isinstance(value, Enum) else "array" if isinstance(value, np.ndarray) else repr(value)

        arguments = [*map(show, self.args), *(f"{key}={show(value)}" for key, value in self.kwargs.items())]
        return f"{self.name}({', '.join(arguments)})"


@dataclass(frozen=True)
class Case:
    """`inputs` names samples, with spaces between the runs and `+` between the columns of one run."""

    op: Op
    inputs: str
    tolerance: float = 0
    reason: str = ""

    def __post_init__(self):
        assert bool(self.tolerance) == bool(self.reason), "a tolerance needs its reason"

    def __str__(self):
        return repr(self.op)

    def runs(self, samples):
        return [(run, [samples[name] for name in run.split("+")]) for run in self.inputs.split()]


def columns(result):
    return result if isinstance(result, tuple) else (result,)


def assert_same_result(ours, theirs, tolerance=0, label=""):
    """The same columns, each of the same class, type and shape, and with the same values."""
    assert len(columns(ours)) == len(columns(theirs)), label
    for mine, other in strict_zip(columns(ours), columns(theirs)):
        assert getattr(mine, "mode", "array") == getattr(other, "mode", "array"), label
        mine, other = np.asarray(mine), np.asarray(other)
        assert mine.shape == other.shape, label
        assert mine.dtype == other.dtype or mine.dtype.kind == other.dtype.kind == "U", label
        if tolerance:
            np.testing.assert_allclose(mine.astype(float), other.astype(float), rtol=0, atol=tolerance, err_msg=label)
        else:
            np.testing.assert_array_equal(mine, other, err_msg=label)


def mindspore_samples(ms, operations, values, count):
    """Through a pipeline: called directly, MindSpore repeats one draw once anything has set its seed."""
    names = [f"column_{index}" for index in range(len(values))]
    rows = ms.dataset.GeneratorDataset(
        lambda: (tuple(value.copy() for value in values) for _ in range(count)), names, shuffle=False
    )
    mapped = rows.map(operations, names, num_parallel_workers=1)
    return [tuple(row) for row in mapped.create_tuple_iterator(num_epochs=1, output_numpy=True)]


def assert_same_distribution(ours, theirs):
    """Kolmogorov-Smirnov on each column of two (samples, features) tables. A false alarm has odds of 1e-9 a column."""
    limit = math.sqrt(-math.log(1e-9 / 2) / 2 * (1 / len(ours) + 1 / len(theirs)))
    for feature, (mine, other) in enumerate(strict_zip(np.sort(ours, 0).T, np.sort(theirs, 0).T)):
        points = np.concatenate([mine, other])
        gap = mine.searchsorted(points, "right") / len(mine) - other.searchsorted(points, "right") / len(other)
        deciles = [np.quantile(each, [0, 0.1, 0.5, 0.9, 1]) for each in (mine, other)]
        assert abs(gap).max() < limit, f"feature {feature} is {abs(gap).max():.3f} apart: {deciles}"


def parameters(function):
    """(name, kind, default) for each parameter, with defaults in a form that both libraries share."""

    def plain(default):
        if isinstance(default, Enum):
            return type(default).__name__, default.value
        return "bool" if default is np.bool_ or str(default) == "Bool" else default

    return [(each.name, each.kind, plain(each.default)) for each in inspect.signature(function).parameters.values()]


def assert_same_signature(ours, theirs):
    """Ours may go on with optional parameters."""
    mine, other = parameters(ours), parameters(theirs)
    assert mine[: len(other)] == other
    assert all(default is not inspect.Parameter.empty for _, _, default in mine[len(other) :])
