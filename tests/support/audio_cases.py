"""The sounds and the calls on which `audio` is compared with MindSpore. Tolerances are shares of the largest value."""

import numpy as np

from mslaunch.pipeline import audio as a
from support.transform_oracle import Case, Op

RATE = 16000
_rng = np.random.default_rng(0)


def utterance(seconds, start, pitch):
    """Faint noise, and from `start` a gliding tone with harmonics."""
    time = np.arange(int(seconds * RATE)) / RATE
    voice = sum(np.sin(2 * np.pi * k * pitch * (time + 0.1 * time**2)) / k for k in range(1, 9))
    return (0.3 * voice * (time >= start) + _rng.normal(0, 0.003, len(time))).astype(np.float32)


_stereo = np.stack([utterance(0.25, 0, 140), utterance(0.25, 0, 310)]) + _rng.uniform(-0.3, 0.3, (2, 4000))
_spectra = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(_stereo, 64, -1)[:, :640:32] * np.hanning(64))
_pairs = np.stack([_spectra.real, _spectra.imag], -1).swapaxes(1, 2)  # (2, 33, 20, 2)
_power = (_pairs**2).sum(-1)
_FLOAT32 = {
    "mono": _stereo[0, :3001],
    "stereo": _stereo,
    "batch": _stereo.reshape(2, 2, -1) * [[[1]], [[0.01]]],
    "loud": _stereo * 3,
    "short": _stereo[:, :256],
    "power": _power,
    "plane": _power[0],
    "powers": np.stack([_power, _power * 1e-4]) * [[[1]], [[1e-3]]],
    "pairs": _pairs,
    "pair_plane": _pairs[0],
    "two_sided": np.concatenate([_pairs, _pairs[:, -2:0:-1] * [1, -1]], 1),
    "ones": np.ones((2, 9, 12)),
    "small": _power[:1, :9, :4],
    "bands": _power[:, :3, :5],
    "ramp": np.linspace(-1, 1, 300)[None],
    "speech": utterance(2.5, 1.5, 140),
    "dialogue": np.stack([utterance(2.5, 1.8, 120), utterance(2.5, 1.1, 220)]),
    "hiss": utterance(1.53, 9, 140),
    "song": np.stack([utterance(0.5, 0, 140), utterance(0.5, 0, 310)]),
}
SAMPLES = {name: np.ascontiguousarray(value, np.float32) for name, value in _FLOAT32.items()} | {
    "stereo64": _stereo,
    "power64": np.ascontiguousarray(_power),
    "pairs64": np.ascontiguousarray(_pairs),
    "half": _stereo.astype(np.float16),
    "codes": np.arange(256, dtype=np.int32).reshape(2, -1),
}
for _sample in SAMPLES.values():
    _sample.flags.writeable = False

WAVES = "mono stereo batch loud stereo64"
POWERS = "power plane powers power64"
PAIRS = "pairs pair_plane pairs64"

EXACT = 0, ""
ROUNDING = 2e-6, "float32 rounding"
SUMS = 2e-5, "MindSpore builds windows, filter banks and long sums in float32"
FEEDBACK = 2e-4, "MindSpore feeds float32 rounding back through the filter; mslaunch filters in float64"
VARIANCES = 5e-4, "with `norm_vars`, MindSpore subtracts running sums of squares in float32"
PHASES = 1e-3, "rounding errors in phases add up from frame to frame, or round to round"


def cases(closeness, inputs, *ops):
    return [Case(op, inputs, *closeness) for op in ops]


ADVANCE = np.linspace(0, np.pi * 32, 33, dtype=np.float32)[:, None]
MEL = {"n_fft": 256, "win_length": 200, "hop_length": 80, "f_min": 50.0, "f_max": 7000.0, "pad": 3, "n_mels": 30}
STFT = {"n_fft": 128, "win_length": 100, "hop_length": 40, "pad": 5, "window": a.WindowType.HAMMING, "power": 1.0}
SCALED = {"normalized": True, "center": True, "pad_mode": a.BorderType.REFLECT, "onesided": True}
SLANEY = {"norm": a.NormType.SLANEY, "mel_scale": a.MelType.SLANEY}

VALUES = [
    *cases(
        FEEDBACK,
        WAVES,
        Op("AllpassBiquad", RATE, 200.0),
        Op("AllpassBiquad", 44100, 3000.0, 0.3),
        Op("BandBiquad", RATE, 200.0),
        Op("BandBiquad", RATE, 1000.0, 0.4, True),
        Op("BandpassBiquad", RATE, 200.0),
        Op("BandpassBiquad", RATE, 1000.0, 0.4, True),
        Op("BandrejectBiquad", RATE, 300.0, 0.5),
        Op("BassBiquad", RATE, 6.0),
        Op("BassBiquad", 44100, -10.0, 500.0, 0.4),
        Op("TrebleBiquad", RATE, 6.0),
        Op("TrebleBiquad", 44100, -10.0, 5000.0, 0.4),
        Op("EqualizerBiquad", RATE, 1500.0, 5.5, 0.6),
        Op("HighpassBiquad", RATE, 300.0),
        Op("LowpassBiquad", RATE, 3000.0, 0.5),
        *(Op("DeemphBiquad", rate) for rate in (44100, 48000)),
        *(Op("RiaaBiquad", rate) for rate in (44100, 48000, 88200, 96000)),
        Op("Biquad", 0.5, 0.2, 0.3, 0.8, -0.4, 0.2),
        *(
            Op(name, [0.7, -0.4, 0.2, 0.1], [0.5, 0.3, 0.2, 0.0], clamp)
            for name in ("LFilter", "Filtfilt")
            for clamp in (True, False)
        ),
        Op("Overdrive"),
        Op("Overdrive", 5.0, 70.0),
    ),
    Case(Op("LowpassBiquad", RATE, 3000.0), "half", 4e-3, "float16 input, which MindSpore also filters in float16"),
    *cases(
        ROUNDING,
        WAVES + " half",
        Op("Gain"),
        Op("Gain", -12.0),
        *(Op("Vol", 1.7, kind) for kind in a.GainType),
        Op("Fade", 10),
        *(Op("Fade", 1500, 900, shape) for shape in a.FadeShape),
        Op("Fade", 1, 1),
        *(Op("DCShift", shift, gain) for shift in (0.5, 0.0) for gain in (None, 0.05, 0.7)),
        Op("DCShift", -0.4),
        Op("Contrast"),
        Op("Contrast", 20.0),
        Op("DBToAmplitude", 2.0, 0.5),
        Op("Phaser", RATE),
        Op("Phaser", RATE, 0.8, 0.5, 5.0, 0.95, 2.0, False),
        Op("Phaser", 2000, mod_speed=1.3),
    ),
    *cases(EXACT, WAVES, Op("MuLawEncoding"), Op("MuLawEncoding", 16), Op("Dither"), Op("Dither", noise_shaping=True)),
    *cases(ROUNDING, "codes", Op("MuLawDecoding"), Op("MuLawDecoding", 300)),
    *cases(
        SUMS,
        "stereo batch loud stereo64",
        Op("Flanger", RATE),
        Op("Flanger", RATE, 3.0, 5.0, 60.0, 40.0, 7.0, 70.0, a.Modulation.TRIANGULAR),
        Op("Flanger", RATE, 0.0, 1.0, -95.0, speed=10.0, interpolation=a.Interpolation.QUADRATIC),
    ),
    *cases(
        ROUNDING,
        POWERS,
        Op("AmplitudeToDB"),
        Op("AmplitudeToDB", a.ScaleType.MAGNITUDE, 2.0, 1e-4, 30.0),
        *(Op("ComputeDeltas", length, border) for length in (5, 8) for border in a.BorderType),
    ),
    *cases(
        ROUNDING, PAIRS, Op("Angle"), Op("ComplexNorm"), Op("ComplexNorm", 2.0), Op("Magphase"), Op("Magphase", 0.7)
    ),
    *cases(
        EXACT,
        POWERS,
        *(Op("MaskAlongAxis", 3, 5, -1.5, axis) for axis in (1, 2)),
        *(Op(name, False, 6, 2, 0.5) for name in ("FrequencyMasking", "TimeMasking")),
        *(Op(name, True, 0) for name in ("FrequencyMasking", "TimeMasking")),
        Op("MaskAlongAxisIID", 0, 1.0, 2),
    ),
    *cases(
        SUMS,
        POWERS,
        *(Op("SlidingWindowCmn", 10, 4, center) for center in (False, True)),
        Op("SlidingWindowCmn"),
        Op("MelScale", 8, n_stft=33),
        Op("MelScale", 8, 11025, n_stft=33),
        Op("MelScale", 6, 22050, 300.0, 9000.0, 33, a.NormType.SLANEY, a.MelType.SLANEY),
    ),
    *cases(
        SUMS,
        "mono batch stereo64",
        Op("Spectrogram"),
        Op("Spectrogram", **STFT, **SCALED),
        *(Op("Spectrogram", 64, window=window) for window in a.WindowType),
        *(Op("Spectrogram", 65, 50, pad_mode=border) for border in a.BorderType),
        Op("Spectrogram", 64, center=False, power=1.5),
        *(Op("Spectrogram", size, onesided=False) for size in (64, 33)),
        Op("Spectrogram", 64, power=0.0),
        Op("SpectralCentroid", RATE),
        Op("SpectralCentroid", 11025, 128, 100, 30, 4, a.WindowType.BLACKMAN),
    ),
    *cases(
        SUMS,
        "mono batch",
        Op("MelSpectrogram", 11025, n_mels=20),
        Op("LFCC", 11025),
        Op("MelSpectrogram"),
        Op("MelSpectrogram", **MEL, **SCALED, **SLANEY, power=1.0),
        Op("MFCC"),
        Op("MFCC", 22050, 13, 2, a.NormMode.NONE, True),
        Op("MFCC", n_mfcc=13, melkwargs=Op("dict", **MEL, **SCALED, **SLANEY, window=a.WindowType.HAMMING, power=1.0)),
        Op("LFCC"),
        Op("LFCC", 22050, 30, 13, 100.0, 9000.0, 2, a.NormMode.NONE, True, Op("dict", **STFT, **SCALED)),
    ),
    *cases(
        SUMS,
        "mono batch stereo64",
        Op("Resample"),
        Op("Resample", RATE, 8000),
        Op("Resample", RATE, 48000),
        Op("Resample", 44100, RATE),
        Op("Resample", 8000.0, 12000.0, lowpass_filter_width=16, rolloff=0.9),
        *(Op("Resample", 48000, RATE, a.ResampleMethod.KAISER_WINDOW, beta=beta) for beta in (None, 6.0)),
    ),
    *cases(
        SUMS,
        PAIRS,
        Op("InverseSpectrogram", n_fft=64),
        Op("InverseSpectrogram", 300, 64, window=a.WindowType.HAMMING, center=False),
        Op("InverseSpectrogram", 700, 64),
        Op("InverseSpectrogram", None, 64, window=a.WindowType.HAMMING, center=False),
    ),
    *cases(VARIANCES, POWERS, *(Op("SlidingWindowCmn", 10, 4, center, True) for center in (False, True))),
    Case(Op("InverseSpectrogram", 300, 64, 50, 20, 7, a.WindowType.HAMMING, True), "pairs pair_plane", *SUMS),
    Case(Op("InverseSpectrogram", n_fft=64, onesided=False), "two_sided", *SUMS),
    *cases(
        PHASES,
        PAIRS,
        *(Op("TimeStretch", hop, bins, rate) for hop, bins, rate in [(None, 33, 1.3), (16, 33, 0.7), (None, 201, 1.1)]),
    ),
    *cases(EXACT, "pairs", Op("TimeStretch"), Op("PhaseVocoder", 1.0, ADVANCE)),
    *cases(PHASES, "pairs pair_plane", *(Op("PhaseVocoder", rate, ADVANCE) for rate in (1.3, 0.6))),
    Case(Op("PitchShift", RATE, 12), "mono batch", *PHASES),
    *cases(
        PHASES,
        "mono stereo64",
        Op("PitchShift", 1000, 4),
        Op("PitchShift", 1000, -3, 24, 128, 100, 20, a.WindowType.HAMMING),
    ),
    *cases(
        PHASES,
        "power plane power64",
        Op("GriffinLim", 64, 1, rand_init=False),
        Op("GriffinLim", 64, 4, rand_init=False),
        Op("GriffinLim", 64, 3, 50, 16, a.WindowType.HAMMING, 1.0, 0.5, 310, False),
    ),
    *cases(
        ROUNDING, "song speech", Op("DetectPitchFrequency", RATE), Op("DetectPitchFrequency", RATE, 0.02, 5, 60, 800)
    ),
    # MindSpore never hears a voice, so these always trigger or never do. SoX is the oracle for the rest.
    *cases(
        EXACT,
        "speech dialogue hiss",
        Op("Vad", RATE, 0.0),
        Op("Vad", RATE, 30.0),
        Op("Vad", RATE, 30.0, search_time=0.5, pre_trigger_time=0.2, measure_freq=25.0, measure_duration=0.06),
    ),
]

DISTRIBUTIONS = [
    *cases(EXACT, "ones", *(Op("MaskAlongAxisIID", 7, 0.0, axis) for axis in (1, 2))),
    *cases(EXACT, "ones", Op("FrequencyMasking", True, 9, 2, 0.5), Op("TimeMasking", True, 5)),
    *cases(EXACT, "ramp", *(Op("Dither", a.DensityFunction[name]) for name in ("RPDF", "GPDF"))),
    Case(Op("GriffinLim", 16, 1), "small"),
    Case(Op("InverseMelScale", 9, 3, max_iter=20), "bands"),
]

MATRICES = cases(
    SUMS,
    "",
    *(Op("create_dct", 13, 40, norm) for norm in a.NormMode),
    Op("linear_fbanks", 201, 100.0, 5000.0, 20, 11025),
    *(Op("melscale_fbanks", 201, 50.0, 5000.0, 20, 11025, norm, scale) for norm in a.NormType for scale in a.MelType),
)
