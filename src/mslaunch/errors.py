"""The base of every error that mslaunch explains itself."""


class MslaunchError(Exception):
    """Says what failed, where, and what to do next. The command line prints it without a traceback."""


class MissingExtra(MslaunchError, ImportError):
    """An optional package is needed and not installed."""
