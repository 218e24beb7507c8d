"""The fast path as a script meets it."""

import gc
import weakref

import numpy as np
import pytest
from native.samples import saved
from PIL import Image

import mslaunch.pipeline as ds
from mslaunch.pipeline import transforms, vision
from mslaunch.pipeline.engine.buffers import Buffers
from support.servers import wait_until

NORMALIZE = vision.Normalize([123.7, 116.3, 103.5], [58.4, 57.1, 57.4])
TAIL = [vision.RandomHorizontalFlip(), NORMALIZE, vision.HWC2CHW()]
TAIL_NAMES = "RandomHorizontalFlip, Normalize, HWC2CHW (fused)"


@pytest.fixture
def folder(tmp_path, jpegs, photo):
    picture = Image.fromarray(photo)
    files = {
        **jpegs,
        "png": saved(picture, "PNG"),
        "cmyk": saved(picture.convert("CMYK")),
        "unended": jpegs["420"][:-2],
    }
    for place, (name, data) in enumerate(files.items()):
        (tmp_path / f"class{place % 2}").mkdir(exist_ok=True)
        (tmp_path / f"class{place % 2}/{name}.JPEG").write_bytes(data)
    return tmp_path


def epoch(folder, maps, **options):
    ds.config.set_seed(7)
    data = ds.ImageFolderDataset(str(folder), **options)
    for operations in maps:
        data = data.map(operations, "image").map(transforms.TypeCast(np.int64), "label")
    batches = data.batch(4).create_tuple_iterator(num_epochs=1, output_numpy=True)
    return list(batches), [stage.name for stage in batches.timings().stages]


@pytest.mark.parametrize(
    ("maps", "fused"),
    [
        ([[vision.RandomCropDecodeResize(48), *TAIL]], "RandomCropDecodeResize, "),
        ([transforms.Compose([vision.Decode(), vision.RandomResizedCrop(48), *TAIL])], "Decode, RandomResizedCrop, "),
        ([vision.Decode(), vision.Resize(56), vision.CenterCrop(48), *TAIL], "Decode, Resize, CenterCrop, "),
        ([vision.RandomCropDecodeResize(48, interpolation=vision.Inter.ANTIALIAS), TAIL], ""),
        ([vision.RandomCropDecodeResize(48), vision.GaussianBlur(3), TAIL], ""),
    ],
)
def test_a_mixed_folder_gives_the_same_batches_fused_and_the_timings_say_what_was(built, folder, maps, fused):
    batches, stages = epoch(folder, maps)
    assert fused + TAIL_NAMES in stages
    ds.config.set_fusing(False)
    expected, stages = epoch(folder, maps)
    assert not any("fused" in stage for stage in stages)
    assert sum(len(labels) for _, labels in expected) == 13
    np.testing.assert_equal(batches, expected)


def test_a_loaders_own_decoding_fuses_with_the_maps_after_it(built, folder):
    _, stages = epoch(folder, [[vision.RandomResizedCrop(48), *TAIL]], decode=True)
    assert "Decode, RandomResizedCrop, " + TAIL_NAMES in stages


@pytest.mark.parametrize(("length", "cause"), [(0, "empty"), (3000, "truncated")])
def test_a_bad_file_is_named_and_leaves_nothing_behind(either_path, folder, jpegs, length, cause, monkeypatch):
    (folder / "class1/bad.JPEG").write_bytes(jpegs["444"][:length])
    before = sorted(folder.rglob("*"))
    monkeypatch.chdir(folder)
    with pytest.raises(ValueError, match=cause) as raised:
        epoch(folder, [[vision.RandomCropDecodeResize(48), *TAIL]])
    assert "class1/bad.JPEG" in str(raised.value)
    assert sorted(folder.rglob("*")) == before


def test_batches_from_a_bucket_are_freed_without_the_garbage_collector(built, bucket, folder, monkeypatch):
    made, empty = [], Buffers.empty

    def watched(*arguments):
        buffer = empty(*arguments)
        made.append(weakref.ref(buffer))
        return buffer

    monkeypatch.setattr(Buffers, "empty", watched)
    url = bucket.put_folder(folder, "train")
    gc.disable()
    try:
        epoch(url, [[vision.RandomCropDecodeResize(48), *TAIL]])
        assert made
        wait_until(lambda: all(buffer() is None for buffer in made), "the storage thread to let go of the last batch")
    finally:
        gc.enable()
