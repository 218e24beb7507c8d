"""Jobs whose inputs are other jobs' outputs. Such a job's agents start only once those have succeeded.

By then each `job://` URL has become a plain one, with a snapshot of exactly the receipt's files. So neither the back
ends nor the agents know of chains, and a job that waits holds no card. `sweep_runner` or `host_wait` does the waiting.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from mslaunch.launcher.backends.protocol import Run
from mslaunch.launcher.base.home import agent_log
from mslaunch.launcher.base.processes import resolve_endpoint
from mslaunch.launcher.client.attempts import backend_for, is_mirrored
from mslaunch.launcher.client.job import Job
from mslaunch.launcher.client.job_urls import copy_checked
from mslaunch.launcher.client.lookup import get_job, is_sweep
from mslaunch.launcher.client.plan import records_of
from mslaunch.launcher.client.stored_files import Located, Selection, for_each_file
from mslaunch.launcher.client.sweep import Sweep, settled_status
from mslaunch.launcher.client.sweep_queue import ON_THIS_MACHINE
from mslaunch.launcher.errors import JobNotFound, LaunchError
from mslaunch.launcher.records.documents import RecordPlace, Source, Status, Submission
from mslaunch.launcher.records.record import STORE_ERRORS, Record, SweepRecord
from mslaunch.launcher.spec import JobSpec, argument_source, is_job_url, split_job_url
from mslaunch.storage.base.urls import is_local, overlap
from mslaunch.storage.errors import Denied, NoBucket
from mslaunch.storage.files import metadata, operations
from mslaunch.storage.snapshots import local_versions
from mslaunch.storage.snapshots.snapshot import Snapshot


def find_source(spec: JobSpec, url: str) -> Source:
    """Find the job that one of `spec`'s URLs names: among those known here, or else in `spec`'s own records."""
    job_id, path = split_job_url(url)
    try:
        job = get_job(job_id)
    except JobNotFound as unknown:
        records = records_of(spec)
        record = Record.of(records, job_id, resolve_endpoint(spec.storage.endpoint, [records]))
        if not record.exists():
            raise JobNotFound(f"{unknown} In a job file, `storage.records` does what --records does.") from None
        job = Job(record)
    return Source(job=job.id, path=path, record=RecordPlace(url=job.record_url, endpoint=job._record.endpoint))


def job_of(source: Source) -> Job:
    try:
        return Job(Record(source.record.url, source.record.endpoint))
    except JobNotFound:
        raise JobNotFound(f"Job {source.job}, whose outputs this one needs, has been deleted.") from None


def with_server_of(spec: JobSpec, source: Source) -> JobSpec:
    """A job has one endpoint. One that names no bucket of its own takes that of the job whose outputs it reads."""
    job = job_of(source)
    stored = [output.url for output in job._job.spec.outputs]
    if not any(map(_in_bucket, stored)):
        return spec
    theirs = resolve_endpoint(job._record.endpoint, stored)
    own = [url for url in (*spec.urls, records_of(spec)) if _in_bucket(url)]
    if not (own or spec.storage.endpoint):
        return spec.model_copy(update={"storage": spec.storage.model_copy(update={"endpoint": theirs})})
    ours = resolve_endpoint(spec.storage.endpoint, [*own, *stored])
    if ours != theirs:
        raise LaunchError(
            f"Job {job.id} stores its files at {theirs}, and this job uses {ours}. "
            f"Give both the same `storage.endpoint`, or fetch the files with `mslaunch cp job://{job.id}/ DIR`."
        )
    return spec


def preview(source: Source) -> Selection | None:
    """The files that a job will get, or None if it must wait for them. Raises if it can never get them."""
    job = job_of(source)
    spec = job._job.spec
    stays_on_nodes = not backend_for(spec).shares_files and not is_mirrored(spec, job.record_url)
    if not _has_succeeded(job.status()):
        if stays_on_nodes and all(is_local(output.url) for output in spec.outputs):
            raise LaunchError(f"Job {job.id} stores its outputs on its nodes' disks. A chain needs them in a bucket.")
        return None
    selection = _select(job, source)
    selection.locate(read_disk=False)
    return selection


def can_wait_on_host(sources: Mapping[int, Source], run: Run) -> bool:
    """Whether an ssh host can read all that the wait depends on."""

    def is_in_reach(source: Source) -> bool:
        urls = [source.record.url, *(output.url for output in job_of(source)._job.spec.outputs)]
        return source.record.endpoint == run.endpoint and all(map(_in_bucket, urls))

    is_shared = run.spec.backend == "ssh" and _in_bucket(run.record_url)
    return bool(sources) and is_shared and all(map(is_in_reach, sources.values()))


def announce(sources: Mapping[int, Source], record: Record | SweepRecord) -> None:
    """Note the wait in `record`, and in each needed job's record, so that `delete` need not search for it."""
    record.put_waits_for(_waiting_for({source.job for source in sources.values()}))
    for place in {source.record for source in sources.values()}:
        with contextlib.suppress(*STORE_ERRORS):  # Somebody else's record may be read-only.
            Record(place.url, place.endpoint).add_follower(RecordPlace(url=record.url, endpoint=record.endpoint))


def unfinished_followers(job: Job) -> Iterator[Job | Sweep]:
    for place in job._record.followers():
        with contextlib.suppress(JobNotFound, NoBucket, Denied):  # It is deleted, or is somebody else's.
            follower = _open(place)
            if not follower.status().done:
                yield follower


def _open(place: RecordPlace) -> Job | Sweep:
    if is_sweep(place.url):
        return Sweep(SweepRecord(place.url, place.endpoint))
    return Job(Record(place.url, place.endpoint))


class Chain:
    """The wait of a job, or of all jobs of a sweep, for their `job://` inputs. `record` is that job's or sweep's."""

    def __init__(self, job: Submission, record: Record | SweepRecord) -> None:
        self._job, self._record = job, record
        self._deadline = time.time() + job.spec.wait_timeout
        self._needed: dict[int, Job] = {}
        self._provided: dict[int, str] = {}
        self._said: str | None = None

    def is_ready(self) -> bool:
        """Look once. True when the record has the inputs' URLs and snapshots. Raises if it never will."""
        sources = self._job.sources
        if len(self._provided) == len(sources):
            return True
        statuses = {}
        for index in sources.keys() - self._provided.keys():
            try:
                if index not in self._needed or not self._needed[index]._record.exists():
                    self._needed[index] = job_of(sources[index])
                statuses[index] = settled_status(self._needed[index])
            except JobNotFound:
                if index not in self._record.input_urls():
                    raise
                self._provided[index] = self._record.input_urls()[index]  # An earlier attempt's snapshot still holds.
        unfinished = {status.id for status in statuses.values() if not _has_succeeded(status)}
        if unfinished:
            if time.time() > self._deadline:
                raise LaunchError(
                    f"Job {min(unfinished)} has not ended within {self._job.spec.wait_timeout:g}s. "
                    "Resume this one to wait again, or raise `wait_timeout`."
                )
            self._say(_waiting_for(unfinished))
            return False
        for index in statuses:
            self._say(f"Checking that {sources[index].url} is unchanged since it was stored.")
            self._provided[index] = self._provide(index, _select(self._needed[index], sources[index]))
        self._record.put_input_urls(self._provided)
        self._say("")
        return True

    def require_unchanged(self) -> None:
        """Before each job starts. Other agents check local files themselves, but an ssh host gets no snapshot."""
        if not is_mirrored(self._job.spec, self._record.url):
            return
        for index in (index for index, url in self._provided.items() if is_local(url)):
            listed = operations.load_snapshot(self._record.snapshot_url(index))
            found = local_versions.differences(listed, whole_folder=False)
            for name in (*found.changed, *found.removed):
                raise LaunchError(
                    f"In {self._job.sources[index].url}, {name} has changed since it was checked. "
                    "Put it back as it was, or name it by its path to use it as it is now."
                )

    def _say(self, text: str) -> None:
        # A job that was cancelled may have been deleted since, and its record must not come back.
        if text != self._said and (isinstance(self._record, SweepRecord) or self._record.exists()):
            self._record.put_waits_for(text)
            self._said = text

    def _provide(self, index: int, selection: Selection) -> str:
        """Store the input's snapshot, and return the plain URL that it is of."""
        located = selection.locate(read_disk=True)
        folder = self._common_prefix(located)
        rows: Mapping[str, tuple[int, str]]
        if folder:
            rows = {name: found.entry.version for name, found in located.items()}
        else:
            folder = self._own_folder(index, located)
            rows = for_each_file(lambda name, found: self._gather(selection, found, f"{folder}/{name}"), located)
        listed = Snapshot.of(folder, ((name, *version) for name, version in rows.items()))
        operations.save_snapshot(listed, self._record.snapshot_url(index), self._record.endpoint)
        return f"{folder}/{next(iter(located))}" if selection.is_file else folder

    def _common_prefix(self, located: Mapping[str, Located]) -> str | None:
        """The prefix from which the files can be mounted in place. The snapshot hides whatever else lies there."""
        spec = self._job.spec
        prefixes = {found.url.removesuffix(f"/{name}") for name, found in located.items()}
        prefix = prefixes.pop()
        if (
            prefixes
            or not _in_bucket(prefix)
            or any(found.url != f"{prefix}/{name}" for name, found in located.items())
        ):
            return None
        # A script that is given the URL reads past the snapshot, and a job may replace the files that it reads.
        gets_url = any(form == "url" and argument_source(name) != "outputs" for name, form in spec.arguments.items())
        return None if gets_url or any(overlap(prefix, output.url) for output in spec.outputs) else prefix

    def _own_folder(self, index: int, located: Mapping[str, Located]) -> str:
        """In the record, which every node can read. Local files are not uploaded for a job that runs here, though."""
        is_here = self._job.spec.backend in ON_THIS_MACHINE and all(is_local(found.url) for found in located.values())
        if is_here and self._record.in_bucket:
            return str(agent_log(os.path.basename(self._record.url), "runner").parent / "inputs" / str(index))
        return self._record.gathered_url(index)

    def _gather(self, selection: Selection, found: Located, target: str) -> tuple[int, str]:
        """Link or copy one file, and return its version there as a snapshot has it."""
        if not is_local(target):
            copy_checked(selection, found, target, self._record.endpoint)
            return metadata.stat(target, endpoint=self._record.endpoint).version
        if not (is_local(found.url) and _link(found, Path(target))):
            copy_checked(selection, found, target, None)
        status = os.stat(target)
        return status.st_size, str(status.st_mtime_ns)


def _link(found: Located, target: Path) -> bool:
    """A hard link takes no room, and keeps the content when a later job stores a file of the same name."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        os.link(os.path.realpath(found.url), target)
    except OSError:  # It is on another disk, or an earlier attempt has made it.
        return False
    return metadata.stat(target)[1:] == found.entry[1:]


def _select(job: Job, source: Source) -> Selection:
    selection = Selection(job._job, job._record, source.path)
    if not selection.files:
        raise LaunchError(f"Job {job.id} has stored no files. `mslaunch logs {job.id}` may show why.")
    return selection


def _has_succeeded(status: Status) -> bool:
    """False while the job may still succeed, which includes the time between its retries."""
    if status.state == "cancelled":
        raise LaunchError(f"Job {status.id}, whose outputs this one needs, was cancelled.")
    if status.state == "failed":
        raise LaunchError(f"Job {status.id}, whose outputs this one needs, has failed: {status.reason}")
    return status.done


def _waiting_for(job_ids: set[str]) -> str:
    return f"Waiting for the outputs of {' and '.join(sorted(job_ids))}."


def _in_bucket(url: str) -> bool:
    return not is_local(url) and not is_job_url(url)
