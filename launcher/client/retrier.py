"""Starts a job's next attempt when one fails. It runs in the background on the submitting machine, for one job."""

import sys
import time

from mslaunch.launcher.client.attempts import RETRIED, Observer, start_attempt
from mslaunch.launcher.records.record import STORE_ERRORS, Record

_ENGINE_EXIT_SECONDS = 60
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
            if status.cause in RETRIED and status.ended:
                requeued = engine is not None and engine.state == "pending"
                gone = engine is None or engine.state == "ended" or time.time() > status.ended + _ENGINE_EXIT_SECONDS
                if gone and not requeued:
                    observer.cancel_on_engine()
                    start_attempt(job, record.attempt(status.attempt + 1), launch.retries_left - 1)
                    began = time.monotonic()
        except STORE_ERRORS as error:
            print(error, flush=True)
        time.sleep(min(10, 0.2 + (time.monotonic() - began) / 30))


if __name__ == "__main__":
    retry_until_done(Record(sys.argv[1]))
