"""What `check --compare` puts down to chance, and what it does not. Both samples come from our engine here."""

import numpy as np
import pytest

import mslaunch.pipeline as ds
from mslaunch.launcher.compare.differences import find_differences
from mslaunch.launcher.compare.sampling import take_sample
from mslaunch.pipeline.base.settings import settings

LABELS = np.arange(40) % 4
# Each class has its own colour, and each image is brighter on the right.
COLOURS = np.array([[120, 20, 0], [60, 90, 10], [100, 100, 20], [30, 10, 10]])
NOISE = np.random.default_rng(0).integers(0, 40, (40, 8, 8, 3))
IMAGES = (COLOURS[LABELS][:, None, None] + NOISE + np.arange(8)[:, None] * 10).astype(np.float32)


@pytest.fixture(autouse=True)
def seed_is_put_back(monkeypatch):
    monkeypatch.setattr(settings, "seed", settings.seed)


def pipeline(images=IMAGES, labels=LABELS, augment=False, batch=8):
    data = ds.NumpySlicesDataset({"image": images, "label": labels}, shuffle=True)
    if augment:
        data = data.map(lambda image: image * np.float32(np.random.uniform(0.8, 1.2)), "image")
    return data.batch(batch)


def differences(first, second, seed=0):
    samples = take_sample(first, "mslaunch", "", seed), take_sample(second, "mslaunch", "", seed + 100)
    return {(found.column, found.aspect) for found in find_differences(*samples)}


def mixed(images, labels, info):
    share = np.float32(np.random.rand())
    return list(share * np.array(images) + (1 - share) * np.array(images[::-1])), labels


def unbatched(**options):
    return ds.NumpySlicesDataset({"image": IMAGES, "label": LABELS}, **options)


CHANCE = {
    "shuffle": pipeline,
    "augmentation": lambda: pipeline(augment=True),
    "a dropped remainder": lambda: unbatched().batch(13, drop_remainder=True),
    "a shard": lambda: unbatched(num_shards=4, shard_id=0, shuffle=True).batch(4),
    "whole batches mixed": lambda: unbatched().batch(20, per_batch_map=mixed, input_columns=["image", "label"]),
    "a weak shuffle": lambda: unbatched(shuffle=False).shuffle(8).take(8).batch(4),
    "a random size": lambda: unbatched().map(lambda image: image[: np.random.randint(2, 9)], "image").batch(1),
}


@pytest.mark.parametrize("kind", CHANCE)
def test_chance_raises_no_alarm(kind):
    assert differences(CHANCE[kind](), CHANCE[kind]()) == set()


@pytest.mark.slow
@pytest.mark.parametrize("augment", [False, True])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"labels": np.array([1, 0, 2, 3])[LABELS]}, ("label", "values")),
        ({"labels": LABELS + 1}, ("label", "values")),
        ({"labels": LABELS.astype(np.int32)}, ("label", "type")),
        ({"labels": LABELS[:, None]}, ("label", "shape")),
        ({"images": IMAGES / 255}, ("image", "values")),
        ({"images": IMAGES * 2}, ("image", "values")),
        ({"images": IMAGES[..., ::-1]}, ("image", "values")),
        ({"images": IMAGES[:, :, ::-1]}, ("image", "values")),
        ({"images": IMAGES[:32], "labels": LABELS[:32]}, ("", "batches an epoch")),
    ],
    ids=["swap", "offset", "type", "shape", "scale", "double", "channels", "mirror", "lost rows"],
)
def test_a_real_change_is_caught_through_shuffling(change, expected, augment):
    assert expected in differences(pipeline(augment=augment), pipeline(augment=augment, **change))


def test_one_wrong_label_is_caught_where_rows_are_not_random():
    labels = LABELS.copy()
    labels[5] = 0
    assert differences(pipeline(), pipeline(labels=labels)) == {("label", "values")}


def test_rounding_is_no_difference():
    assert differences(pipeline(), pipeline(IMAGES + (NOISE > 35).astype(np.float32))) == set()


def test_class_tables_and_column_orders_are_compared(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.jpg").write_bytes(name.encode())
    usual = ds.ImageFolderDataset(tmp_path)
    assert ("", "label mapping") in differences(usual, ds.ImageFolderDataset(tmp_path, class_indexing={"a": 1, "b": 0}))
    assert differences(usual, usual.project(["label", "image"])) == {("", "columns")}


def test_text_and_the_arrays_in_a_dict_are_compared():
    def rows(word):
        return ds.GeneratorDataset([({"word": word, "id": at},) for at in range(4)], ["facts"]).batch(2)

    assert differences(rows("cat"), rows("cat")) == set()
    assert any(column.startswith("facts.word") for column, _ in differences(rows("cat"), rows("dog")))
