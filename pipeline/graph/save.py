"""Processed graphs as one ZIP file of `.npy` members, named `<graph>/<argument of Graph>[/<feature>]`."""

import io
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib import format as npy

from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.graph.arrays import DEFAULT_TYPE, Graph
from mslaunch.storage.files import operations

VERSION = b"mslaunch graphs 1"
STAMP = "stamp"


def _arrays(graph: Graph) -> Iterator[tuple[str, np.ndarray]]:
    yield "edges", graph._graph.ends
    for items in (graph._graph.nodes, graph._graph.edges):
        if items.noun == "node" or (items.types != DEFAULT_TYPE).any():  # the node types keep the number of nodes
            yield f"{items.noun}_type", items.types
        yield from ((f"{items.noun}_feat/{name}", feature.values) for name, feature in items.features.items())
    yield from ((f"graph_feat/{name}", values) for name, values in graph._features.items())


def save_graphs(url: str, graphs: Sequence[Graph], stamp: str) -> None:
    """All or nothing, so ranks may do it at the same time. `stamp` stands for what the graphs were made from."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.comment = VERSION
        archive.writestr(zipfile.ZipInfo(STAMP), stamp)
        for number, graph in enumerate(graphs):
            check_type("Unless `save` and `load` are overridden, each of `graphs`", graph, Graph)
            for name, values in _arrays(graph):
                with archive.open(f"{number}/{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, values, allow_pickle=False)
    operations.write_bytes(url, data.getvalue())


def saved_stamp(url: str) -> str | None:
    """None for a file that has none, and for a damaged one, which `load_graphs` reports."""
    try:
        with operations.open(url, "rb") as file, zipfile.ZipFile(file) as archive, archive.open(STAMP) as member:
            return member.read(256).decode()
    except (zipfile.BadZipFile, KeyError, ValueError):
        return None


def load_graphs(url: str) -> list[Graph]:
    graphs: dict[str, dict[str, Any]] = defaultdict(dict)
    try:
        with zipfile.ZipFile(io.BytesIO(operations.read_bytes(url))) as archive:
            if archive.comment != VERSION:
                raise ValueError(f"its format is {archive.comment!r:.40}, not {VERSION!r}")
            for member in archive.infolist():
                if member.compress_type != zipfile.ZIP_STORED:
                    raise ValueError("it has been compressed")
                if member.filename == STAMP:
                    continue
                number, argument, *feature = member.filename.removesuffix(".npy").split("/", 2)
                values = npy.read_array(io.BytesIO(archive.read(member)), allow_pickle=False)
                if feature:
                    graphs[number].setdefault(argument, {})[feature[0]] = values
                else:
                    graphs[number][argument] = values
        return [Graph(**arguments) for arguments in graphs.values()]
    except (zipfile.BadZipFile, ValueError, TypeError, MemoryError) as error:
        raise DataError(f"{url} cannot be read: {error}. Remove it, and the graphs are processed again.") from None
