"""What a copy returns, and what it raises when only some files arrive."""

from dataclasses import dataclass, field
from typing import NamedTuple

from mslaunch.storage.errors import StorageError


class Copied(NamedTuple):
    """One file of a copy. `key` is relative to the source. `checksum` is like an ETag, and "" in a dry run."""

    key: str
    size: int
    checksum: str
    verified: bool


@dataclass
class CopyReport:
    """The files that a copy `copied` or found `unchanged`, and the keys that it `deleted` from the destination."""

    copied: list[Copied] = field(default_factory=list)
    unchanged: list[Copied] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)


class CopyFailed(StorageError):
    """Some files of a folder were not copied. `failures` has the error of each, and `report` has the other files."""

    report: CopyReport
    failures: dict[str, OSError]
