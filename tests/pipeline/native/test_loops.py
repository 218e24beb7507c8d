"""Each native loop gives what its plain twin gives, bit for bit."""

import dataclasses
import functools
import pickle
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mslaunch.pipeline import audio, config, text, vision
from mslaunch.pipeline.base.image_libraries import without_ipp
from mslaunch.pipeline.formats.mindrecord import integers
from mslaunch.pipeline.native import extension
from mslaunch.pipeline.vision import warp
from support.text_cases import DICTIONARY, HMM

pytest.importorskip("mslaunch.pipeline.native._loops", reason="needs a C compiler at install time")

SIZES = st.tuples(st.integers(1, 400), st.integers(1, 400))


LAYOUTS = st.sampled_from([np.s_[:], np.s_[::-1], np.s_[::2], np.s_[:, ::-1], np.s_[:, 1:], np.s_[..., ::-1]])
COLORS = st.tuples(*[st.integers(0, 255)] * 3)


@st.composite
def images(draw, types=(np.uint8,), channels=(3,)):
    """With any range of levels, down to one, and with gaps or backwards in memory."""
    height, width = draw(st.sampled_from([(1, 1), (2, 67), (131, 1), (37, 255), (90, 300), (200, 128)]))
    low, high = sorted(draw(COLORS)[:2])
    levels = np.random.default_rng(height).uniform(low, high + 1, (height, width + 1, draw(st.sampled_from(channels))))
    return levels.astype(draw(st.sampled_from(types)))[draw(LAYOUTS)]


def assert_every_setting_agrees(transform, value):
    results = []
    for setting in "off", "portable", "on":
        with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
            patch.setenv(extension.SETTING, setting)
            patch.setattr(extension, "loops", functools.cache(extension.loops.__wrapped__))
            assert (extension.loops() is None) == (setting == "off")
            config.set_seed(1)
            results.append(transform(value))
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0], strict=True)


@given(images(channels=(1, 3, 4)), SIZES, st.sampled_from(vision.ConvertMode))
def test_bytes_need_no_switching_off_of_ipp(image, size, mode):
    for name, flag in [("NEAREST", cv2.INTER_NEAREST), ("LINEAR", cv2.INTER_LINEAR), ("AREA", cv2.INTER_AREA)]:
        expected = without_ipp(cv2.resize, image, size[::-1], interpolation=flag).reshape(*size, -1)
        np.testing.assert_array_equal(vision.Resize(size, vision.Inter[name])(image), expected, strict=True)
    if mode.name.startswith("COLOR_GRAY") == (image.shape[2] == 1):
        expected = without_ipp(cv2.cvtColor, image, mode)
        np.testing.assert_array_equal(vision.ConvertColor(mode)(image), expected, strict=True)


@settings(max_examples=300)
@given(
    images(),
    st.one_of(
        st.builds(vision.Rotate, st.floats(-360, 360) | st.sampled_from([0, 45, 90, 180]), expand=st.booleans()),
        st.builds(vision.Rotate, st.just(30), center=st.tuples(*[st.integers(-(10**5), 10**5)] * 2), fill_value=COLORS),
        st.builds(
            vision.Affine,
            st.floats(-180, 180),
            st.tuples(*[st.floats(-1, 1)] * 2),
            st.floats(1e-3, 100),
            st.floats(-80, 80),
            fill_value=COLORS,
        ),
    ),
    st.sampled_from([vision.Inter.BILINEAR, vision.Inter.BICUBIC]),
)
def test_warps_have_opencvs_pixels(image, transform, resample):
    has_loop = " avx2 " in Path("/proc/cpuinfo").read_text()
    assert warp._loop_rounds_as_opencv(resample) or not (has_loop and cv2.__version__.startswith("4.11."))
    assert_every_setting_agrees(dataclasses.replace(transform, resample=resample), image)


@given(images((np.uint8, np.float32)), COLORS, st.tuples(*[st.floats(1e-3, 255)] * 3))
def test_pixels_are_normalised_alike(image, mean, std):
    for transform in vision.Normalize(mean, std), vision.NormalizePad(mean, std):
        assert_every_setting_agrees(transform, image)
    assert_every_setting_agrees(vision.Normalize(mean, std).apply_to_stack, np.stack([image, image[::-1]]))
    planes = image.transpose(2, 0, 1)
    for transform in vision.Normalize(mean, std, False), vision.Normalize(mean[:1], std[:1]):
        assert_every_setting_agrees(transform, planes)
        assert_every_setting_agrees(transform.apply_to_stack, np.stack([planes, planes[::-1]]))
    assert_every_setting_agrees(vision.ToTensor(), image)
    assert_every_setting_agrees(vision.Rescale(1 / std[0], -std[1]), image)


@settings(max_examples=300)
@given(
    st.builds(audio.SlidingWindowCmn, st.integers(0, 50), st.integers(0, 50), st.booleans(), st.booleans()),
    st.lists(st.integers(1, 30), min_size=2, max_size=4),
    st.sampled_from([0, 1e-20, 1, 1e6]),
    st.sampled_from([0, 3, np.nan, np.inf]),
)
def test_windows_are_normalised_alike(transform, shape, spread, odd_value):
    features = np.random.default_rng(shape).normal(3, spread, shape[::-1]).astype(np.float32).T
    features.flat[features.size // 2] = odd_value
    assert_every_setting_agrees(transform, features)


@settings(max_examples=200)
@given(
    st.text("北京欢迎你吃😀，。aZ@[19. \t\n", max_size=40),
    st.sampled_from([1, 50]),
    st.sampled_from(text.JiebaMode),
    st.dictionaries(st.text("北京欢迎你😀a", min_size=1, max_size=4), st.integers(0, 9), max_size=8),
)
def test_chinese_is_cut_alike_also_after_pickling(tmp_path_factory, line, repeats, mode, words):
    model, dictionary = (tmp_path_factory.getbasetemp() / name for name in ("hmm.txt", "dictionary.txt"))
    model.write_text(HMM, "utf-8")
    dictionary.write_text(DICTIONARY, "utf-8")
    tokenizer = text.JiebaTokenizer(model, dictionary, mode)
    assert "".join(tokenizer(line)) == line
    tokenizer.add_dict(words)  # after a first use
    assert "".join(tokenizer(line)) == line
    assert_every_setting_agrees(pickle.loads(pickle.dumps(tokenizer)), line * repeats)
    assert_every_setting_agrees(lambda line: np.array(tokenizer.split(line), str), line)


@given(
    st.lists(st.lists(st.integers(-300, 300) | st.integers(-(2**63), 2**63 - 1), max_size=9), min_size=1, max_size=4),
    st.data(),
)
def test_integers_are_unpacked_alike_and_their_damage_is_told_alike(arrays, data):
    def unpacked(packed):
        try:
            return np.concatenate(integers.unpack(packed))
        except ValueError as error:
            return np.array(str(error))

    packed = integers.pack([np.array(array, np.int64) for array in arrays])
    assert unpacked(packed).tolist() == [*(value for array in arrays for value in array), *map(len, arrays)]
    at = data.draw(st.integers(0, len(packed[0])))
    packed[0] = packed[0][:at] + data.draw(st.binary(max_size=2)) + packed[0][at + 1 :]
    assert_every_setting_agrees(unpacked, packed)
