"""Whether a job's keys are temporary, and will run out on nodes that cannot renew them."""

from __future__ import annotations

import time
from collections.abc import Iterator

from mslaunch.launcher.backends.protocol import Run
from mslaunch.launcher.checks.findings import Finding
from mslaunch.storage.errors import StorageError
from mslaunch.storage.stores import signing


def check_keys(run: Run) -> Iterator[Finding]:
    if not run.needs_keys:
        return
    try:
        if not signing.current_keys().token:
            return
        expiry, renewable = signing.lifetime()
    except StorageError:  # The first request to the store reports it.
        return
    if renewable and not run.copies_keys:
        return
    if run.copies_keys:
        fix = (
            f"The nodes of the {run.spec.backend} back end get a copy, which they cannot renew. "
            "Use keys that outlast the job, or give the nodes a role or a profile of their own."
        )
    else:
        fix = "Use keys that outlast the job, or a profile that renews them, such as one with `credential_process`."
    message = f"The store's keys are temporary, and {_end(expiry)}. After that, the job cannot store its outputs."
    yield Finding("warning", "keys", message, fix)


def _end(expiry: float | None) -> str:
    if expiry is None:
        return "do not say when they run out (AWS_CREDENTIAL_EXPIRATION would)"
    when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(expiry))
    minutes = int((expiry - time.time()) // 60)
    return f"ran out at {when}" if minutes < 0 else f"run out at {when}, in {minutes // 60} h {minutes % 60} min"
