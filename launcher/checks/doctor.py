"""Every check of this machine and of what it is set up to reach."""

from collections.abc import Callable, Iterable, Iterator

from mslaunch.launcher.checks import machine
from mslaunch.launcher.checks.endpoint import check_endpoint
from mslaunch.launcher.checks.engines import check_engines
from mslaunch.launcher.checks.findings import Finding
from mslaunch.launcher.jobfile.load import load_job, require_backend
from mslaunch.launcher.records.record import STORE_ERRORS


def examine(job_file: str | None, backend: str | None) -> Iterator[Finding]:
    """The job file only supplies the endpoint, the back end and its options."""
    chosen, options, endpoint = require_backend(backend or "local", "--backend"), {}, None
    if job_file:
        spec = load_job(job_file, {"backend": backend} if backend else {})
        chosen, options, endpoint = spec.backend, spec.backend_options[spec.backend], spec.storage.endpoint
    checks: list[tuple[str, Callable[[], Iterable[Finding]], str]] = [
        ("native", lambda: [machine.native_path()], ""),
        ("namespaces", lambda: [machine.namespaces()], "Set MSLAUNCH_WORK_DIR to a folder that you can write to."),
        ("fuse", lambda: [machine.fuse()], ""),
        ("cache", lambda: [machine.cache()], "Check MSLAUNCH_CACHE_DIR and MSLAUNCH_CACHE_SIZE."),
        ("endpoint", lambda: check_endpoint(endpoint), ""),
        (chosen, lambda: check_engines(chosen, options), ""),
    ]
    for topic, check, fix in checks:
        try:
            yield from check()
        except STORE_ERRORS as error:
            yield Finding("error", topic, str(error), fix)
