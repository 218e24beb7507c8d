"""The documents in a sweep's record, and its status."""

from __future__ import annotations

import time
from typing import Optional

from pydantic import Field

from mslaunch.launcher.records.documents import RECORD_VERSION, Document, State, Status


class SweepSubmission(Document):
    version: int = RECORD_VERSION
    id: str
    name: str
    time: float = Field(default_factory=time.time)
    jobs: list[str]
    parallel: Optional[int] = Field(description="How many may run at once; None leaves that to the engine")


class Runner(Document):
    """The process that starts a sweep's jobs or a chained job, as it last reported."""

    token: str
    host: str
    pid: int
    created: float
    ended: bool = False
    time: float = Field(default_factory=time.time)


class SweepStatus(Document):
    """A sweep at one moment, with each job's status in the order of the grid."""

    id: str
    name: str
    state: State
    submitted: float
    record: str
    parallel: Optional[int]
    jobs: list[Status]

    @property
    def done(self) -> bool:
        """True once every job has ended."""
        return self.state not in ("pending", "running")
