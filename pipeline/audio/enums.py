"""The choices that audio transforms take, with MindSpore's names and values."""

from enum import Enum


class BorderType(str, Enum):
    """What padding holds. REFLECT leaves out the edge sample and SYMMETRIC repeats it."""

    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"


class DensityFunction(str, Enum):
    """Triangular, rectangular or Gaussian dither."""

    TPDF = "TPDF"
    RPDF = "RPDF"
    GPDF = "GPDF"


class FadeShape(str, Enum):
    """The curve along which `Fade` goes between silence and full gain."""

    QUARTER_SINE = "quarter_sine"
    HALF_SINE = "half_sine"
    LINEAR = "linear"
    LOGARITHMIC = "logarithmic"
    EXPONENTIAL = "exponential"


class GainType(str, Enum):
    """The unit of `Vol`'s gain: a ratio of amplitudes or of powers, or decibels."""

    AMPLITUDE = "amplitude"
    POWER = "power"
    DB = "db"


class Interpolation(str, Enum):
    """How `Flanger` reads between two delayed samples."""

    LINEAR = "linear"
    QUADRATIC = "quadratic"


class MelType(str, Enum):
    """HTK's mel scale is logarithmic throughout; Slaney's is linear up to 1 kHz."""

    HTK = "htk"
    SLANEY = "slaney"


class Modulation(str, Enum):
    """The wave that sweeps `Flanger`'s delay."""

    SINUSOIDAL = "sinusoidal"
    TRIANGULAR = "triangular"


class NormMode(str, Enum):
    """Whether a cosine transform is orthonormal."""

    ORTHO = "ortho"
    NONE = "none"


class NormType(str, Enum):
    """SLANEY gives every mel filter the same area."""

    SLANEY = "slaney"
    NONE = "none"


class ResampleMethod(str, Enum):
    """The window on `Resample`'s sinc filter: Hann's, or Kaiser's."""

    SINC_INTERPOLATION = "sinc_interpolation"
    KAISER_WINDOW = "kaiser_window"


class ScaleType(str, Enum):
    """What `AmplitudeToDB` is given: a tenfold power is 10 dB, and a tenfold magnitude 20."""

    POWER = "power"
    MAGNITUDE = "magnitude"


class WindowType(str, Enum):
    """The taper that each frame gets before its Fourier transform."""

    BARTLETT = "bartlett"
    BLACKMAN = "blackman"
    HAMMING = "hamming"
    HANN = "hann"
    KAISER = "kaiser"
