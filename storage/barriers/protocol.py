"""A barrier over a bucket or a shared folder, made of plain writes.

Rank 0 posts a call with a new random name. Each other rank polls that one object, and answers it with a flag that has a
random name of its own. Once all have answered, rank 0 posts their flags' names, each rank takes its flag away, and rank
0 removes the rest. Nothing from an earlier use can have either name, so no clock and no conditional write is needed.
"""

from __future__ import annotations

import contextlib
import json
import math
import operator
import os
import re
import secrets
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from mslaunch.storage.barriers.flag_files import FlagFiles
from mslaunch.storage.base.locks import digest
from mslaunch.storage.base.urls import Location, normalise
from mslaunch.storage.errors import StorageError
from mslaunch.storage.status import activity

POLL_SECONDS = 0.1
MOST_POLLS_A_SECOND = 2000  # of all ranks together; stores throttle a prefix at a few thousand
LEAVING_SECONDS = 30  # how long rank 0 keeps the release posted for a rank that has stalled
NO_CALL = "none"


class BarrierTimeout(StorageError, TimeoutError):
    """Not every rank reached a barrier in time. `missing` lists those that did not."""

    missing: list[int]


class Flag(NamedTuple):
    call: str
    rank: int
    size: int
    nonce: str
    state: str = "waits"  # or "left", so that those still waiting do not report this rank as missing


def barrier(url: Location, *, rank: int | None = None, size: int | None = None, timeout: float = 600) -> None:
    """Return once all `size` ranks have called this with `url`. In a job, `rank` and `size` default to the job's.

    `url` is a folder that every rank can write to. After `timeout` seconds, this raises `BarrierTimeout`.

    A failing store can delay that error by five seconds for each remaining request. The same URL can be used again at
    once. Outside a job, two groups that run at the same time need two URLs, and if rank 0 is missing, a killed run's
    files may hide other missing ranks from the error.
    """
    rank = _number("rank", rank, "RANK_ID")
    size = _number("size", size, "RANK_SIZE")
    if not 0 <= rank < size:
        raise ValueError(f"storage.barrier: rank must be from 0 to size - 1, got rank {rank} and size {size}.")
    if not 0 < timeout < math.inf:
        raise ValueError(f"storage.barrier: timeout must be a positive number of seconds, not {timeout!r}.")
    url = normalise(url)
    if size > 1:
        meeting = _Meeting(url, rank, size, timeout)
        with activity.waiting("barrier", url) as wait:
            take_part = meeting.lead if rank == 0 else meeting.follow
            take_part(wait)


def _number(name: str, given: int | None, variable: str) -> int:
    if given is None and not os.environ.get(variable, "").isdecimal():
        raise ValueError(f"storage.barrier: pass {name}=, or set {variable} to a number.")
    return int(os.environ[variable]) if given is None else operator.index(given)


class _Meeting:
    def __init__(self, url: str, rank: int, size: int, timeout: float) -> None:
        self._url, self._timeout, self._deadline = url, timeout, time.monotonic() + timeout
        # Two jobs may share a URL, and a node of the last attempt may still be alive.
        job = f".barrier-v1-{digest(os.environ.get('MSLAUNCH_JOB_ID', ''))[:8]}-"
        self._attempt = digest(os.environ.get("MSLAUNCH_ATTEMPT", ""))[:4]
        self._files = FlagFiles(url, job, self._deadline)
        self._post = f"{self._attempt}.call"
        self._me = Flag(NO_CALL, rank, size, secrets.token_hex(8))

    def lead(self, wait: activity.Waiting) -> None:
        call, size = self._me.nonce, self._me.size
        self._me = self._me._replace(call=call)
        self._files.write(self._post, json.dumps({"call": call}))
        heard: set[Flag] = set()
        for _ in _polls(POLL_SECONDS / 2, self._deadline):
            names = self._files.names()
            answers = {flag for flag in self._flags(names) if flag.call == call and flag.state == "waits"}
            odd = next((flag for flag in answers if flag.size != size), None)
            if odd:
                self._files.remove([self._post])
                raise ValueError(
                    f"Barrier {self._url}: rank {odd.rank} passed size={odd.size}, and rank 0 {size}. "
                    "Pass the same size on every rank."
                )
            wait.missing = sorted(set(range(1, size)) - {flag.rank for flag in answers})
            if not wait.missing:
                return self._release(answers, names)
            if answers - heard:  # A post that changes proves to the others that rank 0 is alive.
                heard |= answers
                self._files.write(self._post, json.dumps({"call": call, "heard": len(heard)}))
        raise self._give_up([self._post], leader_came=True)

    def _release(self, answers: set[Flag], names: list[str]) -> None:
        self._files.deadline = deadline = time.monotonic() + LEAVING_SECONDS
        self._files.write(self._post, json.dumps({"released": [flag.nonce for flag in answers]}))
        waiting = set(map(self._name, answers))
        self._files.remove([name for name in names if name not in waiting and name != self._post])
        for _ in _polls(POLL_SECONDS / 4, deadline):
            if waiting.isdisjoint(self._files.names()):
                return self._files.remove([self._post])

    def follow(self, wait: activity.Waiting) -> None:
        written: list[str] = []
        posts: list[dict[str, Any]] = []
        leader_came = False
        for _ in _polls(max(POLL_SECONDS, self._me.size / MOST_POLLS_A_SECOND), self._deadline):
            try:
                post = json.loads(self._files.read(self._post) or "{}")
            except ValueError:  # damaged on the way
                continue
            if self._me.nonce in post.get("released", ()):
                return self._files.remove(written[-1:])
            leader_came |= bool(posts) and post != posts[0] and "call" in post
            posts, wait.missing = [post], [] if "call" in post else [0]
            call = post.get("call", self._me.call)
            if call != self._me.call or not written:
                self._me = self._me._replace(call=call)
                written.append(self._name(self._me))
                self._files.write(written[-1], "")
        raise self._give_up(written, leader_came)

    def _give_up(self, written: list[str], leader_came: bool) -> BarrierTimeout:
        came = {flag.rank for flag in self._flags(self._files.names()) if flag.call == self._me.call and flag.rank}
        missing = sorted(set(range(1 if leader_came else 0, self._me.size)) - came - {self._me.rank})
        with contextlib.suppress(OSError):
            self._files.write(self._name(self._me._replace(state="left")), "")
            self._files.remove(written)
            names = self._files.names()
            flags = self._flags(names)
            if self._post not in names and all(flag.state == "left" for flag in flags):  # the last one out
                self._files.remove(list(map(self._name, flags)))
        who = f"rank {missing[0]}" if len(missing) == 1 else f"ranks {missing}" if missing else "the last rank"
        error = BarrierTimeout(
            f"Barrier {self._url}: {who} did not arrive within {self._timeout:g} s. "
            "See their logs (`mslaunch logs ID --rank N`), or pass a longer timeout."
        )
        error.missing = missing
        return error

    def _name(self, flag: Flag) -> str:
        return ".".join(map(str, (self._attempt, *flag)))

    def _flags(self, names: list[str]) -> list[Flag]:
        found = (re.fullmatch(rf"{self._attempt}\.(\w+)\.(\d+)\.(\d+)\.(\w+)\.(\w+)", name) for name in names)
        return [Flag(parts[1], int(parts[2]), int(parts[3]), parts[4], parts[5]) for parts in found if parts]


def _polls(longest: float, deadline: float) -> Iterator[None]:
    """Yields at once, then after growing pauses, and a last time at the deadline."""
    pause = longest / 4
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(1.5 * pause, longest)
        yield
