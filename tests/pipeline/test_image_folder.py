import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mslaunch.pipeline as ds
from mslaunch.backports import strict_zip
from mslaunch.pipeline import vision
from support.rows import augmented, firsts, iterator, rows, training_chain

CLASSES = {"cats": 0, "dogs": 1, "fish": 2, "newts": 3}


def add(folder, name, data=b"junk"):
    Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
    Path(folder, name).write_bytes(data)


def test_a_url_gives_the_rows_of_the_folder(folder, bucket):
    url = bucket.put_folder(folder, "train")
    bucket.put("train2/owls/1.jpg", b"a neighbour")

    expected = rows(ds.ImageFolderDataset(folder, shuffle=False))
    for spelling in (url, url + "/", url.replace("s3:", "obs:"), Path(folder)):
        np.testing.assert_equal(rows(ds.ImageFolderDataset(spelling, shuffle=False)), expected)


@pytest.mark.parametrize("name", [".ipynb_checkpoints/a.jpg", "__MACOSX/cats/._a.jpg"])
def test_a_hidden_folder_is_no_class_and_the_warning_says_that_mindspore_differs(folder, name):
    add(folder, name)
    with pytest.warns(ds.PipelineWarning, match="numbered the classes differently") as caught:
        data = ds.ImageFolderDataset(folder)

    assert (data.get_class_indexing(), len(data), len(caught)) == (CLASSES, 16, 1)


@pytest.mark.parametrize("extensions", [None, [".jpg"]])
def test_junk_files_are_skipped_with_one_warning_that_counts_them(folder, extensions):
    for name in ("cats/.DS_Store", "cats/Thumbs.db", "dogs/._a.jpg", "dogs/.cache/b.jpg", ".DS_Store", "labels.txt"):
        add(folder, name)
    for end in (":Zone.Identifier", "\uf03aZone.Identifier", ":Zone.Identifier:$DATA", ":com.dropbox.attrs", "~"):
        add(folder, f"cats/a.jpg{end}")
    with pytest.warns(ds.PipelineWarning, match="skipped 9 hidden or junk") as caught:
        data = ds.ImageFolderDataset(folder, decode=True, extensions=extensions)

    assert (len(rows(data)), len(caught)) == (16, 1)
    assert "differently" not in str(caught[0].message)


def test_an_empty_class_keeps_its_number_also_in_a_bucket(folder, bucket):
    Path(folder, "bats").mkdir()
    for place in (folder, bucket.put_folder(folder, "train")):
        with pytest.warns(ds.PipelineWarning, match="1 classes have no files, such as 'bats'"):
            data = ds.ImageFolderDataset(place)
        assert set(firsts(data.project("label"))) == {1, 2, 3, 4}


def test_a_wrong_folder_is_reported_before_training(folder, tmp_path):
    with pytest.raises(ValueError, match=r"has another folder in it.*perhaps that is .*/train"):
        ds.ImageFolderDataset(str(tmp_path))
    with pytest.raises(RuntimeError, match="no class folders"):
        ds.ImageFolderDataset(f"{folder}/cats")
    with pytest.raises(RuntimeError, match=r"end in \['.JPG'\]"):
        ds.ImageFolderDataset(folder, extensions=[".JPG"])
    with pytest.raises(ValueError, match="trian"):
        ds.ImageFolderDataset(str(tmp_path / "trian"))


@pytest.mark.parametrize("keep", [0, 0.5])
@pytest.mark.parametrize("chain", [training_chain(), [vision.Decode()]], ids=["fused", "plain"])
def test_a_truncated_or_empty_jpeg_is_an_error_that_names_it(folder, photo_files, chain, keep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = photo_files[0].read_bytes()
    add(folder, "dogs/torn.JPEG", data[: int(len(data) * keep)])

    for seed in range(6):  # whichever part of it the crop needs
        ds.config.set_seed(seed)
        with pytest.raises(ValueError, match=r"dogs/torn\.JPEG"):
            rows(ds.ImageFolderDataset(folder).map(chain))
    assert [path.name for path in tmp_path.iterdir()] == ["train"]


def test_other_kinds_of_image_go_through_the_training_chain(folder, photo_files):
    photo = Image.open(photo_files[0]).convert("RGB")
    kinds = [("RGBA", "PNG", {}), ("CMYK", "JPEG", {}), ("RGB", "JPEG", {"progressive": True}), ("L", "JPEG", {})]
    for number, (mode, kind, options) in enumerate(kinds):
        file = io.BytesIO()
        photo.convert(mode).save(file, kind, **options)
        add(folder, f"cats/{number}.JPEG", file.getvalue())
    ds.config.set_seed(0)
    fused = rows(augmented(folder, batch=20))
    ds.config.set_fusing(False)

    assert fused[0][0].shape == (20, 3, 32, 32)
    np.testing.assert_equal(fused, rows(augmented(folder, batch=20)))


@pytest.mark.parametrize("extra", [[], [lambda image: image]], ids=["built in", "with a function"])
@pytest.mark.parametrize(("mode", "count"), [("SKIP", 16), ("REPLACE", 18)])
def test_bad_rows_are_skipped_or_replaced_on_request_and_counted(folder, mode, count, extra):
    for name in ("cats/0.jpg", "dogs/zz.jpg"):
        add(folder, name)
    ds.config.set_error_samples_mode(ds.config.ErrorSamplesMode[mode])
    data = iterator(
        ds.ImageFolderDataset(folder, shuffle=False).map([vision.Decode(), vision.Resize((8, 8)), *extra]).batch(18)
    )
    with pytest.warns(ds.PipelineWarning, match=r"Left out a row.*(0|zz)\.jpg"):
        ((images, labels),) = list(data)

    assert len(images) == count
    assert len({(image.tobytes(), int(label)) for image, label in strict_zip(images, labels)}) == 16
    assert {stage.name: stage.rows for stage in data.timings().stages}["bad rows"] == 2


def test_images_of_different_sizes_in_a_batch_are_both_named(folder):
    with pytest.raises(
        RuntimeError, match=r"uint8 \[\d+, \d+, 3\] in row \d+ \(.*jpg\) and uint8 .* in row \d+ \(.*jpg\)"
    ):
        rows(ds.ImageFolderDataset(folder, decode=True).batch(16))


def test_decrypt_reads_each_file(folder, tmp_path):
    secret = shutil.copytree(folder, tmp_path / "secret")
    for file in secret.rglob("*.jpg"):
        file.write_bytes(file.read_bytes()[::-1])
    data = ds.ImageFolderDataset(str(secret), shuffle=False, decrypt=lambda path: Path(path).read_bytes()[::-1])

    np.testing.assert_equal(rows(data), rows(ds.ImageFolderDataset(folder, shuffle=False)))
    assert data.num_classes() == 4
