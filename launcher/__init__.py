"""Jobs: submit one, then follow, cancel or resume it. Names load on first use: every job imports this package."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mslaunch.launcher.entries import LogLine, Status
    from mslaunch.launcher.errors import JobFileError, JobNotFound, LaunchError
    from mslaunch.launcher.job import Job
    from mslaunch.launcher.lookup import get_job, list_jobs
    from mslaunch.launcher.submission import dry_run, submit

__all__ = [
    "Job",
    "JobFileError",
    "JobNotFound",
    "LaunchError",
    "LogLine",
    "Status",
    "dry_run",
    "get_job",
    "list_jobs",
    "submit",
]
_MODULES = ("errors", "entries", "job", "lookup", "submission")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
