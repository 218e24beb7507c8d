"""Small graphs and the questions put to them. Run as a script, under Python 3.9, it saves MindSpore 2.0's answers."""

import inspect
import pickle
import sys
from collections import Counter
from pathlib import Path

import numpy as np

DRAWS = 3000
EDGES = np.array([[0, 0, 0, 1, 2, 2, 3, 1, 1], [3, 1, 2, 0, 1, 0, 4, 2, 4]], np.int32)
COLUMNS = ["edge_index", "x", "y", "cluster", "valid_len", "time_step_len"]
NODES = [(13, 1, [1, 2]), (11, 1, [1, 2]), (12, 1, [1]), (22, 2, [2]), (21, 2, [-1]), (23, 2, [2]), (24, 2, [2])]
NODES += [(number, 3, [-1]) for number in range(30, 42)]
# id, source, target, type, weight
LINKS = [(5, 11, 22, 0, 1), (3, 11, 21, 0, 3), (4, 11, 12, 1, 1), (9, 22, 11, 0, 1), (8, 12, 23, 0, 1)]
LINKS += [(7, 11, 22, 0, 1), (6, 11, 23, 0, 0), (2, 22, 12, 0, 1), (1, 22, 13, 0, 1), (10, 11, 33, 1, 1)]
LINKS += [(number + 100, 13, number, 1, 1) for number in range(30, 40)]


def graph_row(attribute, number, kind, features, source=0, target=0, weight=1):
    own, other = ("node", "edge") if attribute == "n" else ("edge", "node")
    return {
        "first_id": number,
        "second_id": source,
        "third_id": target,
        "type": kind,
        "weight": float(weight),
        "attribute": attribute,
        f"{own}_feature_index": np.array(features, np.int32),
        f"{other}_feature_index": np.array([-1], np.int32),
        "node_feature_1": np.array([number, 0.5], np.float32),
        "node_feature_2": np.array([number], np.int64),
        "edge_feature_1": np.array([number % 1000], np.int32),
    }


def write_graph(writer_class, path, more=()):
    rows = [graph_row("n", *node) for node in NODES]
    rows += [graph_row("e", n, kind, [-1 if kind else 1], a, b, weight) for n, a, b, kind, weight in LINKS]
    scalars = {int: "int64", float: "float32", str: "string"}
    schema = {
        name: {"type": scalars[type(value)]} if type(value) in scalars else {"type": value.dtype.name, "shape": [-1]}
        for name, value in rows[0].items()
    }
    writer = writer_class(str(path), 1)
    writer.add_schema(schema, "graph")
    writer.write_raw_data([*rows, *more])
    writer.commit()
    return str(path)


def featured(ds):
    nodes = {"x": np.arange(10.0).reshape(5, 2), "label": np.arange(5, dtype=np.int32).reshape(5, 1)}
    edges = {"w": np.arange(9, dtype=np.float32).reshape(9, 1)}
    return ds.Graph(EDGES, nodes, edges, {"u": np.eye(2), "v": np.array([7])})


def typed(ds):
    return ds.Graph(EDGES, node_type=list("babac"), edge_type=list("xyxyxyxyx"))


def exact_answers(ds, path):
    stored, plain, named = ds.GraphData(path, 1), featured(ds), typed(ds)
    answers = {
        "info": [graph.graph_info() for graph in (stored, plain, named, ds.Graph([[5, 1], [1, 9]]))],
        "nodes": [stored.get_all_nodes(1), named.get_all_nodes("b"), named.get_all_nodes("c")],
        "edges": [stored.get_all_edges(0), plain.get_all_edges("0")],
        "ends": [stored.get_nodes_from_edges([3, 9]), plain.get_nodes_from_edges([4])],
        "pairs": [stored.get_edges_from_nodes(pairs) for pairs in ([(11, 22), (21, 11), (11, 99)], [(11, 21)])],
        "node features": [
            stored.get_node_feature(ids, [1, 2]) for ids in ([11, 21, -1, 22], [11], [[11, 12], [13, 11]])
        ],
        "edge features": [stored.get_edge_feature([3, 4, -1], [1]), plain.get_edge_feature([0, 8], ["w"])],
        "named features": [plain.get_node_feature([1, -1], ["x", "label"]), plain.get_graph_feature(["u", "v"])],
        "no neighbours": [stored.get_all_neighbors([13, 21], 2), stored.get_sampled_neighbors([21], [2, 2], [1, 2])],
        "no strangers": ds.Graph([[0, 1], [1, 0]]).get_neg_sampled_neighbors([0], 2, "0"),
        "dead ends": [stored.random_walk([12, 21], [2, 1, 2], 1.0, 1.0, default) for default in (-1, 99)],
        "walk by type number": named.random_walk([3, 3], [2]),
        "enums": [{each.name: each.value for each in kind} for kind in (ds.SamplingStrategy, ds.OutputFormat)],
    }
    for form in ds.OutputFormat:
        answers[form.name] = [stored.get_all_neighbors(ids, 2, form) for ids in ([11, 13, 12], [12])]
        answers[form.name].append(named.get_all_neighbors([0, 4, 2], "a", form))
    return answers


def random_answers(ds, path):
    """How often each row comes. A call for each negative row, since MindSpore's rows in one call share a deck."""
    stored, plain, weighted = ds.GraphData(path, 1), featured(ds), ds.SamplingStrategy.EDGE_WEIGHT
    tables = {
        "neighbours": stored.get_sampled_neighbors([11] * DRAWS, [2], [2]),
        "more than there are": plain.get_sampled_neighbors([2] * DRAWS, [5], ["0"]),
        "few of many": stored.get_sampled_neighbors([13] * DRAWS, [2], [3]),
        "two hops": plain.get_sampled_neighbors([2] * DRAWS, [2, 1], ["0", "0"]),
        "weighted": stored.get_sampled_neighbors([11] * DRAWS, [2], [2], weighted),
        "negative": np.array([stored.get_neg_sampled_neighbors([11], 1, 3) for _ in range(DRAWS // 3)]),
        "walk": plain.random_walk([0] * DRAWS, [0, 0, 0]),
        "biased walk": plain.random_walk([0] * DRAWS, [0, 0, 0], 4.0, 0.5),
        "very biased walk": plain.random_walk([0] * DRAWS, [0, 0], 900.0, 300.0),
        "biased walk across types": stored.random_walk([11] * DRAWS, [2, 1], 2.0, 0.25),
    }
    return {name: Counter(map(tuple, table.tolist())) for name, table in tables.items()}


def signatures(ds):
    found = {}
    for name in ("GraphData", "Graph", "InMemoryGraphDataset", "ArgoverseDataset"):
        kind = getattr(ds, name)
        public = (
            [each for each in dir(kind) if each[0] != "_"] if "Dataset" not in name else ["process", "save", "load"]
        )
        for method in ["__init__", *public]:
            if callable(getattr(kind, method)):
                parameters = inspect.signature(getattr(kind, method)).parameters.values()
                found[f"{name}.{method}"] = [(each.name, repr(each.default)) for each in parameters]
    return found


def write_scenes(folder, shapes):
    import pandas

    folder.mkdir()
    for number, (tracks, lanes) in enumerate(shapes):
        sizes = tracks + lanes
        vectors = np.c_[np.arange(sum(sizes)) + 0.5, np.repeat(range(len(sizes)), sizes)].astype(np.float32)
        masks = [
            {at: (sum(own[:at]), np.int64(sum(own[: at + 1]))) for at in range(len(own))} for own in (tracks, lanes)
        ]
        row = [vectors, np.full((2, 2), float(number)), *masks, sum(tracks), sum(lanes)]
        names = ["POLYLINE_FEATURES", "GT", "TRAJ_ID_TO_MASK", "LANE_ID_TO_MASK", "TARJ_LEN", "LANE_LEN"]
        pandas.DataFrame([row], columns=names).to_pickle(folder / f"features_{number}.pkl", protocol=4 + number % 2)


def scene_rows(ds, folder, perf_mode):
    data = ds.ArgoverseDataset(str(folder), COLUMNS, shuffle=False, perf_mode=perf_mode)
    rows = data.create_tuple_iterator(num_epochs=1, output_numpy=True)
    return sorted(([np.array(value) for value in row] for row in rows), key=lambda row: row[2][0])


def in_memory(ds, folder, **options):
    class Labels(ds.InMemoryGraphDataset):
        processed_now = False

        def __init__(self):
            super().__init__(str(folder), column_names=["edges", "x"], shuffle=False, **options)

        def process(self):
            self.processed_now = True
            self.graphs += [ds.Graph(EDGES[:, n:], {"x": np.full((5, 2), n)}) for n in range(4)]

        def __getitem__(self, index):
            graph = self.graphs[index]
            return graph.get_all_edges("0"), graph.get_node_feature([0, 1], ["x"])[0]

        def __len__(self):
            return len(self.graphs)

    return Labels()


def in_memory_rows(ds, folder, **options):
    rows = in_memory(ds, folder, **options).create_tuple_iterator(num_epochs=1, output_numpy=True)
    return [[np.array(value) for value in row] for row in rows]


def main(folder):
    import mindspore.dataset as ds
    from mindspore.mindrecord import FileWriter

    ds.config.set_seed(1)
    path = write_graph(FileWriter, folder / "graph.mindrecord")
    write_scenes(folder / "uneven", [([3], [2]), ([2, 1], [2, 2]), ([4, 2], [3])])
    write_scenes(folder / "even", [([3], [2]), ([2], [4])])
    (folder / "own").mkdir()
    answers = {
        "exact": exact_answers(ds, path),
        "signatures": signatures(ds),
        "uneven": scene_rows(ds, folder / "uneven", True),
        "even": scene_rows(ds, folder / "even", False),
        "in memory": in_memory_rows(ds, folder / "own", num_shards=2, shard_id=1),
    }
    answers["random"] = random_answers(ds, path)
    (folder / "answers.pickle").write_bytes(pickle.dumps(answers))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
