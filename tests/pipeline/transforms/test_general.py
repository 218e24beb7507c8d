"""`transforms`, the containers, and the 1.x modules."""

import random

import numpy as np
import pytest

from mslaunch.pipeline import transforms, vision
from mslaunch.pipeline.engine.randomness import Draws
from support.transform_cases import MEAN, STD
from support.transform_oracle import assert_same_result
from support.transform_samples import SAMPLES

RGB, JPEG, CHW = SAMPLES["rgb"], SAMPLES["jpeg"], SAMPLES["chw"]

CONTAINERS = [
    lambda step: transforms.Compose([step]),
    lambda step: transforms.RandomApply([step], 0.9),
    lambda step: transforms.RandomChoice([step]),
    lambda step: transforms.RandomOrder([transforms.Compose([step])]),
    lambda step: vision.UniformAugment([step], 1),
    lambda step: vision.RandomSelectSubpolicy([[(step, 0.9)]]),
    lambda step: vision.BoundingBoxAugment(step, 0.9),
]


@pytest.mark.parametrize("wrap", CONTAINERS)
def test_a_container_runs_a_users_function_and_says_so(wrap):
    container = wrap(lambda image, *boxes: (image * 0, *boxes))
    results = [container.run((RGB, SAMPLES["boxes"]), Draws(key))[0] for key in range(8)]
    assert any(result[8, 8].sum() == 0 for result in results)
    assert container.calls_user_code and not wrap(vision.Invert()).calls_user_code


def test_compose_shows_the_engine_its_parts():
    resize, choice, flip = vision.Resize(8), transforms.RandomChoice([abs]), vision.RandomHorizontalFlip()
    assert transforms.Compose([resize, transforms.Compose([choice, abs]), flip]).parts() == [resize, choice, abs, flip]
    assert transforms.Compose([flip]).is_random and not transforms.Compose([resize]).is_random


def test_two_random_children_draw_independently():
    twice = transforms.Compose([vision.RandomInvert(), vision.RandomInvert()])
    assert {twice.run((np.zeros((1, 1), np.uint8),), Draws(key))[0].item() for key in range(20)} == {0, 255}


def test_smoothing_reaches_every_label():
    assert_same_result(transforms.OneHot(2, 0.5)(np.array([1, 0])), np.array([[0.25, 0.75], [0.75, 0.25]]))


def test_what_mindspore_refuses_without_need_works():
    assert transforms.PadEnd([None, 4], 9)(SAMPLES["table"]).tolist() == [[3, 1, 4, 9], [1, 5, 3, 9]]
    assert transforms.Slice(slice(None, None, -1))([1, 2, 3]).tolist() == [3, 2, 1]
    assert [each.tolist() for each in transforms.Unique()(["b", "a", "b"])] == [["b", "a"], [0, 1, 0], [2, 1]]


def test_the_old_and_new_spellings_agree():
    c, py = vision.c_transforms, vision.py_transforms
    old = transforms.c_transforms.Compose([c.Decode(True), c.Resize(20), c.Normalize(MEAN, STD), c.HWC2CHW()])
    new = transforms.Compose([vision.Decode(), vision.Resize(20), vision.Normalize(MEAN, STD), vision.HWC2CHW()])
    assert_same_result(old(JPEG), new(JPEG))

    old = transforms.py_transforms.Compose(
        [py.Decode(), py.Resize(20), py.ToTensor(), py.Normalize([0.5] * 3, [2] * 3)]
    )
    [normal] = old(JPEG)
    assert_same_result(normal, (vision.ToTensor()(vision.Resize(20)(vision.Decode(True)(JPEG))) - 0.5) / 2)


def test_the_old_modules_keep_what_was_particular_to_them():
    c, py = vision.c_transforms, vision.py_transforms
    assert_same_result(c.Decode(False)(JPEG), c.RgbToBgr()(c.Decode()(JPEG)))
    assert_same_result(py.RgbToBgr()(CHW), CHW[::-1])
    assert_same_result(c.SoftDvppDecodeResizeJpeg(9)(JPEG), vision.Resize(9)(vision.Decode()(JPEG)))
    assert c.SoftDvppDecodeRandomCropResizeJpeg(9)(JPEG).shape == (9, 9, 3)
    assert py.NormalizePad(MEAN, STD)(CHW).shape == (4, 60, 71)
    assert py.ToType(output_type=np.int32)(RGB).dtype == np.int32
    assert_same_result(transforms.py_transforms.OneHotOp(3)(np.array([1])), np.array([[0.0, 1, 0]]))
    assert transforms.py_transforms.Compose([abs])(-1) == (1,)


def test_the_old_cutout_centres_its_squares_inside_the_image():
    ones = np.ones((1, 4, 6), np.float32)
    erased = [vision.py_transforms.Cutout(3).run((ones,), Draws(key))[0] == 0 for key in range(2000)]
    assert all(1 <= each.sum() <= 4 for each in erased)
    np.testing.assert_allclose(np.mean(erased, axis=0), 4 / (5 * 7), atol=0.03)


def test_not_random_marks_the_function_itself():
    def double(value):
        return value * 2

    assert transforms.not_random(double) is double and double.random is False


@pytest.mark.parametrize(
    ("crop", "sample"),
    [(vision.RandomCrop(4), "pil"), (transforms.Compose([vision.ToPIL(), vision.RandomCrop(4)]), "rgb")],
)
def test_seeding_pythons_random_repeats_a_direct_call_on_a_pil_image(crop, sample):
    def cut(seed):
        random.seed(seed)
        result = crop(SAMPLES[sample])
        return np.array(result[0] if isinstance(result, tuple) else result).tobytes()

    assert cut(1) == cut(1) != cut(2)
