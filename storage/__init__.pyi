"""The public names, which `__init__.py` imports on first use. Editors and type checkers read them here."""

from . import mox as mox
from .barriers.protocol import BarrierTimeout as BarrierTimeout
from .barriers.protocol import barrier as barrier
from .base.settings import anonymous as anonymous
from .errors import Changed as Changed
from .errors import Corrupt as Corrupt
from .errors import StorageError as StorageError
from .files.metadata import exists as exists
from .files.operations import ls as ls
from .files.operations import open as open
from .files.operations import remove as remove
from .mounts.mount import Mount as Mount
from .mounts.mount import mount as mount
from .snapshots.local_versions import Differences as Differences
from .stores.protocol import Entry as Entry
from .transfer.api import copy as copy
from .transfer.report import Copied as Copied
from .transfer.report import CopyFailed as CopyFailed
from .transfer.report import CopyReport as CopyReport
