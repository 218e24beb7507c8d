"""Images of more than 8 bits: what a TIFF file says about its samples, and when values can be given as bytes."""

from __future__ import annotations

import io
import struct
from dataclasses import dataclass

import numpy as np

# A 16-bit photograph spreads over many of the 256 levels that scaling leaves. A mask or 12-bit data does not.
FEW_LEVELS = 16

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0")
_WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _CHANNELS, _PLANAR, _FORMAT = 256, 257, 258, 262, 277, 284, 339
_KINDS = {1: "unsigned", 2: "signed", 3: "floating-point"}
_GREY, _RGB = 1, 2


@dataclass(frozen=True)
class TiffSamples:
    """The layout of a TIFF file, read from its tags, because Pillow rarely reports a depth over 8 bits."""

    height: int
    width: int
    channels: int
    bits: int
    kind: str
    in_planes: bool
    is_grey_or_rgb: bool

    def __str__(self) -> str:
        layout = " in separate planes" if self.in_planes else ""
        colours = "" if self.is_grey_or_rgb else " that are neither RGB nor grey with black at 0"
        return f"{self.channels}-channel {self.bits}-bit {self.kind} samples{layout}{colours}"

    @property
    def is_deep(self) -> bool:
        return self.bits > 8 or self.kind != "unsigned"

    @property
    def is_readable(self) -> bool:
        """OpenCV reads other layouts of deep samples too, but gives wrong values for them."""
        if not self.is_deep:
            return self.channels <= 4 or not self.is_grey_or_rgb
        return self.channels in (1, 3, 4) and self.is_grey_or_rgb and not self.in_planes


def tiff_samples(data: bytes) -> TiffSamples | None:
    """None for another format, and for a TIFF file whose tags are damaged."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2  # here, so that importing `vision` does not load Pillow

    if not data.startswith(_TIFF_STARTS):
        return None
    try:
        tags = ImageFileDirectory_v2(data[: 16 if data.startswith(b"II+") else 8])
        stream = io.BytesIO(data)
        stream.seek(tags.next)
        tags.load(stream)
        channels = int(tags.get(_CHANNELS, 1))
        return TiffSamples(
            height=int(tags[_HEIGHT]),
            width=int(tags[_WIDTH]),
            channels=channels,
            bits=max(tags.get(_BITS, (1,))),
            kind=_KINDS.get(tags.get(_FORMAT, (1,))[0], "untyped"),
            in_planes=channels > 1 and tags.get(_PLANAR) == 2,
            is_grey_or_rgb=tags.get(_PHOTOMETRIC, _GREY) in (_GREY, _RGB),
        )
    except (LookupError, TypeError, ValueError, OverflowError, struct.error):
        return None


def fits_bytes(values: np.ndarray) -> bool:
    """Whether all are whole numbers from 0 to 255, like the classes of a mask that was saved in a wider type."""
    in_range = values.min() >= 0 and values.max() <= 255
    return bool(in_range) and np.array_equal(values, values.astype(np.uint8))


def survives_scaling(values: np.ndarray) -> bool:
    """Whether the top 8 bits of 16 still show the picture: they have many levels, or the low bits only repeat them."""
    if values.dtype != np.uint16:
        return False
    levels = np.count_nonzero(np.bincount((values >> 8).ravel()))
    return bool(levels > FEW_LEVELS or not (values % 257).any())
