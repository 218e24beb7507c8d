"""With a seed, two columns draw alike where they do in MindSpore, and apart where they draw apart there."""

import json
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest

import mslaunch.pipeline as ds
from mslaunch.pipeline import transforms, vision
from support.rows import iterator, rows

IMAGE = np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)
ROWS = 24


def noise(image):
    return np.random.rand(2)


class Pipelines:
    """Each method gives the columns `a` and `b`, which were equal before their transforms."""

    def __init__(self, api=ds):
        self.api, self.vision, self.transforms = api, api.vision, api.transforms

    def images(self, *names, count=ROWS, image=IMAGE, **options):
        return self.api.NumpySlicesDataset({n: np.stack([image] * count) for n in names}, shuffle=False, **options)

    def crop(self):
        return self.vision.RandomCrop(4)

    def flip(self):
        return self.vision.RandomHorizontalFlip()

    def colour(self, amount=0.5):
        return self.vision.RandomColorAdjust(amount)

    def no_change(self):
        return self.vision.RandomInvert(0.0)

    def twice(self, first, second=None, **options):
        return self.images("a", "b").map(first(), "a", **options).map((second or first)(), "b", **options)

    def with_cropped_b(self, side):
        return side.zip(self.images("b").map(self.crop()))

    def two_maps(self):
        return self.twice(self.crop)

    def colours(self):
        return self.twice(self.colour)

    def other_steps_in_other_order(self):
        return self.twice(lambda: [self.no_change(), self.flip(), self.crop()], lambda: [self.flip(), self.crop()])

    def renamed(self):
        return self.images("x", "b").map(self.crop(), "x").rename("x", "a").map(self.crop(), "b")

    def names_swapped(self):
        data = self.images("a", "b").map(self.crop(), "a").rename(["a", "b"], ["x", "y"])
        return data.rename(["x", "y"], ["b", "a"]).map(self.crop(), "a")

    def containers(self):
        apply = self.transforms.RandomApply
        return self.twice(lambda: apply([self.no_change(), self.crop()]), lambda: apply([self.crop()]))

    def decoded_crop(self):
        files = self.images("a", "b", image=cv2.imencode(".png", IMAGE)[1].ravel())
        files = files.map(self.vision.RandomCropDecodeResize(6), "a")
        return files.map([self.vision.Decode(), self.vision.RandomResizedCrop(6)], "b")

    def zipped(self):
        return self.with_cropped_b(self.images("a").map(self.crop()))

    def zipped_generator_and_function(self):
        generated = self.api.GeneratorDataset(lambda: ((IMAGE,) for _ in range(ROWS)), ["a"])
        return self.with_cropped_b(generated.map(self.crop()).map(lambda image: image))

    def zipped_after_skip(self):
        return self.with_cropped_b(self.images("a", count=ROWS + 1).map(self.no_change()).skip(1).map(self.crop()))

    def zipped_after_concat(self):
        return self.with_cropped_b((self.images("a", count=9) + self.images("a", count=ROWS - 9)).map(self.crop()))

    def zipped_and_repeated_once(self):
        return self.with_cropped_b(self.images("a").map(self.crop()).repeat(1))

    def zipped_batches(self):
        return self.images("a").map(self.crop()).batch(2).zip(self.images("b").map(self.crop()).batch(2))

    def before_and_after_zip(self):
        return self.with_cropped_b(self.images("a")).map(self.crop(), "a")

    def functions_in_processes(self):
        return self.twice(lambda: noise, num_parallel_workers=2, python_multiprocessing=True)

    def functions(self):
        return self.twice(lambda: noise, num_parallel_workers=1)

    def pillow(self):
        return self.twice(lambda: [self.vision.ToPIL(), self.crop(), self.vision.ToTensor()])

    def erasing(self):
        return self.twice(lambda: [self.vision.ToTensor(), self.vision.RandomErasing(1.0)])


ALIKE = [
    *("two_maps", "colours", "other_steps_in_other_order", "renamed", "names_swapped", "containers", "decoded_crop"),
    *("zipped", "zipped_generator_and_function", "zipped_after_skip", "zipped_after_concat"),
    *("zipped_and_repeated_once", "zipped_batches", "before_and_after_zip", "functions_in_processes"),
]
APART = ["functions", "pillow", "erasing"]


def check(api, name):
    epochs = getattr(Pipelines(api), name)().create_dict_iterator(num_epochs=2, output_numpy=True)
    pairs = [(row["a"].tobytes(), row["b"].tobytes()) for _ in range(2) for row in epochs]
    equal = np.mean([a == b for a, b in pairs])
    assert equal == 1 if name in ALIKE else equal < 0.3
    assert len(set(pairs)) > len(pairs) / 4


@pytest.mark.filterwarnings("error::mslaunch.pipeline.PipelineWarning")
@pytest.mark.parametrize("name", ALIKE + APART)
def test_seeded_columns_draw_alike_or_apart(name):
    ds.config.set_seed(3)
    check(ds, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ALIKE + APART)
def test_mindspore_does_the_same(ms, name):
    seed = ms.dataset.config.get_seed()
    ms.dataset.config.set_seed(3)
    try:
        check(ms.dataset, name)
    finally:
        ms.dataset.config.set_seed(seed)


@pytest.mark.parametrize("name", ["two_maps", "zipped"])
def test_without_a_seed_they_draw_apart(name):
    assert any((a != b).any() for a, b in rows(getattr(Pipelines(), name)()))


@pytest.mark.parametrize(
    "moving",
    [
        vision.RandomResizedCrop(8),
        vision.RandomRotation(30),
        vision.RandomAffine(20),
        transforms.RandomApply([vision.RandomHorizontalFlip(), vision.RandomVerticalFlip()]),
        vision.RandomPerspective(),
    ],
)
def test_a_mask_follows_its_image_in_one_map_and_in_several_seeded_ones(moving):
    pairs = Pipelines().images("a", "b")
    ds.config.set_seed(1)
    apart = pairs.map([vision.Invert(), moving, vision.Invert(), moving], "a").map(np.copy, "b")
    apart = apart.map([vision.Invert(), moving], "b").map([vision.Invert(), moving], "b")

    for data in pairs.map(moving, ["a", "b"]), apart:
        [(images, masks)] = rows(data.batch(ROWS))
        assert (images == masks).all() and (images != images[0]).any()
    [(images, views)] = rows(pairs.map(moving, "a").map(lambda view: moving(view), "b").batch(ROWS))
    assert (images != views).any()


def test_draws_that_pair_no_columns_stay_independent():
    ds.config.set_seed(1)
    make = Pipelines()

    def results(data):
        return [row[0].tobytes() for row in rows(data)]

    def zipped(**shard):
        return make.images("a", **shard).map(make.colour()).zip(make.images("b", **shard).map(make.colour()))

    assert len(set(results(make.images("a").map([make.flip(), vision.RandomVerticalFlip()])))) == 4
    assert len(set(results(make.images("a").map(make.flip()).map(make.flip())))) == 2
    assert len(set(results(make.images("a").map(make.colour()) + make.images("a").map(make.colour())))) > 1.5 * ROWS
    assert len(set(results(zipped() + zipped()))) > 1.5 * ROWS
    assert len(set(results(zipped().repeat(2)))) > 1.5 * ROWS
    assert results(zipped(num_shards=2, shard_id=1)) == results(zipped())[1::2]


def test_a_state_keeps_a_zip_aligned_where_no_seed_is_set_any_more(monkeypatch):
    ds.config.set_seed(1)
    first = iterator(Pipelines().zipped_after_skip())
    next(first)
    monkeypatch.setattr("mslaunch.pipeline.base.settings.settings.seed", None)
    again = iterator(Pipelines().zipped_after_skip())
    again.load_state_dict(first.state_dict())

    np.testing.assert_equal(list(again), list(first))


def checksums(epochs):
    """Of the rest of this epoch, and of the next."""
    return [zlib.crc32(b"".join(value.tobytes() for row in epochs for value in row)) for _ in range(2)]


STORED = json.loads(Path(__file__).with_name("states_v1_augmented.json").read_text())


@pytest.mark.parametrize("name", STORED)
def test_a_state_of_version_1_goes_on_with_the_augmentation_that_it_had(name):
    ds.config.set_seed(3)
    first, second = (iterator(getattr(Pipelines(), name)()) for _ in range(2))
    first.load_state_dict(STORED[name]["state"])
    second.load_state_dict(first.state_dict())

    assert checksums(first) == checksums(second) == STORED[name]["checksums"]
