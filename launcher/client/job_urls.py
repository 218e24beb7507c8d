"""`ls` and `cp` for `job://` URLs."""

from __future__ import annotations

import logging
import os
import tempfile
from pathlib import Path

from mslaunch import storage
from mslaunch.launcher.base.code_archive import file_sha256
from mslaunch.launcher.base.processes import resolve_endpoint
from mslaunch.launcher.client.lookup import get_job
from mslaunch.launcher.client.stored_files import Located, Selection, for_each_file
from mslaunch.launcher.spec import is_job_url, split_job_url
from mslaunch.storage.base.urls import Location, is_local, join, normalise
from mslaunch.storage.errors import BadSetting, Refused
from mslaunch.storage.files import metadata
from mslaunch.storage.status.progress import progress_bar
from mslaunch.storage.stores.protocol import Entry
from mslaunch.storage.transfer.report import Copied, CopyReport

log = logging.getLogger("mslaunch.launcher")


def list_stored(url: str, recursive: bool = False, *, records: str | None = None) -> list[Entry]:
    """List what a job stored, as `storage.ls` lists a folder: `list_stored("job://train-3fa9c1d2/ckpt")`.

    Only the files of its receipt are listed. One that has changed or gone since raises OSError.
    """
    selection = _select(url, records)
    folders = set() if recursive else {name.partition("/")[0] + "/" for name in selection.files if "/" in name}
    selection.files = {name: file for name, file in selection.files.items() if recursive or "/" not in name}
    files = [found.entry._replace(key=name) for name, found in selection.locate(read_disk=False).items()]
    return sorted([*files, *map(Entry, folders)])


def copy_stored(
    url: str, destination: Location, *, dry_run: bool = False, progress: bool | None = None, records: str | None = None
) -> CopyReport:
    """Copy what a job stored, as `storage.copy` does: `copy_stored("job://train-3fa9c1d2/best.ckpt", ".")`.

    Every file is checked against the receipt first. If one has changed or gone, this raises OSError and copies none.
    """
    if is_job_url(os.fspath(destination)):
        raise Refused(f"Only the job itself stores files in {os.fspath(destination)}. Copy to a folder or a bucket.")
    selection, target = _select(url, records), normalise(destination)
    with metadata.unless_denied():
        if not selection.is_file and metadata.file_entry(target):
            raise Refused(f"{target} is a file, so the folder {url} cannot be copied into it.")
    into_folder = not selection.is_file or os.fspath(destination).endswith("/")
    with metadata.unless_denied():
        into_folder = into_folder or metadata.is_folder(target)
    located = selection.locate(read_disk=True)
    with progress_bar(url, 0 if dry_run else sum(file.size for file in selection.files.values()), progress) as advance:

        def copy(name: str, found: Located) -> bool:
            is_new = copy_checked(selection, found, join(target, name) if into_folder else target, None, dry_run)
            advance(0 if dry_run else found.file.size)
            return is_new

        copied = for_each_file(copy, located)
    report = CopyReport()
    for name, file in selection.files.items():
        (report.copied if copied[name] else report.unchanged).append(Copied(name, file.size, file.sha256, True))
    return report


def copy_checked(
    selection: Selection, found: Located, target: str, endpoint: str | None, dry_run: bool = False
) -> bool:
    """Copy one file to a path, or to a URL at `endpoint`. Returns False if the same content is there already."""
    if is_local(target):
        return _download(selection, found, Path(os.path.realpath(target)), dry_run)
    is_same_server = resolve_endpoint(selection.endpoint, [found.url]) == resolve_endpoint(endpoint, [target])
    if not (is_local(found.url) or is_same_server):
        with tempfile.TemporaryDirectory() as folder:
            spare = Path(folder, "file")
            _download(selection, found, spare, dry_run)
            return dry_run or bool(storage.copy(spare, target, progress=False, endpoint=endpoint).copied)
    report = storage.copy(found.url, target, dry_run=dry_run, progress=False, endpoint=endpoint)
    if not selection.is_unchanged(found):
        if report.copied and not dry_run:
            storage.remove(target, endpoint=endpoint)
        raise selection.changed(found.file)
    return bool(report.copied)


def _download(selection: Selection, found: Located, target: Path, dry_run: bool) -> bool:
    """The file takes its name only once its checksum is the receipt's."""
    file = found.file
    if target.is_file() and target.stat().st_size == file.size and file_sha256(target) == file.sha256:
        return False
    if not dry_run:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".mslaunch-", dir=target.parent) as folder:
            draft = Path(folder, target.name)
            storage.copy(found.url, draft, progress=False, endpoint=selection.endpoint)
            if file_sha256(draft) != file.sha256:
                raise selection.changed(file)
            draft.replace(target)
    return True


def _select(url: str, records: str | None) -> Selection:
    try:
        job_id, path = split_job_url(url)
    except ValueError as error:
        raise BadSetting(f"{url}: {error}.") from None
    job = get_job(job_id, records)
    status = job.status()  # This also fetches the outputs of an ssh job that has just ended.
    if status.state != "succeeded":
        log.warning(f"Warning: job {job.id} has not succeeded (it is {status.state}), so it may lack some files.")
    return Selection(job._job, job._record, path)
