"""What a job file leaves open: the job's id, its record's place, its code and its request. Nothing is written."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mslaunch.launcher.backends.protocol import Run
from mslaunch.launcher.base.code_archive import Code, collect_code
from mslaunch.launcher.base.home import home, work_folder
from mslaunch.launcher.base.processes import resolve_endpoint
from mslaunch.launcher.client.attempts import backend_for, is_mirrored
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.jobfile.load import absolute_url
from mslaunch.launcher.records.record import Record
from mslaunch.launcher.spec import JobSpec, Output
from mslaunch.storage.base.settings import AWS, cache_folder
from mslaunch.storage.base.urls import is_local


def plan_run(spec: JobSpec) -> Run:
    slug = re.sub(r"[^a-z0-9]+", "-", spec.name.lower()).lstrip("0123456789-")[:24].strip("-")
    job_id = f"{slug or 'job'}-{os.urandom(4).hex()}"
    record = Record.of(records_of(spec), job_id)
    endpoint = resolve_endpoint(spec.storage.endpoint, [record.url, *spec.urls])
    _refuse_aws_by_mistake(spec, endpoint)
    return Run(job_id, 1, _completed(spec, job_id, record), record.url, endpoint, spec.retries)


def _refuse_aws_by_mistake(spec: JobSpec, endpoint: str | None) -> None:
    """Another service's keys must not go to AWS just because the job names its server in the wrong place."""
    means_another = spec.backend == "modelarts" or any(name in spec.env for name in ("AWS_ENDPOINT_URL", "S3_ENDPOINT"))
    if endpoint in AWS and means_another and not spec.storage.endpoint:
        raise LaunchError(
            "No endpoint is set, so the job's s3:// URLs would mean AWS. Name its server under `storage.endpoint`: "
            "`env` reaches only the script."
        )


def request_for(run: Run) -> Any:
    backend = backend_for(run.spec)
    if not backend.shares_files and not Record(run.record_url).in_bucket and not is_mirrored(run.spec, run.record_url):
        raise LaunchError(
            f"The nodes of the {run.spec.backend} back end cannot see this machine's files. "
            "Give the job an output in a bucket, or set `storage.records` to one."
        )
    return backend.render(run)


def code_of(spec: JobSpec, other_data: Sequence[str] = ()) -> Code:
    """`spec` is the job as it was written, with {job_id} still in its outputs. `other_data` is left out too."""
    # Earlier jobs' outputs lie beside this one's, in the part of the URL before {job_id}.
    outputs = [re.sub(r"/[^/]*\{job_id\}.*", "", output.url.replace("{name}", spec.name)) for output in spec.outputs]
    inputs = [*other_data, *(item.url for item in spec.inputs)]
    data = [url for url in (*outputs, *inputs, records_of(spec)) if is_local(url)]
    return collect_code(Path(spec.code), spec.max_code_size, [*map(Path, data), home(), work_folder(), cache_folder()])


def records_of(spec: JobSpec) -> str:
    """Choose where records go: by default in the outputs' bucket, so that whoever can read those can follow the job."""
    chosen = spec.storage.records or os.environ.get("MSLAUNCH_RECORDS")
    if chosen:
        return absolute_url(chosen, os.getcwd())
    if _sends_files(spec):
        return str(home() / "records")
    buckets = (re.match(r"(s3|obs)://[^/{]+(?=/|$)", output.url) for output in spec.outputs)
    return next((f"{bucket[0]}/.mslaunch" for bucket in buckets if bucket), str(home() / "records"))


def _sends_files(spec: JobSpec) -> bool:
    """Local datasets reach a single ssh host, and local outputs come back, along with a record that is kept here."""
    has_inputs = any(is_local(item.url) and os.path.exists(item.url) for item in spec.inputs)
    return spec.backend == "ssh" and spec.nodes == 1 and (has_inputs or any(is_local(o.url) for o in spec.outputs))


def _completed(spec: JobSpec, job_id: str, record: Record) -> JobSpec:
    """Fill in the outputs' URLs. A job without outputs still keeps what it writes to /cache/output."""

    def filled(url: str) -> str:
        return url.replace("{job_id}", job_id).replace("{name}", spec.name)

    outputs = [output.model_copy(update={"url": filled(output.url)}) for output in spec.outputs]
    return spec.model_copy(update={"outputs": outputs or [Output(url=f"{record.url}/outputs")]})
