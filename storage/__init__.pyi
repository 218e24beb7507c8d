"""The public names, which `__init__.py` imports on first use. Editors and type checkers read them here."""

from .barriers.protocol import barrier as barrier
from .files.operations import exists as exists
from .files.operations import ls as ls
from .files.operations import open as open
from .files.operations import remove as remove
from .mounts.mount import mount as mount
from .transfer.api import copy as copy
