"""What MindSpore cannot be the oracle for: its defects, pipelines and refusals."""

import builtins
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import mslaunch.pipeline as ds
from mslaunch.pipeline import audio
from mslaunch.pipeline.engine.randomness import Draws
from support.audio_cases import DISTRIBUTIONS, RATE, SAMPLES, VALUES
from support.transform_oracle import Op, assert_same_result

pytestmark = pytest.mark.filterwarnings("ignore:Some of .* mel filters")

ONE_OF_EACH = list({case.op.name: case for case in VALUES + DISTRIBUTIONS}.values())
STEREO = SAMPLES["stereo"]


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("-t 1 -T 0.01", {"trigger_level": 1, "trigger_time": 0.01}),
        ("-t 12.5 -T 0.05", {"trigger_level": 12.5, "trigger_time": 0.05}),
        ("-p 0.2 -s 0.5 -g 0.1", {"pre_trigger_time": 0.2, "search_time": 0.5, "allowed_gap": 0.1}),
        ("-r 0.5", {"noise_reduction_amount": 0.5}),
        ("-r 1", {"noise_reduction_amount": 1}),
        ("-b 0.1 -N 1 -n 0.05", {"boot_time": 0.1, "noise_up_time": 1, "noise_down_time": 0.05}),
        ("-f 25 -m 0.06 -M 0.2", {"measure_freq": 25, "measure_duration": 0.06, "measure_smooth_time": 0.2}),
        ("-h 80 -l 5000", {"hp_filter_freq": 80, "lp_filter_freq": 5000}),
        ("-H 100 -L 1500", {"hp_lifter_freq": 100, "lp_lifter_freq": 1500}),
    ],
)
@pytest.mark.skipif(not shutil.which("sox"), reason="needs SoX as the oracle")
def test_vad_cuts_at_the_sample_where_sox_does(flags, options):
    speech = SAMPLES["speech"]
    command = f"sox -t f32 -r {RATE} -c 1 - -t f32 - vad {flags}".split()
    kept = subprocess.run(command, input=speech.tobytes(), capture_output=True, check=True, timeout=60).stdout
    np.testing.assert_array_equal(audio.Vad(RATE, **options)(speech), speech[-len(kept) // 4 :])


def test_vad_keeps_every_channel_from_just_before_the_first_voice():
    kept = audio.Vad(RATE)(SAMPLES["dialogue"])
    np.testing.assert_array_equal(kept, SAMPLES["dialogue"][:, RATE:])  # the voice starts at 1.1 s


def test_vad_keeps_all_of_a_sound_too_short_to_search():
    np.testing.assert_array_equal(audio.Vad(RATE)(SAMPLES["hiss"][:RATE]), SAMPLES["hiss"][:RATE])


@pytest.mark.parametrize("size", [64, 33])
def test_a_two_sided_complex_spectrogram_is_the_full_fourier_transform(size):
    pairs = audio.Spectrogram(size, power=0, center=False, onesided=False)(STEREO[0, :size])[:, 0]
    expected = np.fft.fft(STEREO[0, :size] * np.hanning(size + 1)[:-1])
    np.testing.assert_allclose(pairs[:, 0] + 1j * pairs[:, 1], expected, atol=1e-5)


@pytest.mark.parametrize(("length", "pad"), [(None, 0), (None, 16), (4000, 7)])
def test_inverse_spectrogram_gives_the_waveform_back(length, pad):
    pairs = audio.Spectrogram(64, pad=pad, power=0)(STEREO)
    assert_same_result(audio.InverseSpectrogram(length, 64, pad=pad)(pairs), STEREO, 1e-5)


@pytest.mark.parametrize("transform", [audio.MelSpectrogram(), audio.MFCC(), audio.LFCC(), audio.PitchShift(RATE, 12)])
def test_float64_gives_what_float32_does(transform):
    expected = transform(STEREO)
    np.testing.assert_allclose(transform(SAMPLES["stereo64"]), expected, atol=1e-4 * abs(expected).max())


def test_options_left_out_of_melkwargs_keep_their_defaults():
    assert_same_result(audio.MFCC(melkwargs={"n_fft": 400, "onesided": False})(STEREO), audio.MFCC()(STEREO))


def test_a_constant_feature_normalises_to_zero():
    assert not audio.SlidingWindowCmn(norm_vars=True)(np.float32([[1, 0]] * 5)).any()


@pytest.mark.parametrize("rate", [None, 1.0, 1.3])
def test_stretching_adds_no_axis(rate):
    assert audio.TimeStretch(fixed_rate=rate)(SAMPLES["pair_plane"]).ndim == 3


@pytest.mark.parametrize(
    ("transform", "axis"),
    [(audio.FrequencyMasking(True, 3), 1), (audio.TimeMasking(True, 3), 2), (audio.MaskAlongAxisIID(3, 0, 2), 2)],
)
def test_random_masks_reach_every_width_and_place_and_no_other(transform, axis):
    masked = (transform.run((np.ones((2, 5, 5)),), Draws(key))[0] for key in range(400))
    seen = {tuple(np.flatnonzero(~each.any((0, 3 - axis)))) for each in masked}
    assert seen == {tuple(range(start, start + width)) for width in range(4) for start in range(6 - width)}


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=lambda case: case.op.name)
def test_a_used_transform_pickles_and_takes_any_memory_layout(case):
    transform, given = case.op.build(audio, builtins), SAMPLES[case.inputs.split()[0]]
    expected = transform.run((given,), Draws(1))
    strided = np.asfortranarray(np.stack([given, given]))[0]
    assert_same_result(pickle.loads(pickle.dumps(transform)).run((strided,), Draws(1)), expected, 1e-5)


def test_a_seeded_pipeline_gives_the_same_rows_with_any_number_of_workers():
    def rows(workers):
        ds.config.set_seed(3)
        steps = [audio.Resample(RATE, 8000), audio.MelSpectrogram(8000, n_mels=20), audio.TimeMasking(True, 6)]
        data = ds.NumpySlicesDataset({"audio": np.stack([STEREO] * 12)}, shuffle=False)
        data = data.map(steps, "audio", num_parallel_workers=workers)
        return [row[0] for row in data.create_tuple_iterator(num_epochs=1, output_numpy=True)]

    alone = rows(1)
    np.testing.assert_array_equal(rows(3), alone)
    assert len({row.tobytes() for row in alone}) > 1


def test_scipy_is_needed_only_on_first_use_and_its_absence_names_the_extra():
    script = "import sys; sys.modules['scipy'] = None; from mslaunch.pipeline import audio; audio.MFCC()([0.0] * 800)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert "'audio' extra" in result.stderr


def test_empty_mel_filters_are_pointed_out():
    with pytest.warns(ds.PipelineWarning, match="Lower n_mels"):
        audio.melscale_fbanks(20, 0, 8000, 64, RATE)


@pytest.mark.parametrize(
    ("op", "error", "message"),
    [
        (Op("LowpassBiquad", 16000.0, 100), TypeError, "sample_rate must be int"),
        (Op("LowpassBiquad", RATE, 100, 0), ValueError, "Q must be greater than 0"),
        (Op("LowpassBiquad", RATE, float("nan")), ValueError, "cutoff_freq"),
        (Op("RiaaBiquad", RATE), ValueError, "one of 44100"),
        (Op("Biquad", 1, 0, 0, 0, 0, 0), ValueError, "a0"),
        (Op("LFilter", [1, 0], [1]), ValueError, "equally long"),
        (Op("LFilter", [0, 1], [1, 0]), ValueError, "other than 0"),
        (Op("Vol", -1), ValueError, "at least 0"),
        (Op("Gain", 1e6), ValueError, "between -700 and 700"),
        (Op("Spectrogram", window="hann"), TypeError, "WindowType"),
        (Op("Spectrogram", 64, 65), ValueError, "at most n_fft"),
        (Op("MelScale", f_min=9000), ValueError, "below f_max"),
        (Op("MFCC", n_mfcc=200), ValueError, "at most n_mels"),
        (Op("MFCC", melkwargs={"nfft": 1}), ValueError, "'n_fft'.*got 'nfft'"),
        (Op("InverseMelScale", 9, sgdargs={"lr": 1}), ValueError, "sgd_lr"),
        (Op("Resample", 44100, 44101, lowpass_filter_width=10**6), ValueError, "taps"),
        (Op("TimeStretch", fixed_rate=1e-9), ValueError, "fixed_rate"),
        (Op("PitchShift", RATE, 1, 0), ValueError, "8 octaves"),
        (Op("PhaseVocoder", 2, np.zeros(9)), ValueError, r"\(freq, 1\)"),
        (Op("Vad", RATE, hp_filter_freq=7000), ValueError, "lp_filter_freq"),
        (Op("create_dct", 0, 4), ValueError, "create_dct: n_mfcc"),
    ],
    ids=lambda value: repr(value) if isinstance(value, Op) else "",
)
def test_a_bad_argument_is_refused_when_the_transform_is_built(op, error, message):
    with pytest.raises(error, match=message):
        op.build(audio)


@pytest.mark.parametrize(
    ("transform", "values", "error", "message"),
    [
        (audio.Gain(), ["a.wav"], TypeError, "Decode the sound"),
        (audio.Gain(), [STEREO, RATE], ValueError, "one column"),
        (audio.Gain(), [STEREO[:, :0]], ValueError, "empty"),
        (audio.Angle(), [STEREO * 1j], TypeError, "real and imaginary"),
        (audio.Angle(), [STEREO], ValueError, "complex=2"),
        (audio.LowpassBiquad(RATE, 100), [np.int16([1, 2])], TypeError, "Scale it"),
        (audio.AmplitudeToDB(), [STEREO[0]], ValueError, "freq, time"),
        (audio.Flanger(RATE), [STEREO.T], ValueError, "1 to 4 channels"),
        (audio.Fade(5000), [STEREO], ValueError, "4000 samples"),
        (audio.Spectrogram(center=False), [STEREO[:, :9]], ValueError, "only 9 samples"),
        (audio.InverseSpectrogram(), [SAMPLES["pairs"]], ValueError, "201 frequencies"),
        (audio.MelScale(), [SAMPLES["power"]], ValueError, "33 frequencies"),
        (audio.TimeMasking(True, 21), [SAMPLES["power"]], ValueError, "axis of 20"),
        (audio.MaskAlongAxis(30, 4, 0, 1), [SAMPLES["power"]], ValueError, "axis of 33"),
        (audio.DetectPitchFrequency(RATE), [STEREO[:, :800]], ValueError, "too few"),
    ],
)
def test_a_bad_input_is_refused_with_its_cause(transform, values, error, message):
    with pytest.raises(error, match=message):
        transform(*values)
