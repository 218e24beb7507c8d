"""Audio transforms, with the names and signatures of `mindspore.dataset.audio`.

They need the `audio` extra. A waveform is (..., time) with samples within ±1, and a spectrogram is (..., freq, time). A
complex number is a last axis of (real, imaginary).

float64 stays float64, and other types become float32. The biquads, `LFilter` and `Filtfilt` keep float16 and refuse
integers. `MFCC`, `LFCC` and `DetectPitchFrequency` always give float32. A transform never writes to its input, but may
return it if there is nothing to do.

Gains may be within ±700 dB and pitch shifts within 8 octaves. A sound may be stretched to 256 times its length, and a
resampling filter may have 2^26 taps. `onesided` has no effect on mel and linear filter banks.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
