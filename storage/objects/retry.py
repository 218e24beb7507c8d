"""Tries a store's verb again until it works or the time allowed runs out."""

from __future__ import annotations

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from mslaunch.storage.base import event_loop, settings
from mslaunch.storage.errors import Transient, Unreachable
from mslaunch.storage.stores.protocol import Store

T = TypeVar("T")
FIRST_CONTACT_SECONDS = 3.0  # a server that has never answered is more likely misspelt than down
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 4.0
QUIET_SECONDS = 10.0

log = logging.getLogger("mslaunch.storage")
_jitter = random.Random()  # Using the global generator would disturb the user's seeded numbers.
_last_warning = -QUIET_SECONDS


def run(store: Store, work: Coroutine[Any, Any, T], timeout: float | None = None) -> T:
    """Wait for `work`, which makes requests to `store`. The disk's verbs never suspend, so they run on this thread."""
    if not store.on_disk:
        return event_loop.run(work if timeout is None else asyncio.wait_for(work, timeout))
    try:
        while True:
            work.send(None)
    except StopIteration as finished:
        return finished.value


async def retried(store: Store, verb: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    """Await `verb(*arguments)`, again after each `Transient` failure, with pauses that double."""
    first_failure, pause = None, FIRST_PAUSE
    while True:
        try:
            return await verb(*arguments)
        except Transient as error:
            now = time.monotonic()
            first_failure = first_failure or now
            waited, patience = now - first_failure, settings.patience()
            if patience is None:
                patience = settings.PATIENCE_SECONDS if store.answered else FIRST_CONTACT_SECONDS
            if waited >= patience:
                raise _give_up(store, arguments, error, waited) from None
            if waited > QUIET_SECONDS:
                _warn(f"{store.identity} is failing ({error}). Trying for {patience - waited:.0f} s more.", now)
        await asyncio.sleep(min(pause * _jitter.uniform(0.5, 1), patience - waited))
        pause = min(2 * pause, LONGEST_PAUSE)


def _warn(text: str, now: float) -> None:
    global _last_warning
    if now - _last_warning > QUIET_SECONDS:
        _last_warning = now
        log.warning(text)


def _give_up(store: Store, arguments: tuple[Any, ...], error: Transient, waited: float) -> Unreachable:
    url = f"{store.name}/{arguments[0] if isinstance(arguments[0], str) else ''}"
    if not store.answered:
        return Unreachable(f"{url}: cannot reach {store.identity} ({error}). Check the endpoint and the network.")
    return Unreachable(
        f"{url}: {store.identity} kept failing for {waited:.0f} s ({error}). "
        "Try again, or set MSLAUNCH_STORAGE_PATIENCE to more seconds."
    )
