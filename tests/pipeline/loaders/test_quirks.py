"""Forms of the datasets that MindSpore cannot read, or reads wrongly."""

import gzip
import json
import pickle
import struct

import numpy as np
import pytest

import mslaunch.pipeline as ds
from loaders.cases import rows_of
from loaders.miniatures import lines, noise, picture, pictures, pixels, scenes, sounds, write
from mslaunch.pipeline.loaders.images import captioned


def column(dataset, name):
    return [row[name].tolist() for row in rows_of(dataset)]


def test_gzipped_mnist_loads_and_unpacked_files_win(miniature, tmp_path):
    expected = rows_of(ds.MnistDataset(miniature(pixels.mnist), shuffle=False))
    write(tmp_path, [(f"{name}.gz", gzip.compress(data)) for name, data in pixels.mnist(4)])
    np.testing.assert_equal(rows_of(ds.MnistDataset(tmp_path, shuffle=False)), expected)

    packed = tmp_path / "train-images-idx3-ubyte.gz"
    packed.write_bytes(packed.read_bytes()[:-30])
    with pytest.raises(ds.DataError, match=r"idx3-ubyte\.gz is damaged\. Expected a whole gzip file"):
        ds.MnistDataset(tmp_path)

    write(tmp_path, pixels.mnist(4))
    np.testing.assert_equal(rows_of(ds.MnistDataset(tmp_path, shuffle=False)), expected)


def python2_pickle(batch):
    """As the published files are: Python 2's strings, and NumPy's old module name."""

    def text(data):
        return b"T" + struct.pack("<I", len(data)) + data

    def number(value):
        return b"J" + struct.pack("<i", value)

    def array(rows):
        dtype = b"cnumpy\ndtype\n" + text(b"u1") + b"K\0K\1\x87R(K\3" + text(b"|") + b"NNN" + number(-1) * 2 + b"K\0tb"
        empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + text(b"b") + b"\x87R"
        return (
            empty
            + b"(K\1"
            + b"".join(map(number, rows.shape))
            + b"\x86"
            + dtype
            + b"\x89"
            + text(rows.tobytes())
            + b"tb"
        )

    values = {k: array(v) if k == b"data" else b"](" + b"".join(map(number, v)) + b"e" for k, v in batch.items()}
    return b"\x80\2}(" + b"".join(text(key) + value for key, value in values.items()) + b"u."


@pytest.mark.parametrize("protocol", ["Python 2", 2, 3, 4, 5])
@pytest.mark.parametrize(
    ("loader", "files", "keys"),
    [
        ("Cifar10Dataset", pixels.cifar10, [b"labels"]),
        ("Cifar100Dataset", pixels.cifar100, [b"coarse_labels", b"fine_labels"]),
    ],
)
def test_the_python_version_of_cifar_equals_the_binary_one(miniature, tmp_path, loader, files, keys, protocol):
    for name, data in files(4):
        if name.endswith(".bin"):
            rows = np.frombuffer(data, np.uint8).reshape(-1, len(keys) + 3072)
            batch = {b"data": rows[:, len(keys) :].copy(), **{k: rows[:, at].tolist() for at, k in enumerate(keys)}}
            pickled = python2_pickle(batch) if protocol == "Python 2" else pickle.dumps(batch, protocol)
            np.testing.assert_equal(pickle.loads(pickled, encoding="bytes"), batch)
            write(tmp_path, [(name.removesuffix(".bin"), pickled)])

    for usage in ("train", "test", "all"):
        found, expected = (getattr(ds, loader)(f, usage, shuffle=False) for f in (tmp_path, miniature(files)))
        np.testing.assert_equal(rows_of(found), rows_of(expected))


def test_cifar_of_any_number_of_rows_gives_its_planes_as_colours(miniature):
    rows = rows_of(ds.Cifar10Dataset(miniature(pixels.cifar10), "test", shuffle=False))
    planes = noise("test_batch.bin", 4, 3, 32, 32)
    np.testing.assert_equal([row["image"] for row in rows], list(planes.transpose(0, 2, 3, 1)))
    assert [row["label"] for row in rows] == list(noise("test_batch.bin10", 4, high=10))


def test_lsun_gives_a_class_one_label_in_both_parts(miniature):
    folder = miniature(pictures.lsun)
    assert column(ds.LSUNDataset(folder, shuffle=False), "label") == [0] * 8 + [1] * 8
    assert column(ds.LSUNDataset(folder, "valid", "church_outdoor"), "label") == [0] * 4
    with pytest.raises(ValueError, match="expected tower_train/"):
        ds.LSUNDataset(folder, classes=["bedroom", "tower"])


def test_caltech101_names_the_classes_that_its_labels_number(miniature):
    classes = ds.Caltech101Dataset(miniature(pictures.caltech101)).get_class_indexing()
    assert classes == {"Faces": 0, "Faces_easy": 1, "Motorbikes": 2, "accordion": 3, "airplanes": 4}


def test_an_empty_class_folder_keeps_its_number(tmp_path):
    write(tmp_path, [picture("001.a/1.jpg"), picture("003.c/1.jpg")])
    (tmp_path / "002.b").mkdir()
    assert column(ds.Caltech256Dataset(tmp_path, shuffle=False), "label") == [0, 2]


def test_tedlium_gives_the_samples_of_each_sentence(miniature):
    row = rows_of(ds.TedliumDataset(miniature(sounds.tedlium) / "TEDLIUM_release1", "release1", "dev", shuffle=False))[
        0
    ]
    np.testing.assert_allclose(row["waveform"][0] * 32767, sounds.samples("devFirst_2009", 48000)[1120:5328], atol=0.01)


def test_stereo_has_a_row_for_each_channel(tmp_path):
    (row,) = rows_of(ds.YesNoDataset(write(tmp_path, [sounds.wav("0_1.wav", count=3, channels=2)])))
    np.testing.assert_allclose(row["waveform"] * 32767, sounds.samples("0_1.wav", 6).reshape(3, 2).T, atol=0.01)


def test_rows_that_mindspore_leaves_to_the_file_system_come_in_name_order(miniature):
    labels = column(ds.YesNoDataset(miniature(sounds.yes_no), shuffle=False), "label")
    assert labels == sorted(labels)


def test_coco_masks_may_be_compressed_as_in_the_published_stuff_files(tmp_path):
    """The text is what pycocotools makes of these runs."""
    masks = [{"counts": counts, "size": [100, 30]} for counts in ([1200, 40, 3, 700, 57, 16, 984], "`U1X13dd0f1dZOol0")]
    annotations = [{"image_id": at, "iscrowd": 0, "segmentation": mask} for at, mask in enumerate(masks)]
    whole = {"images": [{"id": at, "file_name": "a.jpg"} for at in (0, 1)], "annotations": annotations}
    write(tmp_path, [picture("a.jpg"), ("stuff.json", json.dumps(whole))])
    plain, compressed = column(ds.CocoDataset(tmp_path, tmp_path / "stuff.json", "Stuff"), "segmentation")
    assert plain == compressed


def test_the_file_name_column_is_hidden_until_it_is_renamed(miniature):
    dataset = ds.VOCDataset(miniature(scenes.voc), extra_metadata=True, shuffle=False)
    assert list(rows_of(dataset)[0]) == ["image", "target"]
    assert column(dataset.rename("_meta-filename", "name"), "name")[0] == "2008_000003"


def test_sbu_names_each_file_after_its_url_as_mindspore_does(ms, tmp_path):
    hosts = ["http://static.flickr.com", "https://static.flickr.com", "http://farm3.static.flickr.com"]
    files = ["m_1_a.jpg", "om_1_a.jpg", "ckr.com_1_a.jpg"]
    urls = [f"{host}/1/a.jpg" for host in hosts] + [f"{hosts[0]}/1/d.jpg"]
    write(tmp_path, [lines(captioned.SBU_URLS, urls), lines(captioned.SBU_CAPTIONS, "abcd")])
    write(tmp_path, [picture(f"sbu_images/{name}") for name in files])
    with pytest.warns(ds.PipelineWarning, match="3 of the 4 photographs"):
        ours = rows_of(ds.SBUDataset(tmp_path, shuffle=False))
    np.testing.assert_equal(ours, rows_of(ms.dataset.SBUDataset(str(tmp_path), shuffle=False)))

    write(tmp_path, [picture("sbu_images/d.jpg")])  # as wget names it
    assert column(ds.SBUDataset(tmp_path, shuffle=False), "caption") == list("abcd")


def test_usps_pixels_at_the_edge_of_a_level_are_mindspores(ms, tmp_path):
    rows = ["1 " + "".join(f"{k + 1}:{k / 127.5 - 1:.{digits}f} " for k in range(256)) for digits in (5, 6, 7, 8, 16)]
    folder = str(write(tmp_path, [lines("usps", rows)]))
    ours, theirs = (column(api.USPSDataset(folder, "train", shuffle=False), "image") for api in (ds, ms.dataset))
    assert ours == theirs


@pytest.mark.parametrize(
    ("loader", "files", "name", "expected"),
    [
        ("CoNLL2000", {"train.txt": "a b c\n\n\nd e f"}, "word", [["a"], ["d"]]),
        ("IMDB", {"train/pos/1.txt": "one\ntwo\n", "train/neg/1.txt": ""}, "text", ["one\ntwo", ""]),
        (
            "Multi30k",
            {"training/train.en": "a\n\nc\n", "training/train.de": "x\ny\nz\n"},
            "translation",
            ["x", "y", "z"],
        ),
        ("SST2", {"train.tsv": "no header\t0\nfine\t1\n"}, "sentence", ["no header", "fine"]),
        ("SST2", {"train.tsv": 'sentence\tlabel\n"a" b\t1\n'}, "sentence", ['"a" b']),
    ],
)
def test_no_text_is_lost(tmp_path, loader, files, name, expected):
    dataset = getattr(ds, f"{loader}Dataset")(write(tmp_path, files.items()), "train", shuffle=False)
    assert column(dataset, name) == expected
