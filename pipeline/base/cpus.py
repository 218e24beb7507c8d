"""How many CPUs this process may really use."""

import math
import os
from pathlib import Path

from mslaunch.pipeline.errors import warn_once

CGROUPS = Path("/sys/fs/cgroup")
RANKS_PER_NODE = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")


def usable_cpus() -> int:
    """This rank's share of the affinity mask or the cgroup quota, whichever is smaller."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    ranks = next((int(os.environ[name]) for name in RANKS_PER_NODE if os.environ.get(name, "").isdigit()), 1) or 1
    return max(1, math.ceil(min(allowed, _quota()) / ranks))


def fit_to_cpus(workers: int) -> int:
    cpus = usable_cpus()
    if workers > cpus:
        warn_once(f"num_parallel_workers is reduced to {cpus}, the CPUs that this process may use; results are equal.")
    return min(workers, cpus)


def _quota() -> float:
    """The tightest limit, in CPUs, of this process's cgroup and those above it."""
    quota = math.inf
    for line in _words(Path("/proc/self/cgroup")):
        if line.count(":") < 2:
            continue
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for folder in (own, *own.parents):
            if not controllers:  # cgroup v2
                limit = _words(CGROUPS / folder / "cpu.max")
            elif "cpu" in controllers.split(","):
                group = CGROUPS / "cpu" / folder
                limit = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
            else:
                break
            if len(limit) == 2 and limit[0].isdigit():
                quota = min(quota, int(limit[0]) / int(limit[1]))
    return quota


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
