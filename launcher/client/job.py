"""A handle on a submitted job. All that it knows comes from the record, so it works from any machine."""

from __future__ import annotations

import itertools
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from mslaunch import storage
from mslaunch.launcher.base.home import agent_log, remember
from mslaunch.launcher.base.processes import start_with_endpoint
from mslaunch.launcher.client.attempts import Observer, start_attempt
from mslaunch.launcher.client.sweep_queue import adding_jobs, has_runner
from mslaunch.launcher.errors import JobNotFound, LaunchError
from mslaunch.launcher.records.documents import CANCELLED, LogLine, Status, Stop, Submission
from mslaunch.launcher.records.record import STORE_ERRORS, Record, SweepRecord
from mslaunch.launcher.spec import require_secrets

if TYPE_CHECKING:
    from mslaunch.launcher.metrics.figures import JobMetrics
    from mslaunch.launcher.report.figures import JobReport

_NODES_FOLLOWED = 8
_ENGINE_EXIT_SECONDS = 60
_OUTAGE_SECONDS = 600
Cursors = Counter[tuple[int, int]]  # The next log chunk to read, for each attempt and node.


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

    @property
    def sweep_values(self) -> dict[str, str]:
        """The value of each sweep key in this job. Empty outside a sweep."""
        return dict(self._job.sweep_values)

    def status(self) -> Status:
        """Where the job stands now. Each call reads the record again."""
        status = self._queued_status() or self._observer.status()
        if self._job.sweep:
            status = status.model_copy(update={"sweep": self._job.sweep, "sweep_values": self.sweep_values})
        if self._job.sources:
            status = status.model_copy(update={"needs": self._needs})
        self._attempt = status.attempt
        return status

    def report(self) -> JobReport:
        """Where the time went so far, and a verdict: the figures of `mslaunch report --json`."""
        from mslaunch.launcher.report.collect import gather  # It loads NumPy.

        return gather(self._job, self._record, self.status())

    def metrics(self) -> JobMetrics:
        """The loss, accuracy and other figures in the log so far, with the attempts joined into one curve each."""
        from mslaunch.launcher.metrics.collect import read_metrics

        return read_metrics(self._job, self._record, self.status())

    def wait(self, timeout: float | None = None, on_log: Callable[[LogLine], object] | None = None) -> Status:
        """Wait until the job has ended, retries included, and return its final status.

        After `timeout` seconds this raises TimeoutError. `on_log` gets the lines of the first eight nodes as they come.
        """
        nodes = self._nodes(None, follow=True) if on_log else []
        for event in self._follow(nodes, self._attempt, timeout, Cursors()):
            if isinstance(event, Status):
                return event
            if on_log:
                on_log(event)
        raise TimeoutError(f"Job {self.id} has not ended within {timeout:g}s. It goes on; `cancel()` stops it.")

    def logs(self, rank: int | None = None, follow: bool = False, tail: int | None = None) -> Iterator[LogLine]:
        """Yield every attempt's log, or only `rank`'s. `follow` goes on until the job ends, for up to eight nodes.

        With `tail`, it starts that many lines before the end, and what comes earlier is not read.
        """
        nodes, cursors, first = self._nodes(rank, follow), Cursors(), 1
        events: Iterator[LogLine | Status] = iter(())
        if tail is not None:
            if tail < 0:
                raise ValueError(f"`tail` is a number of lines, and cannot be {tail}.")
            first = self.status().attempt
            cursors.update({(first, node): self._record.attempt(first).log_chunks(node) for node in nodes})
            backwards = (line for line in self._lines_backwards(cursors, nodes, first) if rank in (None, line.rank))
            events = reversed(list(itertools.islice(backwards, tail)))
        if follow:
            events = itertools.chain(events, self._follow(nodes, first, None, cursors))
        elif tail is None:
            events = self._new_lines(cursors, nodes, first, self.status().attempt)
        return (line for line in events if isinstance(line, LogLine) and rank in (None, line.rank))

    def cancel(self, force: bool = False) -> None:
        """Signal the script, then upload. With `force`, stop at once and list what is unsaved. Does not wait."""
        try:
            if not self._queued_attempt() and self._observer.status().done:
                return
            self._record.set_cancelled(True)  # This comes first, so that an attempt that starts now sees it.
            if not self._queued_attempt():
                self._record.latest_attempt().put_stop(CANCELLED.model_copy(update={"force": force}))
                self._observer.pass_on_cancellation()
        except STORE_ERRORS:
            if not self._observer.cancel_on_engine():
                raise

    def resume(self) -> None:
        """Start another attempt, with the same code and dataset snapshots, and the stored outputs put back.

        A job of a sweep waits for its turn again, and a chained one for the jobs that it needs.
        """
        status = self.status()
        if not status.done:
            raise LaunchError(f"Job {self.id} is still {status.state}. Wait for it, or `mslaunch cancel {self.id}`.")
        if status.state == "succeeded":
            raise LaunchError(f"Job {self.id} has succeeded, so there is nothing to resume. Submit it again instead.")
        if self._needs_runner:
            require_secrets(self._job.spec.secrets)
            with adding_jobs(self._queue_record()):
                self._queue_again(status)
        else:
            self._close_attempt(status)
            self._record.set_cancelled(False)
            self._launch(status.attempt + 1)

    def _close_attempt(self, status: Status) -> None:
        last = self._record.attempt(status.attempt)
        self._observer.give_up(last, last.stop() or Stop(cause=status.cause or "lost", reason=status.reason))

    def _sweep_record(self) -> SweepRecord:
        assert self._job.sweep
        return SweepRecord.of(self._record.records, self._job.sweep, self._record.endpoint)

    @property
    def _needs_runner(self) -> bool:
        return bool(self._job.sweep or (self._job.sources and not self._job.waits_on_host))

    def _queue_record(self) -> Record | SweepRecord:
        """The record with the runner that starts this job, and with its inputs."""
        return self._sweep_record() if self._job.sweep else self._record

    @property
    def _needs(self) -> list[str]:
        return sorted({source.job for source in self._job.sources.values()})

    def _queued_attempt(self) -> int | None:
        return self._record.queued_attempt() if self._needs_runner else None

    def _queue_again(self, status: Status) -> None:
        number = self._queued_attempt()
        if number is None:
            number = status.attempt + 1
            self._close_attempt(status)
            self._record.queue_attempt(number)
        self._record.set_cancelled(False)
        remember(self.id, self._record.url, self._record.endpoint)
        self._attempt = number

    def _queued_status(self) -> Status | None:
        """The status of a job whose next attempt waits for a runner to hand it to the engine. None for any other."""
        number = self._queued_attempt()
        if number is None:
            return None
        queue, sweep = self._queue_record(), self._job.sweep
        reason = queue.waits_for() if self._job.sources else ""
        if sweep and not reason:
            reason = f"it waits for its turn in {sweep}"
        fields: dict[str, object] = {"state": "pending", "reason": reason}
        if not has_runner(queue):
            if not self._queued_attempt():  # The runner has started it meanwhile, and then ended.
                return None
            work = "starts the sweep's jobs" if sweep else "waits to start this job"
            reason = f"The process that {work} is gone. To continue, run `mslaunch resume {sweep or self.id}`."
            fields = {"state": "failed", "cause": "engine", "reason": reason}
        if self._record.is_cancelled():
            fields = {"state": "cancelled", "cause": "cancelled", "reason": CANCELLED.reason}
        if not self._record.exists():
            raise JobNotFound(f"Job {self.id} has been deleted.")
        if number > 1:
            fields["outputs"] = self._observer.status().outputs
        return self._observer.describe(self._record.attempt(number), **fields)

    def _has_ended(self, status: Status) -> bool:
        """Whether the engine, too, is done with a job whose status has just been read."""
        engine = self._observer.engine
        is_overdue = time.time() > (status.ended or 0) + _ENGINE_EXIT_SECONDS
        return status.done and (not engine or engine.state == "ended" or is_overdue)

    def _launch(self, number: int) -> None:
        spec = self._job.spec
        require_secrets(spec.secrets)
        if not self._needs_runner:  # The others were noted when they were queued.
            remember(self.id, self._record.url, self._record.endpoint)
        if self._job.sources and self._needs_runner:
            spec = spec.with_input_urls(self._queue_record().input_urls())
            self._job = self._job.model_copy(update={"spec": spec})
            self._record.put_submission(self._job)
        if self._job.sweep and (number == 1 or self._job.sources):
            snapshots, endpoint = self._sweep_record(), self._record.endpoint
            for index in range(len(spec.inputs)):
                # A folder that only the nodes can see has no snapshot.
                if storage.exists(snapshots.snapshot_url(index), endpoint=endpoint):
                    storage.copy(snapshots.snapshot_url(index), self._record.snapshot_url(index), endpoint=endpoint)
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

    def _new_lines(self, cursors: Cursors, nodes: list[int], first: int, last: int) -> Iterator[LogLine]:
        for number in range(first, last + 1):
            for node in nodes:
                while (lines := self._record.attempt(number).log(node, cursors[number, node])) is not None:
                    cursors[number, node] += 1
                    yield from lines

    def _lines_backwards(self, ends: Cursors, nodes: list[int], last: int) -> Iterator[LogLine]:
        """The log from its end, which for the `last` attempt is at `ends`."""
        for number in range(last, 0, -1):
            attempt = self._record.attempt(number)
            for node in reversed(nodes):
                for chunk in reversed(range(ends[number, node] if number == last else attempt.log_chunks(node))):
                    yield from reversed(attempt.log(node, chunk) or [])

    def _follow(
        self, nodes: list[int], first: int, timeout: float | None, cursors: Cursors
    ) -> Iterator[LogLine | Status]:
        """Log lines as they come, then the final status, unless `timeout` passes first."""
        began = reachable = unfinished = time.monotonic()
        said = ""
        while True:
            try:
                status = self.status()
                yield from self._new_lines(cursors, nodes, first, status.attempt)
                first, reachable = status.attempt, time.monotonic()
            except JobNotFound:
                raise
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
