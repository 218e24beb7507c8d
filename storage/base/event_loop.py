"""The one background thread of a process on which all requests run, and ways to run many at once within bounds."""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from functools import cached_property
from typing import Any, TypeVar

T = TypeVar("T")
Item = TypeVar("Item")
CLEAN_UP_SECONDS = 5

_loop: asyncio.AbstractEventLoop | None = None
_starting = threading.Lock()


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    global _loop
    with _starting:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="mslaunch-storage", daemon=True).start()
    return asyncio.run_coroutine_threadsafe(work, _loop)


def run(work: Coroutine[Any, Any, T]) -> T:
    """Wait for `work`. On Ctrl-C, cancel it and give it a moment to clean up."""
    ended = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = start(watched())
    try:
        return future.result()
    finally:
        if future.cancel():
            ended.wait(CLEAN_UP_SECONDS)


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Run `function` in a thread. Even when cancelled, wait for it: the caller may be about to close its file."""
    try:
        running = asyncio.get_running_loop().run_in_executor(None, function, *arguments)
    except RuntimeError:  # Python starts no threads while it exits, but an `atexit` upload must still work.
        return function(*arguments)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.gather(running, return_exceptions=True)
        raise


async def _stop(tasks: Iterable[asyncio.Future[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def together(works: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but the first failure stops the rest."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        await _stop(tasks)
        raise


async def for_each(items: Iterable[Item], work: Callable[[Item], Awaitable[object]], workers: int) -> None:
    """Await `work(item)` for every item, up to `workers` at a time. The first failure stops the rest."""
    waiting = iter(items)

    async def worker() -> None:
        for count, item in enumerate(waiting, 1):
            await work(item)
            if count % 64 == 0:  # work that never waits must not starve the sockets
                await asyncio.sleep(0)

    if workers == 1:
        await worker()
    else:
        await together(worker() for _ in range(workers))


async def in_order(works: Iterable[Awaitable[T]], use: Callable[[T], Awaitable[object]], window: int) -> None:
    """Run up to `window` awaitables at once, and pass their results to `use` in the original order."""
    ahead: deque[asyncio.Future[T]] = deque()
    try:
        for work in works:
            ahead.append(asyncio.ensure_future(work))
            if len(ahead) >= window:
                await use(await ahead.popleft())
        while ahead:
            await use(await ahead.popleft())
    finally:
        await _stop(ahead)


class Budget:
    """Bounds the bytes that concurrent transfers hold in memory. First come, first served."""

    def __init__(self, total: int) -> None:
        self._total = self._free = total

    # These two are made on first use, because Python 3.9 binds them to the loop of the thread that makes them.
    @cached_property
    def _turn(self) -> asyncio.Lock:
        return asyncio.Lock()

    @cached_property
    def _freed(self) -> asyncio.Event:
        return asyncio.Event()

    @contextlib.asynccontextmanager
    async def hold(self, size: int) -> AsyncIterator[None]:
        size = min(size, self._total * 3 // 4)  # A larger file is streamed, and never holds more than about this.
        async with self._turn:
            while self._free < size:
                self._freed.clear()
                await self._freed.wait()
            self._free -= size
        try:
            yield
        finally:
            self._free += size
            self._freed.set()


def never_finalise(thing: object) -> None:
    """Keep `thing` even through exit. In a forked child its clean-up would close the parent's connections and files."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def _leave_to_parent() -> None:
    global _loop, _starting
    if _loop is not None:
        never_finalise((_loop, asyncio.all_tasks(_loop)))
    _loop, _starting = None, threading.Lock()


os.register_at_fork(after_in_child=_leave_to_parent)
