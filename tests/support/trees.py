"""Folders as dictionaries: a relative path to its bytes, or for an empty folder, ending in a slash, to None."""

import random
from pathlib import Path

MIB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def write_tree(folder, tree):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, data in tree.items():
        path = Path(folder, name)
        (path if data is None else path.parent).mkdir(parents=True, exist_ok=True)
        if data is not None:
            path.write_bytes(data)
    return folder


def read_tree(folder):
    paths = {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*")}
    empty = {f"{name}/": None for name, path in paths.items() if path.is_dir() and not any(path.iterdir())}
    return {**{name: path.read_bytes() for name, path in paths.items() if path.is_file()}, **empty}
