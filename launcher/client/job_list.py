"""Listing jobs, the newest first, and reading no more records than the list needs."""

from __future__ import annotations

import contextlib
import itertools
import logging
import math
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import get_args

from mslaunch.launcher.base.home import remembered
from mslaunch.launcher.client.job import Job
from mslaunch.launcher.client.lookup import is_sweep, shared_records
from mslaunch.launcher.client.sweep import for_existing
from mslaunch.launcher.errors import JobNotFound, LaunchError
from mslaunch.launcher.records.documents import State
from mslaunch.launcher.records.record import STORE_ERRORS, Record, list_names
from mslaunch.launcher.records.time_index import IndexEntry, TimeIndex
from mslaunch.launcher.spec import as_seconds

log = logging.getLogger("mslaunch")
_FIRST_PAGE = 1000
_BATCH = 64


@dataclass(frozen=True)
class _Filter:
    name: str
    states: Collection[str]
    earliest: float
    latest: float

    def fits_name(self, name: str) -> bool:
        name, wanted = name.casefold(), self.name.casefold()
        return fnmatchcase(name, wanted.replace("[", "[[]")) if {"*", "?"} & set(wanted) else wanted in name

    def fits(self, job: Job) -> bool:
        if not (self.earliest <= job.submitted <= self.latest and self.fits_name(job._job.spec.name)):
            return False
        return not self.states or job.status().state in self.states


def list_jobs(
    records: str | None = None,
    limit: int | None = None,
    *,
    name: str | None = None,
    state: str | Collection[str] | None = None,
    since: float | str | None = None,
    older_than: float | str | None = None,
) -> list[Job]:
    """List at most `limit` jobs, the newest first: those submitted from this machine, or those under `records`.

    `name` is a part of the name, or a pattern with `*` and `?`. `state` is one state or several. `since` and
    `older_than` bound the time since submission, in seconds or as text such as "2d".
    Deleted records are left out, and so, with a warning, are those in a store that is down.
    """
    states = [state] if isinstance(state, str) else list(state or ())
    if not set(states) <= set(get_args(State)):
        raise ValueError(f"A job's state is one of {', '.join(get_args(State))}; got {state!r}.")
    earliest = -math.inf if since is None else time.time() - float(as_seconds(since))
    latest = math.inf if older_than is None else time.time() - float(as_seconds(older_than))
    wanted = _Filter(name or "", states, earliest, latest)
    shared = shared_records(records)
    jobs = _first(_in_records(*shared, wanted), wanted, limit) if shared else []
    if not records:
        own = (Record(url, endpoint) for url, endpoint in remembered(earliest).values() if not is_sweep(url))
        jobs += _first(own, wanted, limit)
    return sorted({job.id: job for job in jobs}.values(), key=lambda job: job.submitted, reverse=True)[:limit]


def _first(records: Iterator[Record], wanted: _Filter, limit: int | None) -> list[Job]:
    unreachable: dict[tuple[str, str | None], Exception] = {}

    def read(record: Record) -> Job | None:
        store = record.records, record.endpoint
        try:
            job = None if store in unreachable else Job(record)
            return job if job and wanted.fits(job) else None
        except JobNotFound:
            return None
        except STORE_ERRORS as error:
            unreachable[store] = error
            return None

    jobs: list[Job] = []
    size = min(limit or _BATCH, _BATCH)
    while limit is None or len(jobs) < limit:
        batch = list(itertools.islice(records, size))
        if not batch:
            break
        jobs += filter(None, for_existing(read, batch).values())
        size = _BATCH
    for (url, _), error in unreachable.items():
        log.warning("The jobs in %s/jobs are left out: %s", url, error)
    return jobs


def _in_records(root: str, endpoint: str | None, wanted: _Filter) -> Iterator[Record]:
    """The records that may fit, the newest first."""
    for entry in _entries(root, endpoint):
        if entry.time + 0.001 < wanted.earliest:  # The index drops what is less than a millisecond.
            return
        if entry.time <= wanted.latest and (not entry.name or wanted.fits_name(entry.name)):
            yield Record.of(root, entry.id, endpoint)


def _entries(root: str, endpoint: str | None) -> Iterator[IndexEntry]:
    """Records on disk have no index, and nor have those of the first release. Finding them takes a listing of all.

    That is put off while a full first page of the index lasts, since they are then older than any job on it.
    """
    index = TimeIndex(root, endpoint) if "://" in root else None
    entries = index.entries() if index else iter(())
    first = list(itertools.islice(entries, _FIRST_PAGE))
    shown = len(first) if len(first) == _FIRST_PAGE else 0
    yield from first[:shown]
    indexed = [*first, *entries]
    missing = list_names(f"{root}/jobs", endpoint).keys() - {entry.id for entry in indexed}
    found = _read_entries([Record.of(root, job_id, endpoint) for job_id in missing], index)
    yield from sorted([*indexed[shown:], *found], reverse=True)


def _read_entries(records: list[Record], index: TimeIndex | None) -> Iterable[IndexEntry]:
    """Read records that the index lacks, and add them to it."""
    if index and len(records) > _FIRST_PAGE:
        log.warning("Indexing %d records, so that later listings are quick.", len(records))

    def read(record: Record) -> IndexEntry:
        try:
            return IndexEntry.of(record.submission())._replace(id=record.url.rpartition("/")[2])
        except LaunchError as error:
            log.warning("%s", error)
            raise JobNotFound(str(error)) from None

    entries = sorted(for_existing(read, records).values(), reverse=True)
    # The newest go first, so that the first page is right even if this is cut short. The keys may allow only reading.
    with contextlib.suppress(*STORE_ERRORS):
        if index:
            for_existing(index.add, entries)
    return entries
