"""Run training scripts unedited, with datasets mounted from a bucket and a faster data pipeline.

Public names are those in the `__all__` of this package and of the modules that the manual names. The rest is private.
"""

__all__ = ["activate"]
__version__: str


def activate() -> None:
    """Make `import moxing` and `import mindspore.dataset` give mslaunch's, as they do inside a job."""
    from mslaunch.launcher import compat

    compat.activate()


TYPE_CHECKING = False  # Importing it from `typing` would slow the start of every interpreter in a job.
if not TYPE_CHECKING:  # Type checkers would take any misspelt name for one that this provides.

    def __getattr__(name: str) -> str:
        if name != "__version__":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            from mslaunch._version import __version__  # Installing writes this file, from git.
        except ImportError:
            return "0+unknown"
        return __version__
