"""The converters give MindSpore's rows, the conversion tutorial's cases run, and so do `convert` and `inspect`."""

import gzip
import io
import json
import os
import pickle
import shutil
import struct
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import mslaunch.pipeline as ds
from mslaunch.launcher.cli.main import main
from mslaunch.pipeline import mindrecord
from mslaunch.pipeline.vision import c_transforms
from support import ROOT
from support.jobs import mslaunch
from support.records import SAMPLES, exact, example, flip, ids, numbered, rows_of, tfrecord, write

PHOTOS = ROOT / "jobs/imagenet/photos/train"
Feature = namedtuple("Feature", "shape dtype default_value", defaults=[None])
MARKS = "id,name,math,passed,code\r\n1,Lily,78.5,True,A07\r\n2,Lucy,99,False,B\r\n"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def jpeg(side):
    file = io.BytesIO()
    Image.new("RGB", (side, side), (255, 255, 255)).save(file, "JPEG")
    return file.getvalue()


def decoded(path, column):
    dataset = ds.MindDataset(dataset_file=path).map(c_transforms.Decode(), [column], num_parallel_workers=2)
    return [row[column].shape for row in rows_of(dataset)]


def make_cifar(folder, hundred=False):
    folder.mkdir()
    rng = np.random.default_rng(0)
    for name in ("train", "test") if hundred else (*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"):
        labels = {key: rng.integers(10, size=2).tolist() for key in (b"labels", b"fine_labels", b"coarse_labels")}
        (folder / name).write_bytes(pickle.dumps({b"data": rng.integers(256, size=(2, 3072), dtype="u1"), **labels}, 3))
    (folder / ("meta" if hundred else "batches.meta")).touch()
    return str(folder)


def make_mnist(folder):
    folder.mkdir()
    for seed, part in enumerate(("train", "t10k")):
        pixels = struct.pack(">4I", 2051, 3, 28, 28) + np.random.default_rng(seed).bytes(3 * 784)
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(pixels))
        (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(struct.pack(">2I3B", 2049, 3, 1, 2, seed)))
    return str(folder)


def make_label_map(path):
    path.write_text("".join(f"{name} {9 - at}\n" for at, name in enumerate(sorted(os.listdir(PHOTOS)))))
    return str(path)


def make_csv(path):
    path.write_text(MARKS)
    return str(path)


CONVERTERS = {
    "Cifar10ToMR": (lambda at: [make_cifar(at)], ["", "_test"]),
    "Cifar100ToMR": (lambda at: [make_cifar(at, hundred=True)], ["", "_test"]),
    "MnistToMR": (lambda at: [make_mnist(at)], ["_train.mindrecord", "_test.mindrecord"]),
    "ImageNetToMR": (lambda at: [make_label_map(at), str(PHOTOS)], [""]),
    "CsvToMR": (lambda at: [make_csv(at)], [""]),
}


# MindSpore's converters fork, which is only safe in a process without threads. So each gets a child of a new one.
CONVERT = """
import json, multiprocessing, sys
import mindspore.mindrecord as m
for name, arguments in json.loads(sys.argv[1]).items():
    child = multiprocessing.get_context("fork").Process(target=lambda: getattr(m, name)(*arguments).transform())
    child.start()
    child.join()
    assert child.exitcode == 0, name
"""


@pytest.fixture(scope="module")
def converted_by_mindspore(ms, tmp_path_factory):
    """For each converter, its sources and then the path of what MindSpore made of them."""
    calls = {}
    for name, (make, _) in CONVERTERS.items():
        folder = tmp_path_factory.mktemp(name)
        calls[name] = [*make(folder / "source"), str(folder / "theirs")]
    subprocess.run([sys.executable, "-c", CONVERT, json.dumps(calls)], cwd=folder, check=True, timeout=170)
    return calls


@pytest.mark.parametrize("name", CONVERTERS)
def test_a_converter_gives_mindspores_rows(ms, converted_by_mindspore, name):
    _, suffixes = CONVERTERS[name]
    *sources, made = converted_by_mindspore[name]
    assert getattr(mindrecord, name)(*sources, "ours").transform() == mindrecord.SUCCESS
    for suffix in suffixes:
        ours, theirs = (exact(ms.dataset.MindDataset(side + suffix, shuffle=False)) for side in ("ours", made))
        if name in ("Cifar10ToMR", "ImageNetToMR"):  # MindSpore takes files in the order that the disk lists them
            assert sorted(v for row in ours for v in row if v[0] == "id") == sorted(
                v for r in theirs for v in r if v[0] == "id"
            )
            ours, theirs = (sorted(repr([v for v in row if v[0] != "id"]) for row in rows) for rows in (ours, theirs))
        assert ours == theirs and ours


@pytest.mark.slow
@pytest.mark.timeout(600)  # The first import compiles TensorFlow and MindSpore.
def test_the_tfrecord_converter_gives_mindspores_rows(tmp_path, ms):
    python = os.environ.get("MSLAUNCH_TEST_TENSORFLOW_PYTHON")
    if not python:
        pytest.skip("needs MSLAUNCH_TEST_TENSORFLOW_PYTHON, a Python with MindSpore 2.10 and TensorFlow")
    rows = [
        {"a/name": [f"猫{n}".encode()], "image": [jpeg(8 + n)], "n": [-n], "x": [n / 3], "ns": [n, 7], "xs": [0.1, n]}
        for n in range(5)
    ]
    (tmp_path / "a.tfrecord").write_bytes(tfrecord(example(**row) for row in rows))
    features = {"a/name": ([], "string"), "image": ([], "string"), "n": ([], "int64"), "x": ([], "float32")}
    features |= {"ns": ([2], "int64"), "xs": ([2], "float32"), "absent": ([], "int64", -1)}
    declared = {name: Feature(*feature) for name, feature in features.items()}
    mindrecord.TFRecordToMR("a.tfrecord", "ours", declared, ["image"]).transform()
    script = f"""
import tensorflow as tf, mindspore.mindrecord as m
declared = {{name: tf.io.FixedLenFeature(f[0], tf.as_dtype(f[1]), *f[2:]) for name, f in {features!r}.items()}}
m.TFRecordToMR("a.tfrecord", "theirs", declared, ["image"]).transform()
"""
    subprocess.run([python, "-c", script], check=True)
    ours, theirs = (exact(ms.dataset.MindDataset(side, shuffle=False)) for side in ("ours", "theirs"))
    assert ours == theirs and len(ours) == len(rows)


def test_tutorial_images_written_ten_at_a_time():
    writer = mindrecord.FileWriter(file_name="test.mindrecord", shard_num=1)
    writer.add_schema(
        {"file_name": {"type": "string"}, "label": {"type": "int32"}, "data": {"type": "bytes"}}, "images"
    )
    writer.add_index(["file_name", "label"])
    for start in range(1, 101, 10):
        writer.write_raw_data(
            [{"file_name": f"{n}.jpg", "label": n, "data": jpeg(n)} for n in range(start, start + 10)]
        )
    assert repr(writer.commit()) == "MSRStatus.SUCCESS"
    assert sorted(decoded("test.mindrecord", "data")) == [(n, n, 3) for n in range(1, 101)]


def test_tutorial_eight_integer_arrays():
    names = [
        f"{side}_{end}_{kind}" for side in ("source", "target") for end in ("sos", "eos") for kind in ("ids", "mask")
    ]
    rows = [{name: np.arange(at + 4) * n for at, name in enumerate(names)} for n in range(100)]
    write("test.mindrecord", rows, {name: {"type": "int64", "shape": [-1]} for name in names})
    np.testing.assert_equal(rows_of(ds.MindDataset(dataset_file="test.mindrecord", shuffle=False)), rows)


def test_tutorial_cifar_imagenet_and_csv(tmp_path):
    mindrecord.Cifar10ToMR(make_cifar(tmp_path / "cifar"), "./cifar10.mindrecord").transform(["label"])
    assert decoded("./cifar10.mindrecord", "data") == [(32, 32, 3)] * 10
    assert mindrecord.MindPage("cifar10.mindrecord").candidate_fields == ["label"]
    mindrecord.ImageNetToMR(make_label_map(tmp_path / "map"), PHOTOS, "./in.mindrecord", partition_number=1).transform()
    assert len(decoded("./in.mindrecord", "image")) == 16
    mindrecord.CsvToMR(make_csv(tmp_path / "a.csv"), "csv.mindrecord", partition_number=1).transform()
    assert os.path.exists("csv.mindrecord.db") and sorted(ids(ds.MindDataset("csv.mindrecord"), "math")) == [78.5, 99]


def test_tutorial_tfrecord(tmp_path):
    pytest.importorskip("google.protobuf")
    rows = [
        {
            "file/name": [b"%d.jpg" % n],
            "image": [jpeg(10)],
            "n": [n],
            "x": [n / 2],
            "ns": [n, 1234567890],
            "xs": [2.5, 1e9],
        }
        for n in range(10)
    ]
    (tmp_path / "a.tfrecord").write_bytes(tfrecord(example(**row) for row in rows))
    features = {"file/name": Feature([], "string"), "image": Feature([], "string"), "n": Feature([], "int64")}
    features |= {"x": Feature([], "float32"), "ns": Feature([2], "int64"), "xs": Feature([2], "float32")}
    mindrecord.TFRecordToMR("a.tfrecord", "a", features | {"absent": Feature([], "int64", -1)}, ["image"]).transform()

    assert decoded("a", "image") == [(10, 10, 3)] * 10
    expected = {
        "absent": -1,
        "file_name": "9.jpg",
        "n": 9,
        "x": 4.5,
        "image": jpeg(10),
        "ns": [9, 1234567890],
        "xs": [2.5, 1e9],
    }
    np.testing.assert_equal(list(mindrecord.FileReader("a").get_next())[-1], expected)
    with pytest.raises(ds.DataError, match=r"record 0 at offset 0: .*bytes_fields"):
        mindrecord.TFRecordToMR("a.tfrecord", "b", features).transform()
    assert not os.path.exists("b")


@pytest.mark.parametrize("text", ["\ufeff猫 7\r\n\r\n狗 3\r\n", '"猫","7"\n,\n"狗","3"', "猫\t7 cat\n狗;3;dog\n"])
def test_a_label_map_as_people_save_it_gives_the_same_labels(tmp_path, photo_files, text):
    for name in "猫狗":
        os.makedirs(f"images/{name}"), shutil.copy(photo_files[0], f"images/{name}")
    (tmp_path / "map").write_bytes(text.encode("gb18030"))
    mindrecord.ImageNetToMR("map", "images", "a", encoding="gb18030").transform()
    assert ids(ds.MindDataset("a", shuffle=False), "label") == [7, 3]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("folder,label\na,1", "line 1: .*title"),
        ("a 1\na 2", "line 2: .*already"),
        ('a,"1,200"', "line 1: .*thousands"),
        ("a 1 200", "line 1: .*thousands"),
        ("scene 0\nTotal 1", "lacks the folders of 1 labels, such as ..Total"),
    ],
)
def test_a_wrong_label_map_names_its_line(tmp_path, text, said):
    (tmp_path / "map").write_text(text)
    with pytest.raises(ds.DataError, match=said):
        mindrecord.ImageNetToMR("map", PHOTOS, "a").transform()


def test_csv_types_follow_the_cells_and_a_doubtful_column_is_warned_of(tmp_path):
    (tmp_path / "a.csv").write_text('a,b,c d\n1,2,x\n,"2,5",\n')
    with pytest.warns(ds.PipelineWarning, match="line 3: '2,5' would not be the same as a number"):
        mindrecord.CsvToMR("a.csv", "a").transform()
    expected = [{"a": 1.0, "b": "2", "c_d": "x"}, {"a": np.nan, "b": "2,5", "c_d": ""}]
    np.testing.assert_equal(list(mindrecord.FileReader("a").get_next()), expected)


@pytest.mark.filterwarnings("ignore::mslaunch.pipeline.PipelineWarning")
@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12"],
        ["1", "007.5"],
        ["+8613800000000", "13800000000"],
        ["1e5", "2"],
        ["12E3", "2.5"],
        ["1_000", "2"],
        ["١٢", "2"],
        ["12345678901234567890", "1"],
        ["9007199254740993", ""],
        ["9007199254740993", "0.5"],
        ["0.12345678901234567890123", "1"],
        ["1.0e999", "1"],
        ["1.0e-999", "1"],
        ["1.9", "1.10"],
        ["NA", "NA"],
        ["None", "null", ""],
        ["Nan", "inf"],
        ["1", "NA", "None"],
        ["", ""],
        ["true", ""],
        ["true", "1"],
        [*map(str, range(2000)), "007"],
    ],
    ids=lambda cells: repr(cells[-2:]),
)
def test_a_csv_column_stays_text_where_a_number_would_lose_something(cells):
    assert converted_column(cells) == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0", " -7 ", "9223372036854775807"], [0, -7, 2**63 - 1]),
        (["1", "2.0", ".5", "1e-05", "1.50E+3", "-inf"], [1.0, 2.0, 0.5, 1e-5, 1500.0, -np.inf]),
        (["1.50", "2.25", "0.00"], [1.5, 2.25, 0.0]),
        (["1.000000000000000056e-01", "0.30000000000000004"], [0.1, 0.1 + 0.2]),
        (["1", ""], [1.0, np.nan]),
        (["NA", "2.5", "NA"], [np.nan, 2.5, np.nan]),
    ],
)
def test_a_csv_column_of_numbers_as_programs_write_them_is_numbers(cells, expected):
    assert repr(converted_column(cells)) == repr(expected)


def converted_column(cells):
    """The same from the class and from the command."""
    Path("a.csv").write_text("row,value\n" + "".join(f"{at},{cell}\n" for at, cell in enumerate(cells)), "utf-8")
    mindrecord.CsvToMR("a.csv", "a").transform()
    run("convert", "a.csv", "b")
    first, second = ([row["value"].item() for row in rows_of(ds.MindDataset(name, shuffle=False))] for name in "ab")
    assert repr(first) == repr(second)
    return first


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a.jpg,3\nb.jpg,4\n", "looks like a row. Add a header"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "looks like a row. Add a header"),
        ("mass,length\nkg,m\n1,2\n", "line 2: .*units"),
        ("name,n\na,1\nb,2\nTotal,3\n", "line 4: .*totals"),
    ],
)
def test_a_csv_row_that_would_be_lost_or_is_no_data_is_refused(text, said):
    Path("a.csv").write_text(text)
    with pytest.raises(ds.DataError, match=said):
        mindrecord.CsvToMR("a.csv", "a").transform()


@pytest.mark.parametrize("text", ["0,1\n5,x\n", "land,2019,2020\na,2,1\n"])
def test_csv_columns_may_be_named_by_counting_or_by_years(text):
    Path("a.csv").write_text(text)
    assert "Wrote 1 rows" in run("convert", "a.csv", "a").stdout


def test_every_image_is_converted_and_no_junk(tmp_path):
    os.makedirs("images/cat")
    for name in ("a.jpg", "b.png", "no_suffix", "a.jpg:Zone.Identifier", "a.jpg~"):
        Path("images/cat", name).write_bytes(jpeg(4))
    Path("map").write_text("cat 3\n")
    mindrecord.ImageNetToMR("map", "images", "a").transform()
    names = ids(ds.MindDataset("a", shuffle=False), "file_name")
    assert names == ["images/cat/a.jpg", "images/cat/b.png", "images/cat/no_suffix"]

    shutil.copytree("images/cat", tmp_path / "more")
    shutil.move(tmp_path / "more", "images/cat")
    assert "more/a.jpg is in a folder inside a class folder" in run("convert", "images", "b", code=1).stderr


def run(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_convert_writes_a_bucket_with_little_padding_that_mindspore_reads(bucket, tmp_path, ms):
    assert "Wrote 16 rows" in run("convert", PHOTOS, bucket.url("set/a"), "--shards", 2).stdout
    facts = json.loads(run("inspect", bucket.url("set"), "--verify", "--json").stdout)
    assert (facts["rows"], len(facts["samples"]), facts["schema"]["label"]) == (16, 3, {"type": "int32"})
    assert all(file["checksums"] and file["size"] < 4 << 20 for file in facts["files"])
    for key in bucket.keys("set"):
        (tmp_path / key[4:]).write_bytes(bucket.get(key))
    pairs = [
        [(row["image"].tobytes(), row["label"]) for row in rows_of(dataset)]
        for dataset in (ms.dataset.MindDataset("a0", shuffle=False), ds.ImageFolderDataset(PHOTOS, shuffle=False))
    ]
    assert sorted(pairs[0]) == sorted(pairs[1])
    assert "already exists" in run("convert", PHOTOS, bucket.url("set/a"), "--shards", 2, code=1).stderr


def test_convert_tells_formats_by_their_names(tmp_path):
    pytest.importorskip("google.protobuf")
    (tmp_path / "a.tfrecord").write_bytes(
        tfrecord([example(id=[1], v=[1.5], b=[b"a"]), example(id=[2], v=[], b=[b""])])
    )
    old = SAMPLES / "ms1.0/nlp/nlp.mindrecord"
    sources = [make_cifar(tmp_path / "c"), make_cifar(tmp_path / "d", True), make_mnist(tmp_path / "m")]
    sources += [make_csv(tmp_path / "a.csv"), "a.tfrecord", old]
    written = [json.loads(run("convert", source, f"out{at}", "--json").stdout) for at, source in enumerate(sources)]
    assert [[each["rows"] for each in sets] for sets in written[:5]] == [[10, 2], [2, 2], [3, 3], [2], [2]]
    assert [row["v"].tolist() for row in rows_of(ds.MindDataset("out4", shuffle=False))] == [[1.5], []]
    assert exact(ds.MindDataset("out5", shuffle=False)) == exact(ds.MindDataset(old, shuffle=False))


def test_inspect_shows_a_set_and_its_verification_finds_damage():
    write("a", numbered(300))
    shown = run("inspect", "a", "--verify", "-n", 1).stdout
    assert all(part in shown for part in ("300 rows", "id: int32 (indexed)", "<40 bytes>", "matches its checksum"))
    flip("a", (1 << 14) + 48 * 299 + 20)
    assert "in row 299" in run("inspect", "a", "--verify", code=1).stderr
    assert "does not exist" in run("inspect", "nowhere", code=1).stderr


@pytest.mark.slow
def test_the_example_job_converts_and_trains_on_four_ranks(bucket):
    bucket.put_folder(PHOTOS.parent, "photos")
    done = mslaunch(
        "submit",
        ROOT / "jobs/mindrecord/job.yaml",
        "--set",
        f"env.BUCKET={bucket.url()}",
        "--set",
        f"storage.root={bucket.url()}",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    reports = [json.loads(bucket.get(key)) for key in bucket.keys("runs") if key.endswith("metrics.json")]
    assert len(reports) == 1 and reports[0][-1]["loss"] < reports[0][0]["loss"]
    assert {(epoch["rows"], epoch["distinct"]) for epoch in reports[0]} == {(16, 16)}
    assert bucket.keys("photos.mindrecord") == [f"photos.mindrecord/train{n}{db}" for n in (0, 1) for db in ("", ".db")]
