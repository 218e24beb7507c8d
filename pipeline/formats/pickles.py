"""Reads pickles of NumPy arrays and pandas tables without running any code that they name.

Each call of a constructor is only recorded. `as_array` and `as_int` then build values from checked records.
"""

import io
import os
import pickle
import pickletools
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.dtypes import object_array

MOST_STEPS = 1_000_000  # CIFAR-100's training file takes 200,000
RECORDED = ("numpy", "pandas", "functools.partial", "builtins.slice")


class RecordedCall:
    """Takes the place of a constructor, and keeps the arguments and the state that the pickle gives it."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __call__(self, *arguments: Any) -> "RecordedCall":
        return RecordedCall(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] in RECORDED or f"{module}.{name}" in RECORDED:
            return type(name, (RecordedCall,), {})  # a new class each time, since a pickle can set attributes on it
        if (module, name) == ("collections", "OrderedDict"):
            return dict
        if (module, name) == ("_codecs", "encode"):
            return lambda text, encoding: text
        raise ValueError(f"a call of {module}.{name}, which is refused since it could run code")


def _load(data: bytes, encoding: str = "ASCII") -> Any:
    # The unpickler allocates memory for whatever length or memo number a file states, so scan the file first.
    for count, (step, argument, _) in enumerate(pickletools.genops(data)):
        if count > MOST_STEPS or (step.name.endswith("PUT") and int(argument or 0) > MOST_STEPS):
            raise ValueError(f"a pickle of more than {MOST_STEPS} objects")
    return _Unpickler(io.BytesIO(data), encoding=encoding).load()


def load_dict(data: bytes) -> dict[str, Any]:
    """A pickled dict, such as a batch of CIFAR. Raises ValueError for anything else."""
    try:
        items = _load(data, encoding="bytes").items()
        return {key.decode() if isinstance(key, bytes) else key: value for key, value in items}
    except (pickle.UnpicklingError, AttributeError) as error:
        raise ValueError(error) from None


def first_row(data: bytes) -> dict[str, Any]:
    """The first row of a pickled DataFrame, by column. Raises ValueError for anything else."""
    try:
        state = _load(data).state
        manager = state.get("_mgr") or state["_data"]
        if manager.state:  # before pandas 1.3
            layout = manager.state[3]["0.14.1"]
            axes, blocks = layout["axes"], [(block["values"], block["mgr_locs"]) for block in layout["blocks"]]
        else:
            axes, blocks = manager.arguments[1], [block.arguments[:2] for block in manager.arguments[0]]
        labels = axes[0].arguments[1]["data"]
        wrapped = type(labels).__name__ == "__pyx_unpickle_NDArrayBacked"  # pandas 3's strings
        names = as_array(labels.state[1] if wrapped else labels)
        row: dict[str, Any] = {}
        for values, places in blocks:
            columns = slice(*places.arguments) if type(places).__name__ == "slice" else as_array(places)
            row.update(strict_zip(names[columns], as_array(values)[:, 0]))
    except (pickle.UnpicklingError, AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"it is no DataFrame of NumPy columns ({error!r:.80})") from None
    return row


def _dtype(call: Any) -> np.dtype:
    code = os.fsdecode(call.arguments[0]) if isinstance(call, RecordedCall) else "?"
    if code[0] not in "iufbO" or len(code) > 3:
        raise ValueError(f"an array of {code!r:.20}")
    byte_order: Any = os.fsdecode(call.state[1])
    return np.dtype(code).newbyteorder(byte_order)


def as_array(call: Any) -> np.ndarray:
    """The array that NumPy would have unpickled."""
    if not isinstance(call, RecordedCall):
        raise ValueError(f"a {type(call).__name__} in place of an array")
    if call.state:
        _, shape, dtype, fortran, data = call.state
    else:
        data, dtype, shape, order = call.arguments
        fortran = order == "F"
    if isinstance(data, list):
        return object_array(data, len(data)).reshape(shape)
    flat = np.frombuffer(data.encode("latin-1") if isinstance(data, str) else data, _dtype(dtype))
    return flat.reshape(shape, order="F" if fortran else "C")


def as_int(value: Any) -> int:
    if isinstance(value, RecordedCall):
        (value,) = np.frombuffer(value.arguments[1], _dtype(value.arguments[0]))
    return int(value)
