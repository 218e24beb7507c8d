"""A handle on a sweep: the jobs of one grid, under one id."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from mslaunch.backports import strict_zip
from mslaunch.launcher.client.job import Cursors, Job
from mslaunch.launcher.client.sweep_queue import adding_jobs
from mslaunch.launcher.errors import JobNotFound, LaunchError
from mslaunch.launcher.records.documents import LogLine, State, Status
from mslaunch.launcher.records.record import STORE_ERRORS, Record, SweepRecord
from mslaunch.launcher.records.sweep_documents import SweepStatus
from mslaunch.launcher.spec import require_secrets

_OUTAGE_SECONDS = 600
_SETTLING_SECONDS = 60
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def for_existing(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> dict[_Item, _Result]:
    """Do `work` for many jobs or records side by side. Those that have been deleted are left out."""

    def unless_deleted(item: _Item) -> list[_Result]:
        try:
            return [work(item)]
        except JobNotFound:
            return []

    with ThreadPoolExecutor(16) as pool:
        return {item: found[0] for item, found in strict_zip(items, list(pool.map(unless_deleted, items))) if found}


def statuses_of(jobs: Sequence[Job]) -> dict[Job, Status]:
    return for_existing(Job.status, jobs)


def settled_status(job: Job) -> Status:
    """The job's status. If it has only just ended, this waits for its nodes to exit, so that the engine can let go."""
    status, deadline = job.status(), time.monotonic() + _SETTLING_SECONDS
    while status.done and not job._has_ended(status) and time.monotonic() < deadline:
        time.sleep(0.2)
        status = job.status()
    return status


def settled_statuses(jobs: Sequence[Job]) -> dict[Job, Status]:
    return for_existing(settled_status, jobs)


class Sweep:
    """The jobs of one grid, to follow, cancel or resume together. `submit_sweep` and `get_sweep` return these."""

    def __init__(self, record: SweepRecord, jobs: list[Job] | None = None) -> None:
        self._sweep = record.submission()
        if jobs is None:
            records = [Record.of(record.records, job_id, record.endpoint) for job_id in self._sweep.jobs]
            jobs = list(for_existing(Job, records).values())
        self._record, self._jobs = record, jobs
        self._succeeded_earlier: set[Job] = set()  # After `resume`, their logs are not shown again.

    def __repr__(self) -> str:
        return f"Sweep({self.id!r})"

    @property
    def id(self) -> str:
        """Such as `imagenet-sweep-3fa9c1d2`."""
        return self._sweep.id

    @property
    def record_url(self) -> str:
        """The folder or prefix with the list of its jobs."""
        return self._record.url

    @property
    def parallel(self) -> int | None:
        """How many jobs may run at once. None leaves that to the engine."""
        return self._sweep.parallel

    @property
    def jobs(self) -> list[Job]:
        """In the order of the grid, without those that were deleted."""
        return list(self._jobs)

    def status(self) -> SweepStatus:
        """Where every job stands now."""
        return self._summary(list(settled_statuses(self._jobs).values()))

    def wait(self, timeout: float | None = None, on_log: Callable[[Job, LogLine], object] | None = None) -> SweepStatus:
        """Wait until every job has ended, and return the final status.

        After `timeout` seconds this raises TimeoutError. `on_log` gets each job and its new lines as they come.
        """
        for event in self._follow(on_log is not None, timeout):
            if isinstance(event, SweepStatus):
                return event
            if on_log:
                on_log(*event)
        raise TimeoutError(f"Sweep {self.id} has not ended within {timeout:g}s. It goes on; `cancel()` stops it.")

    def cancel(self, force: bool = False) -> None:
        """Cancel every job, as `Job.cancel` does. Those that wait for their turn never start. Does not wait."""
        # The waiting jobs go first, or each would take the place of one that has just been stopped.
        waiting = [job for job, number in for_existing(Job._queued_attempt, self._jobs).items() if number]
        for jobs in (waiting, [job for job in self._jobs if job not in waiting]):
            for_existing(lambda job: job.cancel(force), jobs)

    def resume(self) -> None:
        """Queue the jobs that have failed or were cancelled again. The others are left as they are."""
        statuses = settled_statuses(self._jobs)
        stopped = [job for job, status in statuses.items() if status.state in ("failed", "cancelled")]
        if not stopped:
            raise LaunchError(f"No job of {self.id} has failed or been cancelled, so there is nothing to resume.")
        require_secrets(stopped[0]._job.spec.secrets)
        with adding_jobs(stopped[0]._sweep_record()):
            for_existing(lambda job: job._queue_again(statuses[job]), stopped)
        self._succeeded_earlier = {job for job, status in statuses.items() if status.state == "succeeded"}

    def _follow(self, with_logs: bool, timeout: float | None) -> Iterator[tuple[Job, LogLine] | SweepStatus]:
        """Log lines as they come, then the final status, unless `timeout` passes first."""
        cursors: dict[Job, Cursors] = defaultdict(Cursors)
        unfinished = [job for job in self._jobs if job not in self._succeeded_earlier]
        began = reachable = time.monotonic()
        while True:
            try:
                yield from self._poll(unfinished, cursors, with_logs)
                if not unfinished:
                    statuses = statuses_of(self._jobs)
                    unfinished = [job for job, status in statuses.items() if not status.done]  # Resumed meanwhile.
                    if not unfinished:
                        yield self._summary(list(statuses.values()))
                        return
                reachable = time.monotonic()
            except STORE_ERRORS:
                if time.monotonic() > reachable + _OUTAGE_SECONDS:
                    raise
            age = time.monotonic() - began
            if timeout is not None and age > timeout:
                return
            time.sleep(min(5, 0.2 + age / 30) if self._record.in_bucket else min(1, 0.05 + age / 50))

    def _poll(
        self, unfinished: list[Job], cursors: dict[Job, Cursors], with_logs: bool
    ) -> Iterator[tuple[Job, LogLine]]:
        """Yield the new lines of the logs, and drop the jobs that have ended from `unfinished`."""
        for job in list(unfinished):
            first, nodes = job._attempt, job._nodes(None, follow=True) if with_logs else []
            status = statuses_of([job]).get(job)
            if status:
                yield from ((job, line) for line in job._new_lines(cursors[job], nodes, first, status.attempt))
            if status is None or job._has_ended(status):
                unfinished.remove(job)
            elif status.state == "pending" and job._queued_attempt():
                return  # Jobs start in order, so the rest are waiting too.

    def _summary(self, jobs: list[Status]) -> SweepStatus:
        states = {status.state for status in jobs}
        state: State
        if states == {"pending"}:
            state = "pending"
        elif states & {"pending", "running"}:
            state = "running"
        else:
            state = "failed" if "failed" in states else "succeeded" if states == {"succeeded"} else "cancelled"
        known = self._sweep.model_dump(include={"id", "name", "parallel"})
        return SweepStatus(**known, state=state, submitted=self._sweep.time, record=self._record.url, jobs=jobs)
