"""Decoding video and its sound, with PyAV. A file name may be a URL."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import IO, Any

import numpy as np

from mslaunch.extras import require
from mslaunch.pipeline.base.checks import check_choice, check_int, check_number
from mslaunch.pipeline.engine.transform import Transform
from mslaunch.pipeline.vision.files import FileName, open_file

# Not playlists or lists of files, which would make FFmpeg open whatever they name.
_FORMATS = "mov,avi,matroska,asf,flv,mpeg,mpegts,ogg,gif,h264,hevc"


@contextmanager
def _video(file: IO[bytes], name: Any) -> Iterator[Any]:
    av = require("av", "video")
    try:
        with file, av.open(file, "r", container_options={"format_whitelist": _FORMATS}) as container:
            if not container.streams.video:
                raise ValueError(f"{name} has no video stream")
            yield container
    except av.FFmpegError as error:
        raise ValueError(f"{name} is not a whole MP4, MOV, AVI, WMV, MKV, H.264 or H.265 video: {error}") from None


def _frame_rate(stream: Any) -> float:
    return float(stream.average_rate or stream.guessed_rate or 0)


def _timestamps(container: Any) -> list[int]:
    """Each frame's time, in display order and the stream's time base. A raw stream's come from its frame rate."""
    stream = container.streams.video[0]
    stamps = [packet.pts for packet in container.demux(stream) if packet.size and not packet.is_discard]
    return [_counted_stamp(stream, index) for index in range(len(stamps))] if None in stamps else sorted(stamps)


def _counted_stamp(stream: Any, index: int) -> int:
    return round(index / (stream.guessed_rate or 1) / stream.time_base)


def _stack(frames: list[np.ndarray], stream: Any) -> np.ndarray:
    codec = stream.codec_context
    return np.stack(frames) if frames else np.empty((0, codec.height, codec.width, 3), np.uint8)


def _samples(frame: Any) -> np.ndarray:
    """(channels, samples)."""
    samples = frame.to_ndarray()
    return samples if frame.format.is_planar else samples.reshape(-1, len(frame.layout.channels)).T


def _decode(container: Any, start: float = 0, end: float = math.inf) -> tuple[np.ndarray, np.ndarray]:
    """The frames stamped from `start` to `end`, and the sound that plays while they show."""
    video, audio = container.streams.video[0], container.streams.audio[:1]
    scaler = require("av.video.reformatter", "video").VideoReformatter()  # one for all frames: it is slow to set up
    frames, stamps = [], []
    sounds: list[np.ndarray] = []
    seen = 0
    shown_until = math.inf  # in seconds, when the first frame after `end` appears
    heard_until = -math.inf if audio else math.inf  # how far the sound has been decoded
    sound_start = 0.0
    for packet in container.demux(video, *audio):
        for frame in packet.decode():
            if packet.stream.type == "audio":
                heard_until = frame.time or 0
                if not sounds:
                    sound_start = heard_until
                sounds.append(_samples(frame))
                continue
            stamp = _counted_stamp(video, seen) if frame.pts is None else frame.pts
            seen += 1
            if stamp > end:
                shown_until = min(shown_until, float(stamp * video.time_base))
            elif stamp >= start:
                frames.append(scaler.reformat(frame, format="rgb24").to_ndarray())
                stamps.append(stamp)
        if shown_until <= heard_until and shown_until < math.inf:
            break
    if not sounds:
        return _stack(frames, video), np.empty((1, 0), np.float32)
    sound = np.concatenate(sounds, axis=1)
    shown_from = math.inf  # without frames, no sound is kept
    if stamps:
        shown_from = float(stamps[0] * video.time_base) if start else sound_start
    span = (np.array([shown_from, shown_until]) - sound_start) * audio[0].codec_context.sample_rate
    first, last = span.clip(0, sound.shape[1]).round().astype(int)
    return _stack(frames, video), sound[:, first:last].copy()


def read_video(
    filename: FileName, start_pts: float | Fraction = 0, end_pts: float | Fraction | None = None, pts_unit: str = "pts"
) -> tuple[np.ndarray, np.ndarray, dict[str, float]]:
    """Return a video's frames (T, H, W, 3), their sound (C, L), and a dict with `video_fps` and any `audio_fps`.

    The frames are those from `start_pts` to `end_pts`, both included. `pts_unit` is "pts" for the stream's own time
    base, or "sec" for seconds.

    Decoding always begins at the start of the file.
    """
    check_choice("read_video: pts_unit", pts_unit, ("pts", "sec"))
    check_number("read_video: start_pts", start_pts, 0)
    end_pts = math.inf if end_pts is None else end_pts
    check_number("read_video: end_pts", end_pts, float(start_pts))
    with _video(open_file("read_video", filename), filename) as container:
        stream = container.streams.video[0]
        rates = {"video_fps": _frame_rate(stream)}
        if container.streams.audio:
            rates["audio_fps"] = container.streams.audio[0].codec_context.sample_rate
        unit = 1 / stream.time_base if pts_unit == "sec" else 1
        start, end = (np.floor(float(pts * unit) + 0.5) for pts in (start_pts, end_pts))
        return (*_decode(container, start, end), rates)


def read_video_timestamps(filename: FileName, pts_unit: str = "pts") -> tuple[list[Any], float]:
    """Each frame's time, and the frame rate. Nothing is decoded."""
    check_choice("read_video_timestamps: pts_unit", pts_unit, ("pts", "sec"))
    with _video(open_file("read_video_timestamps", filename), filename) as container:
        stream, stamps = container.streams.video[0], _timestamps(container)
        times = [float(stamp * stream.time_base) for stamp in stamps] if pts_unit == "sec" else stamps
        return times, _frame_rate(stream)


@dataclass
class DecodeVideo(Transform):
    """A video file's bytes to two columns: frames (T, H, W, 3) and sound (C, L)."""

    def apply(self, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with _video(io.BytesIO(np.asarray(encoded).tobytes()), "DecodeVideo: the row") as container:
            return _decode(container)


class VideoDecoder:
    """Decodes chosen frames of the video file or URL `source`, on the CPU."""

    def __init__(self, source: FileName) -> None:
        self.source = source
        with _video(open_file("VideoDecoder", source), source) as container:
            stream, count = container.streams.video[0], len(_timestamps(container))
            rate = _frame_rate(stream)
            seconds = float(stream.duration * stream.time_base) if stream.duration else count / (rate or 1)
            self._metadata = {
                "width": stream.codec_context.width,
                "height": stream.codec_context.height,
                "duration_seconds": seconds,
                "num_frames": count,
                "average_fps": rate,
            }

    @property
    def metadata(self) -> dict[str, Any]:
        """A dict with the video's size, duration, frame rate and number of frames."""
        return dict(self._metadata)

    def get_frames_at(self, indices: Sequence[int]) -> np.ndarray:
        """Return the frames with these numbers, in this order, as (N, H, W, 3)."""
        for index in indices:
            check_int("VideoDecoder.get_frames_at: each index", index, 0, self._metadata["num_frames"] - 1)
        wanted = set(indices)
        with _video(open_file("VideoDecoder", self.source), self.source) as container:
            numbered = zip(range(max(wanted, default=-1) + 1), container.decode(video=0))
            found = {index: frame.to_ndarray(format="rgb24") for index, frame in numbered if index in wanted}
            if len(found) < len(wanted):
                raise ValueError(f"{self.source} is damaged: frame {min(wanted - set(found))} cannot be decoded")
            return _stack([found[index] for index in indices], container.streams.video[0])
