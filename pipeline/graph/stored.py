"""A graph from MindRecord: each row is a node or an edge, and lists the numbered features that it has."""

from collections import defaultdict
from typing import Any

import numpy as np

from mslaunch.pipeline.base.checks import INT32_MAX
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats.mindrecord.records import Records
from mslaunch.pipeline.formats.mindrecord.shard_reader import find_shards
from mslaunch.pipeline.graph.structure import NONE, Feature, Index, Items, Structure, spread

SCALARS = ("first_id", "second_id", "third_id", "type", "attribute")
NOUNS = {"n": "node", "e": "edge"}


def read_graph(dataset_file: Any) -> Structure:
    records = Records(find_shards("GraphData", dataset_file))
    try:
        return _read(records)
    except DataError as error:
        raise DataError(f"GraphData: {dataset_file}: {error}") from None


def _read(records: Records) -> Structure:
    needed = [*SCALARS, "node_feature_index", "edge_feature_index"]
    missing = [name for name in needed if name not in records.fields]
    if missing:
        raise DataError(f"This is not a graph: it lacks the fields {missing}, and has {list(records.fields)}.")
    if not len(records):
        raise DataError("It has no rows. Write the graph again.")
    scalars: dict[str, list[np.ndarray]] = {name: [] for name in (*SCALARS, "weight") if name in records.fields}
    features = {letter: _Features(noun) for letter, noun in NOUNS.items()}
    for rows in records.batches():
        batch = records.values(list(records.fields), rows)
        for name, parts in scalars.items():
            parts.append(np.array(batch[name]))
        for letter, gathered in features.items():
            gathered.add(batch, np.flatnonzero(scalars["attribute"][-1] == letter))
    columns = {name: np.concatenate(parts) for name, parts in scalars.items()}
    others = np.flatnonzero(~np.isin(columns["attribute"], list(NOUNS)))
    if len(others):
        raise DataError(f"The `attribute` of row {others[0]} must be 'n' for a node or 'e' for an edge.")
    nodes, edges = (_items(columns, letter, features[letter]) for letter in NOUNS)
    is_edge = columns["attribute"] == "e"
    ends = np.stack([columns["second_id"][is_edge], columns["third_id"][is_edge]])
    loose = np.flatnonzero((nodes.find(ends) == NONE).any(axis=0))
    if len(loose):
        raise DataError(
            f"Edge {edges.ids[loose[0]]} joins {ends[:, loose[0]].tolist()}, which are not both nodes. "
            "Add the node, or remove the edge."
        )
    return Structure(nodes, edges, ends, columns["weight"][is_edge] if "weight" in columns else None)


class _Features:
    """Gathers the features of the nodes, or of the edges, a batch of rows at a time."""

    def __init__(self, noun: str) -> None:
        self._noun, self._seen = noun, 0
        self._holders: dict[int, list[np.ndarray]] = defaultdict(list)
        self._values: dict[int, list[np.ndarray]] = defaultdict(list)

    def add(self, batch: dict[str, Any], own: np.ndarray) -> None:
        if not len(own):
            return
        lists = [batch[f"{self._noun}_feature_index"][row].ravel() for row in own.tolist()]
        numbers, (places, _) = np.concatenate(lists), spread(np.array(list(map(len, lists))))
        for number in np.unique(numbers[numbers >= 0]).tolist():
            name = f"{self._noun}_feature_{number}"
            if name not in batch:
                raise DataError(f"A row lists {self._noun} feature {number}, but there is no field {name!r}.")
            holders = places[numbers == number]
            values = [np.ravel(batch[name][row]) for row in own[holders].tolist()]
            sizes = {*map(len, values), *(part.shape[1] for part in self._values[number][:1])}
            if len(sizes) > 1:
                raise DataError(f"{name} has the lengths {sorted(sizes)[:5]}. Pad it to one length.")
            self._holders[number].append(holders + self._seen)
            self._values[number].append(np.array(values))
        self._seen += len(own)

    def finish(self) -> dict[Any, Feature]:
        return {
            number: Feature(np.concatenate(self._values.pop(number)), Index(np.concatenate(holders)))
            for number, holders in sorted(self._holders.items())
        }


def _items(columns: dict[str, np.ndarray], letter: str, features: _Features) -> Items:
    own = columns["attribute"] == letter
    ids, noun = columns["first_id"][own], NOUNS[letter]
    bad = ids[(ids == NONE) | (np.abs(ids) > INT32_MAX)]
    if len(bad):
        raise DataError(f"The {noun} id {bad[0]} cannot be used: ids are int32, and -1 means none. Renumber them.")
    items = Items(noun, ids, columns["type"][own], features.finish())
    repeated = ids[items.find(ids) != np.arange(len(ids))]
    if len(repeated):
        raise DataError(f"Several {noun}s have the id {repeated[0]}. Give each its own, across all types.")
    return items
