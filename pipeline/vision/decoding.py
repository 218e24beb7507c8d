"""Image files to RGB pixels: JPEG in the native extension where it is built, the rest in OpenCV and Pillow."""

import io
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mslaunch.pipeline.checks import check_type
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.engine.transform import RandomTransform, Transform
from mslaunch.pipeline.native import extension
from mslaunch.pipeline.vision.arguments import Interval, Size, int_pair
from mslaunch.pipeline.vision.boxes import Box, check_box_ranges, draw_resized_box
from mslaunch.pipeline.vision.enums import Inter
from mslaunch.pipeline.vision.images import Picture
from mslaunch.pipeline.vision.libraries import Image, ImageOps, cv2
from mslaunch.pipeline.vision.resizing import resize

# Both as in native/src/jpeg.h.
MAX_PIXELS = 2**27
MAX_SCANS = 1000

_JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8\xff", b"\xff\xda", b"\xff\xd9"
_EXIF_ORIENTATION = 0x0112
_FILLERS = (b"\x00" * 4096, b"\xa5" * 4096)
_REMEDY = "Replace the file, or skip such rows with `config.set_error_samples_mode(ErrorSamplesMode.SKIP)`."


@dataclass(frozen=True)
class Decode(Transform):
    """Decode an image file to (H, W, 3). EXIF orientation is ignored, as MindSpore does, unless `exif_rotate`."""

    to_pil: bool = False
    rgb: bool = field(default=True, kw_only=True)
    exif_rotate: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        for name in ("to_pil", "rgb", "exif_rotate"):
            check_type(f"Decode: {name}", getattr(self, name), bool)

    def apply(self, encoded: np.ndarray) -> Picture:
        image = decode_image(_file_bytes("Decode", encoded), self.exif_rotate)
        if not self.rgb:
            image = image[..., ::-1].copy()
        return Image.fromarray(image) if self.to_pil else image


@dataclass(frozen=True)
class RandomCropDecodeResize(RandomTransform):
    """`Decode` and `RandomResizedCrop` in one, decoding only the box of a JPEG."""

    size: Size
    scale: Interval = (0.08, 1.0)
    ratio: Interval = (3 / 4, 4 / 3)
    interpolation: Inter = Inter.BILINEAR
    max_attempts: int = 10

    def __post_init__(self) -> None:
        int_pair("RandomCropDecodeResize: size", self.size)
        check_box_ranges("RandomCropDecodeResize", self.scale, self.ratio, self.max_attempts)
        check_type("RandomCropDecodeResize: interpolation", self.interpolation, Inter)

    def run(self, values: tuple[Any, ...], draws: Draws) -> tuple[Any, ...]:
        if len(values) != 1:
            raise ValueError(f"RandomCropDecodeResize takes one column, got {len(values)}. Check `input_columns`.")
        return super().run((ImageFile(_file_bytes("RandomCropDecodeResize", values[0])),), draws)

    def draw(self, draws: Draws, file: "ImageFile") -> Box:
        return draw_resized_box(draws, file.height, file.width, self.scale, self.ratio, self.max_attempts)

    def apply(self, file: "ImageFile", box: Box) -> np.ndarray:
        return resize(file.region(*box), int_pair("size", self.size), self.interpolation)


def decode_image(encoded: bytes | np.ndarray, exif_rotate: bool = False) -> np.ndarray:
    """The RGB pixels, (H, W, 3), of a JPEG, PNG, BMP, TIFF, WebP or GIF file's bytes."""
    data = _file_bytes("decode_image", encoded)
    image = ImageFile(data).pixels()
    return _upright(image, data) if exif_rotate else image


def _file_bytes(name: str, encoded: Any) -> bytes:
    if isinstance(encoded, bytes | bytearray | memoryview):
        return bytes(encoded)
    if not isinstance(encoded, np.ndarray):
        found = type(encoded).__name__
    elif (encoded.dtype == np.uint8 and encoded.ndim == 1) or (encoded.dtype.kind == "S" and encoded.size == 1):
        return encoded.tobytes()
    else:
        found = f"{encoded.dtype} {encoded.shape}"
    raise TypeError(
        f"{name} needs the bytes of an image file, got {found}. "
        "Check `input_columns`, and that the image is not decoded already (`decode=True`)."
    )


def _upright(image: np.ndarray, data: bytes) -> np.ndarray:
    picture = Image.fromarray(image)
    picture.getexif()[_EXIF_ORIENTATION] = Image.open(io.BytesIO(data)).getexif().get(_EXIF_ORIENTATION, 1)
    return np.array(ImageOps.exif_transpose(picture))


class ImageFile:
    """Reads and checks the header. No pixel is allocated before `pixels` or `region`."""

    height: int
    width: int

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._options = extension.options()
        self._is_cmyk = False
        size = self._native_size()
        if size is None:
            self.height, self.width = self._inspect()
            size = self._native_size()  # the end marker may have been added
        self._is_native = size is not None
        if size is not None:
            self.height, self.width = size

    def pixels(self) -> np.ndarray:
        return self.region(0, 0, self.height, self.width)

    def region(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        """Natively, chroma is upsampled from within the box alone, so its sides can differ from a crop of `pixels`."""
        if self._is_native:
            out = np.empty((height, width, 3), np.uint8)
            if extension.load().decode(self._data, (top, left, height, width), self._options, out):
                return out
            self._inspect()
        image = None if self._is_cmyk else _through_opencv(self._data)
        if image is None:
            image = _through_pillow(self._data)
        return image[top : top + height, left : left + width]

    def _native_size(self) -> tuple[int, int] | None:
        return None if self._options is None else extension.load().jpeg_size(self._data)

    def _inspect(self) -> tuple[int, int]:
        from PIL import JpegImagePlugin

        if not self._data:
            raise _refusal("it is empty")
        is_jpeg = self._data.startswith(_JPEG_START)
        stream = io.BytesIO(self._data)
        try:
            header: Any = JpegImagePlugin.JpegImageFile(stream) if is_jpeg else Image.open(stream)
        except Image.DecompressionBombError as error:
            raise _refusal(f"it has more pixels than the limit of {MAX_PIXELS:,}") from error
        except (OSError, SyntaxError, ValueError) as error:
            cause = "its JPEG header is truncated or damaged" if is_jpeg else "it is in no known image format"
            raise _refusal(f"{cause} (it starts with {self._data[:12]!r})") from error
        if header.height * header.width > MAX_PIXELS:
            raise _refusal(f"at {header.width}x{header.height} it has more pixels than the limit of {MAX_PIXELS:,}")
        if is_jpeg:
            self._is_cmyk = header.mode == "CMYK"  # OpenCV's colours are off by one
            self._check_scans(stream.tell(), "progressive" in header.info)
        return header.height, header.width

    def _check_scans(self, start: int, progressive: bool) -> None:
        end = self._data.find(_JPEG_END, start)
        if end < 0:
            if progressive or not _lacks_only_the_end_marker(self._data):
                raise _refusal(f"the JPEG is truncated after {len(self._data):,} bytes")
            self._data += _JPEG_END
        elif progressive and self._data.count(_JPEG_SCAN, start, end) >= MAX_SCANS:
            raise _refusal(f"the JPEG has more scans than the limit of {MAX_SCANS:,}")


def _lacks_only_the_end_marker(jpeg: bytes) -> bool:
    """The pixels of a whole scan do not depend on what follows it."""
    first, second = (_through_pillow(jpeg + filler + _JPEG_END) for filler in _FILLERS)
    return np.array_equal(first, second)


def _through_opencv(data: bytes) -> np.ndarray | None:
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error:
        return None
    return None if image is None else cv2.cvtColor(image, cv2.COLOR_BGR2RGB, dst=image)


def _through_pillow(data: bytes) -> np.ndarray:
    try:
        return np.array(Image.open(io.BytesIO(data)).convert("RGB"))
    except (OSError, SyntaxError, ValueError) as error:
        raise _refusal(f"it is truncated or damaged ({error})") from error


def _refusal(cause: str) -> ValueError:
    return ValueError(f"Cannot decode the image: {cause}. {_REMEDY}")
