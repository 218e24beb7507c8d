import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mslaunch.pipeline as ds
from mslaunch.pipeline import transforms, vision
from support.rows import firsts, iterator, numbers, rows


def cropped(folder, cache):
    data = ds.ImageFolderDataset(folder).map(vision.Decode(), cache=cache)
    return data.map([vision.RandomResizedCrop(24), vision.HWC2CHW()]).batch(4)


def empty_files(folder):
    for file in Path(folder).rglob("*.jpg"):
        file.write_bytes(b"")


def test_later_epochs_come_from_the_cache_with_new_crops_and_the_same_pixels(folder):
    ds.config.set_seed(1)
    plain = iterator(cropped(folder, None))
    expected = [list(plain), list(plain)]
    cache = ds.DatasetCache(1)
    cached = iterator(cropped(folder, cache))
    first = list(cached)
    empty_files(folder)

    np.testing.assert_equal([first, list(cached)], expected)
    assert cache.get_stat()[:2] == (16, 0)


@pytest.mark.parametrize("spilling", [True, False])
def test_memory_is_bounded_and_the_rest_spills_or_is_computed_again(folder, spilling, recwarn):
    cache = ds.DatasetCache(2, size=1, spilling=spilling)
    data = ds.ImageFolderDataset(folder, shuffle=False).map([vision.Decode(), vision.Resize((256, 256))], cache=cache)

    np.testing.assert_equal(rows(data), rows(data))
    assert cache.get_stat()[:2] == (5, 11 * spilling)
    assert any("DatasetCache is full" in str(warning.message) for warning in recwarn) != spilling


def test_ranks_share_rows_and_the_last_one_out_leaves_nothing(folder):
    script = f"""
import mslaunch.pipeline as ds
print(len(list(ds.ImageFolderDataset({folder!r}, decode=True, num_shards=2, shard_id=1, cache=ds.DatasetCache(3)))))
"""
    shared = Path(f"/dev/shm/mslaunch-rows-{os.getuid()}")
    before = set(shared.glob("*"))
    data = ds.ImageFolderDataset(folder, decode=True, cache=ds.DatasetCache(3))
    rows(data)
    own = {path for path in set(shared.glob("*")) - before if str(path) in Path("/proc/self/maps").read_text()}
    empty_files(folder)

    assert subprocess.check_output([sys.executable, "-c", script]) == b"8\n"
    assert all(path.exists() for path in own)
    del data
    gc.collect()
    assert own
    assert not any(path.exists() for path in own)


def test_one_cache_never_mixes_up_pipelines(folder, tmp_path):
    masks = shutil.copytree(folder, tmp_path / "masks")
    for file in masks.rglob("*.jpg"):
        file.write_bytes(b"mask")
    cache = ds.DatasetCache(4)

    def added(amount):
        return firsts(numbers(2).map(transforms.not_random(lambda n: n + amount), cache=cache))

    assert rows(ds.ImageFolderDataset(folder, cache=cache))[0][0].tobytes() != b"mask"
    assert rows(ds.ImageFolderDataset(str(masks), cache=cache))[0][0].tobytes() == b"mask"
    assert (added(1), added(5)) == ([1, 2], [5, 6])


def test_what_cannot_be_cached_is_refused(folder):
    data, cache = ds.ImageFolderDataset(folder), ds.DatasetCache(5)
    with pytest.raises(RuntimeError, match="one result of RandomCropDecodeResize"):
        data.map(vision.RandomCropDecodeResize(8), cache=cache)
    with pytest.raises(RuntimeError, match="not_random"):
        data.map(lambda image: image, cache=cache)
    with pytest.raises(RuntimeError, match="before batch"):
        data.batch(1).map(vision.Decode(), cache=cache)


def test_records_in_a_bucket_go_through_a_cache(bucket, tmp_path):
    (tmp_path / "set").mkdir()
    ds.NumpySlicesDataset({"n": np.arange(9)}, shuffle=False).save(str(tmp_path / "set/rows.mindrecord"))
    url = bucket.put_folder(tmp_path / "set", "set")
    cache = ds.DatasetCache(session_id=77)
    records = ds.MindDataset(f"{url}/rows.mindrecord", shuffle=False, cache=cache)

    assert firsts(records) == firsts(records) == list(range(9))
    assert cache.get_stat().num_mem_cached == 9
