"""A damaged or hostile file is refused, with its name and where it goes wrong."""

import gzip
import json
import os
import pickle
import re
import shutil
import struct
import tracemalloc
import zlib
from functools import partial, reduce
from operator import getitem

import numpy as np
import pytest

import mslaunch.pipeline as ds
from loaders.cases import ONE_FOR_EACH_LOADER, rows_of
from loaders.miniatures import mat, write

CASES = {case.loader.removesuffix("Dataset"): case for case in ONE_FOR_EACH_LOADER}
DETECTION = {"task": "Detection"}
COCO_FILE = "annotations/instances_val2017.json"
VOC_FILE = "Annotations/2008_000002.xml"
IWSLT_FILE = "texts/de/en/de-en/IWSLT16.TED.tst2013.de-en.en.xml"


@pytest.fixture
def refusal(miniature, tmp_path):
    """Changes one file of a miniature, and gives the error from reading it, which must name that file."""

    def message(loader, name, change, **arguments):
        shutil.copytree(miniature(CASES[loader].miniature), tmp_path, dirs_exist_ok=True)
        (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
        with pytest.raises((ds.DataError, OSError), match=re.escape(f"{tmp_path}/{name}")) as error:
            rows_of(CASES[loader].open(ds, tmp_path, **arguments))
        return str(error.value)

    return message


@pytest.mark.parametrize(
    ("loader", "name", "number", "line"),
    [
        ("AGNews", "train.csv", 3, b'"1","no third cell"'),
        ("CelebA", "list_attr_celeba.txt", 4, b"000002.jpg 1 -1"),
        ("CelebA", "list_attr_celeba.txt", 1, b"image_id,Bald"),
        ("CLUE", "afqmc/train.json", 2, b'{"sentence1": "a", "label": "1"}'),
        ("CLUE", "afqmc/train.json", 3, b'{"sentence1": "a", "sentence2": null, "label": "1"}'),
        ("CLUE", "afqmc/train.json", 4, b'{"sentence1": '),
        ("CMUArctic", "cmu_us_aew_arctic/etc/txt.done.data", 2, b"( arctic_a0001 )"),
        ("CoNLL2000", "train.txt", 12, b"word NN"),
        ("Flickr", "Flickr8k.token.txt", 7, b"a.jpg,A caption"),
        ("Food101", "meta/test.txt", 2, b"apple_pie"),
        ("IWSLT2016", IWSLT_FILE, 8, b"<seg>R & D</seg>"),
        ("KITTI", "data_object_label_2/training/label_2/000001.txt", 2, b"Car 0 0 1.5"),
        ("LFW", "peopleDevTest.txt", 2, b"Nobody\t2"),
        ("LFW", "peopleDevTest.txt", 2, b"Zico\t99999999999"),
        ("LFW", "lfw-names.txt", 1, b"Names exported"),
        ("LibriTTS", "dev-clean/116/288045/116_288045.trans.tsv", 2, b"116_288045_0_0\tone text"),
        ("LJSpeech", "metadata.csv", 3, b"LJ001-0001,text,text"),
        ("PennTreebank", "ptb.valid.txt", 3, b"caf\xe9"),
        ("PhotoTour", "liberty/info.txt", 200, b"x 0"),
        ("Places365", "places365_train_standard.txt", 2, b"/a/airfield/1.jpg -1"),
        ("SBU", "SBU_captioned_photo_dataset_urls.txt", 2, b"photo.jpg"),
        ("Semeion", "semeion.data", 2, b"0 " * 266),
        ("SST2", "train.tsv", 3, b"no label"),
        ("Tedlium", "TEDLIUM_release1/dev/stm/devFirst_2009.stm", 2, b"devFirst_2009 1 s 2.0 1.0 <o> backwards"),
        ("UDPOS", "en-ud-tag.v2.dev.txt", 2, b"word NOUN NN"),
        ("USPS", "usps.t", 4, b"3 1:0.5 2:0.5"),
        ("WIDERFace", "wider_face_split/wider_face_val_bbx_gt.txt", 4, b"1 2 3 4"),
        ("WIDERFace", "wider_face_split/wider_face_val_bbx_gt.txt", 2, b"many"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_damaged_line_is_named(refusal, loader, name, number, line):
    def change(data):
        lines = data.split(b"\n")
        return b"\n".join([*lines[: number - 1], line, *lines[number:]])

    assert re.search(rf"{re.escape(name)}, line {number}\b", refusal(loader, name, change))


@pytest.mark.parametrize(
    ("loader", "name", "said"),
    [
        ("Mnist", "train-images-idx3-ubyte", "Expected 3936 bytes for its 5 rows; found: 1968 bytes"),
        ("Mnist", "t10k-labels-idx1-ubyte", "Expected an IDX header with the number 2049"),
        ("Cifar10", "data_batch_2.bin", "Expected whole rows of 3073 bytes; found: 6145 bytes"),
        ("STL10", "train_X.bin", "Expected whole images of 27648 bytes"),
        ("STL10", "train_y.bin", "a label for each of the 5 images in train_X.bin; found: 2"),
        ("SVHN", "test_32x32.mat", "Expected a MATLAB file"),
        ("Flowers102", "setid.mat", "Expected a MATLAB file"),
        ("SB", "cls/2008_000001.mat", "Expected a MATLAB file"),
        ("PhotoTour", "liberty/patches0001.bmp", "Expected a picture of 1024 by 1024"),
        ("Coco", COCO_FILE, "line 1 is damaged"),
        ("SQuAD", "dev-v1.1.json", "truncated"),
        ("Multi30k", "validation/val.de", "as many sentences as in validation/val.en; found: only 3"),
        ("SBU", "SBU_captioned_photo_dataset_captions.txt", "a line for each of the 5 URLs"),
        ("LJSpeech", "wavs/LJ002-0001.wav", "of its 4019 samples"),
        ("Tedlium", "TEDLIUM_release1/dev/sph/devFirst_2009.sph", "truncated"),
    ],
    ids=lambda value: value[:12],
)
def test_a_truncated_file_says_what_was_expected_and_found(refusal, loader, name, said):
    kept = 4 if loader == "Tedlium" else 2
    assert said in refusal(loader, name, lambda data: data[: (len(data) - (loader == "Cifar10")) // kept])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (b'"annotations": [{', b'\n\n"annotations": [{,', "line 3 is damaged"),
        (b'"bbox": [', b'"bbox": [null, ', "$.annotations[0].bbox[0]"),
        (b'"bbox": [', b'"bbox": [1, ', "four numbers in each bbox"),
        (b'"category_id": ', b'"kind": ', "missing required field `category_id` - at `$.annotations[0]`"),
        (b'"category_id": 18', b'"category_id": 19', "category_id among the categories; found: no 19"),
        (b'"info": ', b'"deep": ' + b"[" * 2_000_000, "recursion"),
    ],
    ids=range(6),
)
def test_a_wrong_coco_annotation_is_located(refusal, old, new, said):
    assert said in refusal("Coco", COCO_FILE, lambda data: data.replace(old, new, 1))


@pytest.mark.parametrize(
    ("task", "name", "path", "value"),
    [
        ("Detection", "instances", ("annotations", 2, "iscrowd"), "WRONG"),
        ("Detection", "instances", ("images", 1, "id"), None),
        ("Detection", "instances", ("annotations", 3, "category_id"), 70707),
        ("Detection", "instances", ("annotations", 4, "bbox"), [1, 2]),
        ("Stuff", "instances", ("annotations", 1, "segmentation", 0, 2), "WRONG"),
        ("Stuff", "instances", ("annotations", 1, "segmentation"), {"counts": "o" * 9, "size": [1, 1]}),
        ("Keypoint", "person_keypoints", ("annotations", 2, "keypoints", 7), None),
        ("Panoptic", "panoptic", ("annotations", 0, "segments_info", 1, "category_id"), 70707),
        ("Captioning", "captions", ("annotations", 2, "caption"), 70707),
        ("Captioning", "captions", ("annotations", 2, "caption"), "caf\udce9"),
    ],
    ids=range(10),
)
def test_a_wrong_value_in_json_is_named_with_its_line(miniature, tmp_path, task, name, path, value):
    folder = miniature(CASES["Coco"].miniature)
    whole = json.loads((folder / f"annotations/{name}_val2017.json").read_text())
    reduce(getitem, path[:-1], whole)[path[-1]] = "HERE"
    before, after = json.dumps(whole, indent=1).split('"HERE"')
    text = f"\ufeff{before}{json.dumps(value, ensure_ascii=False)}{after}"
    write(tmp_path, [("a.json", text.encode(errors="surrogateescape"))])
    with pytest.raises(ds.DataError, match=rf"a\.json, line {len(before.splitlines())}\b"):
        rows_of(ds.CocoDataset(folder / "val2017", tmp_path / "a.json", task))


def test_broken_polygons_are_named_with_their_line(refusal, miniature):
    folder = miniature(CASES["Cityscapes"].miniature)
    name = next(folder.glob("gtFine/train/*/*polygons.json")).relative_to(folder).as_posix()
    assert "line 3 is damaged" in refusal("Cityscapes", name, lambda _: b'{\n"a": 1,\n?}', task="polygon")


@pytest.mark.parametrize(
    ("loader", "name", "contents", "said"),
    [
        ("AGNews", "train.csv", "Class Index,Title,Description\n3,a,b\n", "line 1: 'Class Index' is not a number"),
        ("AGNews", "train.csv", "", "train.csv is damaged.*an empty file"),
        ("SST2", "train.tsv", "label\tsentence\n1\tfine\n", "line 2 is damaged.*a label's number"),
        ("CelebA", "list_attr_celeba.txt", "2\nBald\n000001.jpg 1\n", "2 images, as its first line says; found: 1"),
        ("Food101", "meta/test.txt", "", "meta/test.txt is damaged.*an empty file"),
    ],
)
def test_a_file_that_would_lose_rows_or_add_wrong_ones_is_refused(miniature, tmp_path, loader, name, contents, said):
    shutil.copytree(miniature(CASES[loader].miniature), tmp_path, dirs_exist_ok=True)
    with pytest.raises(ds.DataError, match=said):
        rows_of(CASES[loader].open(ds, write(tmp_path, [(name, contents)])))


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [(b"<xmin>47.5", b"<xmin>99", 8), (b"<ymin>10", b"<ymin>ten", 3), (b"</pose>", b"", 7), (b">person<", b"><", 3)],
)
def test_a_wrong_voc_object_is_located(refusal, old, new, line):
    assert f"line {line} is damaged" in refusal("VOC", VOC_FILE, lambda data: data.replace(old, new, 1), **DETECTION)


def test_an_annotation_cannot_name_a_file_outside_the_folder(miniature, tmp_path):
    folder = miniature(CASES["Coco"].miniature)
    text = (folder / COCO_FILE).read_text().replace("000000000003.jpg", f"../{COCO_FILE}")
    with pytest.raises(ds.DataError, match="which is outside"):
        ds.CocoDataset(folder / "val2017", write(tmp_path, [("a.json", text)]) / "a.json")


def test_an_image_that_is_missing_is_named_when_its_row_is_read(miniature, tmp_path):
    shutil.copytree(miniature(CASES["Food101"].miniature), tmp_path, dirs_exist_ok=True)
    (tmp_path / "images/cheesecake/999.jpg").unlink()
    with pytest.raises(FileNotFoundError, match=r"cheesecake/999\.jpg"):
        rows_of(ds.Food101Dataset(tmp_path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("kind", ["file", "bomb"])
@pytest.mark.parametrize(("loader", "name", "arguments"), [("VOC", VOC_FILE, DETECTION), ("IWSLT2016", IWSLT_FILE, {})])
def test_xml_entities_are_refused(refusal, tmp_path, loader, name, arguments, kind, encoding):
    write(tmp_path, [("private.txt", "not for the dataset")])
    entities = {
        "file": f'<!ENTITY e9 SYSTEM "file://{tmp_path}/private.txt">',
        "bomb": '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9)),
    }
    xml = f"<!DOCTYPE annotation [{entities[kind]}]><annotation><seg>&e9;</seg></annotation>"
    assert "Entities are refused" in refusal(loader, name, lambda _: xml.encode(encoding), **arguments)


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write(tmp_path, [("data_batch_1", pickle.dumps({b"data": MakesAFolder()}))])
    with pytest.raises(ds.DataError, match=r"data_batch_1 is damaged.*mkdir, which is refused"):
        ds.Cifar10Dataset(tmp_path)
    assert not (tmp_path / "made").exists()


class HugeArray:
    def __reduce__(self):
        return np.ndarray, ((2**31,), "u1")


@pytest.mark.parametrize(
    ("row", "height", "said"), [(10**9, 4, "invalid entry"), (-1, 4, "invalid entry"), (0, 5, "(4, 1), (5, 1)")]
)
def test_a_boundary_outside_its_mask_is_refused(refusal, row, height, said):
    sparse = pytest.importorskip("scipy.sparse")
    masks = np.empty((2, 1), object)
    masks[:, 0] = [sparse.csc_matrix(np.eye(rows, 1)) for rows in (4, height)]
    masks[1, 0].indices[0] = row
    name, data = mat("cls/2008_000001.mat", GTcls={"Boundaries": masks})
    assert said in refusal("SB", name, lambda _: data)


def mat_file(body):
    return b"MATLAB 5.0".ljust(124) + b"\0\1IM" + body


def mat_part(kind, data=b""):
    return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)


def mat_array(kind, length, *parts):
    header = mat_part(6, struct.pack("<II", kind, 0)) + mat_part(5, struct.pack("<ii", 1, length)) + mat_part(1, b"a")
    return mat_part(14, header + b"".join(parts))


def compressed_mat(size):
    deflate = zlib.compressobj(1)
    body = b"".join(deflate.compress(bytes(1 << 20)) for _ in range(size >> 20)) + deflate.flush()
    return mat_file(mat_part(15, body))


HUGE_CELL = mat_array(1, 2**30)
HOSTILE_MATS = [
    (HUGE_CELL, "limit of 100000 arrays"),
    (mat_array(1, 1, HUGE_CELL), "limit of 100000 arrays"),
    (mat_array(2, 2**30, mat_part(5, b"\x20\0\0\0"), mat_part(1)), "limit of 100000 arrays"),  # a struct, no fields
    (mat_array(4, 2**30, mat_part(16)), "limit of 100000 arrays"),  # text, which SciPy fills with spaces
    (mat_array(6, 1, mat_part(9, bytes(8)), HUGE_CELL), "limit of 100000 arrays"),
    (mat_array(6, 1, mat_part(99, bytes(8))), "lacks its header or its values"),  # an unknown type
    (mat_array(1, 3, mat_part(14)), "1 of an array's 3 cells"),
    (reduce(lambda inner, _: mat_array(1, 1, inner), range(99), mat_part(14)), "more than 32 deep"),
]


@pytest.mark.parametrize(
    ("loader", "name", "make", "said"),
    [
        ("Cifar10", "test_batch", lambda: b"\x80\x02}r\xff\xff\xff\x0f.", "more than 1000000 objects"),
        ("Cifar10", "test_batch", lambda: b"\x80\x05\x96" + struct.pack("<Q", 2**31) + b".", "only 1 remain"),
        ("Cifar10", "test_batch", lambda: pickle.dumps({"data": HugeArray()}), "pickled batch"),
        ("Cifar10", "test_batch", lambda: pickle.dumps({"data": np.array([None])}), "not of uint8"),
        ("Cifar10", "test_batch", lambda: pickle.dumps([1, 2]), "pickled batch"),
        ("Mnist", "t10k-images-idx3-ubyte", lambda: gzip.compress(struct.pack(">4I", 2051, 2**31, 28, 28)), "limit"),
        (
            "Mnist",
            "t10k-images-idx3-ubyte",
            lambda: gzip.compress(struct.pack(">4I", 2051, 1, 28, 28)) + gzip.compress(bytes(1 << 20)) * 999,
            "found: more",
        ),
        ("Flowers102", "setid.mat", lambda: compressed_mat(192 << 20), "more than the limit"),
        *(("Flowers102", "setid.mat", partial(mat_file, body), said) for body, said in HOSTILE_MATS),
    ],
    ids=range(16),
)
def test_a_small_file_cannot_claim_much_memory(tmp_path, loader, name, make, said):
    write(tmp_path, [(name, make()), ("t10k-labels-idx1-ubyte", b"")])
    loader_class = getattr(ds, f"{loader}Dataset")
    tracemalloc.start()
    try:
        with pytest.raises(ds.DataError, match=f"{name}.*{said}"):
            loader_class(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 200 << 20
    finally:
        tracemalloc.stop()
