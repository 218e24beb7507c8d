"""What the nodes and the submitter agree on about retries: which failures get one, and how a lost attempt is closed."""

from __future__ import annotations

from mslaunch.launcher.records.documents import Outcome, Stop
from mslaunch.launcher.records.record import Attempt

RETRIED = ("script", "lost", "preempted")
_MARK = "retries"


def begin(attempt: Attempt, retries_left: int) -> None:
    """Node 0 opens each attempt of a job with `retries`, and the other nodes then join it."""
    attempt.put_mark(_MARK, 0, str(retries_left))


def left_after(attempt: Attempt) -> int | None:
    """How many retries remain if this attempt fails. None until node 0 has begun it."""
    text = attempt.mark(_MARK, 0)
    return int(text) if text else None


def close(attempt: Attempt, stop: Stop) -> Outcome:
    """Record the attempt as over. An agent of it that is alive after all sees this, stops and uploads no more."""
    receipts = attempt.record.receipts()
    stored = [file for receipt in receipts for file in receipt.files]
    replaced = [file for receipt in receipts for file in receipt.replaced]
    attempt.put_stop(stop)
    outcome = attempt.outcome()
    if outcome is None:
        outcome = Outcome(stop=stop, outputs=stored, replaced=replaced)
        attempt.put_outcome(outcome)
    return outcome
