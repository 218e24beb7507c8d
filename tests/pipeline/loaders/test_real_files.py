"""Files as labelling tools, converters, recorders and editors write them."""

import json
import struct

import numpy as np
import pytest

import mslaunch.pipeline as ds
from loaders.miniatures import write
from mslaunch.pipeline import text
from mslaunch.pipeline.errors import PipelineWarning

pytestmark = pytest.mark.filterwarnings("error::mslaunch.pipeline.errors.PipelineWarning")


def rows(dataset, *columns):
    return [[row[name].tolist() for name in columns] for row in dataset.create_dict_iterator(1, output_numpy=True)]


def voc(folder, declared, encoding, name, start=""):
    declaration = f'<?xml version="1.0" encoding="{declared}"?>\r\n' if declared else ""
    box = "<bndbox><xmin>2</xmin><ymin>3</ymin><xmax>12</xmax><ymax>13</ymax></bndbox>"
    xml = f"{start}{declaration}<annotation><path>D:\\数据</path><object><name>{name}</name>{box}</object></annotation>"
    files = {"JPEGImages/a.jpg": b"x", "ImageSets/Main/train.txt": "a\n", "Annotations/a.xml": xml.encode(encoding)}
    return ds.VOCDataset(write(folder, files.items()), "Detection")


@pytest.mark.parametrize(
    ("declared", "encoding", "name", "start"),
    [
        ("GBK", "gbk", "猫", ""),
        ("gb2312", "gbk", "貓", ""),  # a character that GB 2312 itself lacks
        ("GB18030", "gb18030", "猫", ""),
        ("utf8", "utf-8", "猫", ""),
        ("UTF-8", "utf-8", "猫", "\r\n "),
        ("GBK", "utf-8-sig", "猫", ""),
        ("UTF-16", "utf-16", "猫", ""),
        ("utf-16", "utf-8", "猫", ""),
        (None, "gbk", "cat", ""),
        ("utf-8", "gbk", "cat", ""),
        ("ANSI", "gbk", "cat", ""),
    ],
)
def test_voc_is_read_in_the_encoding_that_it_declares(tmp_path, declared, encoding, name, start):
    dataset = voc(tmp_path, declared, encoding, name, start)
    assert dataset.get_class_indexing() == {name: 0}
    assert rows(dataset, "bbox") == [[[[2, 3, 10, 10]]]]


@pytest.mark.parametrize(
    ("declared", "encoding", "said"),
    [
        (None, "gbk", "is not UTF-8 and declares no encoding"),
        ("utf-8", "gbk", "declares utf-8 but is in another encoding"),
        ("GBK", "utf-8", "declares GBK but seems to be UTF-8"),
        ("ANSI", "gbk", "declares the unknown encoding 'ANSI'"),
        ("hex", "gbk", "declares the unknown encoding 'hex'"),
    ],
)
def test_a_class_name_in_an_uncertain_encoding_is_not_guessed(tmp_path, declared, encoding, said):
    with pytest.raises(ds.DataError, match=rf"a\.xml {said}, so the text of <name>"):
        voc(tmp_path, declared, encoding, "汽车")


def coco(folder, task="Detection", image=(), annotation=(), encoding="utf-8", **top):
    """A field that is given as `...` is left out."""

    def changed(fields, changes):
        return {key: value for key, value in (fields | dict(changes)).items() if value is not ...}

    whole = {
        "images": [changed({"id": 1, "file_name": "val/a.jpg"}, image)],
        "annotations": [changed({"image_id": 1, "category_id": 3, "bbox": [1, 2, 3, 4], "iscrowd": 0}, annotation)],
        "categories": [{"id": 3, "name": "汽车"}],
    }
    content = json.dumps(changed(whole, top), ensure_ascii=False)
    write(folder, [("val/a.jpg", b"x"), ("a.json", content.encode(encoding))])
    return ds.CocoDataset(folder, folder / "a.json", task)


@pytest.mark.parametrize(
    "changes",
    [
        {"annotation": {"iscrowd": ...}},
        {"annotation": {"iscrowd": None}},
        {"annotation": {"iscrowd": False, "category_id": "3", "bbox": ["1", "2", "3", "4"]}},
        {"annotation": {"image_id": 1.0, "category_id": 3.0}},
        {"annotation": {"image_id": "1"}},
        {"annotation": {"image_id": "2007_01"}, "image": {"id": "2007_01"}},
        {"annotation": {"area": float("nan"), "note": 'a "NaN"', "score": float("-inf")}},
        {"annotation": {"bbox": ..., "segmentation": [[1, 2, 4, 2, 2, 3], [2, 3, 3, 6, 2, 5]]}},
        {"annotation": {"bbox": [], "segmentation": [1, 2, 4, 2, 2, 6]}},
        {"annotation": {"bbox": None, "segmentation": {"size": [8, 5], "counts": [10, 2, 16, 2, 10]}}},
        {"image": {"file_name": ".\\val\\a.jpg"}},
        {"image": {"file_name": ..., "coco_url": "http://example.com/val/a.jpg"}},
        {"categories": ...},
        {"categories": [{"id": 3}]},
        {"categories": [{"id": "3", "name": 3}]},
    ],
    ids=str,
)
def test_coco_as_other_tools_write_it_gives_the_same_row(tmp_path, changes):
    found = rows(coco(tmp_path, **changes), "image", "bbox", "category_id", "iscrowd")
    assert found == [[list(b"x"), [[1, 2, 3, 4]], [[3]], [[0]]]]


def test_coco_may_name_an_image_by_its_whole_path(tmp_path):
    assert rows(coco(tmp_path, image={"file_name": f"{tmp_path}/val/a.jpg"}), "image") == [[list(b"x")]]


@pytest.mark.parametrize("task", ["Detection", "Stuff", "Panoptic", "Keypoint", "Captioning"])
def test_a_coco_test_set_has_rows_without_objects(tmp_path, task):
    with pytest.warns(PipelineWarning, match="has no annotations"):
        dataset = coco(tmp_path, task, annotations=...)
    assert rows(dataset, dataset.get_col_names()[1]) == [[[]]]


def test_annotations_of_images_that_a_subset_dropped_are_counted(tmp_path):
    annotations = [{"image_id": number, "category_id": 3, "bbox": [number, 2, 3, 4]} for number in (9, 1)]
    with pytest.warns(PipelineWarning, match="no image has the id 9.*1 of 2"):
        assert rows(coco(tmp_path, annotations=annotations), "bbox") == [[[[1, 2, 3, 4]]]]
    with pytest.raises(ds.DataError, match="image_id among the images; found: no 9"):
        coco(tmp_path, annotations=annotations[:1])


def test_keypoints_and_outlines_may_be_missing(tmp_path):
    annotations = [
        {"image_id": 1},
        {"image_id": 1, "keypoints": [5, 6, 2, 0, 0, 0], "segmentation": [1, 2, 3, 4, 5, 6]},
    ]
    poses = rows(coco(tmp_path, "Keypoint", annotations=annotations), "keypoints", "num_keypoints")
    assert poses == [[[[0] * 6, [5, 6, 2, 0, 0, 0]], [[0], [1]]]]
    assert rows(coco(tmp_path, "Stuff", annotations=annotations), "segmentation") == [[[[1, 2, 3, 4, 5, 6]]]]
    with pytest.raises(ds.DataError, match=r"No annotation .* has keypoints"):
        coco(tmp_path, "Keypoint")


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_coco_in_another_encoding_is_not_called_damaged(tmp_path, encoding):
    with pytest.raises(ds.DataError, match=r"a\.json(, line 1)? is not UTF-8 text"):
        coco(tmp_path, encoding=encoding)


def test_blank_lines_after_a_vocabulary_take_no_ids(tmp_path):
    file = write(tmp_path, [("words.txt", b"a\r\nb\r\n\r\n\r\n")]) / "words.txt"
    assert text.Vocab.from_file(file).vocab() == {"a": 0, "b": 1}


def test_utf16_without_a_mark_is_not_taken_for_utf8(tmp_path):
    file = write(tmp_path, [("words.txt", "cat\ndog\n".encode("utf-16-le"))]) / "words.txt"
    with pytest.raises(ds.DataError, match="line 1: this is not utf-8 text"):
        text.Vocab.from_file(file)


SAMPLES = np.array([[0, 256], [-32768, 32512], [-512, 1024]], "<i2")  # three frames of two channels


def wav(frames, coding=1, bits=16, extensible=False, size=None, start=b"RIFF", first=b""):
    header = struct.pack("<HHIIHH", 0xFFFE if extensible else coding, 2, 8000, 2000 * bits, bits // 4, bits)
    header += struct.pack("<HHIH14x", 22, bits, 3, coding) if extensible else b""
    body = b"WAVE" + first + b"fmt " + struct.pack("<I", len(header)) + header
    body += b"data" + struct.pack("<I", len(frames) if size is None else size) + frames
    return start + struct.pack("<I", len(body) if size is None else size) + body


def waveform(folder, data):
    ((samples, rate),) = rows(ds.YesNoDataset(write(folder, [("0_1.wav", data)])), "waveform", "sample_rate")
    assert rate == 8000
    return np.array(samples)


def pcm(width):
    return b"".join((int(each) << 8 * (width - 2)).to_bytes(width, "little", signed=True) for each in SAMPLES.flat)


WAV_FILES = {
    "8-bit": wav((SAMPLES // 256 + 128).astype(np.uint8).tobytes(), bits=8),
    "24-bit": wav(pcm(3), bits=24),
    "24-bit extensible": wav(pcm(3), bits=24, extensible=True),
    "32-bit": wav(pcm(4), bits=32),
    "float": wav((SAMPLES / 32767).astype("<f4").tobytes(), 3, 32),
    "float extensible": wav((SAMPLES / 32767).astype("<f4").tobytes(), 3, 32, extensible=True),
    "double": wav((SAMPLES / 32767).astype("<f8").tobytes(), 3, 64),
    "from a pipe": wav(pcm(2), size=0xFFFFFFFF),
    "never closed": wav(pcm(2) + b"\0", size=0),
    "with notes": wav(pcm(2), first=b"bext\3\0\0\0abc\0") + b"LIST\0\0\0\0",
    "RF64": wav(pcm(2), size=0xFFFFFFFF, start=b"RF64", first=b"ds64" + struct.pack("<IQQQI", 28, 0, 12, 3, 0))
    + b"LIST",
}


@pytest.mark.parametrize("kind", WAV_FILES)
def test_each_kind_of_wav_gives_the_same_sound(tmp_path, kind):
    np.testing.assert_allclose(waveform(tmp_path, WAV_FILES[kind]), SAMPLES.T / 32767, atol=1e-7)


def test_24_bit_sound_keeps_its_low_bits(tmp_path):
    found = waveform(tmp_path, wav(b"\1\0\0\xff\xff\xff", bits=24))
    np.testing.assert_allclose(found * 32767 * 256, [[1], [-1]], rtol=1e-6)


@pytest.mark.parametrize(
    ("coding", "codes", "levels"),
    [(6, b"\xd5\x55\xaa\x2a", [8, -8, 32256, -32256]), (7, b"\xff\x7e\x80\x00", [0, -8, 32124, -32124])],
)
def test_telephone_sound_is_expanded(tmp_path, coding, codes, levels):
    np.testing.assert_allclose(waveform(tmp_path, wav(codes, coding, 8)).T.ravel() * 32767, levels, rtol=1e-6)


@pytest.mark.parametrize(("data", "said"), [(wav(b"ab", 0x11, 4), "holds ADPCM"), (b"fLaC" + bytes(40), "is FLAC")])
def test_compressed_sound_is_named_and_not_called_damaged(tmp_path, data, said):
    with pytest.raises(ds.DataError, match=rf"0_1\.wav {said}.*Convert it"):
        waveform(tmp_path, data)
