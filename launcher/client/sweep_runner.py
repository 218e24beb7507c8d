"""Starts a sweep's jobs in turn, or a chained job once its inputs are there.

It runs in the background on the submitting machine, until no job is left waiting.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections import deque

import psutil

from mslaunch.launcher.base.home import agent_log
from mslaunch.launcher.client.chain import Chain
from mslaunch.launcher.client.job import Job
from mslaunch.launcher.client.lookup import is_sweep
from mslaunch.launcher.client.sweep import Sweep, settled_statuses, statuses_of
from mslaunch.launcher.client.sweep_queue import ON_THIS_MACHINE, cores, describe_runner
from mslaunch.launcher.records import retries
from mslaunch.launcher.records.documents import Status, Stop
from mslaunch.launcher.records.record import STORE_ERRORS, Record, SweepRecord
from mslaunch.storage.base.locks import locks_in
from mslaunch.storage.errors import Unreachable

_OUTAGE_SECONDS = 3600
_HEARTBEAT_SECONDS = 60
_SPARE_MEMORY = 500_000_000


class _Queue:
    def __init__(self, record: Record | SweepRecord, token: str) -> None:
        self._record, self._token = record, token
        if isinstance(record, SweepRecord):
            sweep = Sweep(record)
            jobs, self._parallel = sweep.jobs, sweep.parallel
        else:
            jobs, self._parallel = [Job(record)], None
        self._chain = Chain(jobs[0]._job, record) if jobs and jobs[0]._job.sources else None
        self._waiting: deque[Job] = deque()
        self._started: list[Job] = []
        self.exiting: list[Job] = []  # They have ended, and their engine still has them.
        for job in jobs:
            (self._waiting if job._queued_attempt() else self._started).append(job)

    def has_work(self) -> bool:
        return bool(self._waiting) and self._record.runner_token() == self._token

    def advance(self) -> bool:
        """Start as many jobs as there is room for, and return whether there was any."""
        if not self._has_inputs():
            return False
        statuses = statuses_of([*self._started, *self.exiting])
        live = {job: status for job, status in statuses.items() if not status.done}
        self.exiting = [job for job, status in statuses.items() if status.done and not job._has_ended(status)]
        self._started = list(live)
        room = self._room(list(live.values()))
        has_started = False
        while room > 0 and self.has_work():
            if not self._has_inputs(starting=True):
                break
            job = self._waiting[0]
            try:
                number = _due_attempt(job)
                if number:
                    room, has_started = room - 1, True
                    self._started.append(job)
                    job._launch(number)
            except STORE_ERRORS as error:
                if job._queued_attempt():  # It keeps its place. Otherwise its record tells why the engine refused it.
                    self._started = [other for other in self._started if other is not job]
                    raise
                print(f"{job.id}: {error}", flush=True)
            self._waiting.popleft()
        return has_started

    def _has_inputs(self, starting: bool = False) -> bool:
        """Whether the `job://` inputs are ready. If they never will be, every waiting job fails with the reason."""
        if not self._chain:
            return True
        while self._waiting and not _due_attempt(self._waiting[0]):
            self._waiting.popleft()
        try:
            if starting:
                self._chain.require_unchanged()
            return bool(self._waiting) and self._chain.is_ready()
        except Unreachable:
            raise
        except STORE_ERRORS as error:
            while self.has_work():
                job = self._waiting[0]
                number = _due_attempt(job)
                if number:
                    retries.close(job._record.attempt(number), Stop(cause="setup", reason=str(error)))
                self._waiting.popleft()
            return False

    def _room(self, live: list[Status]) -> int:
        room = len(self._waiting) if self._parallel is None else self._parallel - len(live)
        if self._waiting[0]._job.spec.backend not in ON_THIS_MACHINE:
            return room
        if live and psutil.virtual_memory().available < _SPARE_MEMORY:
            return 0
        # An agent keeps a core busy until its first heartbeat.
        return min(room, cores() - sum(not status.nodes for status in live))


def _due_attempt(job: Job) -> int | None:
    """The attempt that the job waits to begin. None if it has been cancelled or deleted meanwhile."""
    number = job._queued_attempt()
    return number if number and job._record.exists() and not job._record.is_cancelled() else None


def run_queue(record: Record | SweepRecord, token: str) -> list[Job]:
    """Returns the jobs that were seen to end, and whose nodes were still exiting."""
    queue = None
    last_start = reachable = time.monotonic()
    while time.monotonic() < reachable + _OUTAGE_SECONDS:
        try:
            if record.runner_token() != token:  # Another runner has taken over, or the sweep was deleted.
                break
            queue = queue or _Queue(record, token)
            if queue.has_work() and queue.advance():
                last_start = time.monotonic()
            if not queue.has_work():
                break
            reachable = time.monotonic()
        except STORE_ERRORS as error:
            print(error, flush=True)
        time.sleep(min(5, (0.3 if record.in_bucket else 0.1) + (time.monotonic() - last_start) / 30))
    return queue.exiting if queue else []


def _report(record: Record | SweepRecord, token: str, ended: bool) -> None:
    """Other machines cannot see this process, so they go by what it writes."""
    with contextlib.suppress(*STORE_ERRORS):
        if record.runner_token() == token:
            record.put_runner(describe_runner(token, psutil.Process(), ended))


def _keep_reporting(record: Record | SweepRecord, token: str) -> None:
    while True:
        time.sleep(_HEARTBEAT_SECONDS)
        _report(record, token, ended=False)


def main(record: Record | SweepRecord, token: str) -> None:
    threading.Thread(target=_keep_reporting, args=(record, token), daemon=True).start()
    folder = agent_log(os.path.basename(record.url), "runner").parent
    # An earlier runner may be in the middle of starting a job.
    with locks_in(str(folder)).hold("runner", "the sweep's queue"):
        exiting = run_queue(record, token)
    _report(record, token, ended=True)
    with contextlib.suppress(*STORE_ERRORS):  # The next `status` lets the engine go of them.
        settled_statuses(exiting)


if __name__ == "__main__":
    main((SweepRecord if is_sweep(sys.argv[1]) else Record)(sys.argv[1]), sys.argv[2])
