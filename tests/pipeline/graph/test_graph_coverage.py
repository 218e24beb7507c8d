"""The table in docs/reference/graphs.md is made from the cases. With UPDATE_DOCS=1 this test rewrites it."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from graph import graph_cases as cases

import mslaunch.pipeline as ds
from mslaunch.pipeline.mindrecord import FileWriter
from support.docs_tables import assert_coverage_is_current

QUERIES = {name for kind in (ds.GraphData, ds.Graph) for name in dir(kind) if name[0] != "_"}


def queries_made_by(answers, path):
    """The cases run on real graphs, behind wrappers that note each call."""
    graphs = []

    def noting(kind):
        def make(*args, **kwargs):
            graphs.append(Mock(wraps=kind(*args, **kwargs)))
            return graphs[-1]

        return make

    enums = {"OutputFormat": ds.OutputFormat, "SamplingStrategy": ds.SamplingStrategy}
    answers(SimpleNamespace(Graph=noting(ds.Graph), GraphData=noting(ds.GraphData), **enums), path)
    return {name for graph in graphs for name, _, _ in graph.method_calls}


@pytest.fixture(scope="module")
def coverage(tmp_path_factory):
    path = cases.write_graph(FileWriter, tmp_path_factory.mktemp("graphs") / "graph.mindrecord")
    return {
        "Signatures and defaults": {name.partition(".")[0] for name in cases.signatures(ds)},
        "Equal values, shapes and types, where nothing is left to chance": queries_made_by(cases.exact_answers, path),
        "The same distribution": queries_made_by(cases.random_answers, path),
        # Compared in test_graph_oracle.py.
        "Equal rows": {"ArgoverseDataset", "InMemoryGraphDataset"},
        "Equal members": {"OutputFormat", "SamplingStrategy"},
    }


def test_every_query_is_compared(coverage):
    assert QUERIES - set().union(*coverage.values()) == set()


def test_the_docs_table_is_up_to_date(coverage):
    assert_coverage_is_current("graphs.md", coverage, "2.0")
