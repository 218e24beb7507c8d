"""Every check of one job. `submit` runs the quick form, and goes on with the plan and the listings that it leaves."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from mslaunch.launcher.base.code_archive import Code
from mslaunch.launcher.base.home import nearest_existing
from mslaunch.launcher.checks.architecture import check_architecture
from mslaunch.launcher.checks.chain import check_chain
from mslaunch.launcher.checks.contents import check_contents, inside_zip
from mslaunch.launcher.checks.disk import check_disk
from mslaunch.launcher.checks.findings import Finding
from mslaunch.launcher.checks.keys import check_keys
from mslaunch.launcher.checks.ranks import check_ranks
from mslaunch.launcher.checks.script import check_script
from mslaunch.launcher.client.attempts import backend_for
from mslaunch.launcher.client.plan import code_of, plan_run, request_for
from mslaunch.launcher.errors import JobFileError
from mslaunch.launcher.jobfile import sweep_grid
from mslaunch.launcher.jobfile.load import JobSource, read_job, with_arguments
from mslaunch.launcher.records.record import STORE_ERRORS
from mslaunch.launcher.spec import JobSpec, is_job_url, require_secrets
from mslaunch.storage import errors
from mslaunch.storage.base import settings
from mslaunch.storage.base.urls import is_local
from mslaunch.storage.files import operations
from mslaunch.storage.mounts.archives import is_archive
from mslaunch.storage.mounts.mount import snapshot_of_dataset
from mslaunch.storage.snapshots.snapshot import Snapshot

JOB_FILE = "job file"
QUICK_KEYS = 20_000
Sweep = Mapping[str, Iterable[Any]]


def read_sample(
    job: JobSource, overrides: Mapping[str, Any] | None, arguments: Sequence[str], sweep: Sweep | None
) -> tuple[JobSpec | None, list[str]]:
    """As `read_job`, with `arguments` appended. For a sweep, this is its first job."""
    grid = {} if sweep is None else sweep_grid.checked_grid(sweep)
    spec, mistakes = read_job(job, overrides, grid)
    spec = spec and with_arguments(spec, arguments)
    if spec and grid:
        sweep_grid.require_used(spec, [*grid])
        spec = sweep_grid.sample_job(spec, sweep_grid.points(grid)[0])
    return spec, mistakes


def check_job(
    job: JobSource,
    overrides: Mapping[str, Any] | None = None,
    arguments: Sequence[str] = (),
    sweep: Sweep | None = None,
) -> list[Finding]:
    """Run every check of a job, or of a sweep's first job, and return the findings with the errors first."""
    try:
        spec, mistakes = read_sample(job, overrides, arguments, sweep)
    except JobFileError as error:
        spec, mistakes = None, [str(error)]
    findings = [Finding("error", JOB_FILE, mistake) for mistake in mistakes]
    if spec:
        findings += Inspection(spec, quick=False).findings
    return sorted(findings, key=lambda finding: finding.level != "error")


class Inspection:
    """Runs the checks when it is made. `quick` samples large listings, and leaves out zip contents and the node."""

    def __init__(self, given: JobSpec, quick: bool) -> None:
        chained = check_chain(given, quick)
        self.run = plan_run(chained.spec)
        self.findings, self.sources = chained.findings, chained.sources
        self.snapshots: dict[int, Snapshot] = {}
        self.code: Code | None = None
        spec, self._quick, self._store_is_out = self.run.spec, quick, False
        self._shares_files = backend_for(spec).shares_files
        with self._noting("back end"):
            request_for(self.run)
        with self._noting("code"):
            self.code = code_of(given, chained.outputs)
        with self._noting("secrets"):
            require_secrets(spec.secrets)
        with contextlib.ExitStack() as public:
            for url in spec.public_urls:
                public.enter_context(settings.anonymous(url))
            contents = self._list_inputs() | chained.contents
        self._check_outputs()
        if not self._store_is_out:
            with self._noting("keys"):
                self.findings += check_keys(self.run)
        self.findings += check_contents(spec, contents, QUICK_KEYS if quick else None)
        self.findings += _check_resources(spec)
        with self._noting("architecture"):
            self.findings += check_architecture(spec, quick)
        with self._noting("disk"):
            listed = {spec.inputs[index].path: snapshot for index, snapshot in self.snapshots.items()}
            self.findings += check_disk(spec, listed | contents)
        if self.code:
            with self._noting("script"):
                self.findings += check_script(spec, self.code, contents, quick)
            with self._noting("ranks"):
                self.findings += check_ranks(spec, self.code.folder)
        if self.code and not quick:
            from mslaunch.launcher.checks.node import check_node  # It loads the agent, which `submit` does not need.

            with self._noting("node"):
                self.findings += check_node(spec, self.code)

    @contextlib.contextmanager
    def _noting(self, topic: str, prefix: str = "") -> Iterator[None]:
        """Turn an error into a finding, so that the other checks still run."""
        try:
            yield
        except STORE_ERRORS as error:
            self._store_is_out |= isinstance(error, (errors.Unreachable, errors.NoEndpoint, errors.BadKeys))
            self.findings.append(Finding("error", topic, f"{prefix}{error}"))

    def _worth_asking(self, url: str) -> bool:
        """A store that is down or refuses the keys is reported, and waited for, once."""
        return self._shares_files if is_local(url) else not self._store_is_out

    def _list_inputs(self) -> dict[str, Snapshot]:
        """What the script will find at each path, where that is known."""
        contents = {}
        for index, item in enumerate(self.run.spec.inputs):
            if is_job_url(item.url) or not self._worth_asking(item.url):
                continue
            with self._noting("datasets", f"Cannot use {item.label!r}: "):
                self.snapshots[index] = listed = snapshot_of_dataset(item.url, self.run.endpoint)
                if listed.url == item.url or not is_archive(item.url):
                    contents[item.path] = listed
                elif not self._quick:
                    inside = inside_zip(item.url, self.run.endpoint, item.encoding)
                    if inside is not None:
                        contents[item.path] = inside
        return contents

    def _check_outputs(self) -> None:
        """A misspelt bucket or a read-only folder should not wait until the training is over."""
        record = self.run.record_url
        # `submit` is about to write the record, which is test enough of that bucket.
        places = {} if self._quick else {record: "the job's record (`storage.records` moves it)"}
        for url in (output.url for output in self.run.spec.outputs):
            covered = not is_local(url) and url.split("/")[:3] == record.split("/")[:3]
            if not (self._quick and covered) and not url.startswith(f"{record}/"):
                places[url] = "outputs"
        failed: set[str] = set()
        for url, what in reversed(places.items()):
            bucket = url if is_local(url) else url.split("/")[2]
            if self._worth_asking(url) and bucket not in failed:
                failed.add(bucket)
                with self._noting("outputs", f"Cannot store {what} in {url}: "):
                    _try_writing(url, self.run.endpoint)
                    failed.remove(bucket)


def _check_resources(spec: JobSpec) -> Iterator[Finding]:
    """Only warn, since a job file that was written for a cluster should still run here."""
    for key, total in (("cpus", os.cpu_count() or 1), ("memory", psutil.virtual_memory().total)):
        asked = (getattr(spec.resources, key) or 0) * spec.nodes
        if spec.backend == "local" and asked > total:
            message = f"The job asks for {asked:,.0f} of resources.{key} in all, and this machine has {total:,}."
            yield Finding("warning", "resources", message, "If it needs that much, use another back end.")


def _try_writing(url: str, endpoint: str | None) -> None:
    if is_local(url):
        nearest = nearest_existing(Path(url))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise errors.Denied(f"{nearest} is not a folder that you can write to.")
    else:
        probe = f"{url}/.mslaunch-probe"
        operations.write_bytes(probe, b"", endpoint=endpoint)
        with contextlib.suppress(PermissionError):
            operations.remove(probe, endpoint=endpoint)
