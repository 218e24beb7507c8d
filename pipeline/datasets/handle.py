"""What lies under every dataset: a handle that scripts may change, and that compiles to a plan that nobody changes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from itertools import count as counter
from typing import Any

from mslaunch.pipeline.base.checks import check_int
from mslaunch.pipeline.datasets import size_and_shapes
from mslaunch.pipeline.datasets.operations import Ids
from mslaunch.pipeline.datasets.samplers import INT64_MAX
from mslaunch.pipeline.engine.nodes.handoff import kept_shallow
from mslaunch.pipeline.engine.nodes.map import Project
from mslaunch.pipeline.engine.plan import NamedColumns, Node, bottom_up, fold


class Handle:
    children: Sequence[Any] = ()
    _edits = 0  # how often this handle has been changed, which outdates remembered sizes
    _stated_size: int | None = None  # what the script assigned to `dataset_size`

    def _compile(self, ids: Ids) -> Node:
        """The plan of a dataset that has no children."""
        raise NotImplementedError(f"{type(self).__name__} has no rows. Wrap your own data in GeneratorDataset.")

    def _compile_on(self, ids: Ids, children: Sequence[Node]) -> Node:
        return self._compile(ids)

    def _plan(self, ids: Ids | None = None) -> Node:
        """Compile the whole pipeline. An operation must not call this, or building a chain becomes quadratic."""
        numbers = ids or counter()
        return fold(self, lambda dataset, children: kept_shallow(dataset._compile_on(numbers, children)))

    def _placeholder(self) -> NamedColumns:
        return NamedColumns(0, (), self._plan().columns)

    def _visible_plan(self) -> Node:
        """A loader's `_meta-` columns are not given out unless they have been renamed."""
        ids = counter()
        plan = self._plan(ids)
        shown = tuple(name for name in plan.columns if not name.startswith("_meta-"))
        return plan if shown == plan.columns else Project(next(ids), (plan,), shown)

    def _known_answers(self) -> dict[str, Any]:
        """What has been found out since a dataset of this pipeline was last changed."""
        edits = tuple(dataset._edits for dataset in bottom_up(self))
        return vars(self).setdefault("_answers", {}).setdefault(edits, {})

    def _known_size(self) -> int | None:
        return self._known_answers().get("size")

    def _remembered(self, question: str, answer: Callable[[], Any]) -> Any:
        answers = self._known_answers()
        if question not in answers:
            answers[question] = answer()
        return answers[question]

    def _counted_size(self) -> int:
        """The true size of an epoch, whatever the script has assigned to `dataset_size`."""
        return self._remembered("size", lambda: size_and_shapes.size(self._plan()))

    @property
    def dataset_size(self) -> int | None:
        """What `get_dataset_size` gave, or None before it is asked.

        As in MindSpore, an assigned number becomes the size that this dataset reports. It changes neither the rows
        nor the size of a dataset that is made from this one.
        """
        return self._known_size() if self._stated_size is None else self._stated_size

    @dataset_size.setter
    def dataset_size(self, size: int | None) -> None:
        if size is None:
            vars(self).pop("_answers", None)
        else:
            check_int("dataset_size", size, 0, INT64_MAX)
        self._stated_size = None if size is None else int(size)

    def __deepcopy__(self, memo: dict) -> Any:
        """Handles are copied, and the data behind them is shared."""
        for dataset in bottom_up(self):
            if id(dataset) not in memo:
                twin = memo[id(dataset)] = copy.copy(dataset)
                vars(twin)["children"] = [memo[id(child)] for child in dataset.children]
                vars(twin).pop("_answers", None)
        return memo[id(self)]
