"""MindSpore's base classes of image, text and audio datasets, which scripts use with `isinstance`."""

from __future__ import annotations

from typing import Any

from mslaunch.pipeline.datasets.dataset import Dataset

# A loader's family, by its module or package in `loaders`. Every other dataset belongs to all the families.
_FAMILIES = {
    **dict.fromkeys(("images", "image_folder", "manifest", "synthetic"), "VisionBaseDataset"),
    **dict.fromkeys(("text", "text_file"), "TextBaseDataset"),
    "audio": "AudioBaseDataset",
}
_LOADERS = "mslaunch.pipeline.loaders."


class _Family(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        if cls.__module__ != __name__ or not isinstance(instance, Dataset):  # a script's subclass is a plain class
            return super().__instancecheck__(instance)
        modules = (kind.__module__ for kind in type(instance).__mro__)
        module = next((name for name in modules if name.startswith(_LOADERS)), "")
        return _FAMILIES.get(module.removeprefix(_LOADERS).partition(".")[0], cls.__name__) == cls.__name__


class VisionBaseDataset(Dataset, metaclass=_Family):
    """For `isinstance`: any dataset but a loader of text or audio."""


class TextBaseDataset(Dataset, metaclass=_Family):
    """For `isinstance`: any dataset but a loader of images or audio."""


class AudioBaseDataset(Dataset, metaclass=_Family):
    """For `isinstance`: any dataset but a loader of images or text."""


class UnionBaseDataset(Dataset, metaclass=_Family):
    """For `isinstance`: any dataset but a loader of images, text or audio."""
