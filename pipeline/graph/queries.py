"""`GraphData`: what can be asked of a graph. As in MindSpore, results are int32 and lose every axis of length 1."""

from __future__ import annotations

from enum import IntEnum
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.checks import INT32_MAX, check_choice, check_int, check_number, check_type
from mslaunch.pipeline.engine.randomness import eager_draws
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.graph import sampling
from mslaunch.pipeline.graph.structure import NONE, Items, Structure

MOST_SAMPLES = 1 << 30  # in one result
STEP_RANGE = (1e-9, 1e9)


def integers(name: str, value: Any) -> np.ndarray:
    check_type(name, value, list, tuple, range, np.ndarray)
    array = np.asarray(value)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, got {array.dtype}")
    return array.astype(np.int64, copy=False)


def _flat(name: str, value: Any) -> np.ndarray:
    array = integers(name, value)
    if array.ndim > 1:
        raise TypeError(f"{name} must have one axis, got the shape {array.shape}. Flatten it.")
    return array.reshape(-1)


def listed(name: str, value: Any) -> list[Any]:
    check_type(name, value, list, tuple, np.ndarray)
    if not len(value):
        raise ValueError(f"{name} must not be empty")
    return value.tolist() if isinstance(value, np.ndarray) else list(value)


def check_serving(who: str, workers: Any, mode: Any, hostname: Any, port: Any, clients: Any, shutdown: Any) -> None:
    """Check the arguments of MindSpore's graph server. They have no effect, since every process reads the graph."""
    if workers is not None:
        check_int(f"{who}: num_parallel_workers", workers, 1)
    check_choice(f"{who}: working_mode", mode, ("local", "client", "server"))
    check_type(f"{who}: hostname", hostname, str)
    check_int(f"{who}: port", port, 1024, 65535)
    check_int(f"{who}: num_client", clients, 1, 255)
    check_type(f"{who}: auto_shutdown", shutdown, bool)


def _check_size(who: str, nodes: np.ndarray, each: int) -> None:
    if len(nodes) * each > MOST_SAMPLES:
        raise ValueError(f"{who}: {len(nodes)} x {each} samples are over {MOST_SAMPLES}. Ask for fewer in one call.")


def _features(items: Items, id_list: Any, feature_types: Any) -> list[np.ndarray]:
    ids = integers(f"{items.noun}_list", id_list)
    places = items.find(ids)
    unknown = ids[(places == NONE) & (ids != NONE)]
    if unknown.size:
        raise DataError(f"The graph has no {items.noun} with the id {unknown[0]}. Give -1 for padding, to get zeros.")
    return [items.feature(name).of(places).squeeze() for name in listed("feature_types", feature_types)]


class SamplingStrategy(IntEnum):
    """How `get_sampled_neighbors` picks among a node's edges."""

    RANDOM = 0
    EDGE_WEIGHT = 1


class OutputFormat(IntEnum):
    """How `get_all_neighbors` lays out its result."""

    NORMAL = 0
    COO = 1
    CSR = 2


class GraphData:
    """A graph from the MindRecord files at `dataset_file`. The other arguments, for a server, have no effect.

    Every process holds the whole graph in memory, and forked workers share their parent's. So each rank must be able to
    read the files, also with `working_mode="client"`. With "server", it reads them and returns at once.

    The files have a row for each node and each edge, with these fields:

    - `attribute` is "n" for a node and "e" for an edge.
    - `first_id` is its id, unique among the nodes or among the edges, and `type` is its type's number.
    - `second_id`, `third_id` and `weight` are an edge's source, target and weight. Without that field, weights are 1.
    - `node_feature_index` and `edge_feature_index` list the numbers of the features that it has, or are `[-1]`.
    - `node_feature_N` and `edge_feature_N` hold feature N, which has one length in all rows that have it.

    Edges are directed, and ids come back as int32. As in MindSpore, results lose every axis of length 1, except graph
    features and CSR results. Each random call draws anew, at most 2^30 samples, and `config.set_seed` repeats the
    series.
    """

    _graph: Structure

    def __init__(
        self,
        dataset_file: Any,
        num_parallel_workers: int | None = None,
        working_mode: str = "local",
        hostname: str = "127.0.0.1",
        port: int = 50051,
        num_client: int = 1,
        auto_shutdown: bool = True,
    ) -> None:
        check_serving("GraphData", num_parallel_workers, working_mode, hostname, port, num_client, auto_shutdown)
        from mslaunch.pipeline.graph.stored import read_graph  # a `Graph` from arrays does not need MindRecord

        self._graph = read_graph(dataset_file)

    def _places(self, node_list: Any) -> np.ndarray:
        return self._graph.nodes.places(_flat("node_list", node_list))

    def graph_info(self) -> dict[str, Any]:
        """The types of nodes, edges and features, and how many nodes and edges each type has."""
        info: dict[str, Any] = {"graph_feature_type": []}
        for items in (self._graph.nodes, self._graph.edges):
            info[f"{items.noun}_type"] = list(items.counts)
            info[f"{items.noun}_num"] = dict(items.counts)
            info[f"{items.noun}_feature_type"] = list(items.features)
        return info

    def get_all_nodes(self, node_type: Any) -> np.ndarray:
        """The ids of the nodes of one type."""
        return self._graph.nodes.ids[self._graph.nodes.of_type(node_type)].squeeze()

    def get_all_edges(self, edge_type: Any) -> np.ndarray:
        """The ids of the edges of one type."""
        return self._graph.edges.ids[self._graph.edges.of_type(edge_type)].squeeze()

    def get_nodes_from_edges(self, edge_list: Any) -> np.ndarray:
        """A row of source and target for each edge."""
        edges = self._graph.edges.places(_flat("edge_list", edge_list))
        return self._graph.nodes.ids[self._graph.ends.T[edges]].squeeze()

    def get_edges_from_nodes(self, node_list: Any) -> np.ndarray:
        """The first edge of each (source, target) pair, or -1."""
        pairs, nodes = integers("node_list", node_list), self._graph.nodes
        if pairs.shape[-1:] != (2,):
            raise ValueError(f"get_edges_from_nodes: node_list must hold (source, target) pairs, got {pairs.shape}")
        sources, targets = pairs.reshape(-1, 2).T
        return self._graph.edges.ids_at(self._graph.between(nodes.places(sources), nodes.find(targets))).squeeze()

    def get_all_neighbors(
        self, node_list: Any, neighbor_type: Any, output_format: OutputFormat = OutputFormat.NORMAL
    ) -> Any:
        """Rows of a node and its neighbours padded with -1, (node, neighbour) pairs, or offsets and neighbours."""
        check_type("get_all_neighbors: output_format", output_format, OutputFormat)
        nodes, adjacency, ids = self._places(node_list), self._graph.towards(neighbor_type), self._graph.nodes.ids
        rows, ranks, found = adjacency.around(nodes)
        degrees = adjacency.degrees[nodes]
        if output_format is OutputFormat.CSR:
            return (np.cumsum(degrees) - degrees).astype(np.int32), ids[found]
        if output_format is OutputFormat.COO:
            return np.stack([ids[nodes][rows], ids[found]], axis=1).squeeze()
        table = np.full((len(nodes), 1 + degrees.max(initial=0)), NONE, np.int32)
        table[:, 0], table[rows, ranks + 1] = ids[nodes], ids[found]
        return table.squeeze()

    def get_sampled_neighbors(
        self,
        node_list: Any,
        neighbor_nums: Any,
        neighbor_types: Any,
        strategy: SamplingStrategy = SamplingStrategy.RANDOM,
    ) -> np.ndarray:
        """Rows of a node, its sampled neighbours, theirs, and so on; -1 where there are none.

        `RANDOM` takes no edge twice until all have come. `EDGE_WEIGHT` draws with replacement, by `weight`.
        """
        who, nodes = "get_sampled_neighbors", self._places(node_list)
        check_type(f"{who}: strategy", strategy, SamplingStrategy)
        counts, kinds = listed("neighbor_nums", neighbor_nums), listed("neighbor_types", neighbor_types)
        if len(counts) != len(kinds):
            raise ValueError(f"{who}: give a number and a type for each hop, got {counts} and {kinds}")
        for count in counts:
            check_int(f"{who}: each of neighbor_nums", count, 1)
        _check_size(who, nodes, sum(accumulate(map(int, counts), mul)))
        rng, hops, weighted = eager_draws().generator(), [nodes[:, None]], strategy is SamplingStrategy.EDGE_WEIGHT
        for count, kind in strict_zip(counts, kinds):
            found = sampling.neighbours(rng, self._graph.towards(kind), hops[-1].ravel(), count, weighted)
            hops.append(found.reshape(len(nodes), hops[-1].shape[1] * count))
        return self._graph.nodes.ids_at(np.hstack(hops)).squeeze()

    def get_neg_sampled_neighbors(self, node_list: Any, neg_neighbor_num: int, neg_neighbor_type: Any) -> np.ndarray:
        """Rows of a node and of others that it has no edge to; -1 where there are none.

        None comes twice until all have come.
        """
        who, nodes = "get_neg_sampled_neighbors", self._places(node_list)
        check_int(f"{who}: neg_neighbor_num", neg_neighbor_num, 1)
        _check_size(who, nodes, neg_neighbor_num)
        found = sampling.non_neighbours(
            eager_draws().generator(), self._graph, nodes, neg_neighbor_num, neg_neighbor_type
        )
        return self._graph.nodes.ids_at(np.column_stack([nodes, found])).squeeze()

    def random_walk(
        self,
        target_nodes: Any,
        meta_path: Any,
        step_home_param: float = 1.0,
        step_away_param: float = 1.0,
        default_node: int = -1,
    ) -> np.ndarray:
        """A node2vec walk from each node, through the types of `meta_path`; `default_node` after a dead end.

        A step back weighs 1 / `step_home_param`, a step to a neighbour of the last node 1, and any other 1 /
        `step_away_param`. As in MindSpore, that neighbour weighs 1 only if it has the present node's type.
        """
        check_number("random_walk: step_home_param", step_home_param, *STEP_RANGE)
        check_number("random_walk: step_away_param", step_away_param, *STEP_RANGE)
        check_int("random_walk: default_node", default_node, NONE, INT32_MAX)
        nodes, path = self._graph.nodes.places(_flat("target_nodes", target_nodes)), self._path(meta_path)
        _check_size("random_walk", nodes, len(path))
        found = sampling.walks(eager_draws().generator(), self._graph, nodes, path, step_home_param, step_away_param)
        return self._graph.nodes.ids_at(found, default_node).squeeze()

    def _path(self, meta_path: Any) -> list[Any]:
        return listed("meta_path", meta_path)

    def get_node_feature(self, node_list: Any, feature_types: Any) -> list[np.ndarray]:
        """An array for each feature, led by the axes of `node_list`. Zeros for -1 and for a node that lacks it."""
        return _features(self._graph.nodes, node_list, feature_types)

    def get_edge_feature(self, edge_list: Any, feature_types: Any) -> list[np.ndarray]:
        """An array for each feature of these edges, laid out as by `get_node_feature`."""
        return _features(self._graph.edges, edge_list, feature_types)
