"""What MindSpore's 1.x tutorials teach beginners to write, in their spellings."""

import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mslaunch.pipeline as ds
from loaders.miniatures import write
from loaders.miniatures.pixels import cifar10
from mslaunch.backports import strict_zip
from mslaunch.pipeline.transforms import c_transforms, py_transforms
from mslaunch.pipeline.vision import c_transforms as c_vision
from mslaunch.pipeline.vision import py_transforms as py_vision
from support.rows import firsts, rows

MEAN, STD = np.array([0.5, 0.4, 0.3]), np.array([0.2, 0.25, 0.3])
PAIRS = [([0, 1], [10]), ([2, 3], [11]), ([4, 5], [12]), ([6, 7], [13]), ([8, 9], [14])]


@pytest.fixture
def cifar(tmp_path):
    """Twelve training images."""
    return f"{write(tmp_path, cifar10(6))}/"


@pytest.fixture
def pairs():
    return ds.NumpySlicesDataset(tuple(map(np.array, strict_zip(*PAIRS))), ["pair", "tag"], shuffle=False)


def looped(dataset):
    return [tuple(value.asnumpy().tolist() for value in row) for row in dataset]


def test_a_dict_iterator_gives_every_image_with_its_label(cifar):
    found = list(ds.Cifar10Dataset(cifar).create_dict_iterator())

    assert len(found) == 18
    assert {(tuple(row["image"].shape), tuple(row["label"].shape)) for row in found} == {((32, 32, 3), ())}


def test_a_plain_class_samples_a_source_of_pil_images(photo_files):
    class Pictures:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return Image.open(photo_files[index]).convert("RGB"), index

    class Backwards:
        def __iter__(self):
            return iter([2, 1, 0])

    found = rows(ds.GeneratorDataset(Pictures(), column_names=["image", "label"], sampler=Backwards()))

    np.testing.assert_equal(found, [[np.array(Pictures()[index][0]), index] for index in (2, 1, 0)])


def opencv_chain():
    steps = [c_vision.RandomCrop((32, 32), (4, 4, 4, 4)), c_vision.RandomHorizontalFlip(), c_vision.Rescale(1 / 255, 0)]
    return c_transforms.Compose([*steps, c_vision.Normalize(tuple(MEAN), tuple(STD)), c_vision.HWC2CHW()])


def pillow_chain():
    steps = [py_vision.ToPIL(), py_vision.RandomCrop((32, 32), (4, 4, 4, 4)), py_vision.RandomHorizontalFlip()]
    return py_transforms.Compose([*steps, py_vision.ToTensor(), py_vision.Normalize(tuple(MEAN), tuple(STD))])


@pytest.mark.parametrize("chain", [opencv_chain, pillow_chain])
def test_each_augmented_image_is_a_shifted_and_perhaps_mirrored_original(cifar, chain):
    def loaded():
        return ds.Cifar10Dataset(cifar, shuffle=False, usage="train")

    for (original, _), (result, _) in strict_zip(rows(loaded()), rows(loaded().map(chain(), "image"))):
        pixels = np.rint((result.transpose(1, 2, 0) * STD + MEAN) * 255)
        padded = np.pad(original, [(4, 4), (4, 4), (0, 0)])
        crops = [padded[top : top + 32, left : left + 32] for top in range(9) for left in range(9)]
        assert any(np.array_equal(pixels, crop[:, ::step]) for crop in crops for step in (1, -1))


def test_a_users_class_joins_a_chain_of_python_transforms(cifar):
    class Dim:
        def __call__(self, image):
            return image * random.uniform(0.25, 0.5)

    plain = ds.Cifar10Dataset(cifar, shuffle=False, usage="test")
    dimmed = ds.Cifar10Dataset(cifar, shuffle=False, usage="test")
    dimmed = dimmed.map(operations=py_transforms.Compose([py_vision.ToTensor(), Dim()]), input_columns="image")
    factors = [255 * new.sum() / old.sum() for (old, _), (new, _) in strict_zip(rows(plain), rows(dimmed))]

    assert len(set(factors)) == 6
    assert all(0.249 < factor < 0.501 for factor in factors)


def test_shuffle_map_batch_and_repeat_in_the_recommended_order(cifar):
    data = ds.Cifar10Dataset(cifar, shuffle=True, usage="train").shuffle(buffer_size=10_000)
    data = data.map(input_columns="image", operations=opencv_chain())
    data = data.batch(batch_size=5, drop_remainder=True, num_parallel_workers=4).repeat(count=2)

    assert [image.shape for image, _ in rows(data)] == [(5, 3, 32, 32)] * 4


def test_two_image_folders_zip_once_their_columns_differ(folder):
    left, right = (ds.ImageFolderDatasetV2(folder, shuffle=False) for _ in range(2))
    with pytest.raises(ValueError, match="image"):
        ds.zip((left, right))

    both = ds.zip((left, right.rename(["image", "label"], ["image2", "label2"]).take(3)))

    files = sorted(Path(folder).rglob("*.jpg"))[:3]
    assert [(row[0].tobytes(), row[2].tobytes()) for row in rows(both)] == [(file.read_bytes(),) * 2 for file in files]


def test_a_small_shuffle_buffer_keeps_rows_whole_and_brings_none_forward_by_more_than_its_size(pairs):
    orders = [[PAIRS.index(row) for row in looped(pairs.shuffle(buffer_size=2))] for _ in range(20)]

    assert all(sorted(order) == list(range(5)) for order in orders)
    assert all(index <= position + 1 for order in orders for position, index in enumerate(order))
    assert len(set(map(tuple, orders))) > 1


def test_map_batch_repeat_and_concat_on_a_loop_over_the_dataset(pairs):
    assert looped(pairs) == PAIRS
    assert looped(pairs.map(operations=lambda tag: tag * tag, input_columns=["tag"])) == [
        (pair, [tag**2]) for pair, (tag,) in PAIRS
    ]
    assert firsts(pairs.batch(batch_size=2)) == [[[0, 1], [2, 3]], [[4, 5], [6, 7]], [[8, 9]]]
    assert looped(pairs.repeat(2)) == looped(pairs.concat(pairs)) == PAIRS * 2
