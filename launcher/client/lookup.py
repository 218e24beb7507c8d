"""Finding jobs and sweeps: those submitted from this machine, and those in a store's records."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable
from typing import Optional

from mslaunch.launcher.base.home import remembered
from mslaunch.launcher.base.processes import resolve_endpoint
from mslaunch.launcher.client.job import Job
from mslaunch.launcher.client.sweep import Sweep
from mslaunch.launcher.errors import JobNotFound
from mslaunch.launcher.records.record import Record, SweepRecord, list_names

Place = tuple[str, Optional[str]]  # A URL and its endpoint.


def shared_records(records: str | None) -> Place | None:
    shared = records or os.environ.get("MSLAUNCH_RECORDS")
    return _place(shared) if shared else None


def is_sweep(record_url: str) -> bool:
    return posixpath.basename(posixpath.dirname(record_url)) == "sweeps"


def get_job_or_sweep(given: str, records: str | None = None) -> Job | Sweep:
    url, endpoint = _place(given) if "/" in given else _find(given, records)
    return Sweep(SweepRecord(url, endpoint)) if is_sweep(url) else Job(Record(url, endpoint))


def get_job(job_id: str, records: str | None = None) -> Job:
    """Find a job by its id, a unique start of the id or of its random part, or the URL of its record.

    For a job from another machine, `records` says where to look, as in `get_job("3fa9", "s3://runs/.mslaunch")`.
    """
    found = get_job_or_sweep(job_id, records)
    if isinstance(found, Sweep):
        raise JobNotFound(f"{found.id} is a sweep. Name one of its jobs, which `mslaunch status {found.id}` lists.")
    return found


def get_sweep(sweep_id: str, records: str | None = None) -> Sweep:
    """Find a sweep, as `get_job` finds a job."""
    found = get_job_or_sweep(sweep_id, records)
    if isinstance(found, Job):
        raise JobNotFound(f"{found.id} is a job, not a sweep. `mslaunch jobs` shows which sweep a job is part of.")
    return found


def get_jobs(ids: Iterable[str], records: str | None = None) -> list[Job]:
    """Find the jobs of several ids, each job once. A sweep's id stands for its jobs, in the order of the grid."""
    found = [get_job_or_sweep(given, records) for given in ([ids] if isinstance(ids, str) else ids)]
    jobs = [job for each in found for job in (each.jobs if isinstance(each, Sweep) else [each])]
    return list({job.id: job for job in jobs}.values())


def _place(url: str) -> Place:
    from mslaunch.launcher.jobfile.load import absolute_url  # A job that is found by its id needs no YAML reader.

    url = absolute_url(url, os.getcwd())
    return url, resolve_endpoint(None, [url])


def _find(given: str, records: str | None) -> Place:
    """Naming `records` leaves out this machine's own list."""
    known = {} if records else remembered()
    shared = shared_records(records)
    if shared and given and given not in known:
        root, endpoint = shared
        exact = Record.of(root, given, endpoint)
        if exact.exists():  # This saves listing every record.
            return exact.url, endpoint
        for kind in ("jobs", "sweeps"):
            known = {
                name: (f"{root}/{kind}/{name}", endpoint) for name in list_names(f"{root}/{kind}", endpoint)
            } | known
    starts = [name for name in known if name.startswith(given) or name.rpartition("-")[2].startswith(given)]
    matches = [given] if given in known else starts
    if not given or not matches:
        raise JobNotFound(
            f"There is no job {given!r}. `mslaunch jobs` lists those submitted here; "
            "for one from another machine, add `--records s3://BUCKET/.mslaunch`."
        )
    if len(matches) > 1:
        raise JobNotFound(
            f"{given!r} fits {len(matches)} jobs, such as {matches[0]} and {matches[1]}. Give more of the id."
        )
    return known[matches[0]]
