"""moxing's exceptions, which storage's errors are turned into. Each stays the built-in kind that it was."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from types import SimpleNamespace

from mslaunch.storage import errors
from mslaunch.storage.transfer.report import CopyFailed

_STATUS = {errors.Denied: 403, errors.NoBucket: 404, errors.Changed: 412}
_BROKE_OFF = re.compile(r"bytes (remaining|missing)|partial file", re.IGNORECASE)  # libcurl's words


class MoxFileNotExistsException(errors.NotFound):
    """There is no such file or folder."""


class MoxFileNameDuplicateException(errors.Refused):
    """One name is both a file and a folder."""


class MoxFileRespException(errors.StorageError):
    """The store refused or failed. `resp` has `status` (None if there was no reply) and `errorMessage`."""

    resp: SimpleNamespace


class MoxFileReadException(errors.StorageError):
    """A body broke off, or came damaged, at every try. `resp` is as for `MoxFileRespException`."""

    resp: SimpleNamespace


class _Denied(MoxFileRespException, errors.Denied):
    pass


class _Unreachable(MoxFileRespException, errors.Unreachable):
    pass


@contextlib.contextmanager
def as_moxing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        translated = None if type(error).__module__ == __name__ else _translate(error)
        if not translated:
            raise
        raise translated from error


def _translate(error: OSError) -> OSError | None:
    cause, text = error.__cause__ if isinstance(error, CopyFailed) else error, str(error)
    if isinstance(cause, FileNotFoundError):
        return MoxFileNotExistsException(text)
    if isinstance(cause, errors.Refused) and "both a file and a folder" in text:
        return MoxFileNameDuplicateException(text)
    told = re.search(r"HTTP (\d{3})", text) if isinstance(cause, errors.StorageError) else None
    status = int(told[1]) if told else next((code for kind, code in _STATUS.items() if isinstance(cause, kind)), None)
    made: MoxFileReadException | MoxFileRespException
    if isinstance(cause, errors.Corrupt) or (isinstance(cause, errors.Unreachable) and _BROKE_OFF.search(text)):
        made, status = MoxFileReadException(text), 200
    elif isinstance(cause, errors.Unreachable):
        made = _Unreachable(text)
    elif status:
        made = (_Denied if isinstance(cause, errors.Denied) else MoxFileRespException)(text)
    else:
        return None
    made.resp = SimpleNamespace(status=status, errorMessage=text)
    return made
