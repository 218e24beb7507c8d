"""A generator may write to the arrays that it has given."""

import numpy as np
import pytest

import mslaunch.pipeline as ds
from mslaunch.backports import strict_zip
from mslaunch.pipeline import vision
from mslaunch.pipeline.errors import PipelineWarning

LARGE, SMALL = (250, 200, 3), (60, 50, 3)
TRANSFORMS = [vision.CutOut(20, 2), vision.RandomVerticalFlip(), vision.Pad(2), vision.HWC2CHW(), vision.ToTensor()]


def scribbling(shapes, dtype=np.uint8):
    """Rows of (label, image, the same image), all in one piece of memory."""

    def generate():
        memory, label = np.zeros(LARGE, dtype), np.zeros(1, int)
        for number, shape in enumerate(shapes):
            image = memory.ravel()[: np.prod(shape)].reshape(shape)
            image[...], label[...] = np.random.default_rng(number).integers(0, 256, shape), number
            yield label, image, image
        memory[...] = label[...] = 0

    return ds.GeneratorDataset(generate, ["label", "image", "twin"])


def iterate(dataset):
    return dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)


def assert_same_rows(found, expected):
    for row, wanted in strict_zip(found, expected):
        for value, wanted_value in strict_zip(row, wanted):
            np.testing.assert_array_equal(value, wanted_value, strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda transform: type(transform).__name__)
def test_rows_are_those_of_the_plain_transform_also_after_resuming(transform, dtype):
    ds.config.set_seed(4)
    shapes = [LARGE, LARGE, SMALL] * 4
    dataset = scribbling(shapes, dtype).map(transform, "image").map(vision.RandomHorizontalFlip(), "twin")
    found, stopped = list(iterate(dataset)), iterate(dataset)
    for _ in range(4):
        next(stopped)
    resumed = iterate(dataset)
    resumed.load_state_dict(stopped.state_dict())
    rest = list(resumed)
    ds.config.set_fusing(False)
    expected = list(iterate(dataset))
    assert [row[0].item() for row in expected] == list(range(12))
    assert_same_rows(found, expected)
    assert_same_rows(rest, expected[4:])


@pytest.mark.parametrize(
    ("transform", "second"),
    [
        (vision.RandomVerticalFlip(), "mask"),
        (vision.RandomVerticalFlipWithBBox(), "boxes"),
        (vision.BoundingBoxAugment(vision.Invert(), 0.5), "boxes"),
    ],
)
def test_several_columns_are_transformed_together(transform, second):
    def generate():
        image, boxes = np.zeros(LARGE, np.uint8), np.zeros((2, 4), np.float32)
        for number in range(8):
            image[...], boxes[...] = np.random.default_rng(number).integers(0, 256, LARGE), 10 + number
            yield boxes, image[..., 0], image

    ds.config.set_seed(4)
    dataset = ds.GeneratorDataset(generate, ["boxes", "mask", "image"]).map(transform, ["image", second])
    found = list(iterate(dataset))
    ds.config.set_fusing(False)
    assert_same_rows(found, list(iterate(dataset)))


def test_a_large_row_that_fails_is_named_or_skipped_as_any_other():
    dataset = scribbling([LARGE, (50, 1000, 3), LARGE]).map(vision.CutOut(60), "image")
    with pytest.raises(ValueError, match=r"(?s)does not fit.*row 1 of GeneratorDataset"):
        list(iterate(dataset))
    ds.config.set_error_samples_mode(ds.config.ErrorSamplesMode.SKIP)
    with pytest.warns(PipelineWarning, match="Left out a row"):
        assert [row[0].item() for row in iterate(dataset)] == [0, 2]


def test_a_generator_object_gives_its_unchanged_rows_again():
    images = np.random.default_rng(0).integers(0, 256, (3, *LARGE), np.uint8)
    dataset = ds.GeneratorDataset((image for image in images), ["image"]).map(vision.RandomInvert(0))
    for _ in range(2):
        found = [row[0] for row in iterate(dataset)]
        np.testing.assert_array_equal(found, images)
        for image in found:
            image[...] = 0
