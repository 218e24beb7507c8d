import itertools
import platform
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from native.samples import as_row, assert_fusing_changes_nothing, fused, jpeg, keys_for, plainly, saved, seeded_ops
from PIL import Image

from mslaunch.backports import strict_zip
from mslaunch.pipeline import transforms, vision
from mslaunch.pipeline.fusion import fuse
from mslaunch.pipeline.native import extension
from mslaunch.pipeline.vision import c_transforms

pytestmark = pytest.mark.usefixtures("built")

NORMALIZE = vision.Normalize([123.7, 116.3, 103.5], [58.4, 57.1, 57.4])
HUE = 0.1 if platform.machine() == "x86_64" else 0  # OpenCV for Arm approximates HSV, so a hue is not fused there
FLIP, CHW = vision.RandomHorizontalFlip(), vision.HWC2CHW()
TRAINING = [vision.RandomCropDecodeResize(64), FLIP, NORMALIZE, CHW]
CROP = [vision.Decode(), vision.RandomResizedCrop(64)]
CHAINS = {
    "training": TRAINING,
    "channels first": [*TRAINING[:2], CHW, vision.Normalize(NORMALIZE.mean, NORMALIZE.std, is_hwc=False)],
    "separate decode": [*CROP, FLIP, NORMALIZE, CHW],
    "1.x": [c_transforms.Decode(True), c_transforms.RandomResizedCrop(64), c_transforms.HWC2CHW()],
    "evaluation": [vision.Decode(), vision.Resize(73), vision.CenterCrop(64), NORMALIZE, CHW],
    "resize, then crop": [vision.Decode(), vision.Resize((90, 70)), vision.RandomCrop(64), FLIP, CHW],
    "padded file": [vision.Decode(), vision.RandomCrop(150, 20), vision.Rescale(1 / 255, -0.5)],
    "colour": [*CROP, FLIP, vision.RandomColorAdjust(0.4, 0.4, 0.4, HUE), NORMALIZE, CHW],
    "colour, then flip": [*CROP, vision.RandomColorAdjust(0.4, 0.4, 0.4, HUE), FLIP],
    "to tensor": [*CROP, vision.ToTensor(), vision.Normalize([0.5], [0.25], is_hwc=False)],
    "half floats": [*CROP, NORMALIZE, FLIP, CHW, transforms.TypeCast(np.float16)],
    "two scalings": [*CROP, vision.Rescale(1 / 255, 0), vision.Rescale(3.2, -0.4), CHW],
    "integers": [*CROP, CHW, transforms.TypeCast(np.int32)],
    "doubles": [*CROP, vision.ToType(np.float64)],
}


@pytest.mark.parametrize("setting", ["on", "stock", "portable"])
@pytest.mark.parametrize("chain", CHAINS)
def test_each_spelling_fuses_whole_and_equals_the_plain_transforms(jpegs, chain, setting, monkeypatch):
    rows = [as_row(data) for data in jpegs.values()] * 2
    monkeypatch.setenv(extension.SETTING, "stock")
    expected = plainly(CHAINS[chain], rows)
    monkeypatch.setenv(extension.SETTING, setting)
    out, undone = fused(CHAINS[chain], rows)
    assert undone == []
    np.testing.assert_array_equal(out, expected, strict=True)


def test_decoding_a_box_alone_equals_cropping_the_whole_image(jpegs):
    for size in [(1, 1), (3, 2), (17, 5), (40, 199)]:
        assert_fusing_changes_nothing([vision.Decode(), vision.RandomCrop(size)], list(jpegs.values()) * 12)


SIDES = st.integers(1, 70)
SIZES = st.tuples(SIDES, SIDES)
FLIPS = st.lists(
    st.sampled_from([FLIP, vision.RandomVerticalFlip(), vision.HorizontalFlip(), vision.VerticalFlip()]), max_size=2
)
PADS = st.builds(vision.Pad, st.tuples(*[st.integers(0, 40)] * 4), st.just((1, 2, 3)), st.sampled_from(vision.Border))
RESIZES = st.builds(vision.Resize, SIZES) | st.builds(
    vision.RandomResizedCrop, SIZES, st.just((0.01, 1)), st.just((0.2, 4))
)
COLORS = st.builds(vision.RandomColorAdjust, *[st.floats(0, 3)] * 3, st.floats(0, 5 * HUE))


@settings(max_examples=250)
@given(SIZES, FLIPS, PADS, RESIZES, FLIPS, st.data(), st.lists(COLORS, max_size=1), st.booleans())
def test_any_geometry_and_colour_equals_the_plain_transforms(size, before, pad, resize, after, data, color, planar):
    images = np.random.default_rng(size).integers(0, 256, (3, 3, *size), np.uint8).transpose(0, 2, 3, 1)
    crop = data.draw(st.sampled_from([vision.CenterCrop, vision.RandomCrop]))
    cut = crop(tuple(data.draw(st.integers(1, side)) for side in resize.size))
    chain = [*before, pad, resize, *after, cut, *color]
    assert_fusing_changes_nothing(chain, images if planar else list(images.copy()))


@pytest.mark.parametrize("scale", [0.5, 1, 2, 3])
def test_whole_factors_for_which_opencv_has_shortcuts_resize_alike(scale):
    images = np.random.default_rng(0).integers(0, 256, (2, int(48 * scale), int(64 * scale), 3), np.uint8)
    assert_fusing_changes_nothing([vision.Resize((48, 64))], images)


@pytest.mark.slow
def test_every_colour_takes_the_same_turn_of_hue():
    colours = np.arange(2**24, dtype="<u4").view(np.uint8).reshape(16, 1024, 1024, 4)[..., :3]
    assert_fusing_changes_nothing([vision.CenterCrop(1024), vision.RandomColorAdjust(hue=5 * HUE)], colours)


def test_cifars_padded_crop_runs_on_a_stack():
    stack = np.random.default_rng(0).integers(0, 256, (50, 32, 32, 3), np.uint8)
    chain = [vision.RandomCrop((32, 32), (4, 4, 4, 4)), FLIP, vision.Rescale(1 / 255, 0), NORMALIZE, CHW]
    assert_fusing_changes_nothing(chain, stack)
    assert_fusing_changes_nothing(chain, stack[::-2, ::-1, :, ::-1])


def test_paths_bytes_and_arrays_give_the_same_rows(jpegs, tmp_path):
    data = jpegs["420"]
    (tmp_path / "猫 1.JPEG").write_bytes(data)
    expected = plainly(TRAINING, [as_row(data)] * 4)
    for rows in ([str(tmp_path / "猫 1.JPEG"), data, as_row(data), np.array([data])], np.array([as_row(data)] * 4)):
        out, undone = fused(TRAINING, rows)
        assert undone == []
        np.testing.assert_array_equal(out, expected)


def test_files_that_the_kernel_cannot_take_are_left_and_the_rest_done(jpegs, photo, tmp_path):
    picture, good = Image.fromarray(photo), jpegs["444"]
    (tmp_path / "empty").touch()
    paths = [str(tmp_path / name) for name in ("empty", "missing", ".", "a\0b")]
    others = [b"", good[:300], good[:-2], saved(picture, "PNG"), saved(picture.convert("CMYK")), photo, None, *paths]
    out, undone = fused(TRAINING, [good, *others, good])
    assert undone == list(range(1, len(others) + 1))
    np.testing.assert_array_equal(out[[0, -1]], plainly(TRAINING, [good] * len(out))[[0, -1]])


def test_arrays_that_the_kernel_cannot_take_are_left(photo):
    others = [photo[..., 0], photo[..., :1], photo.astype(np.float32), photo.view(np.int8), photo[:9], photo[:0]]
    assert fused([vision.CenterCrop(32), CHW], [*others, photo])[1] == list(range(len(others)))
    assert fused([vision.CenterCrop(32), CHW], np.zeros((2, 40, 40, 1), np.uint8))[1] == [0, 1]


@dataclass
class DarkFlip(vision.RandomHorizontalFlip):
    def change(self, image):
        return image // 2


@pytest.mark.parametrize(
    ("chain", "length"),
    [
        ([*TRAINING, FLIP], 4),
        ([*CROP, vision.Resize((8, 8))], 2),
        ([*CROP, vision.RandomCrop(64, 4)], 2),
        ([*CROP, vision.CenterCrop(65)], 2),
        ([*CROP, DarkFlip(), CHW], 2),
        ([*CROP, np.negative, CHW], 2),
        ([*CROP, CHW, NORMALIZE], 3),
        ([*CROP, NORMALIZE, vision.RandomColorAdjust(0.4)], 3),
        ([*CROP, vision.CenterCrop(50), vision.RandomColorAdjust(hue=HUE), FLIP], 4 if HUE else 5),
        ([vision.Decode(), vision.Resize(64), NORMALIZE], 0),
        ([vision.Decode(to_pil=True), vision.Resize((8, 8))], 0),
        ([vision.Decode(exif_rotate=True), vision.Resize((8, 8))], 0),
        ([vision.RandomCropDecodeResize(64, interpolation=vision.Inter.ANTIALIAS), CHW], 0),
    ],
)
def test_a_run_ends_where_fusing_would_change_the_result(chain, length):
    kernel = fuse(seeded_ops(chain))
    assert (kernel.length if kernel else 0) == length


def test_the_tail_fuses_after_a_transform_that_does_not(photo):
    head, tail = (
        [vision.RandomCropDecodeResize((157, 203), interpolation=vision.Inter.ANTIALIAS)],
        [FLIP, NORMALIZE, CHW],
    )
    kernel = fuse(seeded_ops(tail), seeded_ops(head))
    rows = [photo, photo[1:], photo]
    out = np.zeros((3, *kernel.shape), kernel.dtype)
    assert kernel.run(rows, keys_for(rows), out) == [1]
    np.testing.assert_array_equal(out[::2], plainly(tail, [photo] * 3)[::2])


@pytest.fixture
def no_checkpoints(built):
    built.limit_checkpoints(0)
    built.limit_checkpoints(1 << 20)
    yield
    built.limit_checkpoints(extension.CHECKPOINT_BYTES_PER_CPU)


def test_threads_share_checkpoints_and_later_epochs_have_the_same_pixels(
    built, no_checkpoints, photo_files, monkeypatch
):
    rows = [file.read_bytes() for file in photo_files] * 2
    monkeypatch.setenv(extension.SETTING, "stock")
    expected = fused(TRAINING, rows)[0]
    assert built.checkpoint_bytes() == 0, "the setting must keep the crop-aware decoder out"
    monkeypatch.setenv(extension.SETTING, "on")
    with ThreadPoolExecutor(4) as pool:
        for out, _ in pool.map(fused, itertools.repeat(TRAINING), [rows] * 6):
            np.testing.assert_array_equal(out, expected)
    assert 0 < built.checkpoint_bytes() < 0.02 * sum(map(len, rows))


def test_a_file_rewritten_in_place_gets_no_stale_checkpoint(no_checkpoints, photo, tmp_path, monkeypatch):
    versions = [jpeg(pixels, "444").ljust(60_000, b"\0") for pixels in (photo, photo[::-1])]
    monkeypatch.setenv(extension.SETTING, "stock")
    expected = [plainly(TRAINING, [data] * 8) for data in versions]
    monkeypatch.setenv(extension.SETTING, "on")
    for data, pixels in strict_zip(versions, expected):
        (tmp_path / "a.jpg").write_bytes(data)
        np.testing.assert_array_equal(fused(TRAINING, [str(tmp_path / "a.jpg")] * 8)[0], pixels)


def test_checkpoints_stay_within_their_budget(built, no_checkpoints, photo_files):
    built.limit_checkpoints(600)
    assert_fusing_changes_nothing(TRAINING, [file.read_bytes() for file in photo_files] * 2)
    assert 0 < built.checkpoint_bytes() <= 600


def test_the_setting_turns_fusing_off_and_refuses_a_misspelling(monkeypatch):
    monkeypatch.setenv(extension.SETTING, "OFF")
    assert fuse(seeded_ops(TRAINING)) is None
    monkeypatch.setenv(extension.SETTING, "stok")
    with pytest.raises(ValueError, match="MSLAUNCH_NATIVE must be one of on, stock, portable, off"):
        fuse(seeded_ops(TRAINING))
