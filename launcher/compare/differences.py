"""Which differences between two samples chance does not explain."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mslaunch.launcher.checks.findings import some_of
from mslaunch.launcher.compare.sampling import COUNT, MAXIMUM, MINIMUM, NOT_FINITE, STATISTICS, Column, Sample

LEAST_PASSES = 4  # With fewer, too little is known of chance to judge random values.
_STANDARD_ERRORS = 5
# Shares of a column's range. Two decoders or resizers may be a level or two apart in a pixel.
_PICTURE_TOLERANCE, _TOLERANCE = 0.01, 0.001
_LEAST_LABEL_SHARE = 0.02
_LEAST_PICTURE_VALUES = 64


class Difference(NamedTuple):
    """`aspect` and `column` name a row of the table. What is not `certain` may be the script's own doing."""

    aspect: str
    column: str
    test: str
    message: str
    certain: bool = False

    def is_like(self, other: Difference) -> bool:
        return (self.aspect, self.column, self.test) == (other.aspect, other.column, other.test)


def find_differences(theirs: Sample, ours: Sample) -> list[Difference]:
    """The messages call `theirs` MindSpore and `ours` mslaunch."""
    found = list(_in_structure(theirs, ours))
    names = [name for name in theirs.columns if name in ours.columns]
    if not names:
        return found
    # The largest column is taken for the model's input, which the others describe.
    main = max(names, key=lambda name: np.mean([row[COUNT] for row in theirs.columns[name].statistics]))
    fixed = [name for name in names if _is_fixed(theirs, name) and _is_fixed(ours, name)]
    if main in fixed:
        found += _in_fixed_rows(theirs, ours, main, fixed)
    if min(theirs.passes[-1], ours.passes[-1]) + 1 >= LEAST_PASSES:
        for name in names:
            found += _in_distribution(theirs, ours, name)
        found += _in_pairing(theirs, ours, main, [name for name in names if name != main])
    return found


def shape_text(column: Column) -> str:
    """Such as (32, 3, 200-224, 224), where one size varies."""
    texts = []
    for rank in sorted(set(map(len, column.shapes))):
        axes = zip(*(shape for shape in column.shapes if len(shape) == rank))
        sizes = [str(max(axis)) if min(axis) == max(axis) else f"{min(axis)}-{max(axis)}" for axis in axes]
        texts.append(f"({', '.join(sizes)}{',' if rank == 1 else ''})")
    return " or ".join(texts)


def _contrast(what: str, theirs: object, ours: object) -> str:
    return f"{what} {theirs} under MindSpore, and {ours} under mslaunch."


def _in_structure(theirs: Sample, ours: Sample) -> Iterator[Difference]:
    if list(theirs.columns) != list(ours.columns):
        message = _contrast("The columns are", list(theirs.columns), list(ours.columns))
        yield Difference("columns", "", "names", message, certain=True)
    if None not in (theirs.batches, ours.batches) and theirs.batches != ours.batches:
        message = _contrast("The number of batches in an epoch is", theirs.batches, ours.batches)
        yield Difference("batches an epoch", "", "count", message)
    if theirs.classes and ours.classes and theirs.classes != ours.classes:
        odd = [name for name in theirs.classes | ours.classes if theirs.classes.get(name) != ours.classes.get(name)]
        numbers = (sample.classes.get(odd[0], "missing") for sample in (theirs, ours))
        message = f"The label mapping differs for {some_of(odd)}: " + _contrast(f"{odd[0]!r} is", *numbers)
        yield Difference("label mapping", "", "table", message, certain=True)
    for name, column in theirs.columns.items():
        other = ours.columns.get(name)
        if other and set(column.types).isdisjoint(other.types):
            message = _contrast(f"The type of {name!r} is", *(" or ".join(each.types) for each in (column, other)))
            yield Difference("type", name, "type", message)
        if other and _shapes_differ(column.shapes, other.shapes):
            message = _contrast(f"The shape of {name!r} is", shape_text(column), shape_text(other))
            yield Difference("shape", name, "shape", message)


def _shapes_differ(theirs: list[list[int]], ours: list[list[int]]) -> bool:
    """Sizes that vary are left to the test of each row's number of values."""
    ranks = set(map(len, theirs)), set(map(len, ours))
    if ranks[0].isdisjoint(ranks[1]):
        return True
    if len(ranks[0] | ranks[1]) > 1:
        return False
    axes = zip(map(set, zip(*theirs)), map(set, zip(*ours)))
    return any(len(first) == len(second) == 1 and first != second for first, second in axes)


def _by_pass(sample: Sample, values: np.ndarray) -> list[np.ndarray]:
    passes = np.array(sample.passes)
    return [values[passes == number] for number in range(passes[-1] + 1)]


def _is_fixed(sample: Sample, name: str) -> bool:
    """Whether every pass gave the same values, in any order."""
    first, *others = map(np.sort, _by_pass(sample, np.array(sample.columns[name].digests)))
    return bool(others) and all(np.array_equal(first, other) for other in others)


def _tolerances(column: Column) -> np.ndarray:
    """For each statistic, how far apart two rows may be through rounding alone."""
    statistics = np.array(column.statistics)
    low, high = statistics[:, MINIMUM].min(), statistics[:, MAXIMUM].max()
    share = _PICTURE_TOLERANCE if _is_picture_like(column) else _TOLERANCE
    tolerances = np.full(len(STATISTICS), share * ((high - low) or abs(high)))
    tolerances[[COUNT, NOT_FINITE]] = 0
    return tolerances


def _is_picture_like(column: Column) -> bool:
    return bool(column.examples) and column.statistics[0][COUNT] >= _LEAST_PICTURE_VALUES


def _matches(theirs: Sample, ours: Sample, name: str) -> np.ndarray:
    """For each row of their first pass and each of ours, whether the two have the same value in this column."""
    columns = theirs.columns[name], ours.columns[name]
    counts = theirs.passes.count(0), ours.passes.count(0)
    if _is_picture_like(columns[0]) or columns[0].types[0].startswith(("float", "complex")):
        first, second = (np.array(column.statistics[:count]) for column, count in zip(columns, counts))
        return np.all(np.abs(first[:, None] - second) <= _tolerances(columns[0]), axis=2)
    return np.equal.outer(*(column.digests[:count] for column, count in zip(columns, counts)))


def _unmatched(matches: np.ndarray) -> int:
    """The rows with no equal. A slow engine's pass may be the shorter, so only the shorter side is counted."""
    return max(int((~matches.any(axis)).sum()) for axis in (0, 1) if matches.shape[axis] == max(matches.shape))


def _in_fixed_rows(theirs: Sample, ours: Sample, main: str, names: list[str]) -> Iterator[Difference]:
    """Where no seed changes the rows, each must have its equal under the other engine."""
    inputs = _matches(theirs, ours, main)
    total = min(inputs.shape)
    for name in names:
        matches = _matches(theirs, ours, name)
        if _unmatched(matches):
            message = f"{name!r} is not random, yet {_unmatched(matches)} of {total} rows differ between the engines."
            yield Difference("values", name, "rows", message)
        elif _unmatched(matches & inputs) > _unmatched(inputs) and _is_function_of(theirs, main, name):
            message = f"{_unmatched(matches & inputs)} of {total} rows have the same {main!r} with another {name!r}."
            yield Difference("values", name, "pairs", message)


def _is_function_of(sample: Sample, main: str, name: str) -> bool:
    """Whether every pass paired the two columns alike, which a zip of two shuffled datasets does not."""
    pairs = set(zip(sample.columns[main].digests, sample.columns[name].digests))
    return len(pairs) <= sample.passes.count(0)


def _estimate(sample: Sample, values: np.ndarray, independent_rows: int) -> tuple[float, float]:
    """The mean of a value that each row has, and that mean's variance.

    Rows of one pass resemble each other after a weak shuffle, or when a whole batch is mixed or resized. The spread
    between passes covers that. The spread between rows covers the choice of rows that all passes share.
    """
    means = [part.mean() for part in _by_pass(sample, values)]
    return float(np.mean(means)), float(np.var(means, ddof=1) / len(means) + values.var() / independent_rows)


def _different_rows(sample: Sample) -> int:
    distinct = len(set(zip(*(column.digests for column in sample.columns.values()))))
    return min(distinct, sample.batches * sample.batch_rows) if sample.batches else distinct


def _in_distribution(theirs: Sample, ours: Sample, name: str) -> Iterator[Difference]:
    """Compare the ranks of each statistic, so that a few extreme rows neither hide a difference nor make one."""
    first, second = (np.array(sample.columns[name].statistics) for sample in (theirs, ours))
    tolerances, counts = _tolerances(theirs.columns[name]), (_different_rows(theirs), _different_rows(ours))
    for at, statistic in enumerate(STATISTICS):
        means = first[:, at].mean(), second[:, at].mean()
        if abs(means[0] - means[1]) <= tolerances[at]:
            continue
        pooled = np.sort(np.concatenate([first[:, at], second[:, at]]))
        their_rank, their_variance = _estimate(theirs, _ranks(first[:, at], pooled), counts[0])
        our_rank, our_variance = _estimate(ours, _ranks(second[:, at], pooled), counts[1])
        if abs(their_rank - our_rank) > _STANDARD_ERRORS * (their_variance + our_variance) ** 0.5:
            what = f"The values of {name!r} differ by more than chance: a row's {statistic} averages"
            yield Difference("values", name, "distribution", _contrast(what, f"{means[0]:.4g}", f"{means[1]:.4g}"))
            return


def _ranks(values: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    return (np.searchsorted(pooled, values, "left") + np.searchsorted(pooled, values, "right")) / 2


def _in_pairing(theirs: Sample, ours: Sample, main: str, labels: list[str]) -> Iterator[Difference]:
    """Find swapped labels with no table of classes, and through augmentation.

    The row with the most similar input, in another pass, often has the same label. If the engines agree, it makes no
    difference which of them that other pass comes from.
    """
    sides = [
        (sample, other, _nearest(sample, sample, main), _nearest(sample, other, main))
        for sample, other in ((theirs, ours), (ours, theirs))
    ]
    for name in labels:
        losses = []
        for sample, other, nearest_own, nearest_other in sides:
            own, others = np.array(sample.columns[name].digests), np.array(other.columns[name].digests)
            lost = (own == own[nearest_own]).astype(float) - (own == others[nearest_other])
            loss, variance = _estimate(sample, lost, len(lost))
            if loss > max(_LEAST_LABEL_SHARE, _STANDARD_ERRORS * variance**0.5):
                losses.append(loss)
        if len(losses) == len(sides):
            message = f"Rows with a similar {main!r} get another {name!r} under mslaunch, in about {min(losses):.0%}"
            yield Difference("values", name, "neighbours", f"{message} of the rows. Labels may be swapped.")


def _nearest(sample: Sample, other: Sample, name: str) -> np.ndarray:
    """For each row of `sample`, the most similar row of `other` that is not from the pass of the same number."""
    rows, candidates = (np.array(each.columns[name].statistics) for each in (sample, other))
    # Each side is put on its own scale, so that a changed scale is not reported as swapped labels too.
    rows, candidates = ((each - each.mean(0)) / np.maximum(each.std(0), 1e-6) for each in (rows, candidates))
    distances = (candidates**2).sum(1) - 2 * rows @ candidates.T
    distances[np.equal.outer(sample.passes, other.passes)] = np.inf
    return distances.argmin(1)
