"""`Graph`: a graph from the user's arrays."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.graph.queries import GraphData, check_serving, integers, listed
from mslaunch.pipeline.graph.structure import Feature, Items, Structure

DEFAULT_TYPE = np.array("0")
MOST_NODES = 1 << 28  # every number up to the highest is a node, and takes memory


def _copied(name: str, features: Any) -> dict[str, np.ndarray]:
    if features is None:
        return {}
    check_type(f"Graph: {name}", features, dict)
    for key, values in features.items():
        check_type(f"Graph: each key of {name}", key, str)
        if not isinstance(values, np.ndarray) or values.dtype.hasobject:
            raise TypeError(f"Graph: {name}[{key!r}] must be a NumPy array of numbers or text, got {values!r:.60}")
    return {key: np.array(values) for key, values in features.items()}


def _types(noun: str, types: Any, count: int) -> np.ndarray:
    if types is None:
        return np.broadcast_to(DEFAULT_TYPE, count)
    check_type(f"Graph: {noun}_type", types, list, tuple, np.ndarray)
    array = np.array(types.tolist() if isinstance(types, np.ndarray) and types.dtype.hasobject else types)
    if array.size and array.dtype.kind != "U":
        raise TypeError(f"Graph: {noun}_type must hold strings, got {array.dtype}")
    if array.shape != (count,):
        raise ValueError(f"Graph: {noun}_type must name a type for each of {count} {noun}s, got {array.shape}")
    return array


def _items(noun: str, count: int, types: Any, features: dict[str, np.ndarray]) -> Items:
    for name, values in features.items():
        if values.shape[:1] != (count,):
            rule = f"must have a row for each of {count} {noun}s"
            raise ValueError(f"Graph: {noun}_feat[{name!r}] {rule}, got {values.shape}")
    kept = {name: Feature(values) for name, values in features.items()}
    return Items(noun, np.arange(count), _types(noun, types, count), kept)


class Graph(GraphData):
    """A graph made from arrays, such as `Graph(np.array([[0, 1], [1, 2]]), node_feat={"x": np.eye(3)})`.

    `edges` is (2, n): sources, then targets. Nodes and edges are numbered from 0. `node_feat` and `edge_feat` hold a
    row for each by feature name, and `node_type` and `edge_type` a string for each.

    There may be 2^28 nodes, and every edge weighs the same. The queries are those of `GraphData`.
    """

    def __init__(
        self,
        edges: Any,
        node_feat: dict[str, np.ndarray] | None = None,
        edge_feat: dict[str, np.ndarray] | None = None,
        graph_feat: dict[str, np.ndarray] | None = None,
        node_type: Any = None,
        edge_type: Any = None,
        num_parallel_workers: int | None = None,
        working_mode: str = "local",
        hostname: str = "127.0.0.1",
        port: int = 50051,
        num_client: int = 1,
        auto_shutdown: bool = True,
    ) -> None:
        check_serving("Graph", num_parallel_workers, working_mode, hostname, port, num_client, auto_shutdown)
        ends = integers("Graph: edges", edges)
        if ends.ndim != 2 or len(ends) != 2:
            raise ValueError(f"Graph: edges must be (2, n), got {ends.shape}. Transpose a list of pairs.")
        low = ends.min(initial=0)
        if low < 0 or ends.max(initial=0) >= MOST_NODES:
            raise ValueError(f"Graph: edges must number the nodes from 0, below {MOST_NODES}, got {low or ends.max()}")
        node_features = _copied("node_feat", node_feat)
        # The last nodes may have no edge, and then only their features or types tell of them.
        described = [np.shape(each)[:1] for each in (*node_features.values(), node_type)]
        count = max([int(ends.max(initial=-1)) + 1, *(shape[0] for shape in described if shape)])
        self._graph = Structure(
            _items("node", count, node_type, node_features),
            _items("edge", ends.shape[1], edge_type, _copied("edge_feat", edge_feat)),
            ends,
        )
        self._features = _copied("graph_feat", graph_feat)

    def graph_info(self) -> dict[str, Any]:
        return super().graph_info() | {"graph_feature_type": list(self._features)}

    def get_graph_feature(self, feature_types: Any) -> list[np.ndarray]:
        """A copy of each named array of `graph_feat`, with its shape kept."""
        names = listed("feature_types", feature_types)
        unknown = [name for name in names if name not in self._features]
        if unknown:
            raise DataError(f"The graph has no graph feature {unknown[0]!r}; it has {list(self._features)}.")
        return [self._features[name].copy() for name in names]

    def _path(self, meta_path: Any) -> list[Any]:
        """MindSpore's `meta_path` numbers the node types in sorted order, although its other calls name them."""
        names: dict[Any, Any] = dict(enumerate(self._graph.nodes.counts))
        return [names.get(kind, kind) if isinstance(kind, Integral) else kind for kind in super()._path(meta_path)]
