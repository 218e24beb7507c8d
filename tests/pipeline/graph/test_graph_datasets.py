"""Datasets of graphs. `samples/` holds scenes from `write_scenes` under pandas 1.1 and 2.3, and `Both` as saved."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from graph import graph_cases as cases

import mslaunch.pipeline as ds

SAMPLES = Path(__file__).parent / "samples"


class Both(ds.InMemoryGraphDataset):
    def process(self):
        self.graphs = [cases.featured(ds), cases.typed(ds)]

    def __getitem__(self, index):
        return self.graphs[index].get_all_neighbors([0, 1], "0a"[index])


def test_graphs_saved_in_format_1_come_back_whole(tmp_path):
    class Loaded(Both):
        process = None

    plain, typed = Loaded(tmp_path, SAMPLES).graphs
    assert [plain.graph_info(), typed.graph_info()] == [graph.graph_info() for graph in Both(tmp_path).graphs]
    np.testing.assert_equal(plain.get_nodes_from_edges(range(9)), cases.EDGES.T)
    np.testing.assert_equal(plain.get_graph_feature(["u"]), [np.eye(2)])
    assert plain.get_edge_feature([8], ["w"]) == [8]
    assert typed.get_all_edges("y").tolist() == [1, 3, 5, 7]


@pytest.mark.parametrize("remote", [False, True])
def test_a_second_run_loads_what_the_first_processed(tmp_path, request, remote):
    folder = request.getfixturevalue("bucket").url("graphs") if remote else tmp_path
    first = cases.in_memory_rows(ds, folder)
    assert [len(edges) for edges, _ in first] == [9, 8, 7, 6]
    assert not cases.in_memory(ds, folder).processed_now
    np.testing.assert_equal(cases.in_memory_rows(ds, folder, num_parallel_workers=2), first)


def test_saved_graphs_are_made_again_when_the_data_or_the_code_changes(tmp_path):
    class Counted(Both):
        def process(self):
            self.graphs = [cases.featured(ds)] * int((tmp_path / "count").read_text())
            self.is_new = True

    def run(kind):
        dataset = kind(tmp_path)
        return len(dataset.graphs), "is_new" in vars(dataset)

    (tmp_path / "count").write_text("1")
    assert [run(Counted), run(Counted)] == [(1, True), (1, False)]
    (tmp_path / "count").write_text("10")
    assert [run(Counted), run(Both)] == [(10, True), (2, False)]
    (tmp_path / "count").unlink()
    assert run(Counted) == (2, False)


def test_a_folder_that_cannot_be_written_costs_only_a_warning(tmp_path):
    (tmp_path / "processed").write_text("a file in the way, which stops root too")
    with pytest.warns(ds.PipelineWarning, match="not saved"):
        assert Both(tmp_path).repeat(2).get_dataset_size() == 4


def test_a_users_own_save_and_load_are_called(tmp_path):
    class Own(Both):
        def save(self):
            Path(self.processed_path, "mine").write_text("[[0], [1]]")

        def load(self):
            self.graphs = [Path(self.processed_path, "mine").read_text()]

    assert len(Own(str(tmp_path))) == 2
    assert Own(str(tmp_path)).graphs == ["[[0], [1]]"]


def test_damaged_saved_graphs_say_what_to_remove(tmp_path):
    Both(tmp_path)
    os.truncate(tmp_path / "processed/graphs.mslaunch", 500)
    with pytest.raises(ds.DataError, match=r"graphs\.mslaunch.*Remove it"):
        Both(tmp_path)


def test_argoverse_is_read_from_a_bucket_and_nothing_is_written(bucket):
    bucket.put_folder(SAMPLES, "val")
    before = bucket.keys()
    row, _ = ds.ArgoverseDataset(bucket.url("val"), shuffle=False).create_dict_iterator(1, output_numpy=True)
    assert row["edge_index"].tolist() == [[0, 0, 1, 1, 2, 2, 3, 4], [1, 2, 0, 2, 0, 1, 4, 3]]
    assert row["x"][:, 0].tolist() == [0.5, 1.5, 2.5, 3.5, 4.5, 0, 0]
    assert row["cluster"].tolist() == [0, 0, 0, 1, 1, 2, 3]
    assert bucket.keys() == before


def test_argoverse_reads_what_the_installed_pandas_writes(tmp_path):
    pandas = pytest.importorskip("pandas")
    with pandas.option_context("mode.string_storage", "python"):
        cases.write_scenes(tmp_path / "val", [([3], [2])])
    assert cases.scene_rows(ds, tmp_path / "val", True)[0][3].tolist() == [0, 0, 0, 1, 1]


def test_argoverse_explains_a_wrong_folder(tmp_path):
    shutil.copytree(SAMPLES, tmp_path / "train")
    with pytest.raises(ValueError, match="one level deeper"):
        ds.ArgoverseDataset(tmp_path)
    (tmp_path / "1.csv").write_text("TIMESTAMP,TRACK_ID\n")
    with pytest.raises(ValueError, match="raw CSV"):
        ds.ArgoverseDataset(tmp_path)


def test_a_scene_cannot_run_code_and_a_damaged_one_is_named(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    whole = (SAMPLES / "features_0.pkl").read_bytes()
    for data in (pickle.dumps(MakesFolder()), pickle.dumps([1]), whole[:300], whole.replace(b"TARJ", b"TRAJ"), b""):
        (tmp_path / "bad.pkl").write_bytes(data)
        with pytest.raises(ds.DataError, match=r"bad\.pkl is not a usable scene"):
            ds.ArgoverseDataset(tmp_path)
    assert not (tmp_path / "made").exists()
