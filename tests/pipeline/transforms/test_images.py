"""Promises of the vision transforms that need no oracle."""

import dataclasses
import pickle
import subprocess
import sys

import cv2
import numpy as np
import pytest

from mslaunch.pipeline import transforms, vision
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.vision import Border, Inter
from mslaunch.pipeline.vision.boxes import draw_resized_box
from support.transform_cases import DISTRIBUTIONS, MEAN, OUTCOMES, STD, VALUES
from support.transform_oracle import assert_same_result, columns
from support.transform_samples import SAMPLES

RGB, RAMP, BOXES = SAMPLES["rgb"], SAMPLES["ramp"], SAMPLES["boxes"]
ALL_CASES = VALUES + DISTRIBUTIONS + OUTCOMES


def test_a_result_depends_on_its_key_alone_and_survives_pickling():
    for case in ALL_CASES:
        transform = case.op.build(vision, transforms)
        for label, values in case.runs(SAMPLES):
            first = transform.run(tuple(values), Draws(1))
            transform.run(tuple(values), Draws(2))
            for twin in transform, pickle.loads(pickle.dumps(transform)):
                assert_same_result(twin.run(tuple(values), Draws(1)), first, label=f"{case} {label}")
            assert all(each.flags.c_contiguous for each in first if isinstance(each, np.ndarray)), case


def test_a_transform_says_whether_it_is_random():
    for case in ALL_CASES:
        transform, values = case.op.build(vision, transforms), tuple(case.runs(SAMPLES)[0][1])
        results = {np.asarray(transform.run(values, Draws(key))[0]).tobytes() for key in range(6)}
        assert transform.is_random or len(results) == 1, case


def test_a_stack_of_rows_gives_what_each_row_does():
    compared = set()
    for case in VALUES:
        transform = case.op.build(vision, transforms)
        for label, values in case.runs(SAMPLES) if transform.works_on_stacks else ():
            rows = [np.asarray(values[0]), np.flip(values[0])]
            stacked = transform.apply_to_stack(np.stack(rows))
            if stacked is not None:
                assert_same_result(stacked, np.stack([transform(row) for row in rows]), label=f"{case} {label}")
                compared.add(case.op.name)
    assert compared >= {"TypeCast", "Normalize", "Rescale", "HWC2CHW", "ToTensor", "OneHot", "Fill", "Mask"}


def test_a_view_gives_what_its_copy_does():
    for case in ALL_CASES:
        transform = case.op.build(vision, transforms)
        first, *rest = case.runs(SAMPLES)[0][1]
        if isinstance(first, np.ndarray) and first.ndim > 1:
            view = np.asfortranarray(first)[::-1]
            results = [transform.run((each, *rest), Draws(3)) for each in (view, view.copy())]
            assert_same_result(*results, label=str(case))


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 4, 3), (4, 1, 3), (2, 2, 3), (1, 2000, 3)])
def test_tiny_images_are_not_taken_for_opencv_scalars(shape):
    image = np.resize(np.array([10, 200, 90, 130, 40], np.uint8), shape)
    assert_same_result(vision.Solarize(100)(image), np.where(image >= 100, 255 - image, image))
    assert_same_result(vision.Rescale(2, 1)(image), image * np.float32(2) + 1)
    assert_same_result(vision.HWC2CHW()(image), image.transpose(2, 0, 1))
    assert_same_result(vision.AdjustBrightness(0.5)(image), image // 2)
    assert_same_result(vision.RandomLighting(0)(image), image)
    for transform in vision.AdjustContrast(1), vision.AdjustSaturation(1), vision.AdjustSharpness(1):
        assert_same_result(transform(image), image)


def test_transforms_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        vision.Resize(8).size = 9


def test_a_subclass_can_add_arguments_of_its_own():
    class Letterbox(vision.Resize):
        def __init__(self, side, margin):
            super().__init__((side, side))
            self.margin = margin

        def __call__(self, image):
            return vision.Pad(self.margin)(super().__call__(image))

    assert transforms.Compose([Letterbox(8, 1)])(RGB).shape == (10, 10, 3)


def test_importing_vision_loads_no_image_library():
    check = "import sys, mslaunch.pipeline.vision; assert not {'cv2', 'PIL', 'av', 'boto3'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_opencv_works_without_its_pool_and_keeps_the_users_ipp_setting():
    before = cv2.ipp.useIPP()
    vision.Resize(300, Inter.CUBIC)(RGB)
    assert (cv2.getNumThreads(), cv2.ipp.useIPP()) == (1, before)


def test_a_random_box_is_always_inside_the_image():
    for key, (height, width) in enumerate([(1, 1), (1, 500), (500, 1), (3, 1000), (375, 500)] * 40):
        top, left, rows, columns_ = draw_resized_box(Draws(key), height, width, (0.08, 1), (0.75, 1.34), 10)
        assert 0 <= top < top + rows <= height and 0 <= left < left + columns_ <= width


@pytest.mark.parametrize(
    "transform",
    [vision.RandomCrop(20, 3), vision.RandomResizedCrop(9), vision.RandomHorizontalFlip(), vision.RandomVerticalFlip()],
    ids=repr,
)
def test_an_image_and_its_mask_and_the_frames_of_a_clip_share_one_draw(transform):
    for key in range(8):
        image, mask = transform.run((RGB, RGB[..., 0]), Draws(key))
        assert_same_result(mask, image[..., 0])
        assert_same_result(transform.run((np.stack([RGB, RGB]),), Draws(key)), np.stack([image, image]))


@pytest.mark.parametrize("dtype", [np.int64, np.uint32, bool, np.float16])
@pytest.mark.parametrize("mode", Border)
def test_a_mask_that_opencv_cannot_hold_keeps_its_type(dtype, mode):
    mask = RGB[..., 0] % 2
    for transform in vision.Pad((1, 2, 3, 4), 1, mode), vision.HorizontalFlip(), vision.CenterCrop(66):
        assert_same_result(transform(mask.astype(dtype)), transform(mask).astype(dtype))


def test_padding_a_palette_image_keeps_its_colours():
    indexed = SAMPLES["pil"].quantize(16)
    padded = vision.Pad(2, padding_mode=Border.EDGE)(indexed)
    assert_same_result(padded.convert("RGB"), vision.Pad(2, padding_mode=Border.EDGE)(indexed.convert("RGB")))


@pytest.mark.parametrize(
    "transform",
    [
        vision.RandomCropWithBBox((30, 20), 2, True),
        vision.RandomResizedCropWithBBox(40, interpolation=Inter.NEAREST),
        vision.RandomHorizontalFlipWithBBox(),
        vision.RandomVerticalFlipWithBBox(),
        vision.ResizeWithBBox((48, 96), Inter.NEAREST),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_a_box_follows_its_pixels(transform):
    image = np.zeros((24, 32), np.uint8)
    image[3:10, 20:29] = 1
    for key in range(60):
        moved, boxes = transform.run((image, np.array([[20, 3, 9, 7, 5]])), Draws(key))
        expected = [[*cv2.boundingRect(moved), 5]] if moved.any() else np.empty((0, 5))
        np.testing.assert_allclose(boxes, expected, atol=1)


def test_an_image_may_have_no_boxes():
    for case in ALL_CASES:
        if case.inputs.endswith("boxes"):
            assert case.op.build(vision)(RGB, BOXES[:0])[1].shape == (0, 5)


def test_a_policys_translation_moves_the_image_by_pixels():
    moved = vision.RandAugment(fill_value=(1, 2, 3)).apply(RGB, [("TranslateX", 8.3), ("TranslateY", -5.6)])
    assert_same_result(moved[:-5, 8:], RGB[5:, :-8])
    assert (moved[:, :8] == (1, 2, 3)).all() and (moved[-5:] == (1, 2, 3)).all()


def test_the_fill_colour_is_whole():
    assert vision.RandAugment(fill_value=(1, 2, 3)).apply(RGB, [("Rotate", 30)])[0, 0].tolist() == [1, 2, 3]
    assert vision.RandomAffine((45, 45), fill_value=9)(SAMPLES["pil"]).getpixel((0, 0)) == (9, 9, 9)


def test_four_translate_values_are_honoured_on_a_pil_image():
    moved = vision.RandomAffine(0, (0.25, 0.25, 0.5, 0.5))(SAMPLES["pil_ramp"])
    assert_same_result(np.array(moved)[12:, 8:], RAMP[:12, :24])


@pytest.mark.parametrize(("name", "mean", "std"), [("rgb", MEAN, STD), ("grey1", [3], [7]), ("grey", [3], [7])])
def test_normalize_pad_keeps_each_pixels_channels_together(name, mean, std):
    normal = np.atleast_3d(vision.Normalize(mean, std)(SAMPLES[name]))
    assert_same_result(vision.NormalizePad(mean, std)(SAMPLES[name]), np.pad(normal, [(0, 0), (0, 0), (0, 1)]))


def test_float_images_get_the_colours_that_uint8_ones_do():
    np.testing.assert_allclose(vision.AdjustHue(0.2)(SAMPLES["float"]) * 255, vision.AdjustHue(0.2)(RGB), atol=5)
    lit = [vision.RandomLighting(0.2).run((image,), Draws(1))[0] for image in (RAMP, RAMP.astype(np.float32))]
    assert (lit[0] != RAMP).any()
    np.testing.assert_allclose(lit[1].clip(0, 255), lit[0], atol=0.5)


def test_what_mindspore_does_only_on_pil_images_works_on_arrays():
    for transform in vision.FiveCrop(21), vision.TenCrop(9), vision.Grayscale(3), vision.Resize(9, Inter.ANTIALIAS):
        assert_same_result(transform(RGB), tuple(map(np.array, columns(transform(SAMPLES["pil"])))))


def test_mixup_across_batches_remembers_the_last_result_and_says_so():
    mix, images, labels = vision.MixUp(4, 1.0, is_single=False), SAMPLES["batch"], SAMPLES["onehot"]
    first, second, third = (mix(images * each, labels * each) for each in (1, 0, 0))
    np.testing.assert_allclose(first[0], images)
    assert labels.sum() > second[1].sum() > third[1].sum() > 0
    np.testing.assert_allclose(second[0], images * second[1].diagonal()[:, None, None, None])
    assert mix.calls_user_code and not vision.MixUp(4, 1.0).calls_user_code


@pytest.mark.parametrize(
    "mix", [vision.MixUp(4, 1.0), vision.MixUpBatch(), vision.CutMixBatch(vision.ImageBatchFormat.NHWC)]
)
@pytest.mark.parametrize("count", [4, 3, 1])
def test_mixed_labels_give_each_images_share_also_in_a_short_batch(mix, count):
    levels = np.arange(count, dtype=np.float32)
    for key in range(10):
        images, labels = mix.run((levels[:, None, None, None] + np.zeros((9, 9, 3), "f4"), np.eye(count)), Draws(key))
        np.testing.assert_allclose(images.mean(axis=(1, 2, 3)), labels @ levels, atol=1e-5)


def test_a_box_that_only_touches_the_crop_is_dropped():
    crop = vision.RandomCropWithBBox((1, 1))
    results = [crop.run((np.array([[0, 1]], np.uint8), np.array([[1, 0, 1, 1]])), Draws(key)) for key in range(9)]
    assert {(pixel.item(), len(boxes)) for pixel, boxes in results} == {(0, 0), (1, 1)}
