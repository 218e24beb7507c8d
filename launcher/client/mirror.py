"""An ssh job without a bucket has its record twice: here, and on its host, whose agent sees only its own disk.

Each look at the job brings the two up to date with each other. An attempt's outcome is copied last, after its logs
and outputs, so a job that counts as finished here has all its results here.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import logging
import os
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, TypeVar

from filelock import FileLock
from pydantic import BaseModel

from mslaunch.launcher.backends.protocol import Run
from mslaunch.launcher.backends.shipped import ssh_host
from mslaunch.launcher.backends.ssh import SshBackend, SshOptions
from mslaunch.launcher.backends.ssh_connection import Connection
from mslaunch.launcher.base.code_archive import file_sha256
from mslaunch.launcher.client.host_datasets import send_dataset
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.records.documents import Outcome, Receipt, StoredFile, Submission
from mslaunch.launcher.records.record import Record
from mslaunch.launcher.records.replaced import FOLDER, version_at
from mslaunch.launcher.spec import Input, JobSpec
from mslaunch.storage.base.urls import is_local, within

_Input = TypeVar("_Input", bound=Input)
_LOCK_SECONDS = 6 * 3600  # Another process may be bringing back large outputs.
_NOT_COPIED = ("job.json", "snapshots/", "outputs/")
_sending = threading.Lock()  # The jobs of a sweep would otherwise all send the same dataset.


class _Fetched(BaseModel):
    """An output file that has come back."""

    stamp_there: str
    version: str
    sha256: str


class _State(BaseModel):
    host: str = ""
    spec: dict[str, Any] = {}  # with the host's paths
    here: dict[str, str] = {}  # the stamps of the record's files when they were last copied
    there: dict[str, str] = {}
    outputs: dict[str, _Fetched] = {}  # by their paths here


class Mirror:
    def __init__(self, job: Submission, record: Record) -> None:
        self._job, self._record, self._folder = job, record, Path(record.url)
        self._backend = _backend(job)
        self._there = f"records/jobs/{job.id}"
        self._state = _State()

    @contextlib.contextmanager
    def sent(self, run: Run) -> Iterator[Run]:
        """Put the job on its host, and yield the attempt as the host sees it. Start it within the block."""
        with contextlib.ExitStack() as placed:
            with self._locked():
                if not self._state.host:
                    (host,) = placed.enter_context(self._backend.placing(1))
                    with _sending:
                        self._send_job(self._backend.connect(host))
                elif self._host.call("missing", [f"{self._there}/job.json"]):
                    raise LaunchError(f"{self._state.host} no longer has the job's folder. Submit the job again.")
                self._push()
            spec = JobSpec.model_validate(self._state.spec)
            yield replace(run, spec=spec, record_url=f"{self._host.about['folder']}/{self._there}")

    def sync(self, has_ended: bool) -> None:
        """`has_ended` tells that no agent runs, so that what one left without an outcome comes back too."""
        with self._locked():
            self._push()
            changed = self._changed_there()
            outcomes = [name for name in changed if name.endswith("/outcome.json")]
            if outcomes:  # The listing may have passed by a file that was written just before the outcome.
                changed = self._changed_there()
            if not (outcomes or has_ended):
                self._pull([name for name in changed if not _lists_outputs(name)])
                return
            self._fetch_outputs()
            self._pull([name for name in changed if not name.endswith("/outcome.json")] + outcomes)
            outcome = self._record.latest_attempt().outcome()
            if outcome and outcome.stop is None:  # Any other job may be resumed, and then needs them there.
                self._remove_outputs_there(outcome)

    def _remove_outputs_there(self, outcome: Outcome) -> None:
        there = f"outputs/{self._job.id}"
        differing = [file.url for file in outcome.outputs if is_local(file.url) and not file.version]
        if differing:
            logging.getLogger("mslaunch.launcher").warning(
                f"Warning: {differing[0]} did not come back as the job stored it. "
                f"See {self._state.host}:{self._host.about['folder']}/{there}, which is kept."
            )
        else:
            self._host.call("remove", [there])

    @property
    def _host(self) -> Connection:
        return self._backend.connect(self._state.host)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        file = self._folder / ".mirror.json"
        with FileLock(self._folder / ".mirror.lock", timeout=_LOCK_SECONDS):
            self._state = _State.model_validate_json(file.read_bytes()) if file.exists() else _State()
            before = self._state.model_copy(deep=True)
            try:
                yield
            finally:
                if self._state != before:
                    _write(file, self._state.model_dump_json().encode())

    def _send_job(self, host: Connection) -> None:
        spec, folder = self._job.spec, host.about["folder"]

        def sent(item: _Input) -> _Input:
            """A path that this machine does not have is taken to be one of the host's."""
            is_here = is_local(item.url) and os.path.exists(item.url)
            return item.model_copy(update={"url": send_dataset(host, item.url)}) if is_here else item

        outputs = list(spec.outputs)
        for index, url in self._local_outputs().items():
            os.makedirs(url, exist_ok=True)  # A folder that cannot be made should not wait until the training is over.
            outputs[index] = outputs[index].model_copy(update={"url": f"{folder}/outputs/{self._job.id}/{index}"})
        options = {"ssh": {**spec.backend_options["ssh"], "hosts": [host.host]}}
        inputs = {"datasets": list(map(sent, spec.datasets)), "models": list(map(sent, spec.models))}
        spec = spec.model_copy(update={**inputs, "outputs": outputs, "backend_options": options})
        code = {f"records/code/{self._job.code_digest}.tar.gz": Path(self._record.code_url(self._job.code_digest))}
        files: dict[str, Path | bytes] = {path: code[path] for path in host.call("missing", list(code))}
        for index, item in enumerate(spec.inputs):
            if not is_local(item.url):
                files[f"{self._there}/snapshots/{index}"] = Path(self._record.snapshot_url(index))
        files[f"{self._there}/job.json"] = self._job.model_copy(update={"spec": spec}).model_dump_json().encode()
        host.upload(files)
        self._state.host, self._state.spec = host.host, spec.model_dump(mode="json")

    def _local_outputs(self) -> dict[int, str]:
        return {index: output.url for index, output in enumerate(self._job.spec.outputs) if is_local(output.url)}

    def _push(self) -> None:
        changed = _changed(ssh_host.stamps(str(self._folder)), self._state.here)
        self._host.upload({f"{self._there}/{name}": (self._folder / name).read_bytes() for name in changed})
        self._state.here |= changed

    def _changed_there(self) -> dict[str, str]:
        return _changed(self._host.call("stamps", self._there), self._state.there)

    def _pull(self, names: list[str]) -> None:
        def store(path: str, described: dict[str, Any], stream: IO[bytes]) -> None:
            name = path.removeprefix(f"{self._there}/")
            buffer = io.BytesIO()
            ssh_host.copy_exactly(stream, buffer, described["size"])
            data = buffer.getvalue()
            # What was written here since the last push, such as a cancellation, goes up with the next.
            if self._stamp_here(name) == self._state.here.get(name):
                _write(self._folder / name, self._with_local_urls(name, data) if _lists_outputs(name) else data)
                self._state.here[name] = self._stamp_here(name) or ""
            self._state.there[name] = described["stamp"]

        self._host.download([f"{self._there}/{name}" for name in names], store)

    def _stamp_here(self, name: str) -> str | None:
        path = self._folder / name
        return ssh_host.stamp(path.stat()) if path.exists() else None

    def _with_local_urls(self, name: str, data: bytes) -> bytes:
        def moved(files: list[StoredFile]) -> list[StoredFile]:
            return [self._as_fetched(file) for file in files]

        if name.startswith("receipts/"):
            receipt = Receipt.model_validate_json(data)
            update = {"files": moved(receipt.files), "replaced": moved(receipt.replaced)}
            return receipt.model_copy(update=update).model_dump_json().encode()
        outcome = Outcome.model_validate_json(data)
        update = {"outputs": moved(outcome.outputs), "replaced": moved(outcome.replaced)}
        return outcome.model_copy(update=update).model_dump_json().encode()

    def _as_fetched(self, file: StoredFile) -> StoredFile:
        for index, url in self._local_outputs().items():
            there = self._state.spec["outputs"][index]["url"]
            if within(file.url, there):
                path = url + file.url.removeprefix(there)
                fetched = self._state.outputs.get(path)
                version = fetched.version if fetched and fetched.sha256 == file.sha256 else None
                return file.model_copy(update={"url": path, "version": version})
        return file

    def _fetch_outputs(self) -> None:
        """All that is in the host's folders, since a script may also write to an output's URL itself."""
        places: dict[str, tuple[Path, str]] = {}
        for index, url in self._local_outputs().items():
            there = f"outputs/{self._job.id}/{index}"
            for name, stamp in self._host.call("stamps", there).items():
                if not within(os.path.normpath(f"{url}/{name}"), url):
                    raise LaunchError(f"{self._state.host} lists an output {name!r}, which lies outside {url}.")
                fetched = self._state.outputs.get(f"{url}/{name}")
                if not fetched or fetched.stamp_there != stamp:
                    places[f"{there}/{name}"] = Path(url), name
        self._host.download(list(places), lambda path, described, stream: self._fetch(*places[path], described, stream))

    def _fetch(self, folder: Path, name: str, described: dict[str, Any], stream: IO[bytes]) -> None:
        path, digest = folder / name, hashlib.sha256()
        with ssh_host.replacing(str(path), described["mode"]) as file:
            left = described["size"]
            while left:
                block = stream.read(min(left, ssh_host.BLOCK_BYTES))
                digest.update(block)
                left -= file.write(block)
            file.flush()
            os.fsync(file.fileno())  # The host's copy is removed soon.
            earlier = self._state.outputs.get(str(path))
            if path.is_file() and not (earlier and earlier.version == version_at(str(path))):
                theirs = file_sha256(path)  # Another job's file is kept where its receipt's readers look for it.
                if theirs != digest.hexdigest():
                    kept = folder / FOLDER / theirs[:16] / name
                    kept.parent.mkdir(parents=True, exist_ok=True)
                    path.replace(kept)
        version = version_at(str(path)) or ""
        self._state.outputs[str(path)] = _Fetched(
            stamp_there=described["stamp"], version=version, sha256=digest.hexdigest()
        )


def remove_from_host(record: Record, dry_run: bool = False) -> list[str]:
    """Remove what its hosts keep of an ssh job, with or without a bucket, and return that as HOST:PATH."""
    job = record.submission()
    if job.spec.backend != "ssh":
        return []
    launches = (record.attempt(number).launch() for number in range(1, record.latest_attempt().number + 1))
    hosts = {node["host"] for launch in launches if launch for node in launch.handle or []}
    return _backend(job).remove_kept(job.id, sorted(hosts), dry_run)


def _backend(job: Submission) -> SshBackend:
    return SshBackend(SshOptions.model_validate(job.spec.backend_options["ssh"]))


def _changed(stamps: dict[str, str], known: dict[str, str]) -> dict[str, str]:
    """Hidden files are drafts, or this module's own. A name with `..` in it counts as hidden too."""

    def is_copied(name: str) -> bool:
        return not name.startswith((*_NOT_COPIED, "/")) and "/." not in f"/{name}"

    return {name: stamp for name, stamp in stamps.items() if stamp != known.get(name) and is_copied(name)}


def _lists_outputs(name: str) -> bool:
    return name.startswith("receipts/") or name.endswith("/outcome.json")


def _write(path: Path, data: bytes) -> None:
    with ssh_host.replacing(str(path), 0o644) as file:
        file.write(data)
