"""A bounded queue that a background thread fills from an iterator, and its use to replay a user's code."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

from mslaunch.pipeline.engine.run import RunState, Stopped
from mslaunch.pipeline.engine.series import RecordedPass
from mslaunch.pipeline.engine.tickets import Stream, window
from mslaunch.pipeline.errors import warn_once

T = TypeVar("T")


class Feed(Generic[T]):
    """The thread stops when the iterator ends or fails, when the feed is closed, or when the run is.

    `changed` is called with the queue, under the lock, after each item is added or taken. A thread that has
    filled the queue sleeps until it `is_low`.
    """

    def __init__(
        self,
        run: RunState,
        items: Iterator[T],
        is_full: Callable[[deque[T]], bool],
        changed: Callable[[deque[T]], None] = lambda queue: None,
        is_low: Callable[[deque[T]], bool] = lambda queue: True,
    ) -> None:
        self._run, self._is_full, self._changed, self._is_low = run, is_full, changed, is_low
        self._queue: deque[T] = deque()
        self._condition = threading.Condition()
        self._error: BaseException | None = None
        self._ended = self._closed = False
        self._thread = threading.Thread(target=self._fill, args=(items,), name="mslaunch-feed", daemon=True)
        run.adopt(self._thread, self.close)

    def _fill(self, items: Iterator[T]) -> None:
        try:
            for item in items:
                with self._condition:
                    if self._closed:
                        break
                    self._queue.append(item)
                    self._changed(self._queue)
                    is_full = self._is_full(self._queue)
                    if is_full or len(self._queue) == 1:
                        self._condition.notify_all()
                    if is_full:
                        self._condition.wait_for(lambda: self._closed or self._has_room())
                    if self._closed:
                        break
        except BaseException as error:
            self._error = error
        finally:
            with self._condition:
                self._ended = True
                self._condition.notify_all()

    def _has_room(self) -> bool:
        return not self._queue or not self._is_full(self._queue)

    def take(self, most: int = 1, linger: float = 0) -> list[T]:
        """Wait for an item, then up to `linger` seconds for a full queue, and return at most `most` items.

        The list is empty at the end. The iterator's error is raised after the items that came before it.
        """
        with self._condition:
            timeout = self._run.settings.multiprocessing_timeout_interval
            while not self._condition.wait_for(lambda: self._queue or self._ended or self._closed, timeout):
                _warn_of_stall(self._run)
            if linger:
                self._condition.wait_for(lambda: self._ended or self._closed or not self._has_room(), linger)
            if self._closed:
                raise Stopped
            if not self._queue and self._error:
                raise self._error
            taken = [self._queue.popleft() for _ in range(min(most, len(self._queue)))]
            self._changed(self._queue)
            if self._is_low(self._queue) and self._has_room():
                self._condition.notify_all()
            return taken

    def wake(self) -> None:
        """Have the thread ask `is_full` again."""
        with self._condition:
            self._condition.notify_all()

    def close(self) -> list[T]:
        """Stop the thread, and return the items that were never taken."""
        if self._run.is_inherited:
            return []
        with self._condition:
            self._closed = True
            left, self._queue = list(self._queue), deque()
            self._condition.notify_all()
        return left


def result_of(run: RunState, future: "Future[T]") -> T:
    while not future.done():
        either: list[Future] = [future, run.stopped]
        if not wait(either, run.settings.multiprocessing_timeout_interval, "FIRST_COMPLETED").done:
            _warn_of_stall(run)
        if run.stopped.done():
            raise Stopped
    return future.result()


def _warn_of_stall(run: RunState) -> None:
    """Only a warning, since a user's function may be slow by design."""
    seconds = run.settings.multiprocessing_timeout_interval
    if run.settings.enable_watchdog:
        warn_once(
            f"The pipeline has given no data for {seconds} s. Below is the line that each of its threads is running. "
            f"Look for one in your own code, which may be waiting for a lock or a file.\n{run.thread_positions()}"
        )


@contextmanager
def checking_feed(
    run: RunState, this_pass: RecordedPass, items: Iterator[T], is_full: Callable[[deque[T]], bool]
) -> Iterator[Feed[T]]:
    """A feed that may grow past its bound while the iterator waits for the check.

    The saved checksum also covers rows that had been read ahead, so reaching it can take more rows than fit.
    """
    awaited = threading.Event()

    def wait_for_check() -> None:
        awaited.set()
        feed.wake()
        with suppress(Stopped):  # the run of a `flat_map`'s dataset may be over
            result_of(run, this_pass.checked)

    feed = Feed(run, items, lambda queue: is_full(queue) and (this_pass.checked.done() or not awaited.is_set()))
    if not this_pass.checked.done():
        this_pass.wait_for_check = wait_for_check
    try:
        yield feed
    finally:
        if this_pass.checked.done():  # otherwise the check needs more rows, and the run closes the feed
            feed.close()


def replayed(run: RunState, node_id: int, who: str, blocks: Stream, start: int) -> Stream:
    """`blocks` from `start` on, for a node where a user's function decides which rows come when."""
    this_pass = run.new_pass(node_id, who, None)

    def recorded() -> Stream:
        with this_pass:
            for block in blocks:
                this_pass.add_keys(block.keys)
                yield block

    if this_pass.checked.done():
        yield from window(recorded(), start)
        return
    with checking_feed(run, this_pass, window(recorded(), start), bool) as feed:
        while taken := feed.take():
            yield taken.pop()
