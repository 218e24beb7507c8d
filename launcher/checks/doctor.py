"""Every check of this machine and of what it is set up to reach."""

from __future__ import annotations

import os
import shutil
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mslaunch.launcher.checks.disk import LOW_DISK_BYTES
from mslaunch.launcher.checks.endpoint import check_endpoint
from mslaunch.launcher.checks.engines import check_engines
from mslaunch.launcher.checks.findings import Finding
from mslaunch.launcher.checks.node import fuse_obstacle, trial_workspace
from mslaunch.launcher.jobfile.load import load_job, require_backend
from mslaunch.launcher.records.record import STORE_ERRORS
from mslaunch.launcher.spec import JobSpec
from mslaunch.pipeline.native import extension
from mslaunch.storage.base.settings import format_size
from mslaunch.storage.cache import directory as caches

_UBUNTU_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def examine(job_file: str | None, backend: str | None) -> Iterator[Finding]:
    """Run every check of `mslaunch doctor`. The job file only supplies the endpoint, the back end and its options."""
    chosen, options, endpoint = require_backend(backend or "local", "--backend"), {}, None
    if job_file:
        spec = load_job(job_file, {"backend": backend} if backend else {})
        chosen, options, endpoint = spec.backend, spec.backend_options[spec.backend], spec.storage.endpoint
    may_be_aws = not job_file or any(url.startswith("s3://") for url in (*spec.urls, spec.storage.records or ""))
    checks: list[tuple[str, Callable[[], Iterable[Finding]], str]] = [
        ("native", lambda: [_native_path()], ""),
        ("namespaces", lambda: [_namespaces()], "Set MSLAUNCH_WORK_DIR to a folder that you can write to."),
        ("fuse", lambda: [_fuse()], ""),
        ("cache", lambda: [_cache()], "Check MSLAUNCH_CACHE_DIR and MSLAUNCH_CACHE_SIZE."),
        ("endpoint", lambda: check_endpoint(endpoint, may_be_aws), ""),
        (chosen, lambda: check_engines(chosen, options), ""),
    ]
    for topic, check, fix in checks:
        try:
            yield from check()
        except STORE_ERRORS as error:
            yield Finding("error", topic, str(error), fix)


def _native_path() -> Finding:
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        extension.load.cache_clear()  # it tells why only at its first call
        try:
            options = extension.options()
        except ValueError as error:
            return Finding("error", "native", f"{error}.", f"Unset {extension.SETTING}.")
    if said and options is None:
        message, separator, fix = str(said[-1].message).partition("Install ")
        return Finding("warning", "native", message.strip(), separator + fix)
    choice = os.environ.get(extension.SETTING, "").strip().lower()
    if choice not in ("", "on"):
        message = f"{extension.SETTING}={choice} limits or turns off the native image code, so images load more slowly."
        return Finding("warning", "native", message, f"Unset {extension.SETTING}.")
    return Finding("ok", "native", "The native image code loads.")


def _namespaces() -> Finding:
    with trial_workspace(JobSpec(name="trial", command="true"), "private") as workspace:
        obstacle = workspace.why_no_view
    if not obstacle:
        return Finding("ok", "namespaces", "A job gets its own /cache and /tmp.")
    message = f"A local job cannot have its own /cache: {obstacle}."
    fix = "Have the script read $MSLAUNCH_DATASET and $MSLAUNCH_OUTPUT, or use `--backend docker`."
    if workspace.may_borrow:
        message += " Jobs whose code names /cache will use the real one, one at a time."
        fix = f"To run several at once: {fix[0].lower()}{fix[1:]}"
    elif workspace.remedy:
        fix = f"Run `{workspace.remedy}` once, and jobs will use the real /cache, one at a time."
    if _UBUNTU_SWITCH.exists() and _UBUNTU_SWITCH.read_text().strip() == "1":
        fix += " Or allow namespaces: `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`."
    elif sys.platform == "linux":
        fix += " Or allow namespaces: `sudo sysctl user.max_user_namespaces=15000`, unless this is a container."
    return Finding("warning", "namespaces", message, fix)


def _fuse() -> Finding:
    obstacle = fuse_obstacle()
    if not obstacle:
        return Finding("ok", "fuse", "A trial mount worked, so a job can start before its data has arrived.")
    fix = "Install fuse3 and let this user open /dev/fuse. A container needs `--device /dev/fuse --cap-add SYS_ADMIN`."
    message = f"Datasets in a bucket will be copied before a job starts: {obstacle}."
    return Finding("warning", "fuse", message, fix if sys.platform == "linux" else "Only Linux can mount them.")


def _cache() -> Finding:
    found = caches.current()
    free = shutil.disk_usage(found.folder).free
    message = f"{found.folder} may hold {format_size(found.limit)}. Its disk has {format_size(free)} free."
    if free < LOW_DISK_BYTES:
        return Finding("warning", "cache", message, "Make room, or move it with MSLAUNCH_CACHE_DIR.")
    return Finding("ok", "cache", message)
