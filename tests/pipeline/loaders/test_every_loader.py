"""What the engine and the layout reader promise for every loader alike."""

import inspect
import json
import re
from pathlib import Path

import numpy as np
import pytest

import mslaunch.pipeline as ds
from loaders.cases import ONE_FOR_EACH_LOADER, rows_of
from loaders.miniatures import picture, write
from mslaunch import storage
from mslaunch.pipeline import vision
from support import ROOT

every_loader = pytest.mark.parametrize("case", ONE_FOR_EACH_LOADER, ids=lambda case: case.loader)
OTHER_SOURCES = (
    "CSV Concat FakeImage Generator ImageFolder Manifest Mind NumpySlices OBSMind Padded Random TFRecord TextFile"
)
ONE_OF_EACH_KIND = {"AGNews", "Cifar10", "CLUE", "Flickr", "Mnist", "PhotoTour", "STL10", "VOC", "YesNo"}
TEXT_FILE = re.compile(r"(\.(txt|csv|tsv|json|xml|data|stm|tokens|en|de)|usps|usps\.t)$")


def case_of(loader):
    return next(case for case in ONE_FOR_EACH_LOADER if case.loader == loader)


def test_every_loader_of_mindspore_has_a_case(ms):
    theirs = {name for name in ms.dataset.__all__ if name.endswith("Dataset")}
    others = {f"{name}Dataset" for name in OTHER_SOURCES.split()}
    assert theirs - others == {case.loader for case in ONE_FOR_EACH_LOADER}


@pytest.mark.parametrize("name", [*(case.loader for case in ONE_FOR_EACH_LOADER), "FakeImageDataset", "RandomDataset"])
def test_arguments_and_defaults_are_mindspores(ms, name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters.values() for module in (ds, ms.dataset))
    ours = [p for p in ours if p.name != "keep_empty"]
    assert [(p.name, str(p.default)) for p in ours] == [(p.name, str(p.default)) for p in theirs]


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(c, marks=[pytest.mark.slow] * (c.loader.removesuffix("Dataset") not in ONE_OF_EACH_KIND))
        for c in ONE_FOR_EACH_LOADER
    ],
    ids=lambda case: case.loader,
)
def test_a_url_gives_the_same_rows_and_resumes_a_state_saved_on_disk(bucket, miniature, case):
    folder = miniature(case.miniature)
    url = bucket.put_folder(folder, "data")
    ds.config.set_seed(3)
    expected = rows_of(case.open(ds, folder))
    first = case.open(ds, folder).create_dict_iterator(num_epochs=1, output_numpy=True)
    seen = [next(first)]

    remote = case.open(ds, url)
    second = remote.create_dict_iterator(num_epochs=1, output_numpy=True)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    first.close()

    np.testing.assert_equal(seen + list(second), expected)
    np.testing.assert_equal(rows_of(remote), expected)


@every_loader
def test_shuffled_shards_are_even_and_cover_every_row(miniature, case):
    def keys(**more):
        rows = rows_of(case.open(ds, miniature(case.miniature), **more))
        return [tuple(value.tobytes() for value in row.values()) for row in rows]

    ds.config.set_seed(3)
    whole = keys(shuffle=False)
    shards = [keys(num_shards=2, shard_id=rank) for rank in (0, 1)]

    assert len(shards[0]) == len(shards[1]) == -(-len(whole) // 2)
    assert set(shards[0] + shards[1]) == set(whole)


@every_loader
def test_a_bom_crlf_blank_lines_and_junk_files_change_nothing(miniature, tmp_path, case):
    clean = miniature(case.miniature)
    for path in filter(Path.is_file, clean.rglob("*")):
        name, data = path.relative_to(clean), path.read_bytes()
        if TEXT_FILE.search(path.name):
            data = b"\xef\xbb\xbf" + data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") + b"\r\n\r\n"
        write(tmp_path, [(name, data), (name.with_name(f"._{name.name}"), b"\0\5"), (Path("__MACOSX", name), b"\0")])
        write(tmp_path, [(f"{name}{end}", b"[ZoneTransfer]") for end in (":Zone.Identifier", "~")])

    messy, expected = (rows_of(case.open(ds, folder, shuffle=False)) for folder in (tmp_path, clean))
    np.testing.assert_equal(messy, expected)


@pytest.mark.parametrize("case", [c for c in ONE_FOR_EACH_LOADER if c.loader != "CLUEDataset"], ids=lambda c: c.loader)
def test_a_wrong_folder_says_what_was_expected_what_is_there_and_where_the_dataset_is(miniature, tmp_path, case):
    right, *others = (miniature(case.miniature) / path for path in case.paths)
    write(tmp_path, [("notes.md", "")])

    def message():
        with pytest.raises(
            ValueError, match=rf"{case.loader}: expected \S+.* in {tmp_path}; found .*notes\.md"
        ) as error:
            getattr(ds, case.loader)(tmp_path, *others, **case.variants[0])
        return str(error.value)

    assert "deeper" not in message()
    (tmp_path / "unpacked").symlink_to(right)
    assert f"one level deeper: give {tmp_path}/unpacked." in message()


def test_a_missing_folder_and_an_archive_are_told_apart(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent, which is empty or is not a folder"):
        ds.MnistDataset(tmp_path / "absent")
    write(tmp_path, [("cifar-10-binary.tar.gz", b"")])
    with pytest.raises(ValueError, match=r"cifar-10-binary\.tar\.gz, unpack that first"):
        ds.Cifar10Dataset(tmp_path)


def test_a_prefix_one_level_too_high_is_pointed_out_in_a_bucket(bucket, miniature):
    case = case_of("VOCDataset")
    url = bucket.put_folder(miniature(case.miniature), "VOCdevkit/VOC2012")
    with pytest.raises(ValueError, match=f"one level deeper: give {url}"):
        case.open(ds, bucket.url("VOCdevkit"))


@every_loader
def test_a_wrong_choice_is_refused_before_anything_is_read(tmp_path, case):
    parameters = inspect.signature(getattr(ds, case.loader)).parameters
    name = next((name for name in ("task", "usage", "target_type", "name") if name in parameters), None)
    if name:
        with pytest.raises(ValueError, match=r"must be one of '.*, got 'other'"):
            case.open(ds, tmp_path, **{name: "other"})
    with pytest.raises(TypeError, match=r"dataset_(dir|files)"):
        getattr(ds, case.loader)(3, *case.paths[1:], **case.variants[0])


@pytest.mark.parametrize("loader", ["CocoDataset", "AGNewsDataset", "Caltech256Dataset"])
def test_a_mounted_dataset_reads_like_the_folder(bucket, miniature, monkeypatch, loader):
    case = case_of(loader)
    folder = miniature(case.miniature)
    with storage.mount(bucket.put_folder(folder, "data"), mode="copy") as mounted:
        for name, value in mounted.environment.items():
            monkeypatch.setenv(name, value)
        found = rows_of(case.open(ds, mounted.folder, shuffle=False))
    np.testing.assert_equal(found, rows_of(case.open(ds, folder, shuffle=False)))


@pytest.mark.parametrize("loader", ["Places365Dataset", "CelebADataset", "CocoDataset", "Cifar10Dataset"])
def test_fused_augmentation_keeps_each_image_with_its_labels(miniature, loader):
    def augmented(fusing):
        ds.config.set_fusing(fusing)
        ds.config.set_seed(1)
        decode = [] if loader == "Cifar10Dataset" else [vision.Decode()]
        steps = [*decode, vision.RandomCrop(8), vision.RandomHorizontalFlip(), vision.HWC2CHW()]
        case = case_of(loader)
        return rows_of(case.open(ds, miniature(case.miniature)).map(steps, "image"))

    np.testing.assert_equal(augmented(True), augmented(False))


@pytest.mark.parametrize("loader", ["MnistDataset", "STL10Dataset", "Caltech256Dataset"])
def test_a_sampler_can_pick_by_class(miniature, loader):
    case = case_of(loader)
    every, picked = (
        [int(row["label"]) for row in rows_of(case.open(ds, miniature(case.miniature), sampler=sampler))]
        for sampler in (None, ds.PKSampler(2))
    )
    assert sorted(picked) == sorted([*set(every)] * 2)


@pytest.mark.parametrize("loader", ["CelebADataset", "CocoDataset", "VOCDataset"])
def test_decrypt_is_given_each_path_and_returns_its_bytes(miniature, loader):
    case = case_of(loader)
    plain, backwards = (
        rows_of(case.open(ds, miniature(case.miniature), shuffle=False, decrypt=decrypt))
        for decrypt in (None, lambda path: Path(path).read_bytes()[::-1])
    )
    np.testing.assert_equal([row["image"][::-1] for row in backwards], [row["image"] for row in plain])


def test_a_state_from_other_rows_is_refused(miniature):
    case = case_of("VOCDataset")
    train, val = (case.open(ds, miniature(case.miniature), usage=u).create_tuple_iterator() for u in ("train", "val"))
    with pytest.raises(ValueError, match="state"):
        val.load_state_dict(train.state_dict())


def test_the_worked_example_in_the_docs_runs(tmp_path):
    example = {}
    page = (ROOT / "docs/development/extending.md").read_text()
    exec(re.search(r"## A loader.*?```python\n(.*?)```", page, re.S)[1], example)
    write(tmp_path, [("train.txt", "wren/17.jpg 4\n"), picture("images/wren/17.jpg")])
    (row,) = rows_of(example["BirdsDataset"](tmp_path, decode=True))
    assert (row["image"].shape, row["label"]) == ((10, 12, 3), 4)
