"""Images without objects are rows, all parts number the classes alike, and what is absent is an error."""

import json
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import mslaunch.pipeline as ds
from loaders.cases import COCO_FILES, ONE_FOR_EACH_LOADER, rows_of
from loaders.miniatures import lines, picture, pixels, scenes, write
from mslaunch.backports import strict_zip
from mslaunch.pipeline import vision

CASES = {case.loader.removesuffix("Dataset"): case for case in ONE_FOR_EACH_LOADER}
STATES = json.loads(Path(__file__).with_name("detection_states_v1.json").read_text())


def column(dataset, name):
    return [row[name].tolist() for row in rows_of(dataset)]


def write_voc(folder, **parts):
    """Each part is a list of images, and each image a list of its objects' classes."""
    for part, images in parts.items():
        stems = [f"{part}{number}" for number in range(len(images))]
        write(folder, [lines(f"ImageSets/Main/{part}.txt", stems)])
        for stem, names in strict_zip(stems, images):
            xml = f"<annotation>{''.join(scenes.voc_object(name, 0) for name in names)}</annotation>"
            write(folder, [(f"Annotations/{stem}.xml", xml), picture(f"JPEGImages/{stem}.jpg", size=(100, 50))])
    return folder


def test_a_voc_image_without_objects_is_a_row_with_no_boxes(tmp_path):
    write_voc(tmp_path, train=[[], ["cat"], ["dog"]])
    empty, cat, _ = rows_of(ds.VOCDataset(tmp_path, "Detection", shuffle=False))
    assert cat["bbox"].tolist() == [[0, 7, 40, 83]]
    for name in ("bbox", "label", "difficult", "truncate"):
        assert (empty[name].shape, empty[name].dtype) == ((0, cat[name].shape[1]), cat[name].dtype)

    dogs = {"task": "Detection", "class_indexing": {"dog": 5}, "shuffle": False}
    assert column(ds.VOCDataset(tmp_path, **dogs), "label") == [[], [], [[5]]]
    assert column(ds.VOCDataset(tmp_path, **dogs, keep_empty=False), "label") == [[[5]]]
    with pytest.raises(ds.DataError, match="class_indexing names none of them"):
        ds.VOCDataset(tmp_path, "Detection", class_indexing={"Dog": 5})


def test_all_parts_of_voc_number_the_classes_alike(tmp_path):
    write_voc(tmp_path, train=[["cat", "dog"]], val=[["dog", "bee"]], test=[["ant", "bee", "dog"]])
    labels = [column(ds.VOCDataset(tmp_path, "Detection", part), "label") for part in ("train", "val", "test")]
    assert labels == [[[[0], [1]]], [[[1], [2]]], [[[3], [2], [1]]]]


@pytest.mark.parametrize("task", COCO_FILES)
def test_a_coco_image_without_annotations_is_a_row_with_none(miniature, task):
    folder = miniature(scenes.coco)
    paths = folder / "val2017", folder / f"annotations/{COCO_FILES[task]}_val2017.json"
    first, empty, *rest = rows_of(ds.CocoDataset(*paths, task, shuffle=False))
    assert empty.pop("image").tobytes() == (folder / "val2017/000000000009.jpg").read_bytes()
    for name, value in empty.items():
        width = 0 if name == "segmentation" else first[name].shape[1]
        assert (value.shape, value.dtype.kind) == ((0, width), first[name].dtype.kind)
    np.testing.assert_equal([first, *rest], rows_of(ds.CocoDataset(*paths, task, shuffle=False, keep_empty=False)))


def test_a_coco_image_that_is_listed_twice_is_one_row_and_a_shared_id_is_refused(tmp_path):
    def opened(*names):
        images = [{"id": 1, "file_name": name} for name in names]
        whole = {"images": images, "annotations": [{"image_id": 1, "caption": "a"}]}
        write(tmp_path, [picture("a.jpg"), ("a.json", json.dumps(whole))])
        return ds.CocoDataset(tmp_path, tmp_path / "a.json", "Captioning")

    assert column(opened("a.jpg", "a.jpg"), "captions") == [[["a"]]]
    with pytest.raises(ds.DataError, match=r"1 for a\.jpg and b\.jpg"):
        opened("a.jpg", "b.jpg")


def test_wider_face_has_no_box_without_a_face_and_each_flag_under_its_name(tmp_path):
    listed = ["a/1.jpg", 0, "0 " * 10, "a/2.jpg", 1, "1 2 3 4 5 6 7 8 9 10"]
    write(tmp_path, [lines("wider_face_split/wider_face_val_bbx_gt.txt", listed)])
    write(tmp_path, [picture(f"WIDER_val/images/a/{number}.jpg") for number in (1, 2)])
    empty, face = rows_of(ds.WIDERFaceDataset(tmp_path, "valid", shuffle=False))
    assert (empty["bbox"].shape, empty["pose"].shape) == ((0, 4), (0,))
    flags = ("blur", "expression", "illumination", "invalid", "occlusion", "pose")
    assert [face[name].item() for name in flags] == [5, 6, 7, 8, 9, 10]


def test_a_kitti_image_without_objects_is_a_row_with_no_boxes(tmp_path):
    write(tmp_path, [*scenes.kitti(2), ("data_object_label_2/training/label_2/000000.txt", "")])
    assert [row["bbox"].shape for row in rows_of(ds.KITTIDataset(tmp_path, shuffle=False))] == [(0, 4), (4, 4)]


@pytest.mark.parametrize("images", [[[], ["cat"]], [[], []]], ids=["some", "all"])
def test_box_transforms_and_padded_batches_take_rows_with_no_boxes(tmp_path, images):
    steps = [
        vision.BoundingBoxAugment(vision.Invert(), 1.0),
        vision.RandomHorizontalFlipWithBBox(1.0),
        vision.RandomVerticalFlipWithBBox(1.0),
        vision.RandomCropWithBBox((100, 50), padding=1),
        vision.RandomResizedCropWithBBox(30, (1.0, 1.0), (0.5, 0.5)),
        vision.RandomResizeWithBBox(20),
        vision.ResizeWithBBox((8, 8)),
    ]
    data = ds.VOCDataset(write_voc(tmp_path, train=images), "Detection", decode=True, shuffle=False)
    data = data.map(steps, ["image", "bbox"]).project(["image", "bbox"])
    for pad_info, boxes in (({"bbox": ([3, 4], -1)}, 3), ({"bbox": (None, -1)}, len(images[1]))):
        (batch,) = rows_of(data.padded_batch(2, pad_info=pad_info))
        assert batch["bbox"].shape == (2, boxes, 4)
        assert (batch["bbox"][..., 2] > 0).sum(axis=1).tolist() == list(map(len, images))
    assert [row["bbox"].shape for row in rows_of(data.batch(1))] == [(1, len(names), 4) for names in images]


@pytest.mark.parametrize(
    ("loader", "arguments"),
    [("Coco", {"keep_empty": False}), ("VOC", {"task": "Detection"}), ("WIDERFace", {})],
)
def test_a_state_from_the_first_release_resumes(miniature, loader, arguments):
    """Each was saved after one row."""
    dataset = CASES[loader].open(ds, miniature(CASES[loader].miniature), shuffle=False, **arguments)
    rows = dataset.create_dict_iterator(num_epochs=1, output_numpy=True)
    rows.load_state_dict(STATES[loader])
    np.testing.assert_equal(list(rows), rows_of(dataset)[1:])


@pytest.mark.parametrize(
    ("loader", "absent", "said"),
    [
        ("AGNews", "test.csv", "test.csv"),
        ("Cifar10", "test_batch.bin", "test_batch"),
        ("Cifar100", "train.bin", "train"),
        ("Cityscapes", "leftImg8bit/val/*", "leftImg8bit/val"),
        ("CoNLL2000", "test.txt", "test.txt"),
        ("DIV2K", "DIV2K_valid_HR/*", "DIV2K_valid_HR"),
        ("EMnist", "*-test-*", "byclass-test"),
        ("Food101", "meta/test.txt", "meta/test.txt"),
        ("IMDB", "test/neg/*", "test/neg"),
        ("IWSLT2016", "*tst2014*", "tst2014"),
        ("LFW", "peopleDevTest.txt", "peopleDevTest.txt"),
        ("LibriTTS", "dev-other/*", "dev-other"),
        ("LSUN", "bedroom_val/*", "bedroom_val"),
        ("Mnist", "t10k*", "t10k"),
        ("Multi30k", "validation/*", "validation/val.en"),
        ("PennTreebank", "ptb.valid.txt", "ptb.valid.txt"),
        ("QMnist", "xnist*", "xnist"),
        ("RenderedSST2", "valid/*", "valid/negative"),
        ("SB", "val.txt", "val.txt"),
        ("SQuAD", "dev*", "dev-v1.1.json"),
        ("STL10", "unlabeled*", "unlabeled_X.bin"),
        ("SVHN", "extra*", "extra_32x32.mat"),
        ("UDPOS", "*dev.txt", "dev.txt"),
        ("USPS", "usps.t", "usps.t"),
        ("WIDERFace", "*val_bbx_gt.txt", "val_bbx_gt.txt"),
    ],
)
def test_an_absent_part_of_all_is_an_error_that_names_it(tmp_path, loader, absent, said):
    write(tmp_path, (file for file in CASES[loader].miniature(2) if not fnmatchcase(file[0], absent)))
    with pytest.raises(ds.DataError, match=rf"(lacks|expected) \S*{said}"):
        CASES[loader].open(ds, tmp_path, usage="all")


@pytest.mark.parametrize(("loader", "absent"), [("Mnist", "t10k*"), ("Cifar10", "test_batch*")])
def test_with_no_usage_a_folder_of_one_part_is_read_as_the_tutorials_do(tmp_path, loader, absent):
    write(tmp_path, (file for file in CASES[loader].miniature(2) if not fnmatchcase(file[0], absent)))
    unnamed, train = (CASES[loader].open(ds, tmp_path, usage=usage, shuffle=False) for usage in (None, "train"))
    np.testing.assert_equal(rows_of(unnamed), rows_of(train))


@pytest.mark.parametrize(
    ("loader", "absent", "arguments", "said"),
    [
        ("Flickr", "*/50_*", {}, r"lacks 1 of the 2 images.*50_693b08cb0e\.jpg"),
        ("SUN397", "a/abbey/*", {}, "expected a/abbey/"),
        ("LSUN", "bedroom_val/*", {"usage": "valid"}, "expected bedroom_val/"),
        ("GTZAN", "none", {"usage": "valid"}, r"blues\.00002\.wav"),
    ],
)
def test_an_absent_file_or_class_is_an_error_that_names_it(tmp_path, loader, absent, arguments, said):
    write(tmp_path, (file for file in CASES[loader].miniature(2) if not fnmatchcase(file[0], absent)))
    with pytest.raises(FileNotFoundError, match=said):
        rows_of(CASES[loader].open(ds, tmp_path, shuffle=False, **arguments))


def test_a_gap_in_cifars_batches_is_an_error(tmp_path):
    write(tmp_path, [pixels.cifar_file(f"data_batch_{number}.bin", 1, 10) for number in (1, 3)])
    with pytest.raises(ds.DataError, match=r"expected data_batch_2\.bin"):
        ds.Cifar10Dataset(tmp_path, "train")


def test_shards_beside_a_sampler_that_cannot_shard_are_refused():
    with pytest.raises(ds.DataError, match="every rank would draw from all rows"):
        ds.NumpySlicesDataset([1, 2], sampler=ds.RandomSampler(), num_shards=2, shard_id=0)


def test_an_lsun_part_without_a_class_names_the_argument_that_reads_it(tmp_path):
    write(tmp_path, map(picture, ["bedroom_train/a.jpg", "tower_train/b.jpg", "tower_val/c.jpg"]))
    with pytest.raises(ds.DataError, match=r"bedroom_val.* pass classes=\['tower'\]"):
        ds.LSUNDataset(tmp_path, "valid")
    assert column(ds.LSUNDataset(tmp_path, "valid", ["tower"]), "label") == [0]


@pytest.mark.parametrize(
    ("loader", "advice", "needed"),
    [
        ("Coco", "keep_empty=False", {"keep_empty": False}),
        ("VOC", "class_indexing={'dog': 0}, keep_empty=False", {"class_indexing": {"dog": 0}, "keep_empty": False}),
        ("LSUN", "classes=['bedroom', 'tower']", {"classes": ["bedroom", "tower"]}),
        ("Manifest", "class_indexing={'dog': 0}", {"class_indexing": {"dog": 0}}),
    ],
)
def test_a_first_release_state_that_no_longer_fits_names_the_arguments_that_resume_it(
    miniature, tmp_path, loader, advice, needed
):
    """Each was saved after one row, from data that now gives other rows or class numbers."""
    write_voc(tmp_path, train=[["cat", "dog"]], val=[["dog"], [], ["dog"], ["dog"]])
    images = ["tower_train/a.jpg", "tower_train/b.jpg", "bedroom_val/c.jpg", "tower_val/d.jpg"]
    labelled = strict_zip(images, ["train", "train", "eval", "eval"], ["cat", "dog", "dog", "dog"])
    entries = [{"source": image, "usage": usage, "annotation": [{"name": name}]} for image, usage, name in labelled]
    write(tmp_path, [*map(picture, images), lines("manifest", map(json.dumps, entries))])
    open_dataset = {
        "Coco": partial(CASES["Coco"].open, ds, miniature(CASES["Coco"].miniature)),
        "VOC": partial(ds.VOCDataset, tmp_path, "Detection", "val"),
        "LSUN": partial(ds.LSUNDataset, tmp_path, "valid"),
        "Manifest": partial(ds.ManifestDataset, tmp_path / "manifest", "eval"),
    }[loader]
    state = STATES["Coco" if loader == "Coco" else f"{loader} renumbered"]

    with pytest.raises(ds.DataError) as error:
        open_dataset(shuffle=False).create_dict_iterator().load_state_dict(state)
    assert f"pass `{advice}` to {loader}Dataset" in str(error.value)

    dataset = open_dataset(shuffle=False, **needed)
    rows = dataset.create_dict_iterator(num_epochs=1, output_numpy=True)
    rows.load_state_dict(state)
    np.testing.assert_equal(list(rows), rows_of(dataset)[1:])
