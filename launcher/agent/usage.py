"""Gathers the files that a node's processes keep through `storage.activity`, for the node's heartbeats."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Optional

import psutil
from pydantic import BaseModel

from mslaunch.launcher.base.processes import is_alive
from mslaunch.launcher.records.documents import CacheUse, NodeTotals, PipelineStage, RankFigures, Wait
from mslaunch.launcher.records.pipeline_stages import summed, to_blame
from mslaunch.storage.status import activity

_MOST_FILE_BYTES = 1 << 18
_MOST_SAMPLES = 120
_WAITS_SHOWN = 3
_LONGEST_TEXT = 200
# A wait that is shorter or rarer than this is normal, and `status` does not show it.
_NOTABLE_SECONDS = {"download": 10, "silence": 10, "slow_data": 5}
_NOTABLE_SHARE = 0.2
_STAGING_STEPS = ("requirements", "datasets", "restore", "real_cache")
_TIMED = ("barrier", "copy", *_STAGING_STEPS)


class _Data(BaseModel):
    time: float = 0
    began: Optional[float] = None
    elapsed: float = 0
    waited: float = 0
    rows: int = 0
    stages: list[PipelineStage] = []
    waits: list[Wait] = []


class _Activity(BaseModel):
    """One process's file, or the sum of several."""

    counts: dict[str, int] = {}
    seconds: dict[str, float] = {}
    waits: list[Wait] = []
    data: _Data = _Data()

    def __add__(self, other: _Activity) -> _Activity:
        mine, theirs = self.data, other.data
        data = _Data(
            time=max(mine.time, theirs.time),
            began=min(filter(None, (mine.began, theirs.began)), default=None),
            elapsed=mine.elapsed + theirs.elapsed,
            waited=mine.waited + theirs.waited,
            rows=mine.rows + theirs.rows,
            stages=summed([*mine.stages, *theirs.stages]),
        )
        return _Activity(
            counts=Counter(self.counts) + Counter(other.counts),
            seconds={kind: self.seconds.get(kind, 0) + other.seconds.get(kind, 0) for kind in _TIMED},
            waits=[*self.waits, *mine.waits, *other.waits, *theirs.waits],
            data=data,
        )

    def cache_use(self) -> CacheUse:
        return CacheUse(cached=self.counts.get("cached", 0), downloaded=self.counts.get("downloaded", 0))


class _Folder:
    """The file of a process that has ended is added to a running total and removed, so few are ever there."""

    def __init__(self, path: Path) -> None:
        path.mkdir(parents=True)
        self.path, self._ended = path, _Activity()

    def of(self, pid: int) -> _Activity:
        with contextlib.suppress(OSError, ValueError):
            return sum(map(_read, self.path.glob(f"{pid}-*")), _Activity())
        return _Activity()

    def total(self, but: int | None = None) -> _Activity:
        living = _Activity()
        for path in self._files():
            with contextlib.suppress(OSError, ValueError):
                pid = int(path.name.partition("-")[0])
                if pid == but:
                    continue
                if _lives(pid):
                    living += _read(path)
                    continue
                try:
                    last = _read(path)
                finally:
                    path.unlink()
                self._ended = (self._ended + last).model_copy(update={"waits": []})
        return self._ended + living

    def _files(self) -> list[Path]:
        try:
            return [self.path / name for name in os.listdir(self.path)[: 2 * activity.MOST_FILES]]
        except OSError:
            return []


def _read(path: Path) -> _Activity:
    if path.suffix != ".json":
        return _Activity()
    with path.open("rb") as file:
        return _Activity.model_validate_json(file.read(_MOST_FILE_BYTES))


def _lives(pid: int) -> bool:
    try:
        return is_alive(psutil.Process(pid))
    except psutil.Error:
        return False


class NodeUsage:
    def __init__(self, folder: Path, ranks: range, hide_secrets: Callable[[str], str]) -> None:
        self._own = _Folder(folder / "agent")  # a FUSE server writes here too
        self._ranks = {rank: _Folder(folder / str(rank)) for rank in ranks}
        self._clean = lambda text: hide_secrets(text)[:_LONGEST_TEXT]
        self._lock = threading.Lock()
        self._samples: list[NodeTotals] = []

    def include_agent(self) -> None:
        """Have this process, and those that it starts for mounts, keep files too."""
        os.environ[activity.VARIABLE] = str(self._own.path)
        activity.write_to(str(self._own.path))

    def variables(self, rank: int) -> dict[str, str]:
        return {activity.VARIABLE: str(self._ranks[rank].path) if rank in self._ranks else ""}

    def keep_sampling(self, script_ended: threading.Event) -> None:
        """A full history drops every other sample, and the next come half as often."""
        self._samples, pause = [NodeTotals(round(time.time(), 2), 0, 0)], activity.WRITE_SECONDS
        while not script_ended.wait(pause):
            with self._lock:
                self._samples.append(_sample([folder.total() for folder in self._ranks.values()]))
                if len(self._samples) > _MOST_SAMPLES:
                    self._samples, pause = self._samples[::2], 2 * pause

    def fields(
        self, began: float | None, ended: Mapping[int, float], last_output: Mapping[int | None, float]
    ) -> dict[str, Any]:
        """For a `MeasuredHeartbeat`. `began` is when the ranks were started, if they have been."""
        activity.flush()
        with self._lock:
            totals = {rank: folder.total() for rank, folder in self._ranks.items() if began}
            own, servers = self._own.of(os.getpid()), self._own.total(but=os.getpid())
            samples = list(self._samples)
        now = time.time()
        figures = {rank: self._figures(total, ended.get(rank, now) - (began or now)) for rank, total in totals.items()}
        # The agent's own copies hold the job up only while it stages. Later they are uploads beside the script.
        waits = [wait for wait in own.waits if wait.kind != "copy" or not began][-_WAITS_SHOWN:]
        for rank in totals.keys() - ended.keys():
            found = _rank_waits(totals[rank], figures[rank], last_output.get(rank) or began or now, now)
            waits += [wait.model_copy(update={"rank": rank}) for wait in found]
        node = sum(totals.values(), _Activity())
        return {
            "waits": [wait.model_copy(update={"subject": self._clean(wait.subject)}) for wait in waits],
            "figures": figures,
            "stages": list(map(self._cleaned, node.data.stages)),
            "staged": own.cache_use(),
            "read": (node + servers).cache_use(),
            "history": samples if node.data.began else [],
            "steps": {step: own.seconds[step] for step in _STAGING_STEPS if own.seconds.get(step)},
            "mounted": {mode: own.counts[mode] for mode in ("copy", "fuse") if mode in own.counts},
        }

    def _figures(self, total: _Activity, seconds: float) -> RankFigures:
        data, limit = total.data, to_blame(total.data.stages, total.data.waited)
        return RankFigures(
            seconds=max(0, seconds),
            first_row=data.began,
            iterating=data.elapsed,
            rows=data.rows,
            waited=data.waited,
            limit=limit and self._cleaned(limit),
            at_barriers=total.seconds.get("barrier", 0),
            copying=total.seconds.get("copy", 0),
        )

    def _cleaned(self, stage: PipelineStage) -> PipelineStage:
        return stage.model_copy(update={"name": self._clean(stage.name)})


def _sample(totals: list[_Activity]) -> NodeTotals:
    """The sample takes the time at which the ranks wrote their counts. With the time of reading, rates would jump."""
    earliest = time.time() - activity.WRITE_SECONDS
    moment = sum(max(total.data.time, earliest) for total in totals) / len(totals)
    rows, waited = sum(total.data.rows for total in totals), sum(total.data.waited for total in totals)
    return NodeTotals(round(moment, 2), rows, round(waited, 2))


def _rank_waits(total: _Activity, figures: RankFigures, last_output: float, now: float) -> Iterator[Wait]:
    oldest = {wait.kind: wait for wait in sorted(total.waits, key=lambda wait: -wait.since)}
    if "data" not in oldest and figures.first_row and figures.share >= _NOTABLE_SHARE:
        stage = figures.limit.name if figures.limit else ""
        oldest["slow_data"] = Wait(kind="slow_data", subject=stage, since=figures.first_row, share=figures.share)
    for wait in (*oldest.values(), Wait(kind="silence", since=last_output)):
        if now >= wait.since + _NOTABLE_SECONDS.get(wait.kind, 0):
            yield wait
