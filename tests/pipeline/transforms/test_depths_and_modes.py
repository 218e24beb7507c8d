"""Every depth and mode of image decodes to its true values, or to an error that names the cause and the file."""

import io
import struct

import cv2
import numpy as np
import pytest
from PIL import Image

import mslaunch.pipeline as ds
from mslaunch.pipeline import vision
from mslaunch.pipeline.vision.decode import decode_image

SIZE = (6, 8)
RAMP = np.linspace(0, 1, 48).reshape(*SIZE, 1)
NOISE = np.random.default_rng(0).integers(256, size=(*SIZE, 4), dtype=np.uint8)
PIPELINE_STEPS = {
    "Decode": [vision.Decode()],
    "to_pil": [vision.Decode(to_pil=True), vision.ToNumpy()],
    "fused": [vision.Decode(), vision.CenterCrop(SIZE), vision.HorizontalFlip(), vision.HorizontalFlip()],
    "box": [vision.RandomCropDecodeResize(SIZE, (1.0, 1.0), (8 / 6, 8 / 6))],
}


def tiff(values, tags=None):
    height, width, channels = values.shape
    own = {256: width, 257: height, 258: 8 * values.itemsize, 259: 1, 262: 1 + (channels > 2), 273: 8, 277: channels}
    own |= {278: height, 279: values.nbytes, 339: 1 + "uif".index(values.dtype.kind), **(tags or {})}
    table = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in sorted(own.items()))
    start = b"II*\0" + struct.pack("<I", 8 + values.nbytes)
    return start + values.tobytes() + struct.pack("<H", len(own)) + table + bytes(4)


def png(values):
    return cv2.imencode(".png", values[..., ::-1])[1].tobytes()


def saved(picture, format):
    file = io.BytesIO()
    picture.save(file, format)
    return file.getvalue()


def as_rgb(values):
    return np.broadcast_to(values, (*SIZE, 3))


def first_image(dataset):
    return next(dataset.batch(1).create_dict_iterator(num_epochs=1, output_numpy=True))["image"][0]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "class").mkdir()
    return tmp_path / "class/picture"


def decoders(path):
    """Every way from a file to 8-bit RGB that knows the file's name."""
    folder = path.parent.parent
    yield lambda: vision.read_image(path, vision.ImageReadMode.COLOR)
    yield lambda: first_image(ds.ImageFolderDataset(folder, decode=True))
    for steps in PIPELINE_STEPS.values():
        yield lambda steps=steps: first_image(ds.ImageFolderDataset(folder).map(steps, "image"))


def assert_decodes_to(path, data, expected):
    path.write_bytes(data)
    for decode in (lambda: decode_image(data), *decoders(path)):
        np.testing.assert_array_equal(decode(), as_rgb(expected).astype(np.uint8), strict=True)
    grey = cv2.cvtColor(np.ascontiguousarray(as_rgb(expected), np.uint8), cv2.COLOR_RGB2GRAY)
    np.testing.assert_allclose(vision.read_image(path, vision.ImageReadMode.GRAYSCALE)[..., 0], grey, atol=2)


def assert_refused(path, data, said):
    path.write_bytes(data)
    for decode in (lambda: vision.read_image(path, vision.ImageReadMode.GRAYSCALE), *decoders(path)):
        with pytest.raises(ValueError, match=said) as error:
            decode()
        assert "class/picture" in str(error.value)


@pytest.mark.parametrize(
    ("encode", "values"),
    [
        (tiff, RAMP.astype(np.float32)),
        (tiff, (RAMP * [1, 2, 3]).astype(np.float32)),
        (tiff, RAMP),
        (tiff, np.where(RAMP, 1, np.nan).astype(np.float32)),
        (tiff, (RAMP * 200 - 100).astype(np.int8)),
        (tiff, (RAMP * 4000 - 1000).astype(np.int16)),
        (tiff, (RAMP * [1e5, 2e5, 3e5]).astype(np.int32)),
        (tiff, (RAMP * 4e9).astype(np.uint32)),
        (tiff, (RAMP * 4095).astype(np.uint16)),
        (png, (RAMP * [1023, 511, 255]).astype(np.uint16)),
        (png, np.where(RAMP > 0.5, 26001, 7).astype(np.uint16)),
    ],
    ids=lambda value: getattr(value, "__name__", None) or f"{value.dtype}x{value.shape[2]}",
)
def test_values_that_bytes_cannot_hold_are_refused_or_given_whole(path, encode, values):
    assert_refused(path, encode(values), f"8 bits cannot hold its {values.dtype} values.*keep_depth")
    np.testing.assert_array_equal(vision.read_image(path), values, strict=True)
    whole = ds.ImageFolderDataset(path.parent.parent).map([vision.Decode(keep_depth=True), vision.CenterCrop(SIZE)])
    np.testing.assert_array_equal(first_image(whole), as_rgb(values), strict=True)


@pytest.mark.parametrize(("encode", "dtype"), [(png, "u2"), (tiff, "i2"), (tiff, "i4"), (tiff, "u4"), (tiff, "f4")])
def test_a_mask_in_a_wide_type_keeps_its_classes(path, encode, dtype):
    classes = NOISE[..., :1] % 21
    assert_decodes_to(path, encode(classes.astype(dtype)), classes)


@pytest.mark.parametrize("encode", [png, tiff])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_photograph_of_16_bits_is_scaled_as_in_mindspore(ms, path, encode, channels):
    data = encode(np.random.default_rng(0).integers(2**16, size=(*SIZE, channels), dtype=np.uint16))
    assert_decodes_to(path, data, ms.dataset.vision.Decode()(np.frombuffer(data, np.uint8)))


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        *(("PNG", mode) for mode in ("1", "LA", "P", "RGBA")),
        *(("TIFF", mode) for mode in ("1", "LA", "P", "RGBA", "CMYK", "LAB")),
        *(("GIF", "P"), ("BMP", "P"), ("WEBP", "RGBA")),
    ],
)
def test_each_mode_gives_its_colours(path, format, mode):
    data = saved(Image.fromarray(NOISE if mode.endswith("A") else NOISE[..., :3]).convert(mode), format)
    assert_decodes_to(path, data, np.array(Image.open(io.BytesIO(data)).convert("RGB")))


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (tiff(RAMP.astype(np.float16)), "16-bit floating-point samples"),
        (tiff(RAMP.repeat(5, 2).astype(np.uint8)), "5-channel"),
        (tiff(RAMP.repeat(2, 2).astype(np.uint16)), "2-channel 16-bit"),
        (tiff(RAMP.repeat(3, 2).astype(np.uint16), {284: 2}), "in separate planes"),
        (saved(Image.fromarray(NOISE * np.uint8([0, 0, 0, 1])), "PNG"), "only in its transparency"),
    ],
    ids=range(5),
)
def test_what_would_decode_wrongly_is_refused(path, data, said):
    assert_refused(path, data, said)


def test_a_tiff_file_is_turned_upright_only_once():
    upside_down = tiff(NOISE[..., :3], {274: 3})
    np.testing.assert_array_equal(vision.Decode(exif_rotate=True)(upside_down), NOISE[::-1, ::-1, :3])


def test_cityscapes_instance_ids_keep_all_their_bits(tmp_path):
    ids = np.where(RAMP > 0.5, 26001, 7).astype(np.uint16)
    for name, values in {"leftImg8bit": NOISE[..., :3], "gtFine_instanceIds": ids}.items():
        folder = tmp_path / name.partition("_")[0] / "train/ulm"
        folder.mkdir(parents=True)
        (folder / f"a_{name}.png").write_bytes(png(values))
    (row,) = ds.CityscapesDataset(tmp_path, decode=True).create_dict_iterator(num_epochs=1, output_numpy=True)
    np.testing.assert_array_equal(row["task"], as_rgb(ids), strict=True)
