"""Tickets: rows that have not been read yet, moved about in arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.dtypes import object_array
from mslaunch.pipeline.engine.steps import CompiledSteps, Step


@dataclass(frozen=True, eq=False)
class Recipe:
    """Where a ticket's row comes from, and the pure steps still to be done on it. Many tickets share one."""

    origin: Any  # a chunks.Origin; None when the ticket carries its row
    describe: Callable[[int], str]
    steps: tuple[Step, ...] = ()
    _longer: dict[Step, Recipe] = field(default_factory=dict, init=False)

    def then(self, step: Step) -> Recipe:
        if step not in self._longer:
            self._longer[step] = Recipe(self.origin, self.describe, (*self.steps, step))
        return self._longer[step]

    @cached_property
    def done(self) -> Recipe:
        """The recipe of the same rows once they are loaded."""
        return Recipe(None, self.describe)

    @cached_property
    def compiled(self) -> CompiledSteps:
        return CompiledSteps(self.steps)


class Tickets:
    """A block of tickets. Each has a recipe, an index that its origin understands, a random key and a payload.

    The payload is None for an unread row, the values of a loaded row, or the inner tickets of a batch or a zip.
    """

    __slots__ = ("indices", "keys", "payload", "recipes")

    def __init__(self, recipes: np.ndarray, indices: np.ndarray, keys: np.ndarray, payload: np.ndarray) -> None:
        self.recipes, self.indices, self.keys, self.payload = recipes, indices, keys, payload

    @classmethod
    def of(cls, recipe: Recipe, indices: np.ndarray, keys: np.ndarray, payload: Iterable[Any] | None = None) -> Tickets:
        count = len(indices)
        carried = np.empty(count, object) if payload is None else object_array(payload, count)
        recipes = np.empty(count, object)
        recipes.fill(recipe)  # much quicker than `np.full` for objects
        return cls(recipes, indices, keys, carried)

    @classmethod
    def join(cls, blocks: Sequence[Tickets]) -> Tickets:
        return cls(*map(np.concatenate, strict_zip(*(block._arrays() for block in blocks))))

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.recipes, self.indices, self.keys, self.payload

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, where: slice | np.ndarray) -> Tickets:
        return Tickets(self.recipes[where], self.indices[where], self.keys[where], self.payload[where])

    def __setitem__(self, where: np.ndarray, other: Tickets) -> None:
        for mine, theirs in strict_zip(self._arrays(), other._arrays()):
            mine[where] = theirs

    def by_recipe(self) -> list[tuple[Recipe, Any]]:
        """Each recipe, with where its tickets are."""
        recipes = dict.fromkeys(self.recipes.tolist())
        if len(recipes) == 1:
            return [(self.recipes[0], slice(None))]
        return [(recipe, np.flatnonzero(self.recipes == recipe)) for recipe in recipes]

    def _changed(self, change: Callable[[Recipe], Recipe]) -> np.ndarray:
        recipes = np.empty(len(self), object)
        for recipe, where in self.by_recipe():
            recipes[where] = change(recipe)
        return recipes

    def then(self, step: Step) -> Tickets:
        return Tickets(self._changed(lambda recipe: recipe.then(step)), self.indices, self.keys, self.payload)

    def holding(self, rows: Sequence[Any]) -> Tickets:
        """The same tickets, carrying their finished rows."""
        payload = object_array(rows, len(self))
        return Tickets(self._changed(lambda recipe: recipe.done), self.indices, self.keys, payload)

    def describe(self, position: int) -> str:
        return self.recipes[position].describe(int(self.indices[position]))

    def rows_each(self) -> int:
        """How many rows of a source stand behind one ticket: more than one for a batch."""
        first = self.payload[0]
        return len(first) * first.rows_each() if isinstance(first, Tickets) else 1


Stream = Iterator[Tickets]  # no block in it is empty


def window(stream: Stream, start: int, stop: float = np.inf) -> Stream:
    """Tickets `start` to `stop` of a stream."""
    if start >= stop:
        return
    seen = 0
    for block in stream:
        first, last = max(start - seen, 0), int(min(stop - seen, len(block)))
        if first < last:
            yield block[first:last]
        seen += len(block)
        if seen >= stop:
            return
