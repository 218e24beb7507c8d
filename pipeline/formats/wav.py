"""WAV files as recorders and editors write them, parsed by hand: `wave` reads few kinds, and is slow on short clips."""

from __future__ import annotations

import struct
from functools import cache

import numpy as np

from mslaunch.pipeline.formats.annotations import Unsupported

PCM, FLOAT, A_LAW, MU_LAW, EXTENSIBLE = 1, 3, 6, 7, 0xFFFE
_LOUDEST = np.float32(32767)  # MindSpore divides by this. Other depths are put on the same scale.
_COMPRESSED = {2: "ADPCM", 0x11: "ADPCM", 0x31: "GSM", 0x55: "MP3"}
_OTHER_FORMATS = {
    b"fLaC": "FLAC",
    b"OggS": "Ogg",
    b"ID3": "MP3",
    b"\xff\xfb": "MP3",
    b"\x1aE\xdf\xa3": "WebM",
    b"FORM": "AIFF",
    b"NIST": "SPHERE",
    b"RIFX": "big-endian WAV",
}
# A program that writes to a pipe cannot go back to fill in the length, and leaves one of these.
_UNKNOWN_SIZES = (0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF)
_ADVICE = "Convert it, such as with `ffmpeg -i FILE out.wav`."


def as_waveform(data: bytes | memoryview, dtype: str, channels: int) -> np.ndarray:
    """A float32 array of (channels, samples), from interleaved 16-bit samples."""
    return _by_channel(np.frombuffer(data, dtype), channels, _LOUDEST)


def read_wav(data: bytes) -> tuple[np.ndarray, int]:
    """A float32 array of (channels, samples), and the sample rate."""
    if data[:4] not in (b"RIFF", b"RF64") or data[8:12] != b"WAVE":
        for signature, name in _OTHER_FORMATS.items():
            if bytes(data[:4]).startswith(signature):
                raise Unsupported(f"is {name} sound, which is not read. {_ADVICE}")
        raise ValueError(data[:12])
    chunks = _chunks(data)
    header = chunks[b"fmt "][0]
    coding, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", data, header)
    if coding == EXTENSIBLE:
        (coding,) = struct.unpack_from("<H", data, header + 24)
    width = (bits + 7) // 8
    if width not in {PCM: (1, 2, 3, 4), FLOAT: (4, 8), A_LAW: (1,), MU_LAW: (1,)}.get(coding, ()):
        kind = _COMPRESSED.get(coding, f"{bits}-bit samples in coding {coding}")
        raise Unsupported(f"holds {kind}. PCM, floats, A-law and mu-law are read. {_ADVICE}")
    start, size = chunks[b"data"]
    frames = memoryview(data)[start : start + size]
    if len(frames) < size:
        raise ValueError(f"{len(frames) // width} of its {size // width} samples")
    samples, loudest = _samples(frames[: size - size % (width * channels)], coding, width)
    return _by_channel(samples, channels, loudest), rate


def _chunks(data: bytes) -> dict[bytes, tuple[int, int]]:
    """Where each chunk's content starts, and its size."""
    chunks: dict[bytes, tuple[int, int]] = {}
    at = 12
    (whole_size,) = struct.unpack_from("<I", data, 4)
    while b"data" not in chunks or b"fmt " not in chunks:
        name, size = struct.unpack_from("<4sI", data, at)
        at += 8
        if name == b"data" and b"ds64" in chunks:  # RF64 keeps its lengths there.
            (size,) = struct.unpack_from("<Q", data, chunks[b"ds64"][0] + 8)
        elif name == b"data" and (size in _UNKNOWN_SIZES or (size == 0 and whole_size < at)):
            size = len(data) - at
        chunks[name] = at, size
        at += size + size % 2
    return chunks


def _samples(frames: memoryview, coding: int, width: int) -> tuple[np.ndarray, float | np.float32]:
    """The samples, and the value that stands for full loudness."""
    if coding == FLOAT:
        return np.frombuffer(frames, f"<f{width}"), 1
    if width == 1:
        return _byte_values(coding)[np.frombuffer(frames, np.uint8)], _LOUDEST
    if width == 2:
        return np.frombuffer(frames, "<i2"), _LOUDEST
    widened = np.zeros((len(frames) // width, 4), np.uint8)
    widened[:, -width:] = np.frombuffer(frames, np.uint8).reshape(-1, width)
    return widened.view("<i4"), _LOUDEST * 65536


@cache
def _byte_values(coding: int) -> np.ndarray:
    """The 16-bit sample that each byte stands for. A-law and mu-law are those of ITU-T G.711."""
    codes = np.arange(256)
    if coding == PCM:
        return (codes - 128) * 256
    codes ^= 0x55 if coding == A_LAW else 0xFF
    segment, step, has_top_bit = codes >> 4 & 7, codes & 15, codes > 127
    if coding == MU_LAW:
        level = ((step * 8 + 132) << segment) - 132
        return np.where(has_top_bit, -level, level)
    level = np.where(segment, (step * 8 + 132) << segment, step * 16 + 8)
    return np.where(has_top_bit, level, -level)


def _by_channel(samples: np.ndarray, channels: int, loudest: float | np.float32) -> np.ndarray:
    waveform = samples.reshape(-1, channels).T.astype(np.float32, order="C")
    waveform /= loudest
    return waveform
