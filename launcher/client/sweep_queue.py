"""Handing a sweep's jobs, or a chained job, to a background process, and telling whether that is still there."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import time
from collections.abc import Iterator

import psutil

from mslaunch.launcher.base.home import agent_log, home
from mslaunch.launcher.base.processes import running_process, start_with_endpoint
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.records.record import STORE_ERRORS, Record, SweepRecord
from mslaunch.launcher.records.sweep_documents import Runner
from mslaunch.launcher.spec import JobSpec

ON_THIS_MACHINE = ("local", "docker")
_JOBS_PER_SSH_HOST = 8
_SILENCE_SECONDS = 600  # It allows for clocks that differ.


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_parallel(spec: JobSpec) -> int | None:
    """A scheduler queues jobs itself. Elsewhere a large grid that started all at once would exhaust the machine."""
    if spec.backend in ON_THIS_MACHINE:
        cores_each = max(spec.procs_per_node, spec.resources.cpus or 0) * spec.nodes
        return max(1, int(cores() / cores_each))
    if spec.backend == "ssh":
        hosts = spec.backend_options["ssh"]["hosts"]
        return max(1, _JOBS_PER_SSH_HOST * (len(hosts) if isinstance(hosts, list) else 1) // spec.nodes)
    return None


def describe_runner(token: str, process: psutil.Process, ended: bool = False) -> Runner:
    return Runner(token=token, host=socket.gethostname(), pid=process.pid, created=process.create_time(), ended=ended)


@contextlib.contextmanager
def adding_jobs(record: Record | SweepRecord) -> Iterator[None]:
    """Queue jobs within this block. At its end a new runner starts, which takes over from any earlier one."""
    sweep_id = os.path.basename(record.url)
    earlier = record.runner()
    if earlier and earlier.host != socket.gethostname() and _is_running(earlier) and isinstance(record, SweepRecord):
        raise LaunchError(
            f"{earlier.host} is still starting the jobs of {sweep_id}. Resume there, or once they have all started."
        )
    token = os.urandom(8).hex()
    record.put_runner(describe_runner(token, psutil.Process()))
    record.put_runner_token(token)
    try:
        yield
        record.put_runner_token(token)  # If two processes add jobs at once, the later runner must be the one to stay.
        command = [sys.executable, "-m", "mslaunch.launcher.client.sweep_runner", record.url, token]
        log = agent_log(sweep_id, "runner")
        process = start_with_endpoint(command, log, record.endpoint, {"MSLAUNCH_HOME": str(home())})
    except BaseException:
        with contextlib.suppress(*STORE_ERRORS):
            record.put_runner(describe_runner(token, psutil.Process(), ended=True))
        raise
    record.put_runner(describe_runner(token, process))


def has_runner(record: Record | SweepRecord) -> bool:
    runner = record.runner()
    # The second reading shows whether another process took over while the first was being looked for.
    return runner is not None and (_is_running(runner) or record.runner() != runner)


def _is_running(runner: Runner) -> bool:
    if runner.ended:
        return False
    if runner.host != socket.gethostname():
        return time.time() < runner.time + _SILENCE_SECONDS
    return running_process({"pid": runner.pid, "created": runner.created}) is not None
