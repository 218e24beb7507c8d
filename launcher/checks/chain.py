"""A job's `job://` inputs: the jobs that they name and, of those that have succeeded, the files."""

from __future__ import annotations

from dataclasses import dataclass, field

from mslaunch.launcher.checks.findings import Finding
from mslaunch.launcher.client import chain
from mslaunch.launcher.records.documents import Source
from mslaunch.launcher.records.record import STORE_ERRORS
from mslaunch.launcher.spec import JobSpec, is_job_url
from mslaunch.storage.mounts.archives import is_archive
from mslaunch.storage.snapshots.snapshot import Snapshot


@dataclass
class CheckedChain:
    spec: JobSpec  # with whole ids, and the endpoint of the jobs that it names
    sources: dict[int, Source] = field(default_factory=dict)
    contents: dict[str, Snapshot] = field(default_factory=dict)  # what the script will find at each path, if known
    outputs: list[str] = field(default_factory=list)  # the URLs of those jobs' outputs, which are no code
    findings: list[Finding] = field(default_factory=list)


def check_chain(spec: JobSpec, quick: bool) -> CheckedChain:
    checked = CheckedChain(spec)
    for index, item in enumerate(spec.inputs):
        if not is_job_url(item.url):
            continue
        try:
            source = checked.sources[index] = chain.find_source(checked.spec, item.url)
            checked.spec = chain.with_server_of(checked.spec, source).with_input_urls({index: source.url})
            checked.outputs += [output.url for output in chain.job_of(source)._job.spec.outputs]
            selection = chain.preview(source)
        except STORE_ERRORS as error:
            checked.findings.append(Finding("error", "datasets", f"Cannot use {item.label!r}: {error}"))
            continue
        if selection is None and not quick:
            message = f"Job {source.job} has not ended, so what {item.url} holds cannot be checked yet."
            checked.findings.append(Finding("warning", "datasets", message, "This job will wait for it."))
        elif selection and not (selection.is_file and is_archive(item.url)):
            rows = ((name, file.size, file.sha256) for name, file in selection.files.items())
            checked.contents[item.path] = Snapshot.of(item.url, rows)
    return checked
