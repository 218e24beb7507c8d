"""Rewrites a run of image transforms into one native call per chunk of rows."""

from collections.abc import Sequence

from mslaunch.pipeline.engine.kernel import Kernel
from mslaunch.pipeline.engine.transform import Salted


def fuse(operations: Sequence[Salted]) -> Kernel | None:
    """A kernel for the longest prefix of `operations` that can be fused."""
    return None
