"""An iterator's clock. Inside a job, the clocks of a process are summed for `mslaunch status` and `mslaunch report`."""

from __future__ import annotations

import os
import sys
import threading
import time
import traceback
import weakref
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from mslaunch.pipeline.engine.nodes.generator import Iterate
from mslaunch.pipeline.engine.nodes.map import Calling, Fetch
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.engine.timings import StageTotals, Timings
from mslaunch.storage.status import activity

MOST_STAGES = 32
MOST_NEW_ITERATORS = 10_000  # between two reports, which are a second apart
LONG_WAIT_SECONDS = 1
_CLOCK_ZERO = time.time() - time.perf_counter()


class Meter:
    """The iterator sets the fields, and another thread may read them at any moment."""

    def __init__(self) -> None:
        self.totals = StageTotals()
        self.began = self.asked = self.latest = self.waited = 0.0

    def timings(self) -> Timings:
        return Timings(self.totals.stages(), self.waited, max(0, self.latest - self.began))

    def present_wait(self) -> float:
        """Seconds since the script asked for a row that it has not got yet, or 0."""
        asked = self.asked
        return time.perf_counter() - asked if asked > self.latest else 0.0

    def begin(self, iterator: object, plan: Node) -> None:
        self.began = self.asked
        # An iterator on one of our threads feeds another pipeline, whose figures already include it.
        if activity.is_wanted() and not threading.current_thread().name.startswith("mslaunch"):
            users_nodes = [node for node in plan.walk() if isinstance(node, (Iterate, Calling)) and not node.is_lazy]
            kinds = {n.name: "generator" if isinstance(n, (Iterate, Fetch)) else "function" for n in users_nodes}
            _totals.arrivals.append(_Watched(weakref.ref(iterator), self, kinds))
            activity.include("data", _totals.describe)


@dataclass
class _Watched:
    iterator: weakref.ref
    meter: Meter
    kinds: dict[str, str]
    before: Timings = field(default_factory=lambda: Timings((), 0, 0))

    def kind_of(self, stage: str) -> str:
        if stage in self.kinds or stage == "download":
            return self.kinds.get(stage, "download")
        if stage.startswith("read ") or stage == "cache":
            return "read"
        return "decode" if "Decode" in stage else "transform"

    def rows_read(self, timings: Timings) -> int:
        sources = (stage for stage in timings.stages if self.kind_of(stage.name) in ("read", "generator"))
        return max((stage.rows for stage in sources), default=0)


class _ProcessTotals:
    """Sums over a process's iterators. Each report adds what is new, so a finished iterator can be forgotten."""

    def __init__(self) -> None:
        self.arrivals: deque[_Watched] = deque(maxlen=MOST_NEW_ITERATORS)
        self._watched: list[_Watched] = []
        self._stages: dict[str, dict[str, Any]] = {}
        self._waited = self._began = self._latest = 0.0
        self._rows = 0

    def describe(self) -> dict[str, Any]:
        while self.arrivals:
            self._watched.append(self.arrivals.popleft())
        now = time.perf_counter()
        waits, unfinished, alive = [], 0.0, []
        for watched in self._watched:
            is_alive = watched.iterator() is not None
            if is_alive:
                alive.append(watched)
            busiest = self._add(watched)
            asked = watched.meter.asked
            if is_alive and asked > watched.meter.latest and now > asked + LONG_WAIT_SECONDS:
                waits.append(activity.Waiting("data", busiest or _users_frame(), since=_CLOCK_ZERO + asked).as_dict())
                unfinished += now - asked
        self._watched = alive
        return {
            "time": _CLOCK_ZERO + now,
            "began": _CLOCK_ZERO + self._began,
            "elapsed": max(0, (now if waits else self._latest) - self._began),
            "waited": self._waited + unfinished,
            "rows": self._rows,
            "stages": list(self._stages.values()),
            "waits": waits[: activity.MOST_WAITS],
        }

    def _add(self, watched: _Watched) -> str | None:
        """Add what is new since the last report, and return the stage that was busiest in that time, if any."""
        meter, timings = watched.meter, watched.meter.timings()
        self._rows += watched.rows_read(timings) - watched.rows_read(watched.before)
        new, watched.before = timings.since(watched.before), timings
        self._began, self._latest = min(self._began or meter.began, meter.began), max(self._latest, meter.latest)
        self._waited += new.waited
        for stage in new.stages:
            kind = watched.kind_of(stage.name)
            if stage.name not in self._stages and len(self._stages) < MOST_STAGES:
                self._stages[stage.name] = {"name": activity.plain(stage.name), "kind": kind, "seconds": 0, "rows": 0}
            total = self._stages.get(stage.name)
            if total:
                total["seconds"] += stage.seconds
                total["rows"] += stage.rows
                total["workers"] = stage.workers
        moved = [stage for stage in new.stages if stage.seconds > 0]
        return max(moved, key=lambda stage: stage.seconds / stage.workers).name if moved else None


def _users_frame() -> str:
    """The line of the script's own code that one of our threads is in, to show where a stalled pipeline waits."""
    frames = sys._current_frames()
    for thread in threading.enumerate():
        if thread.name.startswith("mslaunch") and thread.ident in frames:
            for frame, line in traceback.walk_stack(frames[thread.ident]):
                package, code = str(frame.f_globals.get("__name__")).partition(".")[0], frame.f_code
                is_standard = code.co_filename.startswith((os.path.dirname(os.__file__) + os.sep, "<frozen "))
                if package != "mslaunch" and not is_standard and "-packages" not in code.co_filename:
                    return f"{code.co_name} ({os.path.basename(code.co_filename)}, line {line})"
    return ""


_totals = _ProcessTotals()
os.register_at_fork(after_in_child=_totals.__init__)  # type: ignore[misc]
