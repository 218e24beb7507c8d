"""Reads the first row of a pickled pandas DataFrame, without pandas, and calls nothing that the file names."""

import io
import pickle
import pickletools
from typing import Any

import numpy as np

MOST_STEPS = 1_000_000  # a scene takes a few thousand
NOTED = ("numpy", "pandas", "functools.partial", "builtins.slice")


class _Call:
    """Stands in for a constructor, and only notes what it would have been given."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __call__(self, *arguments: Any) -> "_Call":
        return _Call(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return dict
        if module.partition(".")[0] in NOTED or f"{module}.{name}" in NOTED:
            return type(name, (_Call,), {})
        raise ValueError(f"it calls {module}.{name}, which is refused since it could run code")


def first_row(data: bytes) -> dict[str, Any]:
    """By column. Pass a cell to `as_array` or `as_int`. Raises ValueError for whatever is not such a pickle."""
    # A stated length or memo number would be allocated unseen, so look first.
    for count, (step, argument, _) in enumerate(pickletools.genops(data)):
        if max(count, int(argument or 0) if step.name.endswith("PUT") else 0) > MOST_STEPS:
            raise ValueError(f"it has more than {MOST_STEPS} objects")
    try:
        state = _Unpickler(io.BytesIO(data)).load().state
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
            row.update(zip(names[columns], as_array(values)[:, 0], strict=True))
    except (pickle.UnpicklingError, AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"it is no DataFrame of NumPy columns ({error!r:.80})") from None
    return row


def _dtype(noted: _Call) -> np.dtype:
    if noted.arguments[0][0] not in "iufbO" or len(noted.arguments[0]) > 3:
        raise ValueError(f"it has an array of {noted.arguments[0]!r:.20}")
    return np.dtype(noted.arguments[0]).newbyteorder(noted.state[1])


def as_array(noted: _Call) -> np.ndarray:
    if noted.state:
        _, shape, dtype, fortran, data = noted.state
    else:
        data, dtype, shape, order = noted.arguments
        fortran = order == "F"
    if isinstance(data, list):
        return np.fromiter(data, object, len(data)).reshape(shape)
    return np.frombuffer(data, _dtype(dtype)).reshape(shape, order="F" if fortran else "C")


def as_int(value: Any) -> int:
    if isinstance(value, _Call):
        (value,) = np.frombuffer(value.arguments[1], _dtype(value.arguments[0]))
    return int(value)
