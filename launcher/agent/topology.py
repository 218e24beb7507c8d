"""How a node's ranks find their cards and each other: the rank table, and what a launcher of its own is told."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from mslaunch.launcher.agent import cards
from mslaunch.launcher.agent.cards import TABLE_VARIABLES, Json, NoRankTable
from mslaunch.launcher.base.ascend import VISIBLE_CARDS, installed_cards
from mslaunch.launcher.records.documents import Meeting
from mslaunch.launcher.script.launchers import LOOP, read_shell
from mslaunch.launcher.spec import JobSpec

WITHOUT_A_TABLE = (
    "`init()` will use MindSpore's scheduler instead, as `msrun` does. "
    "A launch script that needs the file must be replaced by `procs_per_node` or `msrun`."
)
TABLE_PATH = "/cache/ascend/mslaunch_rank_table.json"
_VISIBLE = (VISIBLE_CARDS, "CUDA_VISIBLE_DEVICES")
_DEVICE = ("DEVICE_ID", "ASCEND_DEVICE_ID")
_SET_BY_LAUNCHERS = {"RANK_ID", "RANK_SIZE", "DEVICE_ID"}
_RANK_VARIABLES = _SET_BY_LAUNCHERS | {
    *("RANK", "LOCAL_RANK", "MS_NODE_ID", "ASCEND_DEVICE_ID"),
    *("WORLD_SIZE", "LOCAL_WORLD_SIZE", "MS_WORKER_NUM", "DEVICE_NUM"),
}


class Topology:
    """Call `find_cards` before the nodes meet, `write_table` after it, and then `variables` for each rank."""

    def __init__(self, spec: JobSpec, code: Path) -> None:
        self._spec, self._env = spec, {**os.environ, **spec.env}
        self.shell = read_shell(spec.command, code, spec.env)
        self._platform: Json | None = None
        self._table = ""

    @property
    def wants_table(self) -> bool:
        spec, launcher = self._spec, self.shell.launcher
        if any(name in spec.env for name in TABLE_VARIABLES) or (launcher and self._joins_other_jobs()):
            return False
        if self._reads_table:
            return True
        # msrun and mpirun connect their ranks themselves.
        return not spec.msrun and (launcher.name == LOOP if launcher else spec.world_size > 1)

    def _joins_other_jobs(self) -> bool:
        """Whether the user's own table has more servers than the job, as when each machine submits its share."""
        try:
            table = json.loads(Path(self._env["RANK_TABLE_FILE"]).read_bytes())
            return len(table["server_list"]) > self._spec.nodes
        except (OSError, ValueError, LookupError, TypeError):
            return False

    @property
    def _reads_table(self) -> bool:
        return bool(self.shell.needs.intersection(TABLE_VARIABLES))

    @property
    def expects_ascend(self) -> bool:
        """A job on CPUs or GPUs need not hear that it has no table."""
        named = any(self._env.get(name) for name in TABLE_VARIABLES)
        return bool(self._spec.resources.npus or self._reads_table or named or installed_cards())

    def own_server(self, node: int, address: str, patience: float) -> Json:
        spec, launcher = self._spec, self.shell.launcher
        count: int | None = spec.procs_per_node
        if count == 1 and (launcher or self._reads_table):
            count = (launcher and launcher.name == LOOP and launcher.ranks) or spec.resources.npus or None
        self._platform = cards.platform_table(self._env, patience)
        return cards.own_server(self._platform, self._env, node, address, count)

    def find_cards(self, node: int, address: str, warn: Callable[[str], None]) -> Json | None:
        """This node's part of the rank table, if the job needs one and it can be made."""
        for problem in too_few_visible(self._spec, self._env):
            warn(problem)
        try:
            return self.own_server(node, address, self._spec.start_timeout) if self.wants_table else None
        except NoRankTable as reason:
            if self.expects_ascend:
                warn(f"There is no RANK_TABLE_FILE: {reason}. {WITHOUT_A_TABLE}")
            return None

    def write_table(self, meeting: Meeting, file: Path, seen_as: str, warn: Callable[[str], None]) -> None:
        """Either every node has a table or none has, since all ranks must connect in the same way."""
        if len(meeting.servers) != self._spec.nodes:
            return
        try:
            table = cards.rank_table(meeting.servers, self._platform)
        except NoRankTable as reason:
            warn(f"There is no RANK_TABLE_FILE: {reason}. {WITHOUT_A_TABLE}")
            return
        file.write_text(json.dumps(table, indent=2))
        self._table = seen_as

    def variables(self, given: Mapping[str, str]) -> dict[str, str]:
        """Complete one rank's environment. The job's own `env` has the last word."""
        env = dict(given)
        if self.wants_table:
            for name in TABLE_VARIABLES:
                env.pop(name, None)  # The platform's may be a folder, or describe other ranks than the job's.
            if self._table:
                env["RANK_TABLE_FILE"] = self._table
        asked = self._spec.resources
        present = next(iter(_visible_counts(self._env).values()), len(installed_cards()))
        env.setdefault("MA_NUM_GPUS", str(asked.gpus or asked.npus or present))
        if self._spec.world_size == 1:
            env |= dict.fromkeys(_DEVICE, self._chosen_device())
        for name in self._misleading():
            env.pop(name, None)
        return env | {name: value for name, value in self._spec.env.items() if name in (*_RANK_VARIABLES, *_DEVICE)}

    def _chosen_device(self) -> str:
        """A lone rank keeps the card that the platform or the user chose, if that is among the visible ones."""
        choices = (env.get(name, "") for env in (self._spec.env, os.environ) for name in _DEVICE)
        chosen = next((choice for choice in choices if choice.isdecimal()), "0")
        return chosen if all(int(chosen) < count for count in _visible_counts(self._env).values()) else "0"

    def _misleading(self) -> set[str]:
        """Each rank that a launcher starts would inherit these, and take itself for rank 0 of 1."""
        launcher = self.shell.launcher
        if launcher is None or self._spec.procs_per_node > 1:
            return set()
        # If the launcher is in a branch, the other branch may start the script directly, which then needs these.
        # So does a second script, such as an evaluation after the training.
        scripts = set(re.findall(r"[\w.-]+\.py\b", str(self._spec.command)))
        kept = set() if launcher.always_runs and len(scripts) < 2 else _SET_BY_LAUNCHERS
        return _RANK_VARIABLES - kept - self.shell.needs


def too_few_visible(spec: JobSpec, env: Mapping[str, str]) -> Iterator[str]:
    for name, count in _visible_counts(env).items():
        if count < spec.procs_per_node:
            yield (
                f"{name}={env[name]} shows {count} of the {spec.procs_per_node} devices that `procs_per_node` needs, "
                f"so there is none for DEVICE_ID={count}. List more devices, or lower `procs_per_node`."
            )


def _visible_counts(env: Mapping[str, str]) -> dict[str, int]:
    """The number of devices in each list that is set. Values such as -1, which hide all devices, are no lists."""
    lists = {name: env.get(name, "").strip(",") for name in _VISIBLE}
    return {name: text.count(",") + 1 for name, text in lists.items() if re.match(r"\d|GPU-|MIG-", text)}
