"""The public names, which `__init__.py` imports on first use. Editors and type checkers read them here."""

from .client.job import Job as Job
from .client.lookup import get_job as get_job
from .client.lookup import list_jobs as list_jobs
from .errors import JobFileError as JobFileError
from .errors import JobNotFound as JobNotFound
from .errors import LaunchError as LaunchError
from .records.documents import Heartbeat as Heartbeat
from .records.documents import LogLine as LogLine
from .records.documents import Status as Status
from .records.documents import StoredFile as StoredFile
from .report.figures import JobReport as JobReport
from .report.figures import Verdict as Verdict
from .submission import dry_run as dry_run
from .submission import submit as submit
