"""The contract suite, on fsspec file systems."""

import runpy
from pathlib import Path

import fsspec
import pytest

from mslaunch import storage
from support.trees import MIB, noise, read_tree, write_tree

# These expect checksums, which fsspec does not have. The test below covers the rest of what they do.
NEED_CHECKSUMS = (
    "test_a_folder_comes_back",
    "test_a_large_file_comes_back",
    "test_mirroring_deletes",
    "test_a_change_that_keeps",
)
# Its dry run counts no folders, which here are real and are removed too.
COUNTS_NO_FOLDERS = "test_a_folder_is_not_opened_or_removed"

contract = runpy.run_path(str(Path(__file__).with_name("test_contract.py")))
dataset = contract["dataset"]
globals().update(
    {
        n: test
        for n, test in contract.items()
        if n.startswith("test_") and not n.startswith((*NEED_CHECKSUMS, COUNTS_NO_FOLDERS))
    }
)


@pytest.fixture(params=["memory", pytest.param("local", marks=pytest.mark.slow)])
def root(request, tmp_path):
    yield f"{request.param}://{tmp_path}/store"
    fsspec.filesystem("memory").store.clear()


def test_a_folder_is_mirrored_there_and_back(root, tmp_path):
    tree = {**contract["DATASET"], "big": noise(9 * MIB), **{f"odd {n}/{n}": b"x" for n in contract["ODD_NAMES"]}}
    storage.copy(write_tree(tmp_path / "old", {"gone/file": b""}), f"{root}/first")
    storage.copy(write_tree(tmp_path / "in", tree), f"{root}/first", delete=True)
    storage.copy(f"{root}/first", f"{root}/second")
    storage.copy(f"{root}/second", tmp_path / "out")
    assert read_tree(tmp_path / "out") == tree


def test_a_change_of_the_same_size_is_read_and_a_folder_is_not_removed_by_mistake(dataset):
    for text in ("first", "other"):
        with storage.open(f"{dataset}/cat.txt", "w") as file:
            file.write(text)
        with storage.open(f"{dataset}/cat.txt") as file:
            assert file.read() == text
    with pytest.raises(IsADirectoryError):
        storage.remove(f"{dataset}/cat")
