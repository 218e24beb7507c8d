"""Errors and warnings of the pipeline."""

import warnings

from mslaunch.errors import MslaunchError


class DataError(MslaunchError, RuntimeError, ValueError):
    """The data, or the way the pipeline is put together, is wrong.

    MindSpore raises RuntimeError for some of these and ValueError for others; scripts catch either.
    """


class WorkerDied(MslaunchError, RuntimeError):
    """A worker process ended while it had work."""


class PipelineWarning(UserWarning):
    """The pipeline goes on, but perhaps not as its author expects."""


def warn(message: str) -> None:
    """For a source, which a loader opens: the warning points at the script's line."""
    warnings.warn(message, PipelineWarning, stacklevel=4)


def add_place(error: BaseException, place: str) -> None:
    """Say where an error happened, keeping its type and traceback. The innermost place wins."""
    if vars(error).setdefault("_mslaunch_place", place) is not place:
        return
    if type(error).__str__ is BaseException.__str__ and len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]} [in {place}]",)
    else:
        vars(error).setdefault("__notes__", []).append(f"[in {place}]")
