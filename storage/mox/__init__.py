"""The `moxing` API."""

from mslaunch.storage.mox import file

__all__ = ["file"]
