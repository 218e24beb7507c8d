"""Run training scripts unedited, with datasets mounted from a bucket and a faster data pipeline.

Public names are those in the `__all__` of this package and of the modules that the manual names. The rest is private.
"""

__version__ = "0.1.0"
__all__ = ["activate"]


def activate() -> None:
    """Make `import moxing` and `import mindspore.dataset` give mslaunch's, as they do inside a job."""
    from mslaunch.launcher import compat

    compat.activate()
