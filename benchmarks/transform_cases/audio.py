"""`audio`, on three seconds of mono sound at 16 kHz, or on its spectrogram."""

import importlib

import numpy as np

RATE = 16000


def cases(ds):
    a = importlib.import_module(f"{ds.__name__}.audio")
    rng = np.random.default_rng(0)
    wave = rng.uniform(-0.8, 0.8, (1, 3 * RATE)).astype(np.float32)
    pairs = rng.normal(size=(1, 201, 241, 2)).astype(np.float32)
    power = (pairs**2).sum(-1)
    recursive = [1.0, -0.4, 0.2, 0.1], [0.5, 0.3, 0.2, 0.1]
    on_waves = [
        a.AllpassBiquad(RATE, 200.0),
        a.BandBiquad(RATE, 200.0),
        a.BandpassBiquad(RATE, 200.0),
        a.BandrejectBiquad(RATE, 200.0),
        a.BassBiquad(RATE, 6.0),
        a.Biquad(0.5, 0.2, 0.3, 1.0, -0.4, 0.2),
        a.Contrast(),
        a.DCShift(0.2),
        (a.DCShift(0.5, 0.05), "limiter"),
        a.DeemphBiquad(44100),
        a.DetectPitchFrequency(RATE),
        a.Dither(),
        (a.Dither(a.DensityFunction.GPDF, True), "GPDF, shaped"),
        a.EqualizerBiquad(RATE, 1500.0, 5.0),
        a.Fade(4000, 4000),
        a.Filtfilt(*recursive),
        a.Flanger(RATE),
        (a.Flanger(RATE, regen=60.0), "feedback"),
        a.Gain(),
        a.HighpassBiquad(RATE, 200.0),
        a.LFCC(),
        a.LFilter(*recursive),
        a.LowpassBiquad(RATE, 3000.0),
        a.MFCC(),
        a.MelSpectrogram(n_mels=80),
        a.MuLawEncoding(),
        a.Overdrive(),
        a.Phaser(RATE),
        (a.Phaser(RATE, decay=0.9), "decay 0.9"),
        a.PitchShift(RATE, 12),
        (a.Resample(RATE, 8000), "16 to 8 kHz"),
        (a.Resample(44100, RATE), "44.1 to 16 kHz"),
        (a.Resample(RATE, 48000), "16 to 48 kHz"),
        a.RiaaBiquad(44100),
        a.SpectralCentroid(RATE),
        a.Spectrogram(),
        a.TrebleBiquad(RATE, 6.0),
        a.Vad(RATE),
        a.Vol(0.5),
    ]
    on_powers = [
        a.AmplitudeToDB(),
        a.ComputeDeltas(),
        a.DBToAmplitude(1.0, 0.5),
        a.FrequencyMasking(True, 27),
        a.GriffinLim(n_iter=4),
        a.MaskAlongAxis(10, 20, 0.0, 1),
        a.MaskAlongAxisIID(20, 0.0, 2),
        a.MelScale(80),
        a.SlidingWindowCmn(),
        (a.SlidingWindowCmn(norm_vars=True), "variances"),
        a.TimeMasking(True, 40),
    ]
    on_pairs = [
        a.Angle(),
        a.ComplexNorm(),
        a.InverseSpectrogram(),
        a.Magphase(),
        a.PhaseVocoder(1.3, np.linspace(0, np.pi * 200, 201, dtype=np.float32)[:, None]),
        a.TimeStretch(fixed_rate=1.3),
    ]
    for value, transforms in [
        (wave, on_waves),
        (power, on_powers),
        (pairs, on_pairs),
        (power[:, :40].copy(), [a.InverseMelScale(201, 40, max_iter=10)]),
        (rng.integers(0, 256, wave.shape, np.int32), [a.MuLawDecoding()]),
    ]:
        for each in transforms:
            transform, *variant = each if isinstance(each, tuple) else [each]
            yield ", ".join([type(transform).__name__, *variant]), transform, (value,)
