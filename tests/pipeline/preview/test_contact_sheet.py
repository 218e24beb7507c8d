import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageFont

import mslaunch.pipeline as ds
from loaders.miniatures import pixels, scenes, write
from mslaunch.backports import strict_zip
from mslaunch.launcher.cli.main import main
from mslaunch.pipeline import transforms, vision
from mslaunch.pipeline.preview import pixels as inks
from support import ROOT

PHOTOS = ROOT / "jobs/imagenet/photos/train"
COLOURS = {"red": (200, 30, 40), "green": (20, 150, 60), "blue": (50, 70, 210), "brown": (110, 80, 10)}
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
TILE = 224 * 224


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def swatches():
    """Each class is named for the one colour of its images."""
    for name, colour in COLOURS.items():
        Path("swatches", name).mkdir(parents=True)
        for number in range(3):
            Image.new("RGB", (32, 32), colour).save(f"swatches/{name}/{number}.png")
    return ds.ImageFolderDataset("swatches")


def preview(source, *options, code=0):
    if isinstance(source, ds.Dataset):
        ds.serialize(source, "pipeline.json")
        source = "pipeline.json"
    done = CliRunner().invoke(main, ["preview", *map(str, [source, *options]), "--json"], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return json.loads(done.stdout.splitlines()[-1]) if "{" in done.stdout else done.output


def where(colour, file="preview.png"):
    return np.argwhere(np.abs(np.asarray(Image.open(file), int) - colour).max(axis=-1) <= 1)


def area(colour):
    return len(where(colour))


@pytest.mark.parametrize(
    "operations",
    [
        [vision.Normalize([255 * each for each in MEAN], [255 * each for each in STD]), vision.HWC2CHW()],
        [vision.ToTensor(), vision.Normalize(MEAN, STD, is_hwc=False)],
        [vision.Rescale(1 / 255, 0), vision.NormalizePad(MEAN, STD, "float16")],
    ],
)
def test_before_and_after_are_the_same_rows_in_their_own_colours(swatches, operations):
    data = swatches.shuffle(5).map([vision.Decode(), vision.RandomCrop(16), *operations], "image")
    rows = preview(data.rename("label", "y").batch(2).skip(1).shuffle(3).repeat(), "-n", 5)["rows"]

    names = [Path(row["source"]).parent.name for row in rows]
    assert len(rows) == 5 and len(set(names)) > 1
    for row, name in strict_zip(rows, names):
        assert row["before"]["label"] == row["after"]["y"] == f"{name} ({sorted(COLOURS).index(name)})"
    assert [area(colour) for colour in COLOURS.values()] == [2 * TILE * names.count(name) for name in COLOURS]


def test_the_rows_are_those_that_the_pipeline_gives_with_that_seed(swatches):
    data = swatches.map(vision.Decode()).batch(4)
    shown = [row["after"]["label"] for row in preview(data, "--seed", 7)["rows"]]
    ds.config.set_seed(7)

    assert [int(text[-2]) for text in shown] == np.concatenate([labels.asnumpy() for _, labels in data]).tolist()
    assert shown != [row["after"]["label"] for row in preview(data)["rows"]]


def test_joined_datasets_keep_their_own_class_names(swatches):
    photos = ds.ImageFolderDataset(PHOTOS).take(2)
    joined = (swatches.take(2) + photos).map([vision.Decode(), vision.Resize((16, 16))]).batch(4)
    for row in preview(joined)["rows"]:
        assert row["after"]["label"].startswith(Path(row["source"]).parent.name)
    zipped = swatches.zip(photos.rename(["image", "label"], ["photo", "kind"])).map(vision.Decode(), "photo")
    for row in preview(zipped)["rows"]:
        assert (row["after"]["label"], row["after"]["kind"]) == (row["before"]["label"], row["before"]["label'"])


def test_mixed_labels_show_their_shares_and_changed_ones_lose_their_names(swatches):
    one_hot = swatches.map(vision.Decode()).map(transforms.OneHot(4), "label").batch(12)
    labels = [row["after"]["label"] for row in preview(one_hot.map(vision.MixUpBatch(5), ["image", "label"]))["rows"]]
    assert any("% red (3) + " in label or label.endswith("% red (3)") for label in labels)
    assert preview(swatches.map(transforms.Fill(1), "label"))["rows"][0]["after"]["label"] == "1"


def detections(boxes):
    Path("coco/annotations").mkdir(parents=True)
    Path("coco/val2017").mkdir()
    Image.new("RGB", (448, 448), COLOURS["brown"]).save("coco/val2017/a.png")
    objects = [{"image_id": 1, "category_id": 7, "iscrowd": 0, "bbox": box} for box in boxes]
    whole = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 7, "name": "cat"}]}
    file = "coco/annotations/instances_val2017.json"
    Path(file).write_text(json.dumps({**whole, "annotations": objects}))
    return ds.CocoDataset("coco/val2017", file, decode=True)


def test_boxes_are_drawn_where_they_are_before_and_after():
    data = detections([[40, 100, 120, 200]]).map(vision.RandomHorizontalFlipWithBBox(1), ["image", "bbox"])
    assert preview(data)["rows"][0]["after"]["category_id"] == "cat (7)"

    ink = where(inks.colour(7)) - where(COLOURS["brown"]).min(axis=0)
    assert ink[:, 0].max() == 150
    assert ink[ink[:, 0] == 100, 1].tolist() == [20, 21, 79, 80, *(232 + x for x in (144, 145, 203, 204))]


def test_boxes_that_a_pipeline_left_behind_or_parted_from_their_labels_are_reported():
    data = detections([[0, 0, 448, 448], [446, 446, 2, 2]])
    assert "2 of 2" in preview(data.map(vision.Resize(64)), code=1)["rows"][0]["problem"]
    cropped = data.map(vision.RandomCropWithBBox(64), ["image", "bbox"])
    assert "1 box for 2 labels" in preview(cropped, code=1)["rows"][0]["problem"]


@pytest.mark.parametrize(
    ("files", "kind", "column", "text"),
    [
        (pixels.mnist, "mnist", "image", "28×28"),
        (pixels.cifar10, "cifar10", "label", "automobile (1)"),
        (pixels.cifar100, "cifar100", "image", "32×32"),
        (scenes.voc, "voc", "label", "[person (1), dog (0)]"),
        (scenes.coco, "coco", "bbox", "2 boxes"),
    ],
)
def test_formats_are_told_by_their_files(files, kind, column, text):
    # The miniatures' boxes do not fit their images.
    shown = preview(write("data", files(9)), "-n", 30, code=int(kind in ("voc", "coco")))
    assert shown["format"] == kind and text in [row["before"][column] for row in shown["rows"]]


def test_convert_does_not_take_cocos_folders_for_classes():
    done = CliRunner().invoke(main, ["convert", str(write("data", scenes.coco(2))), "a"])
    assert done.exit_code == 1 and "'coco'" in done.output and not Path("a").exists()


def test_grey_images_and_masks_are_visible(swatches):
    for name, image in {"JPEGImages/a.jpg": 90, "SegmentationClass/a.png": 3}.items():
        Path("voc", name).parent.mkdir(parents=True)
        Image.new("L", (16, 16), image).save(Path("voc", name))
    write("voc", [("ImageSets/Segmentation/train.txt", "a")])
    preview("voc")
    assert area(inks.colour(3)) == TILE <= area((90, 90, 90))
    grey = [vision.Decode(), vision.Grayscale(), vision.Rescale(1 / 50, -2), vision.HWC2CHW()]
    preview(ds.VOCDataset("voc").map(grey, "image").batch(1))
    assert area((90, 90, 90)) >= 2 * TILE


def test_records_take_their_class_names_from_a_file(swatches):
    CliRunner().invoke(main, ["convert", "swatches", "a.mindrecord"], catch_exceptions=False)
    Path("names.txt").write_text("".join(f"{name} {n}\n" for n, name in enumerate(sorted(COLOURS))), "utf-8-sig")
    for row in preview("a.mindrecord", "--labels", "names.txt")["rows"]:
        assert row["before"]["label"].startswith(Path(row["before"]["file_name"]).parent.name)
    assert len(preview("swatches/red")["rows"]) == 3


def test_only_the_rows_shown_are_fetched_from_a_bucket(bucket, monkeypatch):
    bucket.put_folder(PHOTOS, "photos")
    CliRunner().invoke(main, ["convert", str(PHOTOS), bucket.url("set/a")], catch_exceptions=False)
    sizes = {str(file.relative_to(PHOTOS)): file.stat().st_size for file in PHOTOS.rglob("*.jpg")}

    def fetched():
        return json.loads(CliRunner().invoke(main, ["cache", "--json"]).stdout)["size"]

    data = ds.ImageFolderDataset(bucket.url("photos")).map([vision.Decode(), vision.Resize((8, 8))]).batch(16)
    rows = preview(data, "-n", 2, "-o", bucket.url("sheet.png"))["rows"]
    wanted = sum(sizes[row["source"].split("/photos/")[1][:-1]] for row in rows)
    assert wanted <= fetched() < wanted + 16384 and bucket.get("sheet.png").startswith(b"\x89PNG")

    monkeypatch.setenv("MSLAUNCH_CACHE_DIR", str(Path("other").resolve()))
    rows = preview(bucket.url("set"), "-n", 2)["rows"]
    wanted = sum(sizes[row["before"]["file_name"].split("/train/")[1]] for row in rows)
    assert fetched() < wanted + 65536 < sum(sizes.values()) / 2


def test_characters_that_the_font_lacks_are_spelt_out_with_a_warning(swatches):
    latin = ImageFont.load_default(10)
    Path("latin.ttf").write_bytes(latin.font_bytes)
    sheets = []
    for name in "猫狗":
        shutil.rmtree("one", ignore_errors=True)
        shutil.copytree("swatches/red", f"one/{name}")
        (warning,) = preview("one", "--font", "latin.ttf")["warnings"]
        assert name in warning and "--font" in warning
        sheets.append(Path("preview.png").read_bytes())
    assert sheets[0] != sheets[1]


def test_a_chinese_font_is_found(swatches):
    if not list(Path("/usr/share/fonts").rglob("wqy-microhei.ttc")):
        pytest.skip("needs Debian's fonts-wqy-microhei")
    Path("swatches/red").rename("swatches/红")
    assert preview("swatches")["warnings"] == []


def test_a_damaged_file_is_named_and_the_other_rows_are_drawn(swatches):
    Path("swatches/red/0.png").write_text("<html>")
    for source in ("swatches", ds.ImageFolderDataset("swatches").map(vision.Decode())):
        (bad,) = [row for row in preview(source, code=1)["rows"] if row["problem"]]
        assert "red/0.png" in bad["source"] and area(COLOURS["red"]) >= 2 * TILE


def test_a_pipeline_is_shown_as_far_as_its_json_holds_it(swatches):
    shown = preview(swatches.map([vision.Decode(), vision.Resize(8)]).map(lambda image: image).batch(2))
    assert shown["rows"][0]["after"]["image"] == "8×8" and "<lambda>" in shown["warnings"][0]


def test_mindspores_own_json_is_drawn(swatches, ms):
    operations = [ms.dataset.vision.Decode(), ms.dataset.vision.Resize(8), ms.dataset.vision.HWC2CHW()]
    data = ms.dataset.ImageFolderDataset("swatches").map(operations, "image").map(lambda label: label, "label")
    ms.dataset.serialize(data.batch(3), "theirs.json")
    assert len(preview("theirs.json")["warnings"]) == 1
    assert area(COLOURS["red"]) == 6 * TILE


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["nowhere"], 1, "nowhere does not exist"),
        (["other.json"], 1, "other.json is neither a pipeline"),
        (["table.csv"], 1, "mslaunch inspect"),
        ([ROOT / "tests/pipeline/records/data/ms2.10/nlp/nlp.mindrecord"], 1, "holds images"),
        ([PHOTOS.parent], 1, f"perhaps that is {PHOTOS}"),
        ([PHOTOS, "--font", "table.csv"], 1, "not a font"),
        ([PHOTOS, "--images", "."], 1, "is for COCO"),
        ([PHOTOS, "-o", "table.csv"], 2, "must end in .png"),
        ([PHOTOS, "-n", 10**6], 2, "200"),
    ],
)
def test_bad_input_gets_one_message_and_no_sheet(arguments, code, message):
    write(".", [("other.json", '{"lr": 1}'), ("table.csv", "a,b\n1,2\n")])
    assert message in preview(*arguments, code=code)
    assert not Path("preview.png").exists()
