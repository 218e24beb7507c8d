"""Transforms as MindSpore's JSON has them, which is in the terms of its C++ side."""

from __future__ import annotations

import inspect
from enum import Enum
from typing import Any

import numpy as np

from mslaunch.pipeline import audio, text, transforms, vision
from mslaunch.pipeline.base.dtypes import numpy_dtype
from mslaunch.pipeline.engine.steps import operation_name
from mslaunch.pipeline.engine.transform import is_builtin, is_python_only
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.transforms import Relational
from mslaunch.pipeline.vision import arguments

Json = dict[str, Any]
FAMILIES = {"vision": vision, "transforms": transforms, "text": text, "audio": audio}
RENAMED = {"HWC2CHW": "HwcToChw"}
RENAMED_ARGUMENTS = {("Rotate", "degrees"): "degree", ("Mask", "operator"): "op"}
WITH_DEVICE = frozenset(
    "AdjustBrightness AdjustContrast AdjustHue AdjustSaturation AdjustSharpness Affine AutoContrast ConvertColor Crop "  # noqa: SIM905
    "Decode Equalize Erase GaussianBlur HorizontalFlip Invert Normalize Pad Perspective Posterize Resize ResizedCrop "
    "Rotate Solarize VerticalFlip".split()
)
# Each enum's members, in the order of their numbers in MindSpore's JSON.
CODES: dict[type, list[Any]] = {
    vision.Inter: [vision.Inter[name] for name in ("LINEAR", "NEAREST", "CUBIC", "AREA", "PILCUBIC", "ANTIALIAS")],
    vision.Border: list(vision.Border),
    vision.AutoAugmentPolicy: list(vision.AutoAugmentPolicy),
    Relational: [Relational[name] for name in ("EQ", "NE", "LT", "LE", "GT", "GE")],
}
ENUM_ARGUMENTS: dict[str, Any] = {
    "op": Relational,
    "convert_mode": vision.ConvertMode,
    "image_batch_format": vision.ImageBatchFormat,
}
TYPE_CODES = "? bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split()  # noqa: SIM905
TYPE_ARGUMENTS = ("data_type", "output_type", "dtype")
ARRAY_ARGUMENTS = ("pad_value", "constant", "prepend", "append")


def describe_operation(operation: Any) -> Json:
    """A user's function leaves only its name."""
    kind = _public_class(operation)
    if kind is None:
        return {"python_module": getattr(operation, "__module__", None), "tensor_op_name": operation_name(operation)}
    name = kind.__name__
    parameters = inspect.signature(kind).parameters
    ours = {key for key, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY}
    given = {key: getattr(operation, key) for key in parameters if hasattr(operation, key)}
    given = {key: value for key, value in given.items() if key not in ours or value != parameters[key].default}
    if is_python_only(operation) and not hasattr(operation, "transforms"):
        fields = {"implementation": 1, "output_type": "float64", "transforms": [], "device_target": "CPU"}
        fields |= {key: _plain(value, exact=True) for key, value in given.items()}
        return {
            "python_module": "mindspore.dataset.vision.transforms",
            "tensor_op_name": name,
            "tensor_op_params": fields,
        }
    fields = {RENAMED_ARGUMENTS.get((name, key), key): _plain(_in_full(operation, key, v)) for key, v in given.items()}
    if name == "Decode":
        fields = {"rgb": True} | {key: value for key, value in fields.items() if key != "to_pil"}
    if name == "Fill":
        fields = _array(given["fill_value"])
    if name in WITH_DEVICE:
        fields["device_target"] = "CPU"
    return {"tensor_op_name": RENAMED.get(name, name), "tensor_op_params": fields or None}


def _public_class(operation: Any) -> type | None:
    """The 1.x classes are written as the 2.x ones that they derive from."""
    if is_builtin(operation) and type(operation).__module__.startswith("mslaunch."):
        for kind in type(operation).__mro__:
            if kind.__module__.count(".") > 2 and _find(kind.__name__, kind.__module__.split(".")[2:3]) is kind:
                return kind
    return None


def _find(name: str, families: Any = FAMILIES) -> Any:
    modules = (FAMILIES[family] for family in families if family in FAMILIES)
    return next((getattr(module, name) for module in modules if name in module.__all__), None)


def _in_full(operation: Any, key: str, value: Any) -> Any:
    """Spell out an argument that may be given in short."""
    name, is_number = type(operation).__name__, isinstance(value, (int, float))
    if key in TYPE_ARGUMENTS:
        dtype = numpy_dtype(key, value).name
        return TYPE_CODES.index(dtype) if name == "Mask" else dtype
    if key in ARRAY_ARGUMENTS:
        return None if value is None else _array(value)
    if isinstance(operation, vision.RandomColorAdjust):
        return operation.intervals[("brightness", "contrast", "saturation", "hue").index(key)]
    if not type(operation).__module__.startswith(vision.__name__):
        return value
    if isinstance(operation, vision.RandomAffine) and key in ("translate", "scale", "shear"):
        kept = vars(operation)
        return {"translate": value or [0.0] * 4, "scale": kept["_scale"], "shear": np.ravel(kept["_shears"])}[key]
    if key == "fill_value" and name != "SlicePatches":
        return arguments.rgb(key, value)
    if key == "coordinates":
        return value[::-1]  # x comes first there
    if key == "padding":
        return arguments.margins(key, value or 0)
    if value is None:
        return {"sigma": [0.0], "center": [], "offset": [], "ignore": []}.get(key)
    if not is_number:
        return value
    if key == "degrees" and name.startswith("Random"):
        return -float(value), float(value)
    is_short_side = key == "size" and isinstance(operation, (vision.Resize, vision.RandomResize))
    if is_short_side or key in ("kernel_size", "sigma", "ignore", "value"):
        return [value]
    if key in ("size", "offset", "threshold", "bits") and name != "Posterize":
        return value, value
    return value


def _array(value: Any) -> Json:
    array = np.asarray(value)
    kind = "string" if array.dtype.kind == "U" else array.dtype.name
    return {"data": array.ravel().tolist(), "shape": list(array.shape), "type": kind}


def _plain(value: Any, exact: bool = False) -> Any:
    if isinstance(value, Enum):
        return CODES[type(value)].index(value) if type(value) in CODES and not exact else value.value
    if isinstance(value, (list, tuple, np.ndarray)):
        return [_plain(item, exact) for item in value]
    if isinstance(value, (float, np.floating)):
        return float(value if exact else np.float32(value))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, (type, np.dtype)):
        return np.dtype(value).name
    if callable(value):
        return describe_operation(value)
    return value if value is None or isinstance(value, (str, int, dict)) else {"not_restorable": type(value).__name__}


def rebuild_operation(fields: Json) -> Any:
    name = str(fields["tensor_op_name"])
    name = {theirs: ours for ours, theirs in RENAMED.items()}.get(name, name)
    kind = _find(name) if "tensor_op_params" in fields else None
    if not isinstance(kind, type):
        raise DataError(f"deserialize: JSON holds only the name of the function {name!r}. Build that map in code.")
    saved = fields["tensor_op_params"] or {}
    if kind is transforms.Fill:
        return transforms.Fill(_value(saved, None, "", False))
    given = {}
    for key, parameter in inspect.signature(kind).parameters.items():
        theirs = RENAMED_ARGUMENTS.get((name, key), key)
        if theirs in saved:
            given[key] = _value(saved[theirs], parameter.default, theirs, "python_module" in fields)
    if name in ("Slice", "Concatenate") and not saved:
        raise DataError(f"deserialize: MindSpore's JSON leaves out the arguments of {name}. Build that map in code.")
    return kind(**given)


def _value(saved: Any, default: Any, key: str, exact: bool) -> Any:
    enum = ENUM_ARGUMENTS.get(key, type(default))
    if issubclass(enum, Enum):
        return CODES[enum][saved] if enum in CODES and not exact else enum(saved)
    if key in TYPE_ARGUMENTS and isinstance(saved, int):
        return TYPE_CODES[saved]
    if isinstance(saved, dict):
        if "tensor_op_name" in saved:
            return rebuild_operation(saved)
        if "not_restorable" in saved:
            raise DataError(f"deserialize: JSON cannot hold a {saved['not_restorable']}. Build that map in code.")
        array = np.array(saved["data"], numpy_dtype(key, saved["type"])).reshape(saved["shape"])
        return array if array.ndim else array.item()
    if isinstance(saved, list):
        items = [_value(item, None, "", exact) for item in saved]
        if key == "coordinates":
            return tuple(items[::-1])
        if key in ("size", "kernel_size", "sigma", "value") and len(items) == 1:
            return items[0]
        return items if key in ("transforms", "mean", "std", "pad_shape") else tuple(items) or None
    # The shortest decimal that rounds to the same float32 is, nearly always, what the script said.
    return float(str(np.float32(saved))) if isinstance(saved, float) and not exact else saved
