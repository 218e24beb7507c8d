"""A type checker catches a misspelt transform or argument in a user's file, and accepts calls as scripts write them."""

import sys

import pytest

from support.type_checkers import assert_finds_the_mistakes

IMPORTS = ["import numpy as np", "from mslaunch.pipeline import audio, text, transforms, vision"]
RIGHT = [
    "vision.Resize(256, interpolation=vision.Inter.BICUBIC)(np.zeros((9, 9, 3)))",
    "vision.RandomCrop((32, 32), [4, 4, 4, 4], fill_value=(1, 2, 3))",
    "vision.RandomCropDecodeResize(224, scale=(0.08, 1), ratio=[0.75, 1.333])",
    "vision.RandomColorAdjust(0.4, contrast=(0.5, 1.5))",
    "vision.RandomRotation(15), vision.RandomAffine((-5, 5), shear=3), vision.GaussianBlur(3, (1, 2))",
    "vision.Normalize(mean=[0.5 * 255] * 3, std=(1, 1, 1), is_hwc=False)",
    "vision.c_transforms.Decode(rgb=True), vision.py_transforms.Decode(), vision.c_transforms.HWC2CHW()",
    "transforms.Compose([vision.Decode(), lambda image: image]), transforms.c_transforms.TypeCast(np.int32)",
    "transforms.PadEnd([5, None], 0), transforms.Slice(slice(1, 3)), transforms.py_transforms.OneHotOp(3)",
    "text.Lookup(text.Vocab.from_list(['a'], ['<unk>']), '<unk>'), text.Ngram([1, 2], ('_', 1))",
    "audio.MelSpectrogram(16000, n_mels=80, f_max=8000), audio.Resample(44100, 16000)",
]
WRONG = [
    "vision.Resize(sise=3)",
    "vision.Resize('3')",
    "vision.Resize(3).sise",
    "vision.Resise(3)",
    "vision.c_transforms.Resise(3)",
    "transforms.OneHott(3)",
    "text.Truncate(3, lenght=3)",
    "audio.MuLawEncoding(channels=3)",
]


@pytest.mark.slow
def test_mypy_objects_to_the_wrong_calls_only(tmp_path):
    lines = [*IMPORTS, *RIGHT, *(f"{line}  # wrong" for line in WRONG)]
    assert_finds_the_mistakes("mypy", sys.executable, tmp_path, "\n".join(lines))
