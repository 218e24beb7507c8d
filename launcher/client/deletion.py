"""Deleting finished jobs. An output goes only if it is the very file that the job stored, and no other job has it."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path

from mslaunch import storage
from mslaunch.launcher.base.home import agent_log, forget, remembered, work_folder
from mslaunch.launcher.client.attempts import clear_from_engine
from mslaunch.launcher.client.chain import unfinished_followers
from mslaunch.launcher.client.job import Job
from mslaunch.launcher.client.lookup import get_job_or_sweep, is_sweep, shared_records
from mslaunch.launcher.client.mirror import remove_from_host
from mslaunch.launcher.client.stored_files import sha256_at
from mslaunch.launcher.client.sweep import Sweep, for_existing, statuses_of
from mslaunch.launcher.errors import JobNotFound, LaunchError
from mslaunch.launcher.records.documents import Document, Heartbeat, StoredFile
from mslaunch.launcher.records.record import STORE_ERRORS, Record, SweepRecord, list_names
from mslaunch.launcher.records.replaced import version_at
from mslaunch.storage.base.urls import is_local, overlap, within
from mslaunch.storage.files import metadata


class KeptFile(Document):
    """Something of a deleted job's that stays, and why."""

    url: str
    reason: str


class Deletion(Document):
    """What `delete_job` removed, or in a dry run would: what `mslaunch delete --json` prints."""

    id: str
    dry_run: bool
    records: list[str]
    folders: list[str]
    outputs: list[str]
    kept: list[KeptFile]


def delete_job(job_id: str, records: str | None = None, *, outputs: bool = False, dry_run: bool = False) -> Deletion:
    """Remove a finished job's record and kept folders, or those of a whole sweep. `dry_run` only lists them.

    With `outputs`, the files of its receipt go too, except those that another job has replaced or stored as well.
    Raises LaunchError, and removes nothing, if the job has not ended or an unfinished job needs it or those files.
    """
    found = get_job_or_sweep(job_id, records)
    jobs = found.jobs if isinstance(found, Sweep) else [found]
    _require_ended(found.id, jobs)
    for_existing(_require_not_needed, jobs)
    stored = for_existing(_stored_files, jobs)
    if outputs:
        files, kept = _sort_outputs(stored)
    else:
        files = []
        kept = [KeptFile(url=file.url, reason="--outputs was not given") for own in stored.values() for file in own]
    if not dry_run:  # The record has the only handle on what the engine holds.
        for job, trouble in for_existing(lambda job: clear_from_engine(job._job, job._record), jobs).items():
            if trouble:
                kept.append(KeptFile(url=f"{job._job.spec.backend}:{job.id}", reason=trouble.rstrip(".")))
    folders: list[Path] = []
    for here, elsewhere in for_existing(_kept_folders, jobs).values():
        folders += here
        kept += elsewhere
    sweep = _emptied_sweep(found)
    on_hosts = [folder for job in jobs for folder in remove_from_host(job._record, dry_run)]
    if not dry_run:
        # The records go last, so that a deletion that is cut short can be run again.
        for_existing(lambda pair: _remove_output(*pair), files)
        for folder in folders:
            _remove_folder(folder)
        for_existing(lambda job: job._record.remove(job._job), jobs)
        if sweep:
            sweep.remove()
        for name in [job.id for job in jobs] + ([os.path.basename(sweep.url)] if sweep else []):
            shutil.rmtree(agent_log(name, "any").parent, ignore_errors=True)
            forget(name)
    return Deletion(
        id=found.id,
        dry_run=dry_run,
        records=[job.record_url for job in jobs] + ([sweep.url] if sweep else []),
        folders=[*map(str, folders), *on_hosts],
        outputs=[file.url for _, file in files],
        kept=kept,
    )


def _require_ended(named: str, jobs: list[Job]) -> None:
    for job, status in statuses_of(jobs).items():
        if not re.fullmatch(r"[\w-]+", job.id):  # The id becomes part of the paths that are removed.
            raise LaunchError(
                f"The record at {job.record_url} is damaged: {job.id!r} is not a valid job id. Nothing was deleted."
            )
        if not status.done:
            raise LaunchError(f"Job {job.id} is still {status.state}. Wait for it, or `mslaunch cancel {named}`.")
        if not job._has_ended(status):  # Its agents may still be writing to the record.
            job.wait()


def _require_not_needed(job: Job) -> None:
    for follower in unfinished_followers(job):
        raise LaunchError(
            f"{follower.id} has not ended, and needs what job {job.id} stored. "
            f"Wait for it, or `mslaunch cancel {follower.id}`."
        )


def _stored_files(job: Job) -> list[StoredFile]:
    return list({file.url: file for receipt in job._record.receipts() for file in receipt.files}.values())


def _sort_outputs(stored: dict[Job, list[StoredFile]]) -> tuple[list[tuple[Job, StoredFile]], list[KeptFile]]:
    """Split the stored files into those to remove and those to keep. Files that are gone already are in neither."""
    pairs = [(job, file) for job, own in stored.items() for file in own]
    owners = _other_owners(stored) if pairs else {}
    receipt_times = for_existing(lambda job: job._record.receipt_time(), list(stored))
    verdicts = for_existing(lambda pair: _is_unchanged(*pair, receipt_times[pair[0]]), pairs)
    files, kept = [], []
    for (job, file), is_unchanged in verdicts.items():
        owner = owners.get((_identity(file.url), file.sha256))
        if is_unchanged is None:
            continue
        if owner:
            kept.append(KeptFile(url=file.url, reason=f"job {owner} stored it too"))
        elif is_unchanged:
            files.append((job, file))
        else:
            kept.append(KeptFile(url=file.url, reason="it has been replaced since"))
    return files, kept


def _is_unchanged(job: Job, file: StoredFile, receipt_time: float | None) -> bool | None:
    """Whether the file at this URL is still the one that the job stored. None if there is no file."""
    endpoint = job._record.endpoint
    entry = metadata.file_entry(file.url, endpoint=endpoint)
    if entry is None:
        return None
    # A bucket gives the same content the same version, so only its clock shows that it was stored again.
    if job._record.in_bucket and not is_local(file.url) and receipt_time and entry.modified > receipt_time:
        return False
    if file.version:
        return version_at(file.url, endpoint) == file.version
    return sha256_at(file.url, endpoint) == file.sha256


def _identity(url: str) -> str:
    """The same for every spelling of one place."""
    return os.path.realpath(url) if is_local(url) else re.sub("^obs://", "s3://", url)


def _other_owners(stored: dict[Job, list[StoredFile]]) -> dict[tuple[str, str], str]:
    """Map each place and checksum in other jobs' receipts to such a job. Raises if an unfinished job uses a file."""
    places = {_identity(file.url) for own in stored.values() for file in own}
    folders = {_identity(file.folder) for own in stored.values() for file in own}
    may_be_shared = any(job.id not in file.url for job, own in stored.items() for file in own)
    unreachable = set()

    def examine(record: Record) -> list[StoredFile]:
        if (record.records, record.endpoint) in unreachable:
            return []
        try:
            other = Job(record)
            near = [url for url in map(_identity, other._job.spec.urls) if any(overlap(url, own) for own in folders)]
            status = other.status() if near else None
            files = _stored_files(other) if near else []
        except JobNotFound:
            return []
        except STORE_ERRORS as error:
            unreachable.add((record.records, record.endpoint))
            if may_be_shared:
                raise LaunchError(
                    f"Cannot tell whether the job at {record.url} has the same files, so nothing was deleted: {error}"
                ) from error
            return []
        if status and not status.done and any(within(place, url) for url in near for place in places):
            raise LaunchError(
                f"Job {other.id} is still {status.state}, and reads or writes where these outputs are. "
                "Delete them once it has ended."
            )
        return files

    ours = {job.id for job in stored}
    others = [record for job_id, record in dict(_known_records(next(iter(stored)))).items() if job_id not in ours]
    return {
        (_identity(file.url), file.sha256): os.path.basename(record.url)
        for record, files in for_existing(examine, others).items()
        for file in files
    }


def _known_records(job: Job) -> Iterator[tuple[str, Record]]:
    """The jobs whose records lie beside this one's, those in the shared records, and those submitted from here."""
    for root, endpoint in filter(None, {(job._record.records, job._record.endpoint), shared_records(None)}):
        for job_id in list_names(f"{root}/jobs", endpoint):
            yield job_id, Record.of(root, job_id, endpoint)
    for job_id, (url, endpoint) in remembered().items():
        if not is_sweep(url):
            yield job_id, Record(url, endpoint)


def _kept_folders(job: Job) -> tuple[list[Path], list[KeptFile]]:
    """The working folders that the job's nodes have left here, and those with unsaved files on other machines."""
    own_name = re.compile(rf"{re.escape(job.id)}-\d{{1,7}}-\d+(-\w{{8}})?")  # The attempt, the node and a random part.
    folders = set(work_folder().glob(f"{job.id}-*"))
    elsewhere = []
    for attempt in map(job._record.attempt, range(1, job._record.attempts_made() + 1)):
        outcome = attempt.outcome()
        for node in attempt.heartbeat_versions():
            beat = attempt.heartbeat(node)
            if beat and os.path.isdir(beat.folder):
                folders.add(Path(beat.folder))
            elif beat and _is_out_of_reach(job, beat) and (beat.phase != "done" or (outcome and outcome.unsaved)):
                elsewhere.append(KeptFile(url=f"{beat.host}:{beat.folder}", reason="it is on another machine"))
    return sorted(path for path in folders if own_name.fullmatch(path.name) and not path.is_symlink()), elsewhere


def _is_out_of_reach(job: Job, node: Heartbeat) -> bool:
    """A container's folder ends with it, or is in this machine's work folder. An ssh host is asked for its own."""
    is_cleared = job._job.spec.backend in ("docker", "kubernetes", "modelarts", "ssh")
    return node.host != socket.gethostname() and not is_cleared


def _emptied_sweep(found: Job | Sweep) -> SweepRecord | None:
    """A sweep's own record goes with the last of its jobs."""
    if isinstance(found, Sweep):
        return found._record
    if not found._job.sweep:
        return None
    with contextlib.suppress(JobNotFound):
        if [job.id for job in Sweep(found._sweep_record()).jobs] == [found.id]:
            return found._sweep_record()
    return None


def _remove_output(job: Job, file: StoredFile) -> None:
    with contextlib.suppress(FileNotFoundError):
        storage.remove(file.url, endpoint=job._record.endpoint)
    if is_local(file.url):
        # Folders that this leaves empty go too, up to the output's own, which goes only if it was made for this job.
        for folder in Path(file.url).parents:
            is_inner = Path(file.folder) in folder.parents
            if is_inner or job.id in str(folder):
                with contextlib.suppress(OSError):
                    folder.rmdir()


def _remove_folder(folder: Path) -> None:
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink() and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                path.chmod(0o700)  # A copy of a dataset may have read-only folders.
    shutil.rmtree(folder)
