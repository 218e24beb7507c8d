"""Several jobs' metrics side by side."""

from __future__ import annotations

from mslaunch.launcher.client.lookup import get_jobs
from mslaunch.launcher.metrics.figures import MetricsTable
from mslaunch.launcher.metrics.settings import compared


def get_metrics(*ids: str, records: str | None = None) -> MetricsTable:
    """Read the metrics of jobs and sweeps from their logs, and find the settings that differ: `mslaunch metrics`."""
    return compared([job.metrics() for job in get_jobs(ids, records)])
