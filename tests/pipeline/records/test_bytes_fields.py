"""Scripts for MindSpore 2.0 take a `bytes` field for an array of uint8, and later ones for one byte string."""

import numpy as np
import pytest

import mslaunch.pipeline as ds
from mslaunch.pipeline.mindrecord import FileWriter

MASK = bytes([0, 1, 1, 0])


@pytest.mark.parametrize(
    ("function", "dtype", "content"),
    [
        (lambda mask: mask.copy().reshape(2, 2), "uint8", MASK),
        (lambda mask: np.reshape(mask, (2, -1)), "uint8", MASK),
        (lambda mask: mask.reshape(1, 1), "S4", MASK),
        (lambda mask: mask, "S4", MASK),
        (lambda mask: np.frombuffer(mask, np.uint8) + 1, "uint8", bytes([1, 2, 2, 1])),
    ],
)
def test_a_function_may_treat_a_bytes_field_either_way(tmp_path, function, dtype, content):
    with FileWriter(str(tmp_path / "a.mindrecord")) as writer:
        writer.add_schema({"mask": {"type": "bytes"}})
        writer.write_raw_data([{"mask": MASK}])
    dataset = ds.MindDataset(str(tmp_path / "a.mindrecord")).map(function, "mask")
    ((mask,),) = dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)
    assert (type(mask), mask.dtype, mask.tobytes()) == (np.ndarray, dtype, content)
