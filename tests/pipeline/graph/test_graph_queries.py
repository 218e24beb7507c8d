"""Queries and sampling, checked against the edges themselves."""

from collections import Counter

import numpy as np
import pytest
from graph import graph_cases as cases

import mslaunch.pipeline as ds
from mslaunch.backports import strict_zip
from mslaunch.pipeline.mindrecord import FileWriter


@pytest.fixture
def path(tmp_path):
    return cases.write_graph(FileWriter, tmp_path / "graph.mindrecord")


@pytest.fixture
def tangle():
    """A graph with loops, repeated edges, hubs and lone nodes, its types, and each node's targets."""
    rng = np.random.default_rng(0)
    edges, types = np.stack([rng.geometric(0.15, 400) % 50, rng.integers(60, size=400)]), rng.choice(["a", "b"], 60)
    return ds.Graph(edges, node_type=types), types, [edges[1, edges[0] == node].tolist() for node in range(60)]


def assert_dealt_evenly(drawn, choices):
    """Nothing comes again before all the choices have come."""
    if not choices:
        assert set(drawn) == {-1}
        return
    for at in range(0, len(drawn), len(choices)):
        assert not Counter(drawn[at : at + len(choices)]) - Counter(choices)


@pytest.mark.parametrize("count", [1, 4, 70])
def test_samples_are_neighbours_or_strangers_and_repeat_only_when_they_must(tangle, count):
    graph, types, targets = tangle
    members = np.flatnonzero(types == "a").tolist()
    for node, *drawn in graph.get_sampled_neighbors(range(60), [count], ["a"]).tolist():
        assert_dealt_evenly(drawn, [each for each in targets[node] if each in members])
    for node, *drawn in graph.get_neg_sampled_neighbors(range(60), count, "a").tolist():
        assert_dealt_evenly(drawn, list(set(members) - {node, *targets[node]}))


@pytest.mark.parametrize("bias", [(1, 1), (0.5, 2), (1e6, 1e6)])
def test_walks_follow_edges_and_types_until_a_dead_end(tangle, bias):
    graph, types, targets = tangle
    for walk in graph.random_walk(range(60), list("abba"), *bias).tolist():
        for here, step, kind in zip(walk, walk[1:], "abba"):
            choices = [each for each in targets[here] if types[each] == kind and here != -1]
            assert step in (choices or [-1])


def test_weights_decide_the_share_of_each_edge(path):
    ds.config.set_seed(0)
    drawn = ds.GraphData(path).get_sampled_neighbors([11], [10_000], [2], ds.SamplingStrategy.EDGE_WEIGHT)[1:]
    assert set(drawn) == {21, 22}
    assert (drawn == 21).mean() == pytest.approx(0.6, abs=0.02)


def test_a_seed_repeats_the_series_and_each_call_is_new(tangle):
    def series(seed):
        ds.config.set_seed(seed)
        graph, nodes = tangle[0], range(60)
        return [
            graph.get_sampled_neighbors(nodes, [3], ["a"]).tolist(),
            graph.get_neg_sampled_neighbors(nodes, 3, "a").tolist(),
            *(graph.random_walk(nodes, ["a", "b"]).tolist() for _ in range(2)),
        ]

    first = series(1)
    assert first == series(1)
    assert all(one != other for one, other in strict_zip(first, series(2)))
    assert first[2] != first[3]


@pytest.mark.parametrize("mode", ["local", "client", "server"])
def test_every_working_mode_reads_the_graph_itself(path, mode):
    graph = ds.GraphData(path, working_mode=mode, num_client=2)
    assert graph.get_all_neighbors([11, 12], 2).tolist() == [[11, 22, 21, 22, 23], [12, 23, -1, -1, -1]]
    assert graph.get_node_feature([12, 21, -1], [1])[0].tolist() == [[12, 0.5], [0, 0], [0, 0]]


def test_a_graph_in_a_bucket_answers_as_on_disk(path, tmp_path, bucket):
    bucket.put_folder(tmp_path, "cora")
    np.testing.assert_equal(cases.exact_answers(ds, bucket.url("cora/graph.mindrecord")), cases.exact_answers(ds, path))


def test_features_stay_with_their_nodes_across_batches_of_rows(tmp_path):
    ids = np.arange(5000, 100, -1)
    more = [cases.graph_row("n", number, 4, [2] if number % 3 else [-1]) for number in ids.tolist()]
    graph = ds.GraphData(cases.write_graph(FileWriter, tmp_path / "graph", more))
    np.testing.assert_equal(graph.get_node_feature(ids, [2]), [np.where(ids % 3, ids, 0)])


def test_a_graph_shares_no_array_with_its_user():
    values = np.ones((5, 2))
    graph = ds.Graph(cases.EDGES, {"x": values}, graph_feat={"u": values})
    for array in (values, graph.get_graph_feature(["u"])[0], graph.get_node_feature(range(5), ["x"])[0]):
        array[:] = 0
    assert graph.get_graph_feature(["u"])[0].all() and graph.get_node_feature(range(5), ["x"])[0].all()


def test_features_of_an_unknown_id_are_refused():
    with pytest.raises(ds.DataError, match="no node with the id 99"):
        cases.featured(ds).get_node_feature([1, -1, 99], ["label"])


def test_no_nodes_give_no_rows():
    graph = cases.featured(ds)
    assert graph.get_all_neighbors([4], "0", ds.OutputFormat.COO).shape == (0, 2)
    assert graph.get_sampled_neighbors([], [2], ["0"]).shape == (0, 3)
    assert graph.get_neg_sampled_neighbors([], 2, "0").shape == (0, 3)
    assert graph.random_walk([], ["0", "0"], 2, 3).shape == (0, 3)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (cases.graph_row("n", 11, 2, [-1]), "Several nodes have the id 11"),
        (cases.graph_row("n", 2**40, 2, [-1]), "int32"),
        (cases.graph_row("e", 50, 0, [-1], 11, 99), r"Edge 50 joins \[11, 99\]"),
        (cases.graph_row("n", 50, 1, [7]), "no field 'node_feature_7'"),
        (cases.graph_row("n", 50, 1, [2]) | {"node_feature_2": np.arange(3)}, r"lengths \[1, 3\]"),
        (cases.graph_row("x", 50, 1, [-1]), "'n' for a node"),
    ],
)
def test_a_faulty_file_is_named_with_its_fault(tmp_path, row, message):
    with pytest.raises(ds.DataError, match=f"faulty.*{message}"):
        ds.GraphData(cases.write_graph(FileWriter, tmp_path / "faulty", [row]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda graph: ds.Graph(cases.EDGES.T), "Transpose"),
        (lambda graph: ds.Graph([[0], [-1]]), "from 0"),
        (lambda graph: ds.Graph([[0], [10**9]]), "below 268435456"),
        (lambda graph: ds.Graph([[0.5], [1]]), "integers"),
        (lambda graph: ds.Graph(cases.EDGES, {"x": np.ones((4, 1))}), "each of 5 nodes"),
        (lambda graph: ds.Graph(cases.EDGES, working_mode="peer"), "working_mode"),
        (lambda graph: graph.get_all_nodes(0), r"types are \['0'\]"),
        (lambda graph: graph.get_all_neighbors([5], "0"), "no node with the id 5"),
        (lambda graph: graph.get_node_feature([0], ["w"]), "it has .'x', 'label'"),
        (lambda graph: graph.get_sampled_neighbors([0], [1000] * 4, ["0"] * 4), "Ask for fewer"),
        (lambda graph: graph.random_walk([0], ["0"], 0), "step_home_param"),
    ],
)
def test_a_wrong_argument_is_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(cases.featured(ds))
