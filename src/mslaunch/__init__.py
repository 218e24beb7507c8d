"""Run training scripts unedited, with datasets mounted from a bucket and a faster data pipeline.

Public names are those in the `__all__` of this package and of the modules that the manual names. The rest is private.
"""

__version__ = "0.1.0"
__all__ = ["activate"]


def activate() -> None:
    """Give this process what a job gets by itself: our `moxing`, and our engine behind `mindspore.dataset`."""
    from mslaunch.launcher import compat

    compat.activate()
