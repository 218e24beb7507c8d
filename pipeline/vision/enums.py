"""The choices that vision transforms take, with MindSpore's names and values."""

from enum import Enum, IntEnum


class Inter(IntEnum):
    """How to interpolate. ANTIALIAS (Lanczos) and PILCUBIC are Pillow's filters; AREA is OpenCV's."""

    NEAREST = 0
    ANTIALIAS = 1
    BILINEAR = LINEAR = 2
    BICUBIC = CUBIC = 3
    AREA = 4
    PILCUBIC = 5


class Border(str, Enum):
    """What padding holds. REFLECT leaves out the edge pixel and SYMMETRIC repeats it."""

    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"


class ImageBatchFormat(IntEnum):
    """Where `CutMixBatch` finds the channels: on the last axis, or on the second."""

    NHWC = 0
    NCHW = 1


class ImageReadMode(IntEnum):
    """The channels that `read_image` gives: the file's own, one, or three."""

    UNCHANGED = 0
    GRAYSCALE = 1
    COLOR = 2


class SliceMode(IntEnum):
    """What `SlicePatches` does with an image that does not divide evenly."""

    PAD = 0
    DROP = 1


class AutoAugmentPolicy(str, Enum):
    """The dataset on which `AutoAugment`'s table of operations was learnt."""

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


class ConvertMode(IntEnum):
    """OpenCV's codes for colour conversions."""

    COLOR_BGR2BGRA = COLOR_RGB2RGBA = 0
    COLOR_BGRA2BGR = COLOR_RGBA2RGB = 1
    COLOR_BGR2RGBA = COLOR_RGB2BGRA = 2
    COLOR_RGBA2BGR = COLOR_BGRA2RGB = 3
    COLOR_BGR2RGB = COLOR_RGB2BGR = 4
    COLOR_BGRA2RGBA = COLOR_RGBA2BGRA = 5
    COLOR_BGR2GRAY = 6
    COLOR_RGB2GRAY = 7
    COLOR_GRAY2BGR = COLOR_GRAY2RGB = 8
    COLOR_GRAY2BGRA = COLOR_GRAY2RGBA = 9
    COLOR_BGRA2GRAY = 10
    COLOR_RGBA2GRAY = 11
