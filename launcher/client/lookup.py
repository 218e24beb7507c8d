"""Finding jobs: those submitted from this machine, and those in a store's records."""

import logging
import os

from mslaunch.launcher.base.endpoint import resolve_endpoint
from mslaunch.launcher.base.home import remembered
from mslaunch.launcher.client.job import Job
from mslaunch.launcher.errors import JobNotFound
from mslaunch.launcher.jobfile.load import absolute_url
from mslaunch.launcher.records.record import STORE_ERRORS, Record, job_ids


def known_jobs(records: str | None = None) -> dict[str, Record]:
    """Each job's record. Naming `records` leaves out this machine's own list."""
    own = {} if records else {job_id: Record(url, endpoint) for job_id, (url, endpoint) in remembered().items()}
    if shared := records or os.environ.get("MSLAUNCH_RECORDS"):
        shared = absolute_url(shared, os.getcwd())
        endpoint = resolve_endpoint()
        return {job_id: Record.of(shared, job_id, endpoint) for job_id in job_ids(shared, endpoint)} | own
    return own


def get_job(job_id: str, records: str | None = None) -> Job:
    """`job_id` is an id, a unique start of it or of its random part, or the URL of a record."""
    if "/" in job_id:
        return Job(Record(absolute_url(job_id, os.getcwd()), resolve_endpoint()))
    known = known_jobs(records)
    starts = [
        name for name in known if job_id and (name.startswith(job_id) or name.rpartition("-")[2].startswith(job_id))
    ]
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
    """The newest first. Deleted records are left out, and so, with a warning, are those in a store that is down."""
    known = list(known_jobs(records).values())
    in_order = not (records or os.environ.get("MSLAUNCH_RECORDS"))
    jobs, unreachable = [], set()
    for record in known[:limit] if in_order else known:
        if (store := (record.url.rpartition("/")[0], record.endpoint)) not in unreachable:
            try:
                jobs.append(Job(record))
            except JobNotFound:
                continue
            except STORE_ERRORS as error:
                unreachable.add(store)
                logging.getLogger("mslaunch").warning("The jobs in %s are left out: %s", store[0], error)
    return sorted(jobs, key=lambda job: job.submitted, reverse=True)[:limit]
