"""A handle on a submitted job. All that it knows comes from the record, so it works from any machine."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator

from mslaunch.launcher.base.home import agent_log, remember
from mslaunch.launcher.base.processes import start_with_endpoint
from mslaunch.launcher.client.attempts import Observer, start_attempt
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.records.documents import CANCELLED, LogLine, Status, Stop, Submission
from mslaunch.launcher.records.record import STORE_ERRORS, Record
from mslaunch.launcher.report.figures import JobReport
from mslaunch.launcher.spec import require_secrets

_NODES_FOLLOWED = 8
_ENGINE_EXIT_SECONDS = 60
_OUTAGE_SECONDS = 600
_Cursors = Counter[tuple[int, int]]  # The next log chunk to read, for each attempt and node.


class Job:
    """A submitted job, to follow, cancel or resume. `submit`, `get_job` and `list_jobs` return these."""

    def __init__(self, record: Record, submission: Submission | None = None) -> None:
        self._job = submission or record.submission()
        if not record.in_bucket and self._job.spec.storage.endpoint:
            # A record on disk can be found without knowing the job's server, which its datasets and outputs still need.
            record = Record(record.url, self._job.spec.storage.endpoint)
        self._record = record
        self._observer = Observer(self._job, record)
        self._attempt = 1

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    @property
    def id(self) -> str:
        """The job's name and a random part, such as `imagenet-3fa9c1d2`."""
        return self._job.id

    @property
    def submitted(self) -> float:
        """In seconds since 1970, by the submitting machine's clock."""
        return self._job.time

    @property
    def record_url(self) -> str:
        """The folder or prefix with the job's description, logs and receipts."""
        return self._record.url

    @property
    def ranks(self) -> int:
        """`nodes` times `procs_per_node`."""
        return self._job.spec.world_size

    def status(self) -> Status:
        """Where the job stands now. Each call reads the record again."""
        status = self._observer.status()
        self._attempt = status.attempt
        return status

    def report(self) -> JobReport:
        """Where the time went so far, and a verdict: the figures of `mslaunch report --json`."""
        from mslaunch.launcher.report.collect import gather  # It loads NumPy.

        return gather(self._job, self._record, self.status())

    def wait(self, timeout: float | None = None, on_log: Callable[[LogLine], object] | None = None) -> Status:
        """Wait until the job has ended, retries included, and return its final status.

        After `timeout` seconds this raises TimeoutError. `on_log` gets the lines of the first eight nodes as they come.
        """
        for event in self._follow(self._nodes(None, follow=True) if on_log else [], self._attempt, timeout):
            if isinstance(event, Status):
                return event
            if on_log:
                on_log(event)
        raise TimeoutError(f"Job {self.id} has not ended within {timeout:g}s. It goes on; `cancel()` stops it.")

    def logs(self, rank: int | None = None, follow: bool = False) -> Iterator[LogLine]:
        """Yield every attempt's log, or only `rank`'s. `follow` goes on until the job ends, for up to eight nodes."""
        nodes = self._nodes(rank, follow)
        events = self._follow(nodes, 1, None) if follow else self._new_lines(Counter(), nodes, 1, self.status().attempt)
        return (line for line in events if isinstance(line, LogLine) and rank in (None, line.rank))

    def cancel(self, force: bool = False) -> None:
        """Signal the script, then upload. With `force`, stop at once and list what is unsaved. Does not wait."""
        try:
            if self._observer.status().done:
                return
            self._record.set_cancelled(True)  # This comes first, so that an attempt that starts now sees it.
            self._record.latest_attempt().put_stop(CANCELLED.model_copy(update={"force": force}))
            if self._observer.engine and self._observer.engine.state == "pending":
                self._observer.cancel_on_engine()
        except STORE_ERRORS:
            if not self._observer.cancel_on_engine():
                raise

    def resume(self) -> None:
        """Start another attempt, with the same code and dataset snapshots, and the stored outputs put back."""
        status = self.status()
        if not status.done:
            raise LaunchError(f"Job {self.id} is still {status.state}. Wait for it, or `mslaunch cancel {self.id}`.")
        if status.state == "succeeded":
            raise LaunchError(f"Job {self.id} has succeeded, so there is nothing to resume. Submit it again instead.")
        last = self._record.attempt(status.attempt)
        self._observer.give_up(last, last.stop() or Stop(cause=status.cause or "lost", reason=status.reason))
        self._record.set_cancelled(False)
        self._launch(status.attempt + 1)

    def _launch(self, number: int) -> None:
        spec = self._job.spec
        require_secrets(spec.secrets)
        remember(self.id, self._record.url, self._record.endpoint)
        self._observer.launch = start_attempt(self._job, self._record.attempt(number), spec.retries)
        if spec.retries:
            command = [sys.executable, "-m", "mslaunch.launcher.client.retrier", self._record.url]
            start_with_endpoint(command, agent_log(self.id, "retrier"), self._record.endpoint)
        self._attempt = number

    def _nodes(self, rank: int | None, follow: bool) -> list[int]:
        spec = self._job.spec
        if rank is None:
            return list(range(min(spec.nodes, _NODES_FOLLOWED) if follow else spec.nodes))
        if not 0 <= rank < spec.world_size:
            raise LaunchError(f"Job {self.id} has ranks 0 to {spec.world_size - 1}, not {rank}.")
        return [rank // spec.procs_per_node]

    def _new_lines(self, cursors: _Cursors, nodes: list[int], first: int, last: int) -> Iterator[LogLine]:
        for number in range(first, last + 1):
            for node in nodes:
                while (lines := self._record.attempt(number).log(node, cursors[number, node])) is not None:
                    cursors[number, node] += 1
                    yield from lines

    def _follow(self, nodes: list[int], first: int, timeout: float | None) -> Iterator[LogLine | Status]:
        """Log lines as they come, then the final status, unless `timeout` passes first."""
        cursors = _Cursors()
        began = reachable = unfinished = time.monotonic()
        said = ""
        while True:
            try:
                status = self.status()
                yield from self._new_lines(cursors, nodes, first, status.attempt)
                first, reachable = status.attempt, time.monotonic()
            except STORE_ERRORS as error:
                status = self._status_without_store(error, time.monotonic() - reachable)
            engine = self._observer.engine
            if not status.done:
                unfinished = time.monotonic()
            elif not engine or engine.state == "ended" or time.monotonic() > unfinished + _ENGINE_EXIT_SECONDS:
                yield status
                return
            if status.state == "pending" and status.reason not in ("", said) and nodes:
                said = status.reason
                yield LogLine(status.attempt, 0, None, time.time(), f"Pending: {said}\n")
            age = time.monotonic() - began
            if timeout is not None and age > timeout:
                return
            nearby = self._job.spec.backend == "local" and not self._record.in_bucket
            time.sleep(min(0.25, 0.02 + age / 50) if nearby else min(5, 0.2 + age / 30))

    def _status_without_store(self, error: Exception, seconds: float) -> Status:
        engine = self._observer.ask_engine()
        attempt = self._record.attempt(self._attempt)
        if engine and engine.state == "ended":
            reason = engine.reason or f"The job has ended, and its record cannot be read: {error}"
            return self._observer.describe(attempt, state="failed", cause="outputs", reason=reason)
        if engine is None and seconds > _OUTAGE_SECONDS:
            raise error
        return self._observer.describe(attempt, state="pending", reason=f"the job's record cannot be read: {error}")
