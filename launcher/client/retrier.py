"""Sends a job with retries left to its engine again, if a node was lost that the engine cannot restart.

The nodes start all other retries themselves. This runs in the background on the submitting machine, for one job.
"""

import sys
import time

from mslaunch.launcher.client.attempts import Observer, start_attempt
from mslaunch.launcher.records.record import STORE_ERRORS, Record
from mslaunch.launcher.records.retries import RETRIED

_NODES_SECONDS = 150  # Nodes that have not begun the next attempt after this long are taken to hang.
_OUTAGE_SECONDS = 3600


def retry_until_done(record: Record) -> None:
    job = record.submission()
    observer = Observer(job, record)
    began = reachable = time.monotonic()
    while time.monotonic() < reachable + _OUTAGE_SECONDS:
        try:
            status = observer.status()
            reachable = time.monotonic()
            launch, engine = observer.launch, observer.engine
            if status.done or launch is None or not launch.retries_left:
                return
            if status.cause in RETRIED and status.ended and observer.retries_left:
                state = engine.state if engine else "ended" if launch.released else "unknown"
                hangs = state == "running" and time.time() > status.ended + _NODES_SECONDS
                if state in ("ended", "failing") or hangs:
                    observer.cancel_on_engine()
                    if record.latest_attempt().number == status.attempt:
                        start_attempt(job, record.attempt(status.attempt + 1), observer.retries_left - 1)
                    began = time.monotonic()
        except STORE_ERRORS as error:
            print(error, flush=True)
        time.sleep(min(10, 0.2 + (time.monotonic() - began) / 30))


if __name__ == "__main__":
    retry_until_done(Record(sys.argv[1]))
