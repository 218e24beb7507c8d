"""From a job file to a started job: check it, list its datasets once, pack its code, and hand it to the back end."""

from __future__ import annotations

import contextlib
import logging
import os
import random
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mslaunch import storage
from mslaunch.backports import strict_zip
from mslaunch.launcher.base.code_archive import Code
from mslaunch.launcher.base.home import remember
from mslaunch.launcher.checks.job import Inspection
from mslaunch.launcher.client.chain import announce, can_wait_on_host
from mslaunch.launcher.client.job import Job
from mslaunch.launcher.client.plan import code_of, plan_run, request_for
from mslaunch.launcher.client.sweep import Sweep
from mslaunch.launcher.client.sweep_queue import adding_jobs, default_parallel
from mslaunch.launcher.errors import JobFileError, LaunchError
from mslaunch.launcher.jobfile import sweep_grid
from mslaunch.launcher.jobfile.load import JobSource, load_job
from mslaunch.launcher.records.documents import Submission
from mslaunch.launcher.records.record import STORE_ERRORS, Record, SweepRecord
from mslaunch.launcher.records.sweep_documents import SweepSubmission
from mslaunch.launcher.spec import JobSpec, Output, is_job_url, split_job_url
from mslaunch.storage.files import metadata, operations

log = logging.getLogger("mslaunch.launcher")


def submit(job: JobSource, overrides: Mapping[str, Any] | None = None, arguments: Sequence[str] = ()) -> Job:
    """Check a job, start it, and return without waiting: `submit("job.yaml", {"env.EPOCHS": 90}).wait()`.

    `job` is a job file, its folder, or a mapping of its keys. `overrides` has dotted keys, as `--set` does.
    `arguments` are appended to the command. A job with `job://` inputs is `pending` until those jobs have succeeded.
    Raises JobFileError for a mistake in the job, and LaunchError if it cannot be started.
    """
    return start(Inspection(load_job(job, overrides, arguments), quick=True))


def start(checked: Inspection) -> Job:
    run, record = checked.run, Record(checked.run.record_url, checked.run.endpoint)
    code = _accepted_code(checked)
    with _storing():
        digest = _store_code(code, record)
        _store_inputs(checked, record)
    on_host = can_wait_on_host(checked.sources, run)
    submission = Submission(
        id=run.job_id, spec=run.spec, code_digest=digest, sources=checked.sources, waits_on_host=on_host
    )
    started = Job(record, submission)
    if started._needs_runner:
        with _storing(), adding_jobs(record):
            record.put_submission(submission)
            remember(run.job_id, record.url, record.endpoint)
    else:
        with _storing():
            record.put_submission(submission)
        started._launch(1)
    return started


def submit_sweep(
    job: JobSource,
    sweep: Mapping[str, Iterable[Any]],
    overrides: Mapping[str, Any] | None = None,
    arguments: Sequence[str] = (),
    parallel: int | None = None,
) -> Sweep:
    """Submit a job for each point of a grid, and return without waiting: `submit_sweep("job.yaml", {"lr": [1, 2]})`.

    `{lr}` is filled in as text in `command`, `env` and the outputs' URLs. At most `parallel` jobs run at once.
    The rest is as for `submit`.

    A value arrives as one word, whatever quotes stand around its `{KEY}`. Within backticks, `${...}` or `$((...))` it
    may hold only letters, digits and `_@%+:,./-`. All jobs share the code and the dataset snapshots, and only the first
    is checked. By default, `local` and `docker` run as many jobs at once as the cores allow, `ssh` eight nodes for each
    host, and other engines queue all jobs themselves.
    """
    plan = _plan_sweep(job, sweep, overrides, arguments, parallel)
    checked = Inspection(plan.sample, quick=True)
    code = _accepted_code(checked)
    root, endpoint = Record(checked.run.record_url).records, checked.run.endpoint
    record = SweepRecord.of(root, plan.id, endpoint)

    def store_job(submission: Submission) -> Job:
        own = Record.of(root, submission.id, endpoint)
        own.put_submission(submission)
        return Job(own, submission)

    with _storing():
        digest = _store_code(code, Record(checked.run.record_url, endpoint))
        _store_inputs(checked, record)
        record.put_submission(
            SweepSubmission(id=plan.id, name=plan.sample.name, jobs=[*plan.jobs], parallel=plan.parallel)
        )

    def submission_of(job_id: str) -> Submission:
        # The checks have completed the job:// URLs, and may have taken the endpoint from the jobs that they name.
        shared = {key: getattr(checked.run.spec, key) for key in ("datasets", "models", "storage")}
        spec, values = plan.spec_of(job_id, root).model_copy(update=shared), plan.values[job_id]
        return Submission(
            id=job_id, spec=spec, code_digest=digest, sweep=plan.id, sweep_values=values, sources=checked.sources
        )

    submissions = list(map(submission_of, plan.values))
    with adding_jobs(record):
        remember(plan.id, record.url, endpoint)
        with _storing(), ThreadPoolExecutor(16) as pool:
            jobs = list((pool.map if record.in_bucket else map)(store_job, submissions))
        for each in jobs:
            remember(each.id, each.record_url, endpoint)
        if not checked.sources:  # The first job starts here, so that an engine that refuses it says so at once.
            jobs[0]._launch(1)
    return Sweep(record, jobs)


def dry_run(
    job: JobSource,
    overrides: Mapping[str, Any] | None = None,
    arguments: Sequence[str] = (),
    sweep: Mapping[str, Iterable[Any]] | None = None,
    parallel: int | None = None,
) -> dict[str, Any]:
    """Return what `submit` would do, with the back end's exact request. Nothing is written, and no store is asked.

    With `sweep`, it lists each of the sweep's `jobs`, and the request is that of the first.
    """
    if sweep is None and parallel is not None:
        raise JobFileError("`parallel` limits how many jobs of a sweep run at once, so it needs `sweep`.")
    plan = None if sweep is None else _plan_sweep(job, sweep, overrides, arguments, parallel)
    spec = plan.sample if plan else load_job(job, overrides, arguments)
    run, code = plan_run(spec), code_of(spec)
    planned = {"id": run.job_id, "state": "pending", "dry_run": True, "record": run.record_url}
    if plan:
        root = Record(run.record_url).records
        planned |= {"id": plan.id, "record": SweepRecord.of(root, plan.id).url, "parallel": plan.parallel}
        planned["jobs"] = [
            {"id": job_id, "sweep_values": values, "job": _as_written(plan.spec_of(job_id, root))}
            for job_id, values in plan.values.items()
        ]
        first = next(iter(plan.jobs))
        run = replace(run, job_id=first, spec=plan.spec_of(first, root), record_url=Record.of(root, first).url)
    else:
        planned["job"] = _as_written(run.spec)
    needs = sorted({split_job_url(item.url)[0] for item in spec.inputs if is_job_url(item.url)})
    if needs:
        planned["needs"] = needs
    packed = {"files": len(code.names), "bytes": code.size, "sha256": code.digest}
    return planned | {"code": packed, "request": request_for(run)}


@dataclass(frozen=True)
class _SweepPlan:
    id: str
    sample: JobSpec  # It is checked, and its datasets are listed, in place of every job.
    values: dict[str, sweep_grid.Values]
    jobs: dict[str, JobSpec]
    parallel: int | None

    def spec_of(self, job_id: str, records: str) -> JobSpec:
        """A job without outputs still keeps what it writes to /cache/output."""
        spec = self.jobs[job_id]
        return spec.model_copy(
            update={"outputs": spec.outputs or [Output(url=f"{Record.of(records, job_id).url}/outputs")]}
        )


def _plan_sweep(
    job: JobSource,
    sweep: Mapping[str, Iterable[Any]],
    overrides: Mapping[str, Any] | None,
    arguments: Sequence[str],
    parallel: int | None,
) -> _SweepPlan:
    if parallel is not None and not (isinstance(parallel, int) and parallel > 0):
        raise JobFileError(f"`parallel` is how many jobs may run at once, 1 or more; got {parallel!r}.")
    grid = sweep_grid.checked_grid(sweep)
    spec = load_job(job, overrides, arguments, grid)
    sweep_grid.require_used(spec, [*grid])
    points = sweep_grid.points(grid)
    sample = sweep_grid.sample_job(spec, points[0])
    slug = plan_run(sample).job_id.rpartition("-")[0]
    numbers = random.SystemRandom().sample(range(1 << 32), len(points))  # No two are the same.
    values = {f"{slug}-{number:08x}": point for number, point in strict_zip(numbers, points)}
    sweep_id = f"{slug}-sweep-{os.urandom(4).hex()}"
    return _SweepPlan(sweep_id, sample, values, sweep_grid.sweep_jobs(spec, values), parallel or default_parallel(spec))


def _as_written(spec: JobSpec) -> dict[str, Any]:
    return spec.model_dump(mode="json", exclude_defaults=True, exclude={"backend_options"})


def _accepted_code(checked: Inspection) -> Code:
    """Raise the errors that the checks found, or else log their warnings."""
    errors = [str(finding) for finding in checked.findings if finding.level == "error"]
    if errors or not checked.code:
        raise LaunchError("\n".join(errors))
    for finding in checked.findings:
        log.warning(f"Warning: {finding}")
    return checked.code


@contextlib.contextmanager
def _storing() -> Iterator[None]:
    try:
        yield
    except STORE_ERRORS as error:
        raise LaunchError(f"Cannot store the job's code and record (`storage.records` moves them): {error}") from error


def _store_inputs(checked: Inspection, record: Record | SweepRecord) -> None:
    if checked.sources:
        announce(checked.sources, record)
    for index, snapshot in checked.snapshots.items():
        operations.save_snapshot(snapshot, record.snapshot_url(index), record.endpoint)


def _store_code(code: Code, record: Record) -> str:
    """Upload the code unless the same is there already, and return the digest that it is stored under."""
    if metadata.file_entry(record.code_url(code.digest), endpoint=record.endpoint):
        return code.digest
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "code.tar.gz")
        digest = code.pack(archive)
        storage.copy(archive, record.code_url(digest), endpoint=record.endpoint)
    return digest
