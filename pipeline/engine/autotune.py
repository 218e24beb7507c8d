"""How many workers a plan gets, and autotune's corrections."""

from dataclasses import replace

from mslaunch.pipeline.base.cpus import usable_cpus
from mslaunch.pipeline.base.settings import settings
from mslaunch.pipeline.engine.nodes.map import Calling, Map
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.engine.timings import Timings
from mslaunch.pipeline.engine.user_functions import Workers

MOST_THREADS = 64  # each holds chunks of finished rows, and this many outrun any consumer


def pool_size(plan: Node) -> int:
    """Every CPU, unless the script has said how many each of its built-in maps may have."""
    cpus = min(usable_cpus(), MOST_THREADS)
    if settings.debug_mode:
        return 1
    maps = [node for node in plan.walk() if isinstance(node, Map) and node.is_pure]
    asked = [node.threads or settings.num_parallel_workers for node in maps] or [settings.num_parallel_workers]
    return cpus if settings.auto_num_workers or None in asked else min(cpus, sum(filter(None, asked)))


def tuned(plan: Node, timings: Timings) -> Node | None:
    """The plan with twice the workers for its bottleneck, or None if that cannot help."""
    limit, cpus = timings.bottleneck, usable_cpus()
    if limit in (None, "download"):
        return None
    calling = [
        n for n in plan.walk() if isinstance(n, Calling) and n.name == limit and not getattr(n, "is_pure", False)
    ]
    threads = pool_size(plan)

    def more(node: Node) -> Node:
        if not calling:
            return replace(node, threads=min(2 * threads, cpus)) if isinstance(node, Map) and node.is_pure else node
        if isinstance(node, Calling) and node.id == calling[0].id:
            return replace(node, workers=Workers(min(2 * node.workers.count, cpus), node.workers.processes))
        return node

    if calling:
        # A function that was given one thread may hold state, and stays on it.
        workers = calling[0].workers
        return plan.rewritten(more) if workers.count < cpus and (workers.processes or workers.count > 1) else None
    better = plan.rewritten(more)
    return better if pool_size(better) > threads else None
