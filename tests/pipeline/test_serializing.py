import json
from importlib import import_module

import numpy as np
import pytest

import mslaunch.pipeline as ds
from support.rows import MEAN, STD, augmented, numbers, rows

# Source text, so that one line builds MindSpore's and ours.
OPERATIONS = (
    """
Decode(); Decode(True); Resize(5); Resize((5, 6), Inter.BICUBIC); CenterCrop(4); HWC2CHW(); ToTensor(); ToPIL()
RandomCropDecodeResize(224, (0.08, 1.0), (0.75, 1.333)); RandomHorizontalFlip(0.3); RandomResizedCrop(8); CutOut(3)
Normalize([1.5, 2, 3], [0.1, 2, 3]); Rescale(1 / 255, 0.0); RandomColorAdjust(0.4, 0.4, 0.4, 0.1); RandomCrop(32, 4)
Pad((1, 2), 3, Border.REFLECT); PadToSize(9); RandomRotation(10); Rotate(3.0); GaussianBlur(3); Crop((0, 1), 2)
Invert(); RandomAffine(5, (0.1, 0.2), shear=3); Affine(1.0, (0.0, 0.0), 1.0, (0.0, 0.0)); AutoContrast()
RandomPosterize(4); RandomSolarize(); Solarize(9); Posterize(3); RandomErasing(); AutoAugment(AutoAugmentPolicy.SVHN)
RandAugment(); MixUpBatch(); CutMixBatch(ImageBatchFormat.NCHW); ConvertColor(ConvertMode.COLOR_RGB2GRAY)
AdjustHue(0.1); Erase(1, 1, 2, 2); Grayscale(3); UniformAugment([Invert(), Equalize()]); RandomResize(3)
ResizeWithBBox(4); ResizedCrop(1, 1, 2, 2, 3); RandomSharpness(); TypeCast(np.int32); OneHot(10)
Compose([Decode(), Resize(3)]); RandomApply([Resize(3)]); RandomChoice([Resize(3)]); Fill(1); Duplicate()
PadEnd([3], 0); Mask(Relational.GT, 1)
""".strip()
    .replace("\n", "; ")
    .split("; ")
)


def with_operation(api, folder, text):
    names = vars(import_module(f"{api.__name__}.transforms")) | vars(import_module(f"{api.__name__}.vision"))
    return api.ImageFolderDataset(folder).map(eval(text, {**names, "np": np}), "image")


def read_by_mindspore(ms, dataset):
    """It cannot read every operation that it writes."""
    try:
        return [each["tensor_op_name"] for each in ms.dataset.deserialize(dataset.to_json()).to_json()["operations"]]
    except RuntimeError as error:
        assert "unsupported operation" in str(error)
        return None


@pytest.mark.parametrize("text", OPERATIONS)
def test_an_operation_is_written_as_mindspore_writes_it_and_each_side_reads_the_other(ms, folder, text):
    ours, theirs = (with_operation(api, folder, text).to_json() for api in (ds, ms.dataset))
    for tree in (ours, theirs):
        if "python_module" in tree["operations"][0]:  # these are an object's attributes, some of them internal
            tree["operations"][0]["tensor_op_params"].pop("device_target", None)
            tree["operations"][0]["tensor_op_params"].pop("random", None)

    assert ours["operations"] == theirs["operations"]
    read_by_us = ds.deserialize(with_operation(ms.dataset, folder, text).to_json())
    assert read_by_us.to_json()["operations"] == with_operation(ds, folder, text).to_json()["operations"]
    assert read_by_mindspore(ms, with_operation(ds, folder, text)) == read_by_mindspore(
        ms, with_operation(ms.dataset, folder, text)
    )


def evaluation(api, folder):
    vision = import_module(f"{api.__name__}.vision")
    sampler = api.DistributedSampler(2, 1, shuffle=False)
    sampler.add_child(api.SubsetSampler([9, 3, 4, 12, 0, 7]))
    data = api.ImageFolderDataset(folder, sampler=sampler)
    data = data + api.ImageFolderDataset(folder, shuffle=False, extensions=[".jpg"]).skip(2).take(3)
    data = data.map(
        [vision.Decode(), vision.Resize(16), vision.CenterCrop(12), vision.Normalize(MEAN, STD)], "image", "x"
    )
    labels = api.ImageFolderDataset(folder, shuffle=False).project("label").rename("label", "other")
    return data.zip(labels).batch(2, drop_remainder=True).repeat(2)


def test_a_pipeline_crosses_to_mindspore_and_back_with_the_same_rows(ms, folder, tmp_path):
    ds.config.set_num_parallel_workers(1)  # MindSpore refuses more than there are CPUs
    expected = rows(evaluation(ms.dataset, folder))
    for writer, reader in (ds, ms.dataset), (ms.dataset, ds):
        writer.serialize(evaluation(writer, folder), str(tmp_path / "saved.json"))
        np.testing.assert_equal(rows(reader.deserialize(json_filepath=str(tmp_path / "saved.json"))), expected)


def test_the_imagenet_chain_is_written_exactly_as_mindspore_writes_it(ms, folder):
    def tree(api):
        vision = import_module(f"{api.__name__}.vision")
        chain = [
            vision.RandomCropDecodeResize(224),
            vision.RandomHorizontalFlip(),
            vision.Normalize(MEAN, STD),
            vision.HWC2CHW(),
        ]
        return api.ImageFolderDataset(folder, shuffle=True).map(chain, ["image"]).shuffle(4).batch(16, True).to_json()

    ds.config.set_num_parallel_workers(min(ms.dataset.config.get_num_parallel_workers(), 4))
    assert json.dumps(tree(ds)).replace('workers": 4', 'workers": 8') == json.dumps(tree(ms.dataset)).replace(
        'workers": 4', 'workers": 8'
    )


def test_to_json_returns_and_writes_a_tree_that_compare_and_show_agree_on(folder, tmp_path, capsys):
    data = augmented(folder)
    tree = data.to_json(filename=str(tmp_path / "info.json"))
    ds.show(data)

    assert tree == json.loads((tmp_path / "info.json").read_text()) == json.loads(capsys.readouterr().out)
    assert ds.compare(data, ds.deserialize(tree))
    assert not ds.compare(data, augmented(folder, batch=4))


def test_a_split_survives(folder):
    part = ds.ImageFolderDataset(folder).split([0.25, 0.75])[0]
    np.testing.assert_equal(rows(ds.deserialize(part.to_json())), rows(part))


LOSSY = {
    "GeneratorDataset": lambda data: numbers(),
    "only the name of the function": lambda data: data.map(lambda image: image),
    "its padding": lambda data: data.padded_batch(2, pad_info={}),
    "its function": lambda data: data.batch(2, per_batch_map=lambda a, b, info: (a, b)),
    "Filter": lambda data: data.filter(lambda a, b: True),
    "FixedOrder": lambda data: data.take(4).split([2, 2])[0],
}


@pytest.mark.parametrize("message", LOSSY)
def test_what_json_cannot_hold_is_refused_and_not_dropped(folder, message):
    tree = LOSSY[message](ds.ImageFolderDataset(folder)).to_json()
    with pytest.raises(RuntimeError, match=message):
        ds.deserialize(tree)
