"""Transforms inside `map`, where the engine stacks and fuses them."""

import numpy as np
import pytest

import mslaunch.pipeline as ds
from support.transform_cases import MEAN, STD
from support.transform_oracle import Op, assert_same_result
from support.transform_samples import SAMPLES

CHAINS = [
    ("jpeg", 1, [Op("Decode"), Op("Resize", 40), Op("CenterCrop", 32), Op("Normalize", MEAN, STD), Op("HWC2CHW")]),
    ("jpeg", 1, [Op("Decode", True), Op("Resize", 40), Op("ToTensor"), Op("Normalize", [0.5], [0.2], False)]),
    ("grey1", 1, [Op("Resize", (32, 32)), Op("Rescale", 1 / 255, 0.0), Op("Rescale", 3.2, -0.42), Op("HWC2CHW")]),
    ("rgb", 5, [Op("ToPIL"), Op("FiveCrop", 20)]),
    ("rgb+boxes", 2, [Op("ResizeWithBBox", 40), Op("RandomHorizontalFlipWithBBox", 1.0)]),
    ("label", 1, [Op("OneHot", 5), Op("TypeCast", np.float32)]),
    ("table", 3, [Op("PadEnd", [3, 3], 7), Op("Unique")]),
]


@pytest.mark.parametrize(("inputs", "outputs", "chain"), CHAINS, ids=str)
def test_a_mapped_chain_gives_mindspores_batches(ms, inputs, outputs, chain):
    def first_batch(library):
        names = inputs.split("+")
        rows = library.GeneratorDataset([tuple(SAMPLES[name].copy() for name in names) for _ in range(2)], names)
        operations = [op.build(library.vision, library.transforms) for op in chain]
        batches = rows.map(operations, names, [f"out{index}" for index in range(outputs)]).batch(2)
        return tuple(next(batches.create_tuple_iterator(num_epochs=1, output_numpy=True)))

    assert_same_result(first_batch(ds), first_batch(ms.dataset))


def test_seeded_augmentation_does_not_depend_on_the_number_of_workers():
    def augmented(workers):
        ds.config.set_seed(7)
        rows = ds.NumpySlicesDataset((np.stack([SAMPLES["rgb"]] * 16), np.arange(16)), ["image", "label"])
        steps = [ds.vision.RandAugment(), ds.transforms.RandomApply([ds.vision.CutOut(9)])]
        rows = rows.map(steps, "image", num_parallel_workers=workers).map(ds.transforms.OneHot(16), "label")
        batches = rows.batch(4).map(ds.vision.MixUpBatch(), ["image", "label"], num_parallel_workers=workers)
        return list(batches.create_tuple_iterator(num_epochs=1, output_numpy=True))

    batches = augmented(1)
    np.testing.assert_equal(augmented(2), batches)
    assert len({image.tobytes() for images, _ in batches for image in images}) > 8
