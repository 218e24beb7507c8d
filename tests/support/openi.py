"""OpenI's own ImageNet script. It is not ours to ship, so its tests run where a variable names the file."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support import ROOT

REFERENCE = Path(os.environ.get("MSLAUNCH_TEST_OPENI_SCRIPT", ""))
needs_reference = pytest.mark.needs_variable("MSLAUNCH_TEST_OPENI_SCRIPT")


def reference_job(code, bucket):
    """The keys of a job that runs it. MSLAUNCH_TEST_IMAGENET may name a folder that holds ImageNet's `train`."""
    shutil.copy(REFERENCE, code)
    images = bucket.put_folder(os.environ.get("MSLAUNCH_TEST_IMAGENET") or ROOT / "jobs/imagenet/photos", "imagenet")
    return {
        "name": "openi",
        "command": f"python {REFERENCE.name}",
        "datasets": [{"url": images, "path": "/cache/sfs/data/imagenet"}],
        "outputs": [{"url": bucket.url("out"), "path": "/cache/output"}],
    }


def assert_described_its_pipeline(bucket):
    batch = json.loads(bucket.get("out/data_info.json"))
    assert (batch["op_type"], batch["batch_size"]) == ("Batch", 16)
    assert batch["children"][0]["children"][0]["dataset_dir"] == "/cache/sfs/data/imagenet/train"
