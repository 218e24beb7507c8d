"""A job's ranks: whether its command starts more of them, and whether they will find their cards."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from mslaunch.launcher.agent.cards import NoRankTable, rank_table
from mslaunch.launcher.agent.topology import WITHOUT_A_TABLE, Topology, too_few_visible
from mslaunch.launcher.checks.findings import Finding
from mslaunch.launcher.script.launchers import Launcher
from mslaunch.launcher.spec import JobSpec


def check_ranks(spec: JobSpec, code: Path) -> Iterator[Finding]:
    topology = Topology(spec, code)
    if topology.shell.launcher:
        yield from _own_launcher(spec, topology.shell.launcher)
    inherited = dict(os.environ) if spec.backend == "local" else {}
    for problem in too_few_visible(spec, inherited | spec.env):
        yield Finding("warning", "ranks", problem)
    obstacle = _table_obstacle(spec, topology) if topology.wants_table else ""
    if obstacle:
        yield Finding("warning", "ranks", f"No RANK_TABLE_FILE can be written: {obstacle}.", WITHOUT_A_TABLE)


def _own_launcher(spec: JobSpec, launcher: Launcher) -> Iterator[Finding]:
    starts = f"{launcher.place} starts {launcher.ranks or 'its own'} ranks with {launcher.name}"
    if spec.procs_per_node > 1:
        total = f", which makes {launcher.ranks * spec.procs_per_node}" if launcher.ranks else ""
        message = f"{starts}, and `procs_per_node` runs it {spec.procs_per_node} times on each node{total}."
        fix = "Take `procs_per_node` out, or keep it and let `command` run the training script itself."
        yield Finding("error" if launcher.always_runs and launcher.ranks else "warning", "ranks", message, fix)
    if spec.msrun:
        message = f"{starts}, and `msrun: true` starts a scheduler that expects only {spec.world_size}."
        yield Finding("warning", "ranks", message, "Take `msrun` out of the job file.")
    names_hosts = any(re.match(r"-H$|--?(host|machinefile)", word) for word in launcher.words)
    if spec.nodes > 1 and launcher.name in ("mpirun", "mpiexec") and not names_hosts:
        message = f"{starts} on each of {spec.nodes} nodes, and the nodes would train apart from each other."
        yield Finding("warning", "ranks", message, "Use `procs_per_node` or `msrun` in its place.")


def _table_obstacle(spec: JobSpec, topology: Topology) -> str:
    """Empty also where only the nodes can tell."""
    if spec.backend == "kubernetes" and spec.resources.npus:
        is_mounted = "hccn" in json.dumps(spec.backend_options.get("kubernetes", {}))
        return "" if is_mounted else "the pods mount no /etc/hccn.conf, so they need a working hccn_tool"
    if spec.backend not in ("local", "docker") or not topology.expects_ascend:
        return ""
    if spec.backend == "docker" and not spec.resources.npus:
        return "the containers get no cards without `resources.npus`"
    try:
        server = topology.own_server(0, "this machine", patience=0)
        if spec.backend == "local" and not spec.resources.npus:  # Its nodes then all see the same cards.
            rank_table([server] * spec.nodes, None)
    except NoRankTable as reason:
        return str(reason)
    return ""
