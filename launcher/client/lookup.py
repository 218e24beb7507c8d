"""Finding jobs: those submitted from this machine, and those in a store's records."""

from __future__ import annotations

import logging
import os

from mslaunch.launcher.base.home import remembered
from mslaunch.launcher.base.processes import resolve_endpoint
from mslaunch.launcher.client.job import Job
from mslaunch.launcher.errors import JobNotFound
from mslaunch.launcher.jobfile.load import absolute_url
from mslaunch.launcher.records.record import STORE_ERRORS, Record, list_names


def known_jobs(records: str | None = None) -> dict[str, Record]:
    """Return each job's record by its id. Naming `records` leaves out this machine's own list."""
    own = {} if records else {job_id: Record(url, endpoint) for job_id, (url, endpoint) in remembered().items()}
    shared = records or os.environ.get("MSLAUNCH_RECORDS")
    if not shared:
        return own
    shared = absolute_url(shared, os.getcwd())
    endpoint = resolve_endpoint(None, [shared])
    return {job_id: Record.of(shared, job_id, endpoint) for job_id in list_names(f"{shared}/jobs", endpoint)} | own


def get_job(job_id: str, records: str | None = None) -> Job:
    """Find a job by its id, a unique start of the id or of its random part, or the URL of its record.

    For a job from another machine, `records` says where to look, as in `get_job("3fa9", "s3://runs/.mslaunch")`.
    """
    if "/" in job_id:
        url = absolute_url(job_id, os.getcwd())
        return Job(Record(url, resolve_endpoint(None, [url])))
    known = known_jobs(records) if job_id else {}
    starts = [name for name in known if name.startswith(job_id) or name.rpartition("-")[2].startswith(job_id)]
    matches = [job_id] if job_id in known else starts
    if len(matches) > 1:
        raise JobNotFound(
            f"{job_id!r} fits {len(matches)} jobs, such as {matches[0]} and {matches[1]}. Give more of the id."
        )
    if not matches:
        raise JobNotFound(
            f"There is no job {job_id!r}. `mslaunch jobs` lists those submitted here; "
            "for one from another machine, add `--records s3://BUCKET/.mslaunch`."
        )
    return Job(known[matches[0]])


def list_jobs(records: str | None = None, limit: int | None = None) -> list[Job]:
    """List at most `limit` jobs, the newest first: those submitted from this machine, or those under `records`.

    Deleted records are left out, and so, with a warning, are those in a store that is down.
    """
    known = list(known_jobs(records).values())
    in_order = not (records or os.environ.get("MSLAUNCH_RECORDS"))
    jobs, unreachable = [], set()
    for record in known[:limit] if in_order else known:
        store = record.url.rpartition("/")[0], record.endpoint
        if store not in unreachable:
            try:
                jobs.append(Job(record))
            except JobNotFound:
                continue
            except STORE_ERRORS as error:
                unreachable.add(store)
                logging.getLogger("mslaunch").warning("The jobs in %s are left out: %s", store[0], error)
    return sorted(jobs, key=lambda job: job.submitted, reverse=True)[:limit]
