"""Fusing one row at a time, where there is no chunk: beside a user's function, or in a script's own `Compose`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar

import numpy as np

from mslaunch.pipeline.base.settings import settings
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.engine.transform import SeededOp
from mslaunch.pipeline.native.steps import ImageKernel


def fusable_part(operations: Sequence[SeededOp], arrays_after: Collection[int], is_pil: bool) -> Sequence[SeededOp]:
    """The operations up to where a PIL image is made an array between two of them, which a kernel would not know."""
    for count, (operation, op_seed) in enumerate(operations, 1):
        is_pil = is_pil or getattr(operation, "may_give_pil", False)
        if is_pil and op_seed in arrays_after:
            return operations[:count]
    return operations


class RowKernels:
    """The kernels for the runs of image transforms among `operations`, each made when a row first reaches it.

    `arrays_after` is as in `Step`. With `one_series`, the operations draw in turn from one `Draws`, as in a container.
    """

    # `fusion.fuse`, which is in a higher layer. `datasets/iterators` sets it, and until then nothing is fused.
    fuser: ClassVar[Callable[..., ImageKernel | None] | None] = None

    def __init__(self, operations: Sequence[SeededOp], arrays_after: Collection[int], one_series: bool = False) -> None:
        self._operations, self._arrays_after, self._one_series = operations, arrays_after, one_series
        self._is_vision = [type(each).__module__.startswith("mslaunch.pipeline.vision") for each, _ in operations]
        self._kernels: dict[tuple[int, bool], ImageKernel | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process may have another extension, or none."""
        return RowKernels, (self._operations, self._arrays_after, self._one_series)

    def run(self, at: int, values: tuple[Any, ...], key: int | Draws) -> tuple[int, tuple[Any, ...]]:
        """Do the run that starts at operation `at`. Returns how many operations that was, 0 if none, and the values."""
        is_on = settings.fusing and not settings.debug_mode and RowKernels.fuser
        if not (is_on and self._is_vision[at] and len(values) == 1):
            return 0, values
        is_pil = type(values[0]) is not np.ndarray
        if is_pil and not (hasattr(values[0], "getbands") and values[0].mode == "RGB"):
            return 0, values
        if (at, is_pil) not in self._kernels:
            self._kernels[at, is_pil] = self._fuse(at, is_pil)
        kernel = self._kernels[at, is_pil]
        if kernel is None:
            return 0, values
        image = np.asarray(values[0])
        if isinstance(key, Draws):
            result, key._state = kernel.run_in_series(image, key._state)
        else:
            result = kernel.run_one(image, key)
        return (0, values) if result is None else (kernel.length, (result,))

    def _fuse(self, at: int, is_pil: bool) -> ImageKernel | None:
        assert RowKernels.fuser
        operations = fusable_part(self._operations[at:], self._arrays_after, is_pil)
        return RowKernels.fuser(operations, (), is_pil=is_pil, one_series=self._one_series)
