"""Runs on an ssh host in place of a chained job's agent, with the same arguments, and then becomes that agent.

Waiting there costs nothing, unlike on a scheduler's node, and lets the submitting machine be switched off. Node 0
follows the jobs that are needed, as a client would, and the other nodes wait for its mark.
"""

from __future__ import annotations

import argparse
import os
import sys
import threading
import time

from mslaunch.launcher.backends.protocol import AGENT_MODULE
from mslaunch.launcher.base.processes import EXIT_MARKER, on_stop_signals
from mslaunch.launcher.client.chain import Chain
from mslaunch.launcher.records import retries
from mslaunch.launcher.records.documents import CANCELLED, Stop
from mslaunch.launcher.records.record import STORE_ERRORS, Attempt, Record
from mslaunch.storage.errors import Unreachable

_READY = "inputs"
_OUTAGE_SECONDS = 3600


def wait_for_inputs(attempt: Attempt, node: int, signalled: threading.Event) -> Stop | None:
    """Returns None once the job's record has plain URLs for its inputs, or else why the attempt ends."""
    record = attempt.record
    job = record.submission()
    chain = Chain(job, record)
    began = reachable = time.monotonic()
    # Node 0 ends the wait at `wait_timeout`. This deadline is for the others, in case node 0 is lost.
    while time.monotonic() < began + job.spec.wait_timeout + job.spec.start_timeout:
        try:
            stop = attempt.stop() or (CANCELLED if record.is_cancelled() else None)
            if stop or signalled.is_set():
                return stop or Stop(cause="preempted", reason=f"Node {node} was told to stop by a signal.")
            if node == 0 and chain.is_ready():
                record.put_submission(job.model_copy(update={"spec": job.spec.with_input_urls(record.input_urls())}))
                attempt.put_mark(_READY, 0)
            if attempt.mark(_READY, 0) is not None:
                return None
            reachable = time.monotonic()
        except STORE_ERRORS as error:
            if not isinstance(error, Unreachable) or time.monotonic() > reachable + _OUTAGE_SECONDS:
                return Stop(cause="setup", reason=str(error))
        signalled.wait(min(5, 0.3 + (time.monotonic() - began) / 30))
    return Stop(cause="lost", reason="Node 0 went silent while the job waited for its inputs.", lost_node=0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("record")
    parser.add_argument("--attempt", type=int, required=True)
    parser.add_argument("--node", type=int, required=True)
    options, _ = parser.parse_known_args()
    attempt, signalled = Record(options.record).attempt(options.attempt), threading.Event()
    on_stop_signals(signalled.set)
    stop = wait_for_inputs(attempt, options.node, signalled)
    if stop is None:
        os.execv(sys.executable, [sys.executable, "-m", AGENT_MODULE, *sys.argv[1:]])
    if attempt.record.exists():
        retries.close(attempt, stop)
    print(EXIT_MARKER, stop.reason, flush=True)
    return 1


if __name__ == "__main__":
    sys.exit(main())
