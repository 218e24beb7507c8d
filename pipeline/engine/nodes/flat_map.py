"""`flat_map`: each row becomes a dataset."""

from collections.abc import Callable
from dataclasses import dataclass

from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.executor import force_rows
from mslaunch.pipeline.engine.feed import replayed
from mslaunch.pipeline.engine.plan import NamedColumns, Node
from mslaunch.pipeline.engine.randomness import derive
from mslaunch.pipeline.engine.run import PassSeeds, RunState
from mslaunch.pipeline.engine.tickets import Stream
from mslaunch.pipeline.errors import DataError, add_place


@dataclass(frozen=True, eq=False)
class FlatMap(NamedColumns):
    expand: Callable[[tables.Row], Node]

    is_lazy = False

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        return replayed(run, self.id, "flat_map", self._flattened(run, seeds), start)

    def identity(self) -> object:
        return "flat_map"

    def _flattened(self, run: RunState, seeds: PassSeeds) -> Stream:
        number = 0
        for block in force_rows(run, self.child.stream(run, seeds), self.id):
            for position, row in enumerate(block.payload.tolist()):
                number += 1
                own = seeds._replace(draws=derive(int(block.keys[position])), order=derive(seeds.order, number))
                try:
                    yield from self._rows_of(run, own, self.expand(tuple(map(tables.owned, row))))
                except Exception as error:
                    add_place(error, block.describe(position))
                    raise

    def _rows_of(self, run: RunState, seeds: PassSeeds, plan: Node) -> Stream:
        if plan.columns != self.names:
            raise DataError(
                f"flat_map: one dataset has the columns {list(self.names)}, another {list(plan.columns)}. "
                "Have the function return the same columns each time."
            )
        # Its nodes are numbered on their own, so it needs a run of its own.
        with run.inner(self.id) as inner:
            yield from force_rows(inner, plan.stream(inner, seeds), "flat_map")
