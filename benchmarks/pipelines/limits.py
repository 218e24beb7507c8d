"""What no engine can save: the time in a model's own functions, and in the transforms that it asks for."""

from __future__ import annotations

import copy
import functools
import inspect
import multiprocessing
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

Wrap = Callable[[Callable[..., Any]], Callable[..., Any]]


def _wrap_own_functions(checkouts: str, wrap: Wrap) -> None:
    """From now on, wrap whatever code of the model is handed to `map`, `batch` or `GeneratorDataset`."""
    import mindspore.dataset as ds

    def is_own(function: Any) -> bool:
        code = getattr(function, "__code__", None)
        return code is not None and code.co_filename.startswith(checkouts)

    def wrapped(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(wrapped, value))
        if is_own(value):
            return wrap(value)
        for name in ("__call__", "__getitem__"):
            if is_own(getattr(type(value), name, None)):
                setattr(type(value), name, wrap(getattr(type(value), name)))
        return value

    def watching(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
            return method(self, *map(wrapped, arguments), **{key: wrapped(each) for key, each in keywords.items()})

        return call

    for kind, name in ((ds.Dataset, "map"), (ds.Dataset, "batch"), (ds.GeneratorDataset, "__init__")):
        setattr(kind, name, watching(getattr(kind, name)))


def _around_outermost(action: Callable[..., Any]) -> Wrap:
    """A wrapper that calls `action(function, arguments)` in place of a function, unless it is inside another one."""
    state = threading.local()

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            if getattr(state, "is_inside", False):
                return function(*arguments, **keywords)
            state.is_inside = True
            try:
                return action(functools.partial(function, **keywords), arguments)
            finally:
                state.is_inside = False

        return call

    return wrap


def count_useful_time(checkouts: str) -> Callable[[], float]:
    """Start adding up the CPU time of the model's functions and of mslaunch's transforms, in workers too."""
    import mslaunch.pipeline.fusion  # noqa: F401  # It imports the image transforms and the kernel.

    total = multiprocessing.Value("d")

    def timed(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        began = time.thread_time()
        result = function(*arguments)
        seconds = time.thread_time() - began
        with total.get_lock():
            total.value += seconds
        return result

    wrap = _around_outermost(timed)
    _wrap_own_functions(checkouts, wrap)
    packages = tuple(f"mslaunch.pipeline.{name}" for name in ("vision", "transforms", "native", "engine.transform"))
    for module in [module for name, module in sys.modules.items() if name.startswith(packages)]:
        for kind in list(vars(module).values()):
            if inspect.isclass(kind) and kind.__module__ == module.__name__:
                for name in {"run", "run_one", "run_in_series", "apply_to_stack"} & vars(kind).keys():
                    setattr(kind, name, wrap(vars(kind)[name]))
    return lambda: total.value


def _is_data(argument: Any) -> bool:
    """An array, a list of them or a PIL image, any of which a function may change."""
    return isinstance(argument, list) or hasattr(argument, "dtype") or hasattr(argument, "getbands")


def bare_loop(read: Callable[[], dict[str, float]], checkouts: str) -> dict[str, float]:
    """Record the calls of the model's functions, then time only those, shared among one process for each core."""
    import mindspore.dataset as ds

    from mslaunch.pipeline.engine.buffers import keep_large_temporaries

    calls: dict[Any, list[Any]] = defaultdict(list)

    def record(function: Any, arguments: tuple[Any, ...]) -> Any:
        kept = [copy.deepcopy(each) if _is_data(each) else each for each in arguments]
        is_method = function.func.__name__ in ("__call__", "__getitem__")
        calls[function.func, id(arguments[0]) if is_method else None].append((function, kept))
        return function(*arguments)

    _wrap_own_functions(checkouts, _around_outermost(record))
    ds.config.set_debug_mode(True)  # It keeps every call in this process.
    result = read()
    rows, batches = int(result["amount"]), int(result["amount"] // result["batch"])
    # The engine has read ahead. Only the calls for the rows that were taken count: one a row, or one a batch.
    recorded = [each[: rows if len(each) >= rows else batches] for each in calls.values()]
    if not recorded:
        return {"amount": rows, "seconds": 0}
    cores = len(os.sched_getaffinity(0))
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(0)

    def replay(share: int) -> None:
        keep_large_temporaries()
        for each in recorded:
            for function, arguments in each[share::cores]:
                function(*arguments)

    workers = [multiprocessing.get_context("fork").Process(target=replay, args=[share]) for share in range(cores)]
    began = time.perf_counter()
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0
    return {"amount": rows, "seconds": time.perf_counter() - began}
