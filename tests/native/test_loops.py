"""Each native loop gives what its plain twin gives, bit for bit."""

import pickle

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mslaunch.pipeline import audio, text, vision
from mslaunch.pipeline.native import extension
from support.text_cases import DICTIONARY, HMM

pytest.importorskip("mslaunch.pipeline.native._loops", reason="needs a C compiler at install time")

SIZES = st.tuples(st.integers(1, 400), st.integers(1, 400))


def assert_every_setting_agrees(transform, value):
    results = []
    for setting in "off", "on", "portable":
        with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
            patch.setenv(extension.SETTING, setting)
            assert (extension.loops() is None) == (setting == "off")
            results.append(transform(value))
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0], strict=True)


@settings(max_examples=200)
@given(SIZES, SIZES, st.sampled_from([1, 255]), st.booleans())
@example((2, 5000), (700, 3), 255, False)
def test_a_cubic_resize_has_pillows_pixels(before, after, step, mirrored):
    """A step of 255 gives black and white, whose edges overshoot."""
    image = np.random.default_rng(before).integers(0, 255 // step + 1, (*before, 3), np.uint8) * np.uint8(step)
    assert_every_setting_agrees(vision.Resize(after, vision.Inter.PILCUBIC), image[:, ::-1] if mirrored else image)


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


@settings(max_examples=300)
@given(
    st.text("北京欢迎你吃😀，a1. ", max_size=40),
    st.sampled_from(text.JiebaMode),
    st.dictionaries(st.text("北京欢迎你😀a", min_size=1, max_size=4), st.integers(0, 9), max_size=8),
)
def test_chinese_is_cut_alike_also_after_pickling(tmp_path_factory, line, mode, words):
    model, dictionary = (tmp_path_factory.getbasetemp() / name for name in ("hmm.txt", "dictionary.txt"))
    model.write_text(HMM, "utf-8")
    dictionary.write_text(DICTIONARY, "utf-8")
    tokenizer = text.JiebaTokenizer(model, dictionary, mode)
    tokenizer.add_dict(words)
    assert "".join(tokenizer(line)) == line
    assert_every_setting_agrees(pickle.loads(pickle.dumps(tokenizer)), line)
