"""Image files to RGB pixels: JPEG in the native extension where it is built, the rest in OpenCV and Pillow."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mslaunch.pipeline.base.argument_types import CheckedFields, Count
from mslaunch.pipeline.base.image_libraries import Image, cv2
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.engine.transform import RandomTransform, Transform
from mslaunch.pipeline.native import extension
from mslaunch.pipeline.vision.arguments import AreaRange, AspectRange, Size
from mslaunch.pipeline.vision.boxes import Box, draw_resized_box
from mslaunch.pipeline.vision.depths import TiffSamples, fits_bytes, survives_scaling, tiff_samples
from mslaunch.pipeline.vision.enums import Inter
from mslaunch.pipeline.vision.images import Picture
from mslaunch.pipeline.vision.resize import resize

# Both as in native/jpeg/jpeg.h.
MAX_PIXELS = 2**27
MAX_SCANS = 1000

_JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8\xff", b"\xff\xda", b"\xff\xd9"
_EXIF_ORIENTATION = 0x0112
_MIRRORED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}  # by orientation, after any transposing
_FILLERS = (b"\x00" * 4096, b"\xa5" * 4096)
_REMEDY = "Replace the file, or skip such rows with `config.set_error_samples_mode(ErrorSamplesMode.SKIP)`."
_KEEP_DEPTH = (
    "For its true values, use `Decode(keep_depth=True)` in place of `decode=True` or `Decode()`, or `read_image`."
)


@dataclass(init=False)
class Decode(CheckedFields, Transform):
    """Decode the bytes of a JPEG, PNG, BMP, TIFF, WebP or GIF file to an (H, W, 3) uint8 array in RGB.

    `to_pil` gives a PIL image, and `rgb=False` gives BGR. EXIF orientation is ignored, as in MindSpore, unless
    `exif_rotate`. With `keep_depth` the result has the file's own type and values, such as uint16 or float32.

    A TIFF image is always turned upright. Of several pages or frames, the first is decoded. Transparency is dropped,
    and a palette mask gives colours and not indices. Without `keep_depth`, a wider type keeps its values if all are
    whole numbers from 0 to 255, a 16-bit photograph is scaled, and anything else is an error. An image counts as a
    photograph if its top 8 bits take more than 16 values, or its low 8 bits repeat them.

    A truncated file is an error, but a JPEG that is damaged inside gives what libjpeg-turbo makes of it, as in
    MindSpore. Images of over 134,217,728 pixels or 1,000 progressive scans are refused. So are TIFF files with more
    than 4 channels, float16 or 64-bit integers, and signed or deep ones that are not plain grey or interleaved RGB.
    """

    to_pil: bool = False
    rgb: bool = True
    exif_rotate: bool = False
    keep_depth: bool = False

    def __init__(
        self, to_pil: bool = False, *, rgb: bool = True, exif_rotate: bool = False, keep_depth: bool = False
    ) -> None:
        vars(self).update(to_pil=to_pil, rgb=rgb, exif_rotate=exif_rotate, keep_depth=keep_depth)
        self.__post_init__()

    def check(self) -> None:
        if self.to_pil and self.keep_depth:
            raise self.refuse("an RGB PIL image has 8 bits, so to_pil cannot be combined with keep_depth")

    def apply(self, encoded: np.ndarray) -> Picture:
        image = decode_image(_file_bytes("Decode", encoded), self.exif_rotate, self.keep_depth)
        if not self.rgb:
            image = image[..., ::-1].copy()
        return Image.fromarray(image) if self.to_pil else image


@dataclass
class RandomCropDecodeResize(CheckedFields, RandomTransform):
    """`Decode`, then `RandomResizedCrop` with these arguments, but faster: of a JPEG it decodes only the box."""

    size: Size
    scale: AreaRange = (0.08, 1.0)
    ratio: AspectRange = (3 / 4, 4 / 3)
    interpolation: Inter = Inter.BILINEAR
    max_attempts: Count = 10

    _size: ClassVar[tuple[int, int]]

    def run(self, values: tuple[Any, ...], draws: Draws) -> tuple[Any, ...]:
        if len(values) != 1:
            raise ValueError(f"RandomCropDecodeResize takes one column, got {len(values)}. Check `input_columns`.")
        return super().run((ImageFile(_file_bytes("RandomCropDecodeResize", values[0])),), draws)

    def draw(self, draws: Draws, file: ImageFile) -> Box:
        return draw_resized_box(draws, file.height, file.width, self.scale, self.ratio, self.max_attempts)

    def apply(self, file: ImageFile, box: Box) -> np.ndarray:
        return resize(file.region(*box), self._size, self.interpolation)


def decode_image(encoded: bytes | np.ndarray, exif_rotate: bool = False, keep_depth: bool = False) -> np.ndarray:
    """The RGB pixels, (H, W, 3), of a JPEG, PNG, BMP, TIFF, WebP or GIF file's bytes."""
    data = _file_bytes("decode_image", encoded)
    file = ImageFile(data)
    image = _three_channels(file.values()) if keep_depth else file.pixels()
    # OpenCV and Pillow turn a TIFF image upright by themselves.
    return _upright(image, data) if exif_rotate and not file.tiff else image


def _file_bytes(name: str, encoded: Any) -> bytes:
    if isinstance(encoded, (bytes, bytearray, memoryview)):
        return bytes(encoded)
    if not isinstance(encoded, np.ndarray):
        found = type(encoded).__name__
    elif (encoded.dtype.char in "Bb" and encoded.ndim == 1) or (encoded.dtype.kind == "S" and encoded.size == 1):
        return encoded.tobytes()
    else:
        found = f"{encoded.dtype} {encoded.shape}"
    raise TypeError(
        f"{name} needs the bytes of an image file, got {found}. "
        "Check `input_columns`, and that the image is not decoded already (`decode=True`)."
    )


def _upright(image: np.ndarray, data: bytes) -> np.ndarray:
    orientation = Image.open(io.BytesIO(data)).getexif().get(_EXIF_ORIENTATION, 1)
    if orientation in (5, 6, 7, 8):
        image = image.swapaxes(0, 1)
    return np.ascontiguousarray(np.flip(image, _MIRRORED_AXES.get(orientation, ())))


def _three_channels(image: np.ndarray) -> np.ndarray:
    if image.shape[2] == 3:
        return image
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.dtype == np.uint8 else image.repeat(3, axis=2)


def _checked_size(height: int, width: int) -> tuple[int, int]:
    if height * width > MAX_PIXELS:
        raise _refusal(f"at {width}x{height} it has more pixels than the limit of {MAX_PIXELS:,}")
    return height, width


class ImageFile:
    """An encoded image whose header has been read and checked. No pixels are allocated until they are asked for."""

    height: int
    width: int

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._options = extension.options()
        self.is_jpeg = data.startswith(_JPEG_START)
        self.tiff: TiffSamples | None = None
        self.suits_opencv = True
        size = self._native_size()
        if size is None:
            self.height, self.width = self._inspect()
            size = self._native_size()  # the end marker may have been added
        self._is_native = size is not None
        if size is not None:
            self.height, self.width = size

    def pixels(self) -> np.ndarray:
        """(H, W, 3) of uint8."""
        return self.region(0, 0, self.height, self.width) if self._is_native else self._pixels_from_libraries()

    def region(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        """Decode a box. The native decoder upsamples chroma from inside it, so its sides may differ from a crop's."""
        if self._is_native:
            out = np.empty((height, width, 3), np.uint8)
            if extension.load().decode(self._data, (top, left, height, width), self._options, out):
                return out
            self._inspect()
        return self._pixels_from_libraries()[top : top + height, left : left + width]

    def values(self) -> np.ndarray:
        """(H, W, 1) of grey or (H, W, 3) of RGB, in the file's own type."""
        image = through_opencv(self._data, cv2.IMREAD_UNCHANGED) if self.suits_opencv else None
        if image is None:
            image = self._through_pillow()
        if image.shape[2] < 4:
            return image
        colours, alpha = image[..., :3], image[..., 3]
        if alpha.min() < alpha.max() and (colours == colours[0, 0]).all():
            raise _refusal(
                "its picture is only in its transparency (alpha channel), so as RGB it would be one colour",
                "Save it on an opaque background.",
            )
        return np.ascontiguousarray(colours)

    def _as_bytes(self, values: np.ndarray) -> np.ndarray:
        """The file's `values` as uint8, or an error where that would lose the picture."""
        if values.dtype == np.uint8 or fits_bytes(values):
            return values.astype(np.uint8, copy=False)
        if not survives_scaling(values):
            span = f"from {values.min():g} to {values.max():g}"
            raise _refusal(f"8 bits cannot hold its {values.dtype} values, {span}", _KEEP_DEPTH)
        if self.tiff and self.tiff.channels == 3:  # MindSpore's TIFF library rounds these
            return ((values.astype(np.uint32) + 128) // 257).astype(np.uint8)
        return (values >> 8).astype(np.uint8)

    def _pixels_from_libraries(self) -> np.ndarray:
        return _three_channels(self._as_bytes(self.values()))

    def _through_pillow(self) -> np.ndarray:
        if not (self.tiff and self.tiff.is_deep):
            return _through_pillow(self._data)
        # Of the deep TIFF files that OpenCV cannot read, Pillow reads only these, and takes them as signed.
        if (self.tiff.channels, self.tiff.bits, self.tiff.kind) == (1, 32, "unsigned"):
            return _through_pillow(self._data).astype(np.uint32)
        raise _refusal(f"it is damaged, or its {self.tiff} are not supported")

    def _native_size(self) -> tuple[int, int] | None:
        return None if self._options is None else extension.load().jpeg_size(self._data)

    def _inspect(self) -> tuple[int, int]:
        """Read (height, width) from the header, refuse a bad file, and note which library decodes it correctly."""
        from PIL import JpegImagePlugin  # here, so that importing `vision` does not load Pillow

        if not self._data:
            raise _refusal("it is empty")
        self.tiff = tiff_samples(self._data)
        if self.tiff and not self.tiff.is_readable:
            raise _refusal(
                f"it is a TIFF file of {self.tiff}", "Read it with a TIFF library, or save it as RGB or grey."
            )
        if self.tiff and self.tiff.is_deep:
            return _checked_size(self.tiff.height, self.tiff.width)
        stream = io.BytesIO(self._data)
        try:
            header: Any = JpegImagePlugin.JpegImageFile(stream) if self.is_jpeg else Image.open(stream)
        except Image.DecompressionBombError as error:
            raise _refusal(f"it has more pixels than the limit of {MAX_PIXELS:,}") from error
        except (OSError, SyntaxError, ValueError) as error:
            cause = "its JPEG header is truncated or damaged" if self.is_jpeg else "it is in no known image format"
            raise _refusal(f"{cause} (it starts with {self._data[:12]!r})") from error
        size = _checked_size(header.height, header.width)
        if self.is_jpeg:
            self.suits_opencv = header.mode != "CMYK"  # OpenCV's CMYK colours are off by one
            self._check_scans(stream.tell(), "progressive" in header.info)
        elif self.tiff:
            # OpenCV darkens what is transparent, and its Lab colours are not sRGB.
            self.suits_opencv = header.mode not in ("RGBA", "LAB")
        return size

    def _check_scans(self, start: int, progressive: bool) -> None:
        end = self._data.find(_JPEG_END, start)
        if end < 0:
            if progressive or not _lacks_only_the_end_marker(self._data):
                raise _refusal(f"the JPEG is truncated after {len(self._data):,} bytes")
            self._data += _JPEG_END
        elif progressive and self._data.count(_JPEG_SCAN, start, end) >= MAX_SCANS:
            raise _refusal(f"the JPEG has more scans than the limit of {MAX_SCANS:,}")


def _lacks_only_the_end_marker(jpeg: bytes) -> bool:
    """Decode with two different endings. If the scan is complete, neither is read, and the pixels are equal."""
    first, second = (_through_pillow(jpeg + filler + _JPEG_END) for filler in _FILLERS)
    return np.array_equal(first, second)


def through_opencv(data: bytes, flags: int) -> np.ndarray | None:
    """(H, W, C) of grey, RGB or RGBA, or None if OpenCV cannot read the file."""
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        return None
    if image is None:
        return None
    if image.ndim == 2 or image.shape[2] < 3:
        return np.atleast_3d(image)[..., :1]
    if image.dtype == np.uint8 and image.shape[2] == 3:
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB, dst=image)
    return image.take([2, 1, 0, 3][: image.shape[2]], axis=2)


def _through_pillow(data: bytes) -> np.ndarray:
    """(H, W, C) of grey, RGB or RGBA."""
    try:
        picture = Image.open(io.BytesIO(data))
        if picture.mode.startswith(("I", "F")):  # converting these to RGB would clip them
            return np.array(picture)[..., None]
        is_transparent = picture.mode.endswith("A") or "transparency" in picture.info
        return np.array(picture.convert("RGBA" if is_transparent else "RGB"))
    except (OSError, SyntaxError, ValueError) as error:
        raise _refusal(f"it is truncated or damaged ({error})") from error


def _refusal(cause: str, remedy: str = _REMEDY) -> ValueError:
    return ValueError(f"Cannot decode the image: {cause}. {remedy}")
