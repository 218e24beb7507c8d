"""What storage raises. Each is an `OSError`, and of the built-in kind that a caller of `open` already catches."""

from mslaunch.errors import MslaunchError


class StorageError(MslaunchError, OSError):
    """A store, or a request to it, is at fault."""


class NotFound(StorageError, FileNotFoundError):
    """The store answered that there is no such file or folder. An outage is never this."""


class IsFolder(StorageError, IsADirectoryError):
    """A file was expected."""


class BadSetting(StorageError):
    """A URL or an environment variable cannot be understood."""


class NoEndpoint(BadSetting):
    """A bucket was named, but no server."""


class BadRequest(StorageError):
    """The store did not understand the request, or lacks a feature that it uses."""


class NoBucket(StorageError):
    """Not a `NotFound`, so that a misspelt bucket is never taken for an empty one."""


class Denied(StorageError, PermissionError):
    """The store refused the request."""


class BadKeys(Denied):
    """The store does not know the keys at all."""


class NoKeys(BadKeys):
    """No keys were found."""


class Unreachable(StorageError, ConnectionError):
    """The store never answered, or kept failing for longer than our patience."""


class Changed(StorageError):
    """A file is no longer the version that was listed or opened."""


class Corrupt(StorageError):
    """Bytes do not match their checksum, however often they are moved."""


class WontFit(StorageError):
    """A dataset is larger than the room in the cache."""


class Refused(StorageError):
    """Going on could destroy data, or write outside the destination."""


class Transient(StorageError):
    """One request failed in a way that another try may mend. Only `retry.retried` sees this."""
