import io
import struct
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
from native.samples import as_row, jpeg, saved
from PIL import Image, ImageFile, ImageOps

from mslaunch.pipeline import vision
from mslaunch.pipeline.vision import decode

DECODERS = [vision.Decode(), vision.Decode(to_pil=True), vision.RandomCropDecodeResize(8, scale=(0.01, 0.01))]


@pytest.fixture(scope="module")
def other_files(photo):
    picture = Image.fromarray(photo)
    return {
        "cmyk": saved(picture.convert("CMYK")),
        "no end marker": jpeg(photo)[:-2],
        "png": saved(picture, "PNG"),
        "png with alpha": saved(picture.convert("RGBA"), "PNG"),
        "png with a palette": saved(picture.convert("P"), "PNG"),
        "png of 16 bits": cv2.imencode(".png", photo.astype(np.uint16) * 251)[1].tobytes(),
        "bmp": saved(picture, "BMP"),
        "tiff": saved(picture, "TIFF"),
    }


def test_decode_gives_mindspores_pixels(ms, either_path, jpegs, other_files, photo_files):
    theirs = ms.dataset.vision.Decode()
    for name, data in {**jpegs, **other_files, **{file.name: file.read_bytes() for file in photo_files}}.items():
        expected = theirs(as_row(data))
        np.testing.assert_array_equal(vision.Decode()(as_row(data)), expected, name, strict=True)
        np.testing.assert_array_equal(vision.Decode(to_pil=True)(data), expected, name)


@pytest.mark.parametrize("ratio", [0.41, 0.77, 1.0, 1.9, 3.3])
def test_the_centred_box_has_mindspores_pixels(ms, built, jpegs, other_files, ratio):
    arguments = {"size": (56, 75), "scale": (1.0, 1.0), "ratio": (ratio, ratio)}  # no attempt fits
    theirs, ours = ms.dataset.vision.RandomCropDecodeResize(**arguments), vision.RandomCropDecodeResize(**arguments)
    for name, data in {**jpegs, **other_files}.items():
        np.testing.assert_array_equal(ours(as_row(data)), theirs(as_row(data)), name, strict=True)


def test_a_box_that_mindspore_draws_has_its_pixels(ms, built, jpegs, photo):
    side = 60
    share = side * side / photo[..., 0].size
    theirs = ms.dataset.vision.RandomCropDecodeResize(side, (share, share), (1, 1))  # so it resizes nothing
    for name, data in jpegs.items():
        whole = decode.decode_image(data)
        for _ in range(5):
            expected = theirs(as_row(data))
            left, top = cv2.minMaxLoc(cv2.matchTemplate(whole[:, 2:-2], expected[:, 2:-2], cv2.TM_SQDIFF))[2]
            np.testing.assert_array_equal(decode.ImageFile(data).region(top, left, side, side), expected, name)


@pytest.mark.parametrize("format", ["GIF", "WEBP"])
def test_formats_that_mindspore_takes_only_as_pil_decode_either_way(either_path, photo, format):
    data = saved(Image.fromarray(photo), format)
    expected = np.array(Image.open(io.BytesIO(data)).convert("RGB"))
    np.testing.assert_array_equal(vision.Decode()(data), expected)
    np.testing.assert_array_equal(vision.Decode(to_pil=True)(data), expected)


@pytest.mark.parametrize("kind", ["420", "grey", "progressive", "restarts", "cmyk", "png"])
def test_a_truncated_file_is_an_error_wherever_the_box_falls(either_path, jpegs, other_files, kind, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", kind != "png")  # as many scripts set it
    data = {**jpegs, **other_files}[kind]
    for length in [3, 30, *range(200, len(data) - 30, len(data) // 12), len(data) - 30]:
        for decoder in DECODERS:
            with pytest.raises(ValueError, match=r"Cannot decode the image: .*(truncated|no known)"):
                decoder(as_row(data[:length]))


@pytest.mark.parametrize(("data", "cause"), [(b"", "it is empty"), (b"<html>404", "no known image format.*<html>")])
def test_what_is_no_image_is_named_for_what_it_is(either_path, data, cause):
    for decoder in DECODERS:
        with pytest.raises(ValueError, match=cause):
            decoder(as_row(data))


def test_a_decoded_image_is_refused_with_the_likely_cause(photo):
    for decoder in DECODERS:
        with pytest.raises(TypeError, match="decoded already"):
            decoder(photo)


def with_size(data, side):
    if data.startswith(b"\x89PNG"):
        header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
        return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    at = data.index(b"\xff\xc0") + 5
    return data[:at] + struct.pack(">HH", side, side) + data[at + 4 :]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_600, 60_000])
def test_too_many_pixels_are_refused_before_any_is_allocated(either_path, jpegs, other_files, side):
    for data in (jpegs["420"], other_files["png"]):
        tracemalloc.start()
        try:
            with pytest.raises(ValueError, match="more pixels than the limit of 134,217,728"):
                vision.Decode()(with_size(data, side))
            assert tracemalloc.get_traced_memory()[1] < 20 << 20
        finally:
            tracemalloc.stop()


def test_a_progressive_file_of_endless_scans_is_refused(either_path, jpegs):
    data = jpegs["progressive"]
    last = data.rindex(b"\xff\xda")
    header = data[last : last + 2 + data[last + 3]]
    with pytest.raises(ValueError, match="more scans than the limit"):
        vision.Decode()(data[:-2] + header * decode.MAX_SCANS + data[-2:])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_only_on_request(either_path, photo, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(Image.fromarray(photo), exif=exif)
    stored = Image.open(io.BytesIO(data))
    np.testing.assert_array_equal(vision.Decode()(data), stored)
    np.testing.assert_array_equal(vision.Decode(exif_rotate=True)(data), ImageOps.exif_transpose(stored))


def test_the_old_rgb_argument_chooses_the_channel_order(jpegs):
    expected = vision.Decode()(jpegs["444"])
    np.testing.assert_array_equal(vision.Decode(rgb=True)(jpegs["444"]), expected)
    np.testing.assert_array_equal(vision.Decode(rgb=False)(jpegs["444"]), expected[..., ::-1])


def test_a_mindrecord_bytes_value_decodes(either_path, jpegs):
    np.testing.assert_array_equal(vision.Decode()(np.array([jpegs["420"]])), vision.Decode()(as_row(jpegs["420"])))
