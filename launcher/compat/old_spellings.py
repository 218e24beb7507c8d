"""MindSpore 1.x spellings on a later MindSpore's own data engine. Our engine accepts them by itself."""

from functools import wraps
from inspect import signature
from types import SimpleNamespace
from typing import Any

import mindspore.dataset as ds
from mindspore.dataset import transforms, vision
from mindspore.dataset.engine.iterators import Iterator

_PILLOW_NAMES = (
    "AdjustGamma AutoContrast CenterCrop Equalize Invert Pad RandomAffine RandomColor RandomColorAdjust RandomCrop "
    "RandomHorizontalFlip RandomLighting RandomResizedCrop RandomRotation RandomSharpness RandomVerticalFlip Resize"
)


def restore_keywords() -> None:
    vars(transforms).setdefault("PyTensorOperation", transforms.transforms.PyTensorOperation)
    if not hasattr(Iterator, "get_next"):
        Iterator.get_next = lambda rows: next(rows)
    for owner, method, keyword, wrap in (
        (ds.Dataset, "map", "column_order", _with_column_order),
        (ds.Dataset, "batch", "pad_info", _with_pad_info),
        (ds.MindDataset, "__init__", "dataset_file", _with_dataset_file),
        (vision.Decode, "__init__", "rgb", _with_rgb),
    ):
        current = getattr(owner, method)
        # Some releases still declare `column_order`, only to refuse it.
        if keyword == "column_order" or keyword not in signature(current).parameters:
            setattr(owner, method, wraps(current)(wrap(current)))


def _with_column_order(current: Any) -> Any:
    def map_(self: Any, *args: Any, column_order: Any = None, **options: Any) -> Any:
        if len(args) > 3 and not isinstance(args[3], int) and args[3] is not None:
            column_order, args = args[3], args[:3] + args[4:]
        mapped = current(self, *args, **options)
        return mapped if column_order is None else mapped.project(column_order)

    return map_


def _with_pad_info(current: Any) -> Any:
    def batch(self: Any, *args: Any, pad_info: Any = None, **options: Any) -> Any:
        if pad_info is None:
            return current(self, *args, **options)
        return self.padded_batch(*args, pad_info=pad_info, **options)

    return batch


def _with_dataset_file(current: Any) -> Any:
    def init(self: Any, *args: Any, dataset_file: Any = None, **options: Any) -> None:
        current(self, *(args if dataset_file is None else (dataset_file, *args)), **options)

    return init


def _with_rgb(current: Any) -> Any:
    def init(self: Any, *args: Any, rgb: bool = True, **options: Any) -> None:
        if not rgb:
            raise ValueError("Decode(rgb=False) is not supported by MindSpore's engine: decode, then use ConvertColor.")
        current(self, *args, **options)

    return init


def _extended(module: Any, **changed: Any) -> SimpleNamespace:
    names = {name: value for name, value in vars(module).items() if not name.startswith("_")} | changed
    return SimpleNamespace(**names, __all__=list(names))


def vision_c_transforms() -> SimpleNamespace:
    """Here the first argument of Decode was `rgb`; now it is `to_pil`."""
    return _extended(vision, Decode=lambda rgb=True: vision.Decode(rgb=rgb))


def _in_python(kind: Any) -> type:
    """A subclass that takes PIL images even after a user's function, where MindSpore would now choose C++."""

    @wraps(kind.__init__)
    def init(self: Any, *args: Any, **options: Any) -> None:
        kind.__init__(self, *args, **options)
        self.implementation = ds.Implementation.PY

    return type(kind.__name__, (kind,), {"__init__": init, "__module__": "mindspore.dataset.vision.py_transforms"})


def vision_py_transforms() -> SimpleNamespace:
    """These worked on PIL images, and on CHW arrays after ToTensor."""
    return _extended(
        vision,
        **{name: _in_python(getattr(vision, name)) for name in _PILLOW_NAMES.split()},
        Decode=lambda: vision.Decode(to_pil=True),
        Normalize=lambda mean, std: vision.Normalize(mean, std, is_hwc=False),
        NormalizePad=lambda mean, std, dtype="float32": vision.NormalizePad(mean, std, dtype, is_hwc=False),
        Cutout=lambda length, num_patches=1: vision.CutOut(length, num_patches, is_hwc=False),
    )


def py_transforms() -> SimpleNamespace:
    return _extended(transforms, OneHotOp=transforms.OneHot)
