"""The one background thread of a process on which all requests run, and ways to run many at once within bounds."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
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
    """Even when cancelled, this ends only after `function` has: its caller may be about to close the file it uses."""
    try:
        running = asyncio.get_running_loop().run_in_executor(None, function, *arguments)
    except RuntimeError:  # Python is exiting and lends no thread, but an `atexit` upload must still work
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


async def for_each(items: Iterable[Item], work: Callable[[Item], Awaitable[object]], lanes: int) -> None:
    waiting = iter(items)

    async def lane() -> None:
        for count, item in enumerate(waiting, 1):
            await work(item)
            if count % 64 == 0:  # work that never waits must not starve the sockets
                await asyncio.sleep(0)

    await together(lane() for _ in range(lanes))


async def in_order(works: Iterable[Awaitable[T]], use: Callable[[T], Awaitable[object]], window: int) -> None:
    """Run `window` works ahead, and hand their results to `use` in order."""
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
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    def hold(self, size: int) -> "_Hold":
        """For `async with`. A larger file than the budget is streamed through a window of about three quarters."""
        return _Hold(self, min(size, self._total * 3 // 4))

    async def _take(self, size: int) -> None:
        async with self._turn:
            while self._free < size:
                self._freed.clear()
                await self._freed.wait()
            self._free -= size

    def _give_back(self, size: int) -> None:
        self._free += size
        self._freed.set()


class _Hold:
    """A generator would do, but the loop keeps a weak reference to each, which is dear for a small file."""

    def __init__(self, budget: Budget, size: int) -> None:
        self._budget, self._size = budget, size

    def __aenter__(self) -> Awaitable[None]:
        return self._budget._take(self._size)

    async def __aexit__(self, *_: object) -> None:
        self._budget._give_back(self._size)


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
