"""Chains work on futures, so that no thread of the pool ever waits for another."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any


def ready(value: Any) -> Future:
    future: Future = Future()
    future.set_result(value)
    return future


def after(needed: Sequence[Future], work: Callable[..., Any], pool: Executor | None = None) -> Future:
    """Call `work` with the results of `needed`: in `pool`, or else on the thread that finishes the last of them."""
    outcome: Future = Future()
    inputs, lock = list(needed), threading.Lock()
    missing = len(inputs)

    def finish() -> None:
        try:
            outcome.set_result(work(*[future.result() for future in inputs]))
        except BaseException as error:
            outcome.set_exception(error)
        finally:
            inputs.clear()  # they hold this closure as a callback, and the cycle would keep a batch alive

    def arrived(_: object) -> None:
        nonlocal missing
        with lock:
            missing -= 1
            if missing > 0:
                return
        if pool is None:
            return finish()
        try:
            pool.submit(finish)
        except RuntimeError as closed:
            outcome.set_exception(closed)

    for future in needed:
        future.add_done_callback(arrived)
    if not needed:
        arrived(None)
    return outcome
