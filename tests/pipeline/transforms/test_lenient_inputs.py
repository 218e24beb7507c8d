"""Unusual inputs that have one clear meaning, and that MindSpore takes."""

import numpy as np
import pytest

import mslaunch.pipeline as ds
from support.rows import numbers, rows
from support.transform_oracle import Op
from support.transform_samples import SAMPLES

INPUTS = {
    "signed bytes": SAMPLES["jpeg"].view(np.int8),
    "mask": SAMPLES["rgb"] > 100,
    "half": SAMPLES["float"].astype(np.float16),
    "rgba": SAMPLES["pil"].convert("RGBA"),
}
CASES = [
    (Op("Decode"), "signed bytes"),
    (Op("Resize", 20), "mask"),
    (Op("Resize", 20, ds.vision.Inter.NEAREST), "half"),
    (Op("Rotate", 30), "mask"),
    (Op("Affine", 30, (0.1, 0), 1.2, 5), "mask"),
    (Op("GaussianBlur", 3), "mask"),
    (Op("RandomLighting", 0.0), "rgba"),
]


@pytest.mark.parametrize(("op", "name"), CASES, ids=str)
def test_the_result_is_mindspores(ms, op, name):
    ours = op.build(ds.vision)(INPUTS[name])
    theirs = op.build(ms.dataset.vision)(INPUTS[name].copy())
    assert np.asarray(ours).dtype == np.asarray(theirs).dtype
    np.testing.assert_equal(np.asarray(ours), np.asarray(theirs))


def test_signed_bytes_give_the_same_batch_in_a_fused_pipeline():
    def batches(encoded):
        chain = [ds.vision.Decode(), ds.vision.Resize((16, 16)), ds.vision.HWC2CHW()]
        return rows(ds.GeneratorDataset([(encoded,)] * 2, ["image"]).map(chain).batch(2))

    np.testing.assert_equal(batches(INPUTS["signed bytes"]), batches(SAMPLES["jpeg"]))


def test_an_iterators_flags_may_be_none():
    assert next(numbers().create_dict_iterator(output_numpy=None, do_copy=None))["n"].asnumpy() == 0
