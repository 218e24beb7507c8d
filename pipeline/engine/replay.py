"""Runs a resumed pass far enough to check it against its record."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from mslaunch.pipeline.engine.feed import Feed, result_of
from mslaunch.pipeline.engine.run import Run, Stopped
from mslaunch.pipeline.engine.series import Pass
from mslaunch.pipeline.engine.tickets import Stream, window

T = TypeVar("T")


@contextmanager
def checking_feed(
    run: Run, this_pass: Pass, items: Iterator[T], is_full: Callable[[deque[T]], bool]
) -> Iterator[Feed[T]]:
    """A record also covers the rows that had been read ahead, so the queue may overfill while the check is awaited."""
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


def replayed(run: Run, node_id: int, who: str, blocks: Stream, start: int) -> Stream:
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
