"""Decides whether a download is verified, corrupt, or only impossible to verify."""

from __future__ import annotations

import enum
from typing import NamedTuple


class DownloadVerdict(enum.Enum):
    VERIFIED = enum.auto()
    UNVERIFIED = enum.auto()
    CORRUPT = enum.auto()
    READ_AGAIN = enum.auto()  # and judge again
    CHECK_OTHER_OBJECTS = enum.auto()  # to learn `etags_are_md5s`, and judge again


class DownloadFacts(NamedTuple):
    matches: bool  # The bytes hash to the ETag, or to the checksum that mslaunch stored with the object.
    comparable: bool  # The object seems to have a checksum, and the sizes of its parts are known.
    protected: bool  # Every byte came in this run, over a connection that detects damage.
    read_twice: bool  # Every chunk has arrived the same twice.
    etags_are_md5s: bool | None  # The expected checksum is known to be a real one. None if nobody has looked.


def judge(evidence: DownloadFacts) -> DownloadVerdict:
    """A mismatch has three possible causes: damage on the way, damage in the store, or an ETag that is no MD5.

    Reading twice rules out the first. The object is called corrupt only once the third is ruled out too.

        matches  comparable  protected  read_twice  etags_are_md5s  verdict
        yes      -           -          -           -               VERIFIED
        no       no          yes        -           -               UNVERIFIED
        no       no          no         no          -               READ_AGAIN
        no       no          no         yes         -               UNVERIFIED
        no       yes         -          no          -               READ_AGAIN
        no       yes         -          yes         unknown         CHECK_OTHER_OBJECTS
        no       yes         -          yes         yes             CORRUPT
        no       yes         -          yes         no              UNVERIFIED
    """
    if evidence.matches:
        return DownloadVerdict.VERIFIED
    if not evidence.comparable:
        return DownloadVerdict.UNVERIFIED if evidence.protected or evidence.read_twice else DownloadVerdict.READ_AGAIN
    if not evidence.read_twice:
        return DownloadVerdict.READ_AGAIN
    if evidence.etags_are_md5s is None:
        return DownloadVerdict.CHECK_OTHER_OBJECTS
    return DownloadVerdict.CORRUPT if evidence.etags_are_md5s else DownloadVerdict.UNVERIFIED
