"""The kernel's resizing filters, PIL chains and augmentation policies give the plain transforms' pixels."""

import platform

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from native.samples import as_row, assert_fusing_changes_nothing, fused, plainly, seeded_ops
from PIL import Image

from mslaunch.pipeline import vision
from mslaunch.pipeline.fusion import fuse
from mslaunch.pipeline.native import extension
from mslaunch.pipeline.native.steps import Filter
from mslaunch.pipeline.vision import Inter, native_resize, py_transforms

pytestmark = pytest.mark.usefixtures("built")

IS_KNOWN_OPENCV = cv2.__version__.startswith("4.") and platform.machine() == "x86_64"
needs_known_opencv = pytest.mark.skipif(not IS_KNOWN_OPENCV, reason="another OpenCV may round otherwise")
SIZES = st.tuples(st.integers(1, 90), st.integers(1, 90))
FLIPS = st.lists(st.sampled_from([vision.RandomHorizontalFlip(), vision.RandomVerticalFlip()]), max_size=2)
NORMALIZE, CHW = vision.Normalize([123.7, 116.3, 103.5], [58.4, 57.1, 57.4]), vision.HWC2CHW()


def noise(size, step=1, count=4):
    """A step of 255 gives black and white, whose edges overshoot."""
    return np.random.default_rng(size).integers(0, 255 // step + 1, (count, *size, 3), np.uint8) * np.uint8(step)


def assert_done_rows_are_plain(chain, rows):
    """Returns how many rows the kernel did."""
    out, undone = fused(chain, rows)
    done = np.setdiff1d(np.arange(len(rows)), undone)
    np.testing.assert_array_equal(out[done], plainly(chain, rows)[done], strict=True)
    return len(done)


@needs_known_opencv
@settings(max_examples=150)
@given(SIZES, FLIPS, SIZES, FLIPS, st.sampled_from([1, 255]), st.sampled_from([0, 3, 4, 5]), st.integers(1, 90))
@example((3, 500), [], (700, 9), [], 255, 5, 90)
def test_each_filter_for_arrays_resizes_as_its_library(size, before, new_size, after, step, interpolation, side):
    cut = vision.RandomCrop([min(side, each) for each in new_size])
    chain = [*before, vision.Resize(new_size, Inter(interpolation)), *after, cut]
    done = assert_done_rows_are_plain(chain, noise(size, step))
    assert done or interpolation == Inter.AREA or max(np.divide(size, new_size)) > 60


@settings(max_examples=150)
@given(SIZES, FLIPS, SIZES, FLIPS, st.sampled_from([1, 255]), st.sampled_from([Inter.LINEAR, Inter.CUBIC]), st.data())
def test_a_chain_of_pil_images_has_pillows_pixels(size, before, new_size, after, step, interpolation, data):
    middle = vision.CenterCrop([data.draw(st.integers(1, side)) for side in size])
    resizes = [
        [vision.Resize(new_size, interpolation)],
        [vision.Pad(3, 7), vision.RandomResizedCrop(new_size, interpolation=interpolation)],
        [middle, vision.Resize(new_size[0], interpolation), vision.CenterCrop(new_size[0])],
    ]
    chain = [vision.ToPIL(), *before, *data.draw(st.sampled_from(resizes)), *after, vision.ToTensor()]
    assert_done_rows_are_plain(chain, noise(size, step))


@pytest.mark.parametrize(("size", "done"), [((29, 31), 4), ((28, 31), 0), ((61, 99), 4)])
def test_a_row_is_left_to_pillow_where_it_may_filter_down_first(size, done):
    chain = [vision.ToPIL(), vision.Resize(size), vision.ToNumpy()]
    assert assert_done_rows_are_plain(chain, noise((61, 47))) == done


@needs_known_opencv
@pytest.mark.parametrize("setting", ["on", "portable"])
@pytest.mark.parametrize(
    "chain",
    [
        [vision.RandomCropDecodeResize(64, interpolation=Inter.BICUBIC), vision.RandomHorizontalFlip(), NORMALIZE, CHW],
        [vision.RandomCropDecodeResize(61, interpolation=Inter.PILCUBIC), CHW],
        [vision.Decode(), vision.RandomResize((224, 210)), vision.ToTensor()],
        [py_transforms.Decode(), py_transforms.Resize(73), py_transforms.CenterCrop(66), vision.ToTensor()],
    ],
)
def test_files_are_decoded_straight_into_each_filter(jpegs, chain, setting, monkeypatch):
    monkeypatch.setenv(extension.SETTING, setting)
    assert_fusing_changes_nothing(chain, [as_row(data) for data in jpegs.values()] * 2)


@needs_known_opencv
def test_the_trial_notices_a_library_that_rounds_otherwise():
    assert native_resize._passes_trials(Filter.CUBIC, extension.options())
    assert not native_resize._passes_trials(Filter.CUBIC_ROUNDED_ONCE, extension.options())


def test_a_lone_cubic_resize_has_its_librarys_pixels(photo):
    theirs = (
        Image.fromarray(photo).resize((90, 157), Image.Resampling.BICUBIC).resize((90, 40), Image.Resampling.BICUBIC)
    )
    np.testing.assert_array_equal(vision.Resize((40, 90), Inter.PILCUBIC)(photo), theirs)
    resize = vision.Resize((40, 90), Inter.CUBIC)
    np.testing.assert_array_equal(resize(photo[:, ::-1]), plainly([resize], [photo[:, ::-1]])[0])


@needs_known_opencv
@pytest.mark.parametrize("setting", ["on", "portable"])
@pytest.mark.parametrize("size", [(64, 64), (45, 71), (2, 3), (1, 1)])
@pytest.mark.parametrize(
    "policy",
    [
        vision.RandAugment(3, fill_value=(1, 2, 3)),
        vision.RandAugment(1, 30),
        vision.TrivialAugmentWide(),
        *(vision.AutoAugment(policy) for policy in vision.AutoAugmentPolicy),
    ],
)
def test_policies_and_erasing_run_in_the_kernel(photo, policy, size, setting, monkeypatch):
    monkeypatch.setenv(extension.SETTING, setting)
    rows = [photo, photo // 3 + 20, np.full_like(photo, 77)] * 25
    erasing = vision.RandomErasing(value="random" if size[0] % 2 else (1, 2, 3))
    chain = [vision.RandomResizedCrop(size), vision.RandomHorizontalFlip(), policy, NORMALIZE, CHW, erasing]
    assert_fusing_changes_nothing(chain, rows)


@needs_known_opencv
@pytest.mark.parametrize(
    ("chain", "length"),
    [
        ([vision.RandAugment(), vision.RandomHorizontalFlip()], 1),
        ([vision.RandAugment(), vision.RandomColorAdjust(0.4)], 1),
        ([vision.RandAugment(interpolation=Inter.BILINEAR), CHW], 0),
        ([vision.ToTensor(), vision.RandomErasing(), vision.Normalize([0.5], [0.5], False)], 2),
        ([vision.ToPIL(), vision.Resize((8, 8)), vision.RandomColorAdjust(0.4), vision.ToTensor()], 0),
        ([vision.ToPIL(), vision.Resize((8, 8), Inter.NEAREST), vision.ToTensor()], 0),
        ([vision.Resize((8, 8), Inter.ANTIALIAS), CHW], 0),
    ],
)
def test_a_run_ends_where_the_kernel_would_differ(chain, length):
    kernel = fuse(seeded_ops(chain))
    assert (kernel.length if kernel else 0) == length
