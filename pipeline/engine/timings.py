"""Where an iterator's time goes."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace

NOTICEABLE_WAIT = 0.05


@dataclass(frozen=True)
class Stage:
    """One entry of `Timings.stages`: `seconds` of work on `rows` rows, shared among `workers`."""

    name: str
    seconds: float
    rows: int
    workers: int


@dataclass(frozen=True)
class Timings:
    """What `iterator.timings()` returns; print it for a table. Of `elapsed` seconds, `waited` were spent waiting."""

    stages: tuple[Stage, ...]
    waited: float
    elapsed: float

    @property
    def bottleneck(self) -> str | None:
        """The busiest stage, or None when the data was ready nearly whenever it was asked for."""
        if not self.stages or self.waited < NOTICEABLE_WAIT * self.elapsed:
            return None
        return max(self.stages, key=lambda stage: stage.seconds / stage.workers).name

    def since(self, earlier: Timings) -> Timings:
        """What has been added since `earlier`."""
        before = {stage.name: stage for stage in earlier.stages}
        stages = []
        for stage in self.stages:
            old = before.get(stage.name, Stage(stage.name, 0, 0, 0))
            stages.append(replace(stage, seconds=stage.seconds - old.seconds, rows=stage.rows - old.rows))
        return Timings(tuple(stages), self.waited - earlier.waited, self.elapsed - earlier.elapsed)

    def __str__(self) -> str:
        lines = [f"{s.seconds:9.3f} s {s.rows:>10} rows {s.workers:>3} workers  {s.name}" for s in self.stages]
        verdict = f"the limit is {self.bottleneck}" if self.bottleneck else "the pipeline keeps up"
        return "\n".join([*lines, f"Waited for data {self.waited:.2f} s of {self.elapsed:.2f} s: {verdict}."])


class StageTotals:
    """Collects timings from every thread of a run."""

    def __init__(self) -> None:
        self._stages: dict[str, tuple[float, int, int]] = {}
        self._lock = threading.Lock()

    def add(self, name: str, seconds: float, rows: int, workers: int = 1) -> None:
        with self._lock:
            earlier_seconds, earlier_rows, _ = self._stages.get(name, (0.0, 0, 0))
            self._stages[name] = earlier_seconds + seconds, earlier_rows + rows, workers

    def stages(self) -> tuple[Stage, ...]:
        with self._lock:
            return tuple(Stage(name, *totals) for name, totals in self._stages.items())
