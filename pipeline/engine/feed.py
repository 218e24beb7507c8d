"""A bounded queue that a background thread fills from an iterator."""

import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from mslaunch.pipeline.engine.run import Run, Stopped
from mslaunch.pipeline.errors import PipelineWarning

T = TypeVar("T")


class Feed(Generic[T]):
    """The thread stops when the iterator ends or fails, when the feed is closed, or when the run is.

    `changed` is called with the queue, under the lock, after each item is added or taken.
    """

    def __init__(
        self,
        run: Run,
        items: Iterator[T],
        is_full: Callable[[deque[T]], bool],
        changed: Callable[[deque[T]], None] = lambda queue: None,
    ) -> None:
        self._run, self._is_full, self._changed = run, is_full, changed
        self._queue: deque[T] = deque()
        self._moved = threading.Condition()
        self._error: BaseException | None = None
        self._ended = self._closed = False
        self._thread = threading.Thread(target=self._fill, args=(items,), name="mslaunch-feed", daemon=True)
        run.adopt(self._thread, self.close)

    def _fill(self, items: Iterator[T]) -> None:
        try:
            for item in items:
                with self._moved:
                    if self._closed:
                        break
                    self._queue.append(item)
                    self._changed(self._queue)
                    is_full = self._is_full(self._queue)
                    if is_full or len(self._queue) == 1:
                        self._moved.notify_all()
                    if is_full:
                        self._moved.wait_for(lambda: self._closed or self._has_room())
                    if self._closed:
                        break
        except BaseException as error:
            self._error = error
        finally:
            with self._moved:
                self._ended = True
                self._moved.notify_all()

    def _has_room(self) -> bool:
        return not self._queue or not self._is_full(self._queue)

    def take(self, most: int = 1, linger: float = 0) -> list[T]:
        """Wait for an item, then `linger` seconds for a full queue, and return up to `most`.

        There is nothing at the end. An error comes after the items before it.
        """
        with self._moved:
            while not self._moved.wait_for(lambda: self._queue or self._ended or self._closed, _patience(self._run)):
                _complain(self._run)
            if linger:
                self._moved.wait_for(lambda: self._ended or self._closed or not self._has_room(), linger)
            if self._closed:
                raise Stopped
            if not self._queue and self._error:
                raise self._error
            taken = [self._queue.popleft() for _ in range(min(most, len(self._queue)))]
            self._changed(self._queue)
            self._moved.notify_all()
            return taken

    def wake(self) -> None:
        """Have the thread ask `is_full` again."""
        with self._moved:
            self._moved.notify_all()

    def close(self) -> list[T]:
        """Return what was never taken."""
        if self._run.is_inherited:
            return []
        with self._moved:
            self._closed = True
            left, self._queue = list(self._queue), deque()
            self._moved.notify_all()
        return left


def result_of(run: Run, future: "Future[T]") -> T:
    while not future.done():
        either: list[Future] = [future, run.stopped]
        if not wait(either, _patience(run), "FIRST_COMPLETED").done:
            _complain(run)
        if run.stopped.done():
            raise Stopped
    return future.result()


def _patience(run: Run) -> float:
    return run.settings.multiprocessing_timeout_interval


def _complain(run: Run) -> None:
    # A user's function may be slow by design, so the watchdog speaks and does not end it.
    if run.settings.enable_watchdog:
        warnings.warn(
            f"The pipeline has given no data for {_patience(run)} s. Its threads are at:\n{run.whereabouts()}",
            PipelineWarning,
            stacklevel=1,
        )
