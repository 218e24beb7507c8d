"""A mistake is named, with the way out: a wrong argument when the transform is built, a wrong input when it is run."""

import inspect
import re

import numpy as np
import pytest

from mslaunch.pipeline import transforms, vision
from mslaunch.pipeline.vision import ImageBatchFormat, Inter
from support.transform_cases import DISTRIBUTIONS, MEAN, OUTCOMES, STD, VALUES
from support.transform_oracle import Op
from support.transform_samples import SAMPLES

ARGUMENTS = [
    (Op("Resize", 0), ValueError, "Resize: size must be between 1 and"),
    (Op("Resize", 22.5), TypeError, "size must be int"),
    (Op("Resize", (1, 2, 3)), ValueError, "must have 2 values"),
    (Op("Resize", 8, "bilinear"), TypeError, "interpolation must be Inter"),
    (Op("RandomResizedCrop", 8, (1, 0.5)), ValueError, "(smallest, largest)"),
    (Op("RandomResizedCrop", 8, ratio=(0, 1)), ValueError, "ratio must be greater than 0"),
    (Op("RandomHorizontalFlip", 50), ValueError, "prob must be between 0 and 1"),
    (Op("RandomColorAdjust", hue=0.6), ValueError, "hue must be between"),
    (Op("Normalize", MEAN, [1]), ValueError, "one value for each channel"),
    (Op("Normalize", [1], [0]), ValueError, "std must be greater than 0"),
    (Op("Pad", 1, 300), ValueError, "fill_value must be between 0 and 255"),
    (Op("GaussianBlur", 4), ValueError, "must be odd"),
    (Op("AutoContrast", 50), ValueError, "below 50"),
    (Op("Rotate", 3, Inter.ANTIALIAS), ValueError, "only for resizing"),
    (Op("RandAugment", magnitude=31), ValueError, "magnitude must be between 0 and 30"),
    (Op("UniformAugment", [abs]), ValueError, "num_ops must be between 1 and 1"),
    (Op("RandomSelectSubpolicy", []), ValueError, "must not be empty"),
    (Op("Compose", []), ValueError, "must not be empty"),
    (Op("Compose", [vision.HWC2CHW]), TypeError, "Write HWC2CHW(...)"),
    (Op("Plugin", "lib.so", "run"), NotImplementedError, "engine: mindspore"),
]

INPUTS = [
    (Op("Resize", 8), "jpeg", "Put Decode() before it"),
    (Op("Resize", 8), "label", "Check `input_columns`"),
    (Op("Resize", 8), "rgb+rgb", "takes one column"),
    (Op("Resize", 8), "table", "TypeCast it"),
    (Op("Normalize", MEAN, STD), "chw", "pass is_hwc=False"),
    (Op("RandomCrop", 99), "rgb", "pad_if_needed=True"),
    (Op("RandomCrop", 9), "rgb+tall", "must be of one size"),
    (Op("Crop", (50, 0), 20), "rgb", "reaches outside"),
    (Op("PadToSize", 20), "rgb", "does not fit"),
    (Op("SlicePatches", 99), "rgb", "too small"),
    (Op("AdjustHue", 0.1), "chw", "3 channels"),
    (Op("Equalize"), "float", "before ToTensor"),
    (Op("ToPIL"), "float", "needs a uint8 image"),
    (Op("CutOut", 9), "chw", "Check is_hwc"),
    (Op("RandomErasing"), "rgb", "after ToTensor"),
    (Op("RgbToHsv"), "float", "needs shape (3, H, W)"),
    (Op("ResizeWithBBox", 8), "rgb", "an image and its boxes"),
    (Op("ResizeWithBBox", 8), "table+boxes", "leaves its image"),
    (Op("MixUpBatch"), "batch+ints", "after OneHot and batch"),
    (Op("CutMixBatch", ImageBatchFormat.NHWC), "batch_chw+onehot", "are not NHWC"),
    (Op("OneHot", 3), "ints", "labels from 0 to 2, got 3"),
    (Op("OneHot", 3), "reals", "Put TypeCast before it"),
    (Op("Fill", "text"), "ints", "does not go with"),
    (Op("Concatenate"), "ints+reals", "one type"),
    (Op("PadEnd", [3]), "table", "needs 1 axes"),
]


@pytest.mark.parametrize(("op", "error", "message"), ARGUMENTS, ids=str)
def test_a_wrong_argument_is_refused_when_the_transform_is_built(op, error, message):
    with pytest.raises(error, match=re.escape(message)):
        op.build(vision, transforms)


def test_every_argument_of_every_transform_is_checked():
    for op in {case.op.name: case.op for case in VALUES + DISTRIBUTIONS + OUTCOMES}.values():
        transform = op.build(vision, transforms)
        given = {name: getattr(transform, name) for name in inspect.signature(type(transform)).parameters}
        for name in given:
            with pytest.raises((TypeError, ValueError)):
                type(transform)(**given | {name: object()})
                pytest.fail(f"{op.name} accepts anything as {name}")


@pytest.mark.parametrize(("op", "names", "message"), INPUTS, ids=str)
def test_a_wrong_input_is_explained(op, names, message):
    transform = op.build(vision, transforms)
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        transform(*(SAMPLES[name] for name in names.split("+")))


def test_a_negative_label_never_becomes_the_last_class():
    for encode in transforms.OneHot(3), transforms.OneHot(3).apply_to_stack:
        with pytest.raises(ValueError, match="got -1"):
            encode(np.array([0, -1]))


def test_only_the_cpu_is_offered():
    assert vision.Resize(8).device("CPU") == vision.Resize(8)
    with pytest.raises(ValueError, match="engine: mindspore"):
        vision.Resize(8).device("Ascend")
