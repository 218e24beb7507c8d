"""Image transforms, with the names and signatures of `mindspore.dataset.vision`."""

from mslaunch.pipeline.transforms import not_random
from mslaunch.pipeline.vision.color import (
    AdjustBrightness,
    AdjustContrast,
    AdjustHue,
    AdjustSaturation,
    RandomColor,
    RandomColorAdjust,
    RandomLighting,
)
from mslaunch.pipeline.vision.color_spaces import ConvertColor, Grayscale, HsvToRgb, RandomGrayscale, RgbToHsv
from mslaunch.pipeline.vision.conversion import HWC2CHW, ToNumpy, ToPIL, ToTensor, ToType
from mslaunch.pipeline.vision.crop import CenterCrop, Crop, FiveCrop, RandomCrop, SlicePatches, TenCrop
from mslaunch.pipeline.vision.decode import Decode, RandomCropDecodeResize
from mslaunch.pipeline.vision.detection import (
    BoundingBoxAugment,
    RandomCropWithBBox,
    RandomHorizontalFlipWithBBox,
    RandomResizedCropWithBBox,
    RandomResizeWithBBox,
    RandomVerticalFlipWithBBox,
    ResizeWithBBox,
)
from mslaunch.pipeline.vision.enums import (
    AutoAugmentPolicy,
    Border,
    ConvertMode,
    ImageBatchFormat,
    ImageReadMode,
    Inter,
    SliceMode,
)
from mslaunch.pipeline.vision.erase import CutOut, Erase, RandomErasing
from mslaunch.pipeline.vision.files import (
    encode_jpeg,
    encode_png,
    get_image_num_channels,
    get_image_size,
    read_file,
    read_image,
    write_file,
    write_jpeg,
    write_png,
)
from mslaunch.pipeline.vision.filters import AdjustSharpness, GaussianBlur, RandomAdjustSharpness, RandomSharpness
from mslaunch.pipeline.vision.flip import HorizontalFlip, RandomHorizontalFlip, RandomVerticalFlip, VerticalFlip
from mslaunch.pipeline.vision.geometry import (
    Affine,
    Perspective,
    RandomAffine,
    RandomPerspective,
    RandomRotation,
    Rotate,
)
from mslaunch.pipeline.vision.mix import CutMixBatch, MixUp, MixUpBatch
from mslaunch.pipeline.vision.normalize import LinearTransformation, Normalize, NormalizePad, Rescale
from mslaunch.pipeline.vision.pad import Pad, PadToSize
from mslaunch.pipeline.vision.policies import (
    AutoAugment,
    RandAugment,
    RandomSelectSubpolicy,
    TrivialAugmentWide,
    UniformAugment,
)
from mslaunch.pipeline.vision.resize import RandomResize, RandomResizedCrop, Resize, ResizedCrop
from mslaunch.pipeline.vision.tone import (
    AdjustGamma,
    AutoContrast,
    Equalize,
    Invert,
    Posterize,
    RandomAutoContrast,
    RandomEqualize,
    RandomInvert,
    RandomPosterize,
    RandomSolarize,
    Solarize,
)
from mslaunch.pipeline.vision.video import DecodeVideo, VideoDecoder, read_video, read_video_timestamps

__all__ = [
    "HWC2CHW",
    "AdjustBrightness",
    "AdjustContrast",
    "AdjustGamma",
    "AdjustHue",
    "AdjustSaturation",
    "AdjustSharpness",
    "Affine",
    "AutoAugment",
    "AutoAugmentPolicy",
    "AutoContrast",
    "Border",
    "BoundingBoxAugment",
    "CenterCrop",
    "ConvertColor",
    "ConvertMode",
    "Crop",
    "CutMixBatch",
    "CutOut",
    "Decode",
    "DecodeVideo",
    "Equalize",
    "Erase",
    "FiveCrop",
    "GaussianBlur",
    "Grayscale",
    "HorizontalFlip",
    "HsvToRgb",
    "ImageBatchFormat",
    "ImageReadMode",
    "Inter",
    "Invert",
    "LinearTransformation",
    "MixUp",
    "MixUpBatch",
    "Normalize",
    "NormalizePad",
    "Pad",
    "PadToSize",
    "Perspective",
    "Posterize",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomAutoContrast",
    "RandomColor",
    "RandomColorAdjust",
    "RandomCrop",
    "RandomCropDecodeResize",
    "RandomCropWithBBox",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomHorizontalFlipWithBBox",
    "RandomInvert",
    "RandomLighting",
    "RandomPerspective",
    "RandomPosterize",
    "RandomResize",
    "RandomResizeWithBBox",
    "RandomResizedCrop",
    "RandomResizedCropWithBBox",
    "RandomRotation",
    "RandomSelectSubpolicy",
    "RandomSharpness",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomVerticalFlipWithBBox",
    "Rescale",
    "Resize",
    "ResizeWithBBox",
    "ResizedCrop",
    "RgbToHsv",
    "Rotate",
    "SliceMode",
    "SlicePatches",
    "Solarize",
    "TenCrop",
    "ToNumpy",
    "ToPIL",
    "ToTensor",
    "ToType",
    "TrivialAugmentWide",
    "UniformAugment",
    "VerticalFlip",
    "VideoDecoder",
    "encode_jpeg",
    "encode_png",
    "get_image_num_channels",
    "get_image_size",
    "not_random",
    "read_file",
    "read_image",
    "read_video",
    "read_video_timestamps",
    "write_file",
    "write_jpeg",
    "write_png",
]


# Scripts for MindSpore 1.x use these without importing them. They are built from the names above, so they come last.
from mslaunch.pipeline.vision import c_transforms as c_transforms
from mslaunch.pipeline.vision import py_transforms as py_transforms
