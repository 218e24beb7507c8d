"""Reads a pickled dict of lists and byte arrays, and calls nothing that the file names."""

import io
import pickle
import pickletools
from typing import Any

import numpy as np

MOST_STEPS = 1_000_000  # CIFAR-100's training file takes 200,000


class _Call:
    """Stands in for NumPy's constructors, and only notes what they would have been given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments, self.state = arguments, ()

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return type(name, (_Call,), {})  # a class of its own, since a pickle can set attributes on it
        if (module, name) == ("_codecs", "encode"):
            return lambda text, encoding: text
        raise ValueError(f"a call of {module}.{name}, which is refused since it could run code")


def load_dict(data: bytes) -> dict[str, Any]:
    """Raises ValueError for whatever is not such a pickle."""
    # The unpickler allocates for a stated length or memo number before it looks at the data; this scan does not.
    for count, (step, argument, _) in enumerate(pickletools.genops(data)):
        if count > MOST_STEPS or (step.name.endswith("PUT") and int(argument or 0) > MOST_STEPS):
            raise ValueError(f"a pickle of more than {MOST_STEPS} objects")
    try:
        items = _Unpickler(io.BytesIO(data), encoding="bytes").load().items()
        return {key.decode() if isinstance(key, bytes) else key: value for key, value in items}
    except (pickle.UnpicklingError, AttributeError) as error:
        raise ValueError(error) from None


def byte_array(value: Any) -> np.ndarray:
    """The uint8 array that NumPy would have unpickled."""
    if not isinstance(value, _Call):
        raise ValueError(f"a {type(value).__name__} in place of an array")
    if value.state:
        _, shape, dtype, fortran, data = value.state
    else:
        data, dtype, shape, order = value.arguments
        fortran = order == "F"
    if not isinstance(dtype, _Call) or dtype.arguments[0] not in ("u1", b"u1"):
        raise ValueError("an array that is not of uint8")
    flat = np.frombuffer(data.encode("latin-1") if isinstance(data, str) else data, np.uint8)
    return flat.reshape(shape, order="F" if fortran else "C")
