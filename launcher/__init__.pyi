"""The public names, which `__init__.py` imports on first use. Editors and type checkers read them here."""

from .client.comparison import get_metrics as get_metrics
from .client.deletion import Deletion as Deletion
from .client.deletion import delete_job as delete_job
from .client.job import Job as Job
from .client.job_list import list_jobs as list_jobs
from .client.lookup import get_job as get_job
from .client.lookup import get_jobs as get_jobs
from .client.lookup import get_sweep as get_sweep
from .client.sweep import Sweep as Sweep
from .errors import JobFileError as JobFileError
from .errors import JobNotFound as JobNotFound
from .errors import LaunchError as LaunchError
from .metrics.figures import Curve as Curve
from .metrics.figures import JobMetrics as JobMetrics
from .metrics.figures import MetricsTable as MetricsTable
from .records.documents import Heartbeat as Heartbeat
from .records.documents import LogLine as LogLine
from .records.documents import ScriptError as ScriptError
from .records.documents import Status as Status
from .records.documents import StoredFile as StoredFile
from .records.sweep_documents import SweepStatus as SweepStatus
from .report.figures import JobReport as JobReport
from .report.figures import Verdict as Verdict
from .submission import dry_run as dry_run
from .submission import submit as submit
from .submission import submit_sweep as submit_sweep
