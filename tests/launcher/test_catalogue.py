"""A script finds every public name under MindSpore's own module names, whether or not MindSpore is installed."""

import json
import subprocess
import sys

import pytest

from support import ROOT

# MindSpore 2.10's public names: a paragraph for each module, which starts with its name.
INVENTORY = (ROOT / "tests/pipeline/public_names.txt").read_text().split("\n\n")
GRAPHS = "ArgoverseDataset Graph GraphData InMemoryGraphDataset OutputFormat SamplingStrategy"
# What MindSpore 2.0's reference lists, but for the loaders that 2.10 still has and tests/pipeline/loaders covers.
DOCUMENTED = {
    "mindspore.dataset": f"{GRAPHS} BatchInfo CSVDataset DSCallback Dataset DatasetCache DistributedSampler "
    "GeneratorDataset ImageFolderDataset ManifestDataset MappableDataset MindDataset NumpySlicesDataset OBSMindDataset "
    "PKSampler PaddedDataset RandomDataset RandomSampler Schema SequentialSampler Shuffle SourceDataset "
    "SubsetRandomSampler SubsetSampler TFRecordDataset TextFileDataset WaitedDSCallback WeightedRandomSampler "
    "compare deserialize serialize show sync_wait_for_dataset",
    "mindspore.dataset.engine.graphdata": GRAPHS,
    "mindspore.dataset.utils": "imshow_det_bbox",
    "mindspore.dataset.config": "load set_sending_batches "
    + " ".join(
        f"get_{name} set_{name}"
        for name in "auto_num_workers auto_offload autotune_interval callback_timeout enable_autotune "  # noqa: SIM905
        "enable_shared_mem enable_watchdog fast_recovery monitor_sampling_interval multiprocessing_timeout_interval "
        "num_parallel_workers numa_enable prefetch_size seed".split()
    ),
}
SCRIPT = """
import json, sys
from importlib import import_module
import mslaunch
mslaunch.activate()

for module, names in json.load(sys.stdin).items():
    theirs = import_module(module)
    ours = module.removesuffix(".engine.graphdata").replace("mindspore.dataset", "mindspore")
    ours = import_module(ours.replace("mindspore", "mslaunch.pipeline"))
    for name in names:
        if getattr(theirs, name, "absent") is not getattr(ours, name, None):
            print(f"{module}.{name}")

import mindspore.dataset as ds
import mindspore.dataset.text.transforms as T
from mindspore.dataset.engine.graphdata import OutputFormat
from mindspore.dataset.text.utils import Vocab

assert ds.Graph([[0, 0], [1, 2]]).get_all_neighbors([0], "0", OutputFormat.COO).tolist() == [[0, 1], [0, 2]]
assert T.Lookup(Vocab.from_list(["a", "b"]), data_type=sys.modules["mindspore"].int64)("b") == 1
"""


def names_that_are_not_ours(python):
    names = {module: listed.split() for module, listed in DOCUMENTED.items()}
    for module, *public in map(str.split, INVENTORY):
        names.setdefault(module, []).extend(public)
    done = subprocess.run([python, "-c", SCRIPT], input=json.dumps(names), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_every_name_is_there_without_mindspore(python_without_mindspore):
    assert names_that_are_not_ours(python_without_mindspore) == []


@pytest.mark.slow
def test_every_name_is_ours_with_mindspore(ms):
    assert names_that_are_not_ours(sys.executable) == []
