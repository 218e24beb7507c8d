"""How many CPUs, and how much memory, this process may really use."""

import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

from mslaunch.pipeline.errors import warn_once

CGROUPS = Path("/sys/fs/cgroup")
RANKS_PER_NODE = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")
RANKS_ON_CPUS = "MSLAUNCH_RANKS_ON_CPUS"  # set where a job keeps each rank to a NUMA node
MOST_PROCESSES = 32
FILES_PER_PROCESS = 64  # a worker needs five, and a script has several functions and files of its own


def usable_cpus() -> int:
    """This rank's share of the affinity mask or the cgroup quota, whichever is smaller."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    sharing = _ranks(RANKS_ON_CPUS, *RANKS_PER_NODE) if allowed < machine else _ranks(*RANKS_PER_NODE)
    return max(1, math.ceil(min(allowed / sharing, _quota() / _ranks(*RANKS_PER_NODE))))


def _ranks(*names: str) -> int:
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdigit()), 1) or 1


def most_processes() -> int:
    """How many worker processes one function may be given without asking for them."""
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(usable_cpus(), MOST_PROCESSES, open_files // FILES_PER_PROCESS if open_files > 0 else MOST_PROCESSES)


def spare_memory() -> float:
    """This rank's share of the bytes that neither the machine nor its cgroup has in use. File caches count as free."""
    import psutil

    spare = psutil.virtual_memory().available
    for group, is_v2 in _groups("memory"):
        limit = _words(group / ("memory.max" if is_v2 else "memory.limit_in_bytes"))
        if limit and limit[0].isdigit():
            words = _words(group / "memory.stat")
            counts = dict(zip(words[::2], words[1::2]))
            used = (counts.get(name, 0) for name in (("anon", "shmem") if is_v2 else ("total_rss", "total_shmem")))
            spare = min(spare, int(limit[0]) - sum(map(int, used)))
    return max(0, spare) / _ranks(*RANKS_PER_NODE)


def fit_to_cpus(workers: int) -> int:
    cpus = usable_cpus()
    if workers > cpus:
        warn_once(
            f"num_parallel_workers is reduced to {cpus}, the CPUs that this process may use. The results do not change."
        )
    return min(workers, cpus)


def _quota() -> float:
    """The tightest limit, in CPUs, of this process's cgroup and those above it."""
    quota = math.inf
    for group, is_v2 in _groups("cpu"):
        files = ["cpu.max"] if is_v2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        limit = [word for name in files for word in _words(group / name)]
        if len(limit) == 2 and limit[0].isdigit():
            quota = min(quota, int(limit[0]) / int(limit[1]))
    return quota


def _groups(controller: str) -> Iterator[tuple[Path, bool]]:
    """The folders of this process's cgroup and those above it, and whether each is of version 2."""
    for line in _words(Path("/proc/self/cgroup")):
        if line.count(":") < 2:
            continue
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        if not controllers or controller in controllers.split(","):
            root = CGROUPS / controller if controllers else CGROUPS
            yield from ((root / folder, not controllers) for folder in (own, *own.parents))


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
