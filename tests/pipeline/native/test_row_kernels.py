"""Fusing beside a script's own code: after its functions, within one `map` with them, and in a `Compose` it calls."""

import pickle
import random

import numpy as np
import pytest
from PIL import Image

import mslaunch.pipeline as ds
from mslaunch.pipeline import config, transforms, vision
from mslaunch.pipeline.native import extension
from mslaunch.pipeline.vision import py_transforms

NORMALIZE, CHW = vision.Normalize([123.7, 116.3, 103.5], [58.4, 57.1, 57.4]), vision.HWC2CHW()
FLIP = vision.RandomHorizontalFlip()


@pytest.fixture
def compare(built, monkeypatch):
    """Checks that `work()` gives the same with fusing as without, and returns how many rows a kernel did."""
    done = []

    class Counting:
        def __getattr__(self, name):
            return getattr(built, name)

        def run(self, *arguments):
            undone = built.run(*arguments)
            done.append(len(arguments[-1]) - len(undone))
            return undone

    monkeypatch.setattr(extension, "load", Counting)

    def check(work):
        work()  # for the trials, which run kernels too
        results = []
        for fusing in False, True:
            config.set_fusing(fusing)
            config.set_seed(5)
            random.seed(5)
            done.clear()
            results.append(work())
        assert len(results[0]) == len(results[1]) > 0
        for plain, fused in zip(*results):
            assert type(fused) is type(plain)
            np.testing.assert_array_equal(np.asarray(fused), np.asarray(plain), strict=True)
        return sum(done)

    return check


def rows_of(images, *maps, batch=None):
    data = ds.GeneratorDataset(lambda: ((image,) for image in images), ["image"], shuffle=False)
    for operations in maps:
        data = data.map(operations, "image")
    data = data.batch(batch) if batch else data
    return [row[0] for row in data.create_tuple_iterator(num_epochs=1, output_numpy=True)]


def darker(image):
    return np.asarray(image) // 2


def test_the_tail_learns_its_size_from_the_rows_and_follows_a_change(compare, photo):
    images = [photo[:40, :50]] * 40 + [photo[:33, :64]] * 40
    tail = [vision.RandomColorAdjust(0.4, 0.4, 0.4), NORMALIZE, CHW]
    assert compare(lambda: rows_of(images, darker, tail, batch=4)) == 80


@pytest.mark.parametrize("first", [vision.Resize(30), vision.Pad((1, 2, 3, 4)), FLIP])
def test_rows_of_many_sizes_and_kinds_each_get_their_own_result(compare, photo, first):
    images = [photo[:side, : 90 - side] for side in range(20, 70, 5)]
    others = [photo[..., 0], photo[..., :1], photo.astype(np.float32), np.stack([photo, photo])]
    assert compare(lambda: rows_of(images + others, [first, vision.ToTensor()])) == len(images)


def test_the_runs_on_both_sides_of_a_function_fuse(compare, jpegs):
    files = [np.frombuffer(data, np.uint8) for data in jpegs.values()]
    chain = [vision.RandomCropDecodeResize(48), FLIP, darker, NORMALIZE, CHW, vision.RandomErasing(value="random")]
    assert compare(lambda: rows_of(files, chain)) == 2 * len(files)


@pytest.mark.parametrize("resize", [vision.Resize, py_transforms.Resize])
def test_a_functions_pil_image_is_resized_by_the_library_that_mindspore_would_use(compare, photo, resize):
    assert compare(lambda: rows_of([photo] * 3, [Image.fromarray, resize((70, 80)), vision.ToTensor()])) == 3


def test_a_pil_image_becomes_an_array_between_two_maps(compare, photo):
    assert compare(lambda: rows_of([photo] * 3, [vision.ToPIL(), FLIP], [vision.Resize((70, 80)), CHW])) == 3


@pytest.mark.parametrize(
    ("steps", "runs"),
    [
        ([vision.ToPIL(), FLIP, vision.CenterCrop(150), vision.Resize([64, 64]), vision.ToTensor()], 1),
        ([vision.RandomCrop(150), vision.HorizontalFlip(), FLIP, darker, vision.RandomResizedCrop(32), CHW], 2),
        ([vision.RandomCrop(150), FLIP, vision.ToTensor(), vision.RandomErasing()], 1),
        ([vision.RandomCrop(150), vision.RandomCrop(180, pad_if_needed=True), vision.RandomRotation(9)], 0),
    ],
)
@pytest.mark.parametrize("convert", [np.asarray, Image.fromarray])
def test_a_compose_that_a_script_calls_draws_and_computes_the_same(compare, photo, steps, runs, convert):
    compose = transforms.Compose(steps)

    def work():
        results = [each(convert(photo)) for each in [compose] * 8 + [pickle.loads(pickle.dumps(compose))]]
        return [result[0] if isinstance(result, tuple) else result for result in results]

    assert compare(work) == 9 * runs


def test_a_compose_follows_a_change_of_its_list_and_leaves_other_modes_to_pillow(compare, photo):
    def work():
        steps = [vision.Resize((80, 90)), vision.ToTensor()]
        compose, picture = transforms.Compose(steps), Image.fromarray(photo)
        results = [compose(each)[0] for each in (picture, picture, picture.convert("L"), picture.convert("YCbCr"))]
        steps[0] = vision.CenterCrop(5)
        return [*results, compose(picture)[0]]

    assert compare(work) == 2
