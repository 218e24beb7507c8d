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
    """Warn from a source that a loader is opening, pointing at the script's line."""
    warnings.warn(message, PipelineWarning, stacklevel=4)


def warn_once(message: str) -> None:
    """Warn from the caller's own line, so that Python's default filter shows each text only once."""
    warnings.warn(message, PipelineWarning, stacklevel=2)


def add_place(error: BaseException, place: str) -> None:
    """Say where an error happened, keeping its type and traceback. The innermost place wins."""
    if "_mslaunch_place" in vars(error):
        return
    vars(error)["_mslaunch_place"] = place
    if type(error).__str__ is BaseException.__str__ and len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]} [in {place}]",)
    else:
        vars(error).setdefault("__notes__", []).append(f"[in {place}]")
