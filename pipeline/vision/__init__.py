"""Image transforms, with the names and signatures of `mindspore.dataset.vision`."""

from mslaunch.pipeline.vision.color import RandomColorAdjust
from mslaunch.pipeline.vision.conversion import HWC2CHW, ToNumpy, ToPIL, ToTensor, ToType
from mslaunch.pipeline.vision.cropping import CenterCrop, RandomCrop
from mslaunch.pipeline.vision.enums import (
    AutoAugmentPolicy,
    Border,
    ConvertMode,
    ImageBatchFormat,
    ImageReadMode,
    Inter,
    SliceMode,
)
from mslaunch.pipeline.vision.flipping import HorizontalFlip, RandomHorizontalFlip, RandomVerticalFlip, VerticalFlip
from mslaunch.pipeline.vision.normalizing import Normalize, Rescale
from mslaunch.pipeline.vision.padding import Pad
from mslaunch.pipeline.vision.resizing import RandomResizedCrop, Resize

__all__ = [
    "HWC2CHW",
    "AutoAugmentPolicy",
    "Border",
    "CenterCrop",
    "ConvertMode",
    "HorizontalFlip",
    "ImageBatchFormat",
    "ImageReadMode",
    "Inter",
    "Normalize",
    "Pad",
    "RandomColorAdjust",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Rescale",
    "Resize",
    "SliceMode",
    "ToNumpy",
    "ToPIL",
    "ToTensor",
    "ToType",
    "VerticalFlip",
]
