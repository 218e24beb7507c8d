"""From a job file to a started job: check it, list its datasets once, pack its code, and hand it to the back end."""

import contextlib
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mslaunch import storage
from mslaunch.launcher.attempts import backend_for
from mslaunch.launcher.backends.protocol import Run
from mslaunch.launcher.endpoint import current_endpoint, using_endpoint
from mslaunch.launcher.entries import Submission
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.home import home, work_folder
from mslaunch.launcher.job import Job, require_secrets
from mslaunch.launcher.jobfile import absolute_url, load_job
from mslaunch.launcher.packing import Code, collect_code
from mslaunch.launcher.record import STORE_ERRORS, Record
from mslaunch.launcher.spec import JobSpec, Output
from mslaunch.storage import files
from mslaunch.storage.mounting import snapshot_of_dataset
from mslaunch.storage.settings import cache_folder
from mslaunch.storage.snapshot import Snapshot
from mslaunch.storage.urls import is_local

JobSource = str | os.PathLike[str] | Mapping[str, Any]


def submit(job: JobSource, overrides: Mapping[str, Any] | None = None) -> Job:
    """Start a job and return at once. `job` is a job file or its keys; `overrides` has dotted keys, as `--set` does."""
    spec = load_job(job, overrides)
    with using_endpoint(spec.storage.endpoint):
        run, code, _ = _plan(spec)
        require_secrets(spec.secrets)
        record = Record(run.record_url)
        snapshots = _list_inputs(run.spec)
        _check_outputs(run.spec, record)
        submission = Submission(id=run.job_id, spec=run.spec, code_digest=code.digest)
        try:
            _store_code(code, record.code_url(code.digest))
            for index, snapshot in snapshots.items():
                snapshot.save(record.snapshot_url(index))
            record.put_submission(submission)
        except STORE_ERRORS as error:
            raise LaunchError(
                f"Cannot store the job's code and record (`storage.records` moves them): {error}"
            ) from error
        started = Job(record, current_endpoint(), submission)
        started._launch(1)
    return started


def dry_run(job: JobSource, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """What `submit` would do, with the back end's exact request. Nothing is written, and no store is asked."""
    spec = load_job(job, overrides)
    with using_endpoint(spec.storage.endpoint):
        run, code, request = _plan(spec)
    return {
        "id": run.job_id,
        "state": "pending",
        "dry_run": True,
        "record": run.record_url,
        "job": run.spec.model_dump(mode="json", exclude_defaults=True, exclude={"backend_options"}),
        "code": {"files": len(code.names), "bytes": code.size, "sha256": code.digest},
        "request": request,
    }


def _plan(spec: JobSpec) -> tuple[Run, Code, Any]:
    slug = re.sub(r"[^a-z0-9]+", "-", spec.name.lower()).lstrip("0123456789-")[:24].strip("-")
    job_id = f"{slug or 'job'}-{os.urandom(4).hex()}"
    records = _records(spec)
    record = Record.of(records, job_id)
    backend = backend_for(spec)
    run = Run(job_id, 1, _completed(spec, job_id, record), record.url)
    if not backend.shares_files and not record.in_bucket:
        raise LaunchError(
            f"The nodes of the {spec.backend} back end cannot see this machine's files. "
            "Give the job an output in a bucket, or set `storage.records` to one."
        )
    # Earlier jobs' outputs lie beside this one's, in the part of the URL before {job_id}.
    outputs = [re.sub(r"/[^/]*\{job_id\}.*", "", output.url.replace("{name}", spec.name)) for output in spec.outputs]
    data = [url for url in (*outputs, *(item.url for item in spec.inputs), records) if is_local(url)]
    code = collect_code(Path(spec.code), spec.max_code_size, [*map(Path, data), home(), work_folder(), cache_folder()])
    return run, code, backend.render(run)


def _records(spec: JobSpec) -> str:
    """Beside the outputs if they go to a bucket, so that every machine that can read those can follow the job."""
    if chosen := spec.storage.records or os.environ.get("MSLAUNCH_RECORDS"):
        return absolute_url(chosen, os.getcwd())
    buckets = (re.match(r"(s3|obs)://[^/{]+(?=/|$)", output.url) for output in spec.outputs)
    return next((f"{bucket[0]}/.mslaunch" for bucket in buckets if bucket), str(home() / "records"))


def _completed(spec: JobSpec, job_id: str, record: Record) -> JobSpec:
    """With nothing left for a node to decide. A job without outputs still keeps what it writes to /cache/output."""

    def filled(url: str) -> str:
        return url.replace("{job_id}", job_id).replace("{name}", spec.name)

    outputs = [output.model_copy(update={"url": filled(output.url)}) for output in spec.outputs]
    return spec.model_copy(update={"outputs": outputs or [Output(url=f"{record.url}/outputs")]})


def _list_inputs(spec: JobSpec) -> dict[int, Snapshot]:
    shares_files = backend_for(spec).shares_files
    snapshots = {}
    for index, item in enumerate(spec.inputs):
        if shares_files or not is_local(item.url):
            try:
                snapshots[index] = snapshot_of_dataset(item.url)
            except STORE_ERRORS as error:
                raise LaunchError(f"Cannot use {item.label!r}: {error}") from error
    return snapshots


def _check_outputs(spec: JobSpec, record: Record) -> None:
    """A misspelt bucket or a read-only folder should not wait until the training is over."""
    for output in spec.outputs:
        if is_local(output.url):
            nearest = next(path for path in (Path(output.url), *Path(output.url).parents) if os.path.exists(path))
            if backend_for(spec).shares_files and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
                raise LaunchError(
                    f"Cannot store outputs in {output.url}: {nearest} is not a folder that you can write to."
                )
        elif output.url.split("/")[:3] != record.url.split("/")[:3]:
            probe = f"{output.url}/.mslaunch-probe"
            try:
                files.write_bytes(probe, b"")
            except STORE_ERRORS as error:
                raise LaunchError(f"Cannot store outputs in {output.url}: {error}") from error
            with contextlib.suppress(PermissionError):
                files.remove(probe)


def _store_code(code: Code, url: str) -> None:
    if files.file_entry(url) is None:
        with tempfile.TemporaryDirectory() as folder:
            code.pack(archive := Path(folder, "code.tar.gz"))
            storage.copy(archive, url)
