"""Chains work on futures, so that no thread of the pool ever waits for another."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any

_this_thread = threading.local()


def ready(value: Any) -> Future:
    future: Future = Future()
    future.set_result(value)
    return future


def after(needed: Sequence[Future], work: Callable[..., Any], pool: Executor | None = None) -> Future:
    """Call `work` with the results of `needed`: in `pool`, or else on the thread that finishes the last of them.

    A thread of `pool` that finishes the last goes straight on, since each hand-over costs time under the GIL.
    """
    outcome: Future = Future()
    inputs, lock = list(needed), threading.Lock()
    missing = len(inputs)

    def finish_in_pool() -> None:
        _this_thread.pool = id(pool)  # not the pool itself, which its own threads must not keep alive
        finish()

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
        if pool is None or getattr(_this_thread, "pool", None) == id(pool):
            return finish()
        try:
            pool.submit(finish_in_pool)
        except RuntimeError as closed:
            outcome.set_exception(closed)

    for future in needed:
        future.add_done_callback(arrived)
    if not needed:
        arrived(None)
    return outcome
