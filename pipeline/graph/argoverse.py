"""`ArgoverseDataset`: motion-forecasting scenes, as VectorNet's preprocessing pickles them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats.dataset_folder import Folder
from mslaunch.pipeline.formats.pickles import as_array, as_int, first_row
from mslaunch.pipeline.graph.arrays import Graph
from mslaunch.pipeline.graph.datasets import InMemoryGraphDataset
from mslaunch.pipeline.graph.structure import spread
from mslaunch.storage.files import span_reader

COLUMNS = ("edge_index", "x", "y", "cluster", "valid_len", "time_step_len")
FILES_AT_ONCE = 256
MOST_EDGES = 10_000_000  # in a scene; real ones have tens of thousands
MOST_POLYLINES = 100_000


class Scene(NamedTuple):
    edges: np.ndarray
    vectors: np.ndarray
    future: np.ndarray
    cluster: np.ndarray  # each vector's polyline


def _scene(data: bytes) -> Scene:
    row = first_row(data)
    vectors, lanes_start = as_array(row["POLYLINE_FEATURES"]), as_int(row["TARJ_LEN"])
    spans = [
        (as_int(span[0]) + shift, as_int(span[1]) + shift)
        for column, shift in (("TRAJ_ID_TO_MASK", 0), ("LANE_ID_TO_MASK", lanes_start))
        for span in row[column].values()
    ]
    if not spans or not all(0 <= start <= stop <= len(vectors) for start, stop in spans):
        raise ValueError(f"its masks do not lie within its {len(vectors)} vectors")
    starts, stops = np.array(spans).T
    cluster, sizes = vectors[:, -1].astype(np.int32), stops - starts
    if (sizes**2).sum() > MOST_EDGES or cluster.max() > MOST_POLYLINES:
        raise ValueError(f"it has more than {MOST_EDGES} edges or {MOST_POLYLINES} polylines")
    lines, ranks = spread(sizes)
    # Each vector is joined to every other of its polyline.
    sources, others = spread(sizes[lines] - 1)
    targets = sources - ranks[sources] + others + (others >= ranks[sources])
    future = as_array(row["GT"]).astype(np.float32).ravel()
    return Scene(np.stack([sources, targets]), vectors[starts[lines] + ranks], future, cluster)


class ArgoverseDataset(InMemoryGraphDataset):
    """Motion-forecasting scenes, from the `.pkl` files of VectorNet's preprocessing in `data_dir`.

    A row has `edge_index`, `x`, `y`, `cluster`, `valid_len` and `time_step_len`, padded to the largest scene.

    Each file is a DataFrame of one row, with `POLYLINE_FEATURES`, `GT`, `TRAJ_ID_TO_MASK`, `LANE_ID_TO_MASK` and
    `TARJ_LEN`. Column names held by pyarrow are refused. Reading needs no pandas, runs no code from a file, and writes
    nothing. A scene may have 100,000 polylines and 10 million edges.
    """

    def __init__(
        self,
        data_dir: Any,
        column_names: Any = "graph",
        num_parallel_workers: int = 1,
        shuffle: bool | None = None,
        python_multiprocessing: bool = True,
        perf_mode: bool = True,
    ) -> None:
        check_type("ArgoverseDataset: perf_mode", perf_mode, bool)
        self.perf_mode = perf_mode
        super().__init__(
            data_dir,
            column_names=list(COLUMNS) if column_names == "graph" else column_names,
            num_parallel_workers=num_parallel_workers,
            shuffle=shuffle,
            python_multiprocessing=python_multiprocessing,
        )

    def _fill(self) -> None:
        self.process()

    def process(self) -> None:
        folder, scenes = Folder("ArgoverseDataset", self.data_dir), []
        names = [name for name in folder.names() if name.lower().endswith(".pkl")]
        if not names:
            if any(name.lower().endswith(".csv") for name in folder.names()):
                raise DataError(
                    f"ArgoverseDataset: {folder.url} has Argoverse's raw CSV files. "
                    "Turn them into features_*.pkl files with VectorNet's preprocessing first."
                )
            raise folder.missing("*.pkl")
        for at in range(0, len(names), FILES_AT_ONCE):
            some = names[at : at + FILES_AT_ONCE]
            for name, data in strict_zip(some, span_reader.read(list(map(folder.file, some)))):
                try:
                    scenes.append(_scene(bytes(data)))
                except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
                    problem = f"it lacks the column {error}" if isinstance(error, KeyError) else error
                    raise DataError(
                        f"ArgoverseDataset: {folder.path(name)} is not a usable scene: {problem}. "
                        "Make it again, or remove it."
                    ) from None
        polylines = max(int(scene.cluster.max()) for scene in scenes) + 1
        scenes.reverse()  # so that `pop` frees each scene as soon as its graph is made
        self.graphs = [self._graph_of(scenes.pop(), polylines) for _ in names]

    def _graph_of(self, scene: Scene, polylines: int) -> Graph:
        last = scene.cluster.max()
        added = np.arange(int(last) + 1, polylines)
        x, cluster = np.pad(scene.vectors, ((0, len(added)), (0, 0))), np.concatenate([scene.cluster, added])
        values = (scene.edges, x, scene.future, cluster, np.array([last]), np.array([polylines]))
        features = dict(strict_zip(COLUMNS, values))
        if self.perf_mode:
            return Graph(scene.edges, graph_feat=features)
        return Graph(features.pop("edge_index"), node_feat={"x": features.pop("x")}, graph_feat=features)

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        graph = self.graphs[index]
        if self.perf_mode:
            return tuple(graph.get_graph_feature(COLUMNS))
        edges, x = graph._graph.ends, graph._graph.nodes.feature("x").values
        return edges.copy(), x.copy(), *graph.get_graph_feature(COLUMNS[2:])

    def __len__(self) -> int:
        return len(self.graphs)
