"""Reading, encoding and writing images. A file name may be a URL."""

import os
from collections.abc import Sequence
from typing import IO, Any, Union

import numpy as np

from mslaunch.pipeline.base.checks import check_int, check_type
from mslaunch.pipeline.base.image_libraries import cv2
from mslaunch.pipeline.engine.transform import as_operand
from mslaunch.pipeline.vision.decode import ImageFile, through_opencv
from mslaunch.pipeline.vision.enums import ImageReadMode
from mslaunch.pipeline.vision.images import (
    Picture,
    channels_of,
    check_channels,
    check_image,
    check_uint8,
    first_frame,
    size_of,
)

FileName = Union[str, os.PathLike]


def open_file(owner: str, filename: FileName, mode: str = "rb") -> IO[bytes]:
    from mslaunch import storage  # here, so that importing `vision` stays quick

    check_type(f"{owner}: filename", filename, str, os.PathLike)
    return storage.open(os.fspath(filename), mode)


def read_file(filename: FileName) -> np.ndarray:
    """Return the bytes of a file or URL as a uint8 array, which `Decode` takes."""
    with open_file("read_file", filename) as file:
        return np.frombuffer(bytearray(file.read()), np.uint8)


def write_file(filename: FileName, data: np.ndarray) -> None:
    """Write `data`, a uint8 array of one axis, to a file or URL."""
    data = np.asarray(as_operand(data))
    if data.dtype != np.uint8 or data.ndim != 1:
        raise TypeError(f"write_file needs uint8 data of one axis, got {data.dtype} {data.shape}")
    with open_file("write_file", filename, "wb") as file:
        file.write(data.tobytes())


def read_image(filename: FileName, mode: ImageReadMode = ImageReadMode.UNCHANGED) -> np.ndarray:
    """Read an image file or URL as (H, W, 3) in RGB, or as (H, W, 1) in grey.

    `ImageReadMode.UNCHANGED` keeps grey as grey and 16 bits as 16, but drops transparency. The other modes give uint8.
    """
    check_type("read_image: mode", mode, ImageReadMode)
    with open_file("read_image", filename) as file:
        data = file.read()
    try:
        return _decoded(data, mode)
    except ValueError as error:
        raise ValueError(f"{filename}: {error}") from None


def _decoded(data: bytes, mode: ImageReadMode) -> np.ndarray:
    file = ImageFile(data)  # refuses what is truncated, which OpenCV would fill with grey, or too large
    if mode == ImageReadMode.UNCHANGED:
        return file.values()
    # MindSpore has OpenCV's decoders make the grey or the colour, which is right for plain 8-bit files.
    is_plain = file.is_jpeg or (file.suits_opencv and file.values().dtype == np.uint8)
    flags = cv2.IMREAD_COLOR if mode == ImageReadMode.COLOR else cv2.IMREAD_GRAYSCALE
    image = through_opencv(data, flags) if is_plain else None
    if image is not None:
        return image
    pixels = file.pixels()
    return pixels if mode == ImageReadMode.COLOR else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None]


def _encode(owner: str, image: Picture, suffix: str, options: Sequence[int]) -> np.ndarray:
    pixels = np.asarray(as_operand(image))
    check_image(owner, pixels)
    check_uint8(owner, pixels)
    check_channels(owner, pixels, 1, 3)
    if pixels.ndim > 3:
        raise ValueError(f"{owner} takes one image, got shape {pixels.shape}")
    done, encoded = cv2.imencode(
        suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if channels_of(pixels) == 3 else pixels, options
    )
    if not done:
        raise ValueError(f"{owner}: the format cannot hold an image of shape {pixels.shape}")
    return encoded.ravel()


def encode_jpeg(image: Picture, quality: int = 75) -> np.ndarray:
    """Return the bytes of a JPEG file, as uint8, for an RGB or grey image. `quality` is from 1 to 100."""
    check_int("encode_jpeg: quality", quality, 1, 100)
    return _encode("encode_jpeg", image, ".jpg", [cv2.IMWRITE_JPEG_QUALITY, quality])


def encode_png(image: Picture, compression_level: int = 6) -> np.ndarray:
    """Return the bytes of a PNG file, as uint8, for an RGB or grey image. `compression_level` is from 0 to 9."""
    check_int("encode_png: compression_level", compression_level, 0, 9)
    options = [cv2.IMWRITE_PNG_COMPRESSION, compression_level, cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_RLE]
    return _encode("encode_png", image, ".png", options)


def write_jpeg(filename: FileName, image: Picture, quality: int = 75) -> None:
    """`encode_jpeg`, then `write_file`, so the name may be a URL."""
    write_file(filename, encode_jpeg(image, quality))


def write_png(filename: FileName, image: Picture, compression_level: int = 6) -> None:
    """`encode_png`, then `write_file`, so the name may be a URL."""
    write_file(filename, encode_png(image, compression_level))


def _checked(owner: str, image: Any) -> Picture:
    if not isinstance(image, np.ndarray) and not hasattr(image, "getbands"):
        raise TypeError(f"{owner} needs an array or a PIL image, got {type(image).__name__}")
    check_image(owner, image)
    return image


def get_image_size(image: Picture) -> list[int]:
    """Return [height, width] of an array or a PIL image."""
    return list(size_of(first_frame(_checked("get_image_size", image))))


def get_image_num_channels(image: Picture) -> int:
    """Return the number of channels of an array or a PIL image. An (H, W) array has one."""
    return channels_of(_checked("get_image_num_channels", image))
