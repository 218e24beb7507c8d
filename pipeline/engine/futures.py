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
    # The needed futures keep their callbacks for good. Emptying `pending` keeps them from holding a batch too.
    pending, lock = [(outcome, work, list(needed))], threading.Lock()
    missing = len(needed)

    def arrived(_: object) -> None:
        nonlocal missing
        with lock:
            missing -= 1
            if missing > 0:
                return
        job = pending.pop()
        if pool is None or getattr(_this_thread, "pool", None) == id(pool):
            return _finish(*job)
        try:
            pool.submit(_finish_in, id(pool), *job)  # not the pool itself, which its own threads must not keep alive
        except RuntimeError as closed:
            job[0].set_exception(closed)

    for future in needed:
        future.add_done_callback(arrived)
    if not needed:
        arrived(None)
    return outcome


def _finish_in(pool: int, outcome: Future, work: Callable[..., Any], inputs: list[Future]) -> None:
    _this_thread.pool = pool
    _finish(outcome, work, inputs)


def _finish(outcome: Future, work: Callable[..., Any], inputs: list[Future]) -> None:
    try:
        outcome.set_result(work(*[future.result() for future in inputs]))
    except BaseException as error:
        outcome.set_exception(error)
