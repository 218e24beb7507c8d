"""Image and video files, `LineReader` and `imshow_det_bbox`."""

from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from mslaunch.pipeline import utils, vision
from support.transform_oracle import assert_same_result
from support.transform_samples import SAMPLES

RGB = SAMPLES["rgb"]
CODECS = {"a.mp4": ("libx264", "aac"), "b.avi": ("mpeg4", None), "c.avi": ("mpeg4", "pcm_s16le")}
CODECS |= {"d.h264": ("libx264", None), "e.wmv": ("wmv2", None)}
TONE = np.sin(np.arange(9600) * np.array([[0.1], [0.2]])).astype(np.float32) / 2
# The two FFmpeg builds convert YUV to RGB with different routines.
VIDEO_TOLERANCE = 3


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Twelve frames at 10 a second, panning over a photograph, some with a stereo tone."""
    av = pytest.importorskip("av", reason="needs the video extra")
    folder = tmp_path_factory.mktemp("videos")
    for name, (video_codec, audio_codec) in CODECS.items():
        with av.open(str(folder / name), "w") as container:
            video = container.add_stream(video_codec, 10, width=48, height=32)
            audio = audio_codec and container.add_stream(audio_codec, 8000, layout="stereo")
            for step in range(12):
                container.mux(video.encode(av.VideoFrame.from_ndarray(pan(step), "rgb24")))
            container.mux(video.encode())
            if audio:
                frame = av.AudioFrame.from_ndarray(TONE, "fltp", "stereo")
                frame.sample_rate, frame.pts = 8000, 0
                container.mux(audio.encode(frame) + audio.encode())
    return folder


def pan(step):
    return RGB[:32, step * 2 : step * 2 + 48].copy()


def steps_shown(frames):
    return [np.argmin([abs(frame.astype(int) - pan(step)).mean() for step in range(12)]) for frame in frames]


@pytest.mark.parametrize("name", ["rgb.jpg", "rgb.png", "rgb.bmp", "rgb.tiff", "rgba.png", "grey.jpg", "grey.png"])
def test_images_are_read_as_mindspore_reads_them(ms, tmp_path, name):
    path, theirs = str(tmp_path / name), ms.dataset.vision
    Image.fromarray(SAMPLES[name.split(".")[0]]).save(path)
    assert_same_result(vision.read_file(path), theirs.read_file(path))
    for mode in vision.ImageReadMode:
        assert_same_result(vision.read_image(path, mode), theirs.read_image(path, theirs.ImageReadMode[mode.name]))


@pytest.mark.parametrize("name", ["rgb", "grey", "grey1"])
def test_images_are_encoded_and_measured_as_by_mindspore(ms, name):
    for function in "encode_jpeg", "encode_png", "get_image_size", "get_image_num_channels":
        results = (getattr(module, function)(SAMPLES[name].copy()) for module in (vision, ms.dataset.vision))
        assert_same_result(*results, label=function)


def test_images_are_written_to_and_read_from_a_bucket(bucket):
    vision.write_png(bucket.url("a.png"), RGB)
    vision.write_jpeg(bucket.url("a.jpg"), RGB, 90)
    assert_same_result(vision.read_image(bucket.url("a.png")), RGB)
    assert bucket.get("a.jpg") == vision.encode_jpeg(RGB, 90).tobytes()


@pytest.mark.parametrize("encode", [vision.encode_jpeg, vision.encode_png])
def test_a_truncated_image_is_refused_by_name(tmp_path, encode):
    vision.write_file(tmp_path / "cut", encode(RGB)[:900])
    with pytest.raises(ValueError, match=r"cut.*(truncated|not a whole)"):
        vision.read_image(tmp_path / "cut")


def test_a_refused_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a.png").write_bytes(b"old")
    with pytest.raises(TypeError, match="uint8"):
        vision.write_png(tmp_path / "a.png", SAMPLES["float"])
    assert (tmp_path / "a.png").read_bytes() == b"old"


@pytest.mark.parametrize("name", ["a.mp4", "b.avi"])
def test_videos_are_read_as_mindspore_reads_them(ms, videos, name):
    path, theirs = str(videos / name), ms.dataset.vision
    for window in (), (0.2, 0.5, "sec"), (0.25, 0.55, "sec"), (0.25, None, "sec"), (5, 6, "sec"), (2, 4096):
        mine, other = vision.read_video(path, *window), theirs.read_video(path, *window)
        assert_same_result(mine[0], other[0], VIDEO_TOLERANCE, str(window))
        assert mine[2] == other[2]
    assert_same_result(vision.read_video(path)[1], theirs.read_video(path)[1], 1e-6)
    for unit in "pts", "sec":
        mine, other = vision.read_video_timestamps(path, unit), theirs.read_video_timestamps(path, unit)
        assert mine == (pytest.approx(other[0]), other[1])
    encoded = vision.read_file(path)
    assert_same_result(vision.DecodeVideo()(encoded), theirs.DecodeVideo()(encoded), VIDEO_TOLERANCE)


def test_video_metadata_equals_mindspores(ms, videos):
    path = str(videos / "a.mp4")
    assert vision.VideoDecoder(path).metadata == ms.dataset.vision.VideoDecoder(path).metadata


@pytest.mark.parametrize("name", CODECS)
def test_the_frames_asked_for_are_the_frames_given(videos, name):
    stamps, _ = vision.read_video_timestamps(videos / name)
    assert steps_shown(vision.read_video(videos / name)[0]) == list(range(12))
    assert steps_shown(vision.read_video(videos / name, stamps[3], stamps[5])[0]) == [3, 4, 5]
    assert steps_shown(vision.VideoDecoder(videos / name).get_frames_at([7, 1, 7])) == [7, 1, 7]


def test_a_windows_sound_is_what_plays_with_its_frames(videos):
    _, whole, _ = vision.read_video(videos / "a.mp4")
    assert_same_result(vision.read_video(videos / "a.mp4", Fraction(1, 5), 0.5, "sec")[1], whole[:, 1600:4800])


def test_interleaved_sound_is_split_into_its_channels(videos):
    assert_same_result(vision.read_video(videos / "c.avi")[1], (TONE * 2**15).astype(np.int16), tolerance=1)


def test_what_is_not_a_video_is_refused_and_a_playlist_is_not_followed(videos, monkeypatch):
    monkeypatch.chdir(videos)
    for data in b"", (videos / "a.mp4").read_bytes()[:500], b"ffconcat version 1.0\nfile a.mp4\n":
        with pytest.raises(ValueError, match="is not a whole MP4"):
            vision.DecodeVideo()(np.frombuffer(data, np.uint8))


@pytest.mark.parametrize("text", ["a,b\n字\n\nlast", "a,b\r\n字\r\n\r\nlast\r\n", "\ufeffa,b\n字\n\nlast\n"])
def test_lines_are_numbered_from_one_however_the_file_was_saved(tmp_path, text):
    (tmp_path / "lines").write_bytes(text.encode())
    reader = utils.LineReader(tmp_path / "lines")
    assert list(reader) == ["a,b", "字", "", "last"]
    assert (len(reader), reader.len(), reader[2], reader.readline(4)) == (4, 4, "字", "last")
    with pytest.raises(ValueError, match="between 1 and 4"):
        reader.readline(0)


def test_detections_are_drawn_as_mindspore_draws_them(ms, tmp_path):
    theirs = pytest.importorskip("mindspore.dataset.utils")
    boxes, labels = np.array([[5, 6, 40, 30, 0.876], [30.6, 20.6, 30.6, 35.6, 0.2]], np.float32), np.array([[0], [1]])
    options = {"class_names": ["cat", "owl"], "show": False, "out_file": str(tmp_path / "out.png")}
    for image in RGB, RGB.transpose(2, 0, 1):
        arguments = image.copy(), boxes, labels, np.stack([SAMPLES["grey"] > 150, SAMPLES["grey"] < 40])
        assert_same_result(utils.imshow_det_bbox(*arguments, **options), theirs.imshow_det_bbox(*arguments, **options))


def test_only_detections_above_the_threshold_are_drawn_and_saved(tmp_path):
    boxes = np.array([[2, 2, 20, 20, 0.9], [40, 35, 20, 20, 0.1]])
    drawn = utils.imshow_det_bbox(RGB, boxes, [0, 1], score_threshold=0.5, show=False, out_file=tmp_path / "out.png")
    assert drawn[2, 2].tolist() == [0, 255, 0]
    assert_same_result(drawn[33:], RGB[33:, :, ::-1])
    assert_same_result(vision.read_image(tmp_path / "out.png"), drawn[..., ::-1])


def test_showing_without_a_display_says_what_to_pass(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    monkeypatch.setattr("sys.platform", "linux")
    with pytest.raises(RuntimeError, match="show=False"):
        utils.imshow_det_bbox(RGB, None, None)


def test_lines_equal_mindspores(ms, tmp_path):
    (tmp_path / "lines").write_bytes(b"a,b\n1,2\r\n\nlast")
    theirs = pytest.importorskip("mindspore.dataset.utils").LineReader(str(tmp_path / "lines"))
    assert list(utils.LineReader(tmp_path / "lines")) == [theirs[line + 1] for line in range(len(theirs))]
