"""Less work for the garbage collector in mslaunch's own processes. A script's interpreter is never touched."""

import atexit
import gc


def collect_seldom() -> None:
    """Most of our objects are modules and schemas that live to the end, so searching them for cycles frees little."""
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)  # Otherwise Python frees them one by one, just before the process ends anyway.
