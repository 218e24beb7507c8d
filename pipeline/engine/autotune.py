"""How many workers a plan gets, and autotune's corrections."""

from __future__ import annotations

from dataclasses import replace

from mslaunch.pipeline.base.cpus import usable_cpus
from mslaunch.pipeline.base.settings import settings
from mslaunch.pipeline.engine.nodes.map import Calling, Map
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.engine.timings import Timings
from mslaunch.pipeline.engine.user_functions import Workers

MOST_THREADS = 64  # more would only hold more finished rows in memory


def pool_size(plan: Node) -> int:
    """How many threads run built-in transforms: one for each CPU, unless every built-in map names its own number."""
    cpus = min(usable_cpus(), MOST_THREADS)
    if settings.debug_mode:
        return 1
    maps = [node for node in plan.walk() if isinstance(node, Map) and node.is_pure]
    asked = [node.threads or settings.num_parallel_workers for node in maps] or [settings.num_parallel_workers]
    if settings.auto_num_workers or None in asked:
        return cpus
    return min(cpus, sum(filter(None, asked)))


def tuned(plan: Node, timings: Timings) -> Node | None:
    """The plan with twice the workers for its bottleneck, or None if that cannot help."""
    bottleneck, cpus = timings.bottleneck, usable_cpus()
    if bottleneck in (None, "download"):
        return None
    for slow in plan.walk():
        if isinstance(slow, Calling) and slow.name == bottleneck and not slow.is_pure:
            return _with_more_workers(plan, slow, cpus)
    threads = pool_size(plan)

    def with_more_threads(node: Node) -> Node:
        return replace(node, threads=min(2 * threads, cpus)) if isinstance(node, Map) and node.is_pure else node

    better = plan.rewritten(with_more_threads)
    return better if pool_size(better) > threads else None


def _with_more_workers(plan: Node, slow: Calling, cpus: int) -> Node | None:
    count, processes = slow.workers.count, slow.workers.processes
    # A function that was given one thread may hold state, so it stays on that thread.
    if count >= cpus or (count == 1 and not processes):
        return None
    more = Workers(min(2 * count, cpus), processes)
    return plan.rewritten(lambda n: replace(n, workers=more) if isinstance(n, Calling) and n.id == slow.id else n)
