"""What the launcher explains itself."""

from mslaunch.errors import MslaunchError


class JobFileError(MslaunchError, ValueError):
    """The job's description is wrong. Nothing was started."""


class LaunchError(MslaunchError, RuntimeError):
    """A job cannot be started, or cannot go on."""


class JobNotFound(MslaunchError, LookupError):
    """No record, or more than one, has this id."""
