"""From a job file to a started job: check it, list its datasets once, pack its code, and hand it to the back end."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mslaunch import storage
from mslaunch.launcher.base.code_archive import Code
from mslaunch.launcher.checks.job import Inspection
from mslaunch.launcher.client.job import Job
from mslaunch.launcher.client.plan import code_of, plan_run, request_for
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.jobfile.load import JobSource, load_job
from mslaunch.launcher.records.documents import Submission
from mslaunch.launcher.records.record import STORE_ERRORS, Record
from mslaunch.storage.files import metadata, operations

log = logging.getLogger("mslaunch.launcher")


def submit(job: JobSource, overrides: Mapping[str, Any] | None = None) -> Job:
    """Check a job, start it, and return without waiting: `submit("job.yaml", {"env.EPOCHS": 90}).wait()`.

    `job` is a job file, its folder, or a mapping of its keys. `overrides` has dotted keys, as `--set` does.
    Raises JobFileError for a mistake in the job, and LaunchError if it cannot be started.
    """
    spec = load_job(job, overrides)
    checked = Inspection(spec, quick=True)
    run, code, record = checked.run, checked.code, Record(checked.run.record_url, checked.run.endpoint)
    errors = [str(finding) for finding in checked.findings if finding.level == "error"]
    if errors or not code:
        raise LaunchError("\n".join(errors))
    for finding in checked.findings:
        log.warning(f"Warning: {finding}")
    try:
        submission = Submission(id=run.job_id, spec=run.spec, code_digest=_store_code(code, record))
        for index, snapshot in checked.snapshots.items():
            operations.save_snapshot(snapshot, record.snapshot_url(index), record.endpoint)
        record.put_submission(submission)
    except STORE_ERRORS as error:
        raise LaunchError(f"Cannot store the job's code and record (`storage.records` moves them): {error}") from error
    started = Job(record, submission)
    started._launch(1)
    return started


def dry_run(job: JobSource, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return what `submit` would do, with the back end's exact request. Nothing is written, and no store is asked."""
    spec = load_job(job, overrides)
    run = plan_run(spec)
    request, code = request_for(run), code_of(spec)
    return {
        "id": run.job_id,
        "state": "pending",
        "dry_run": True,
        "record": run.record_url,
        "job": run.spec.model_dump(mode="json", exclude_defaults=True, exclude={"backend_options"}),
        "code": {"files": len(code.names), "bytes": code.size, "sha256": code.digest},
        "request": request,
    }


def _store_code(code: Code, record: Record) -> str:
    """Upload the code unless the same is there already, and return the digest that it is stored under."""
    if metadata.file_entry(record.code_url(code.digest), endpoint=record.endpoint):
        return code.digest
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "code.tar.gz")
        digest = code.pack(archive)
        storage.copy(archive, record.code_url(digest), endpoint=record.endpoint)
    return digest
