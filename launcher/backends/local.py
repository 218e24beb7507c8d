"""This machine as the engine: one agent per node, each outliving the submitter."""

from __future__ import annotations

import sys
from typing import Any

from pydantic import Field

from mslaunch.launcher.backends.common import BaseBackend, judge_agents, log_tail
from mslaunch.launcher.backends.kit import make_kit, python_with_kit
from mslaunch.launcher.backends.protocol import Poll, Run
from mslaunch.launcher.backends.shipped import terminal
from mslaunch.launcher.base.home import agent_log
from mslaunch.launcher.base.processes import process_handle, running_process, start_with_endpoint, terminate
from mslaunch.launcher.spec import Section


class LocalOptions(Section):
    private_view: bool = Field(
        True, description="Give the job its own /cache and /tmp, where user namespaces are allowed"
    )


class LocalBackend(BaseBackend[LocalOptions]):
    Options = LocalOptions
    shares_files = True

    def render(self, run: Run) -> list[list[str]]:
        python = python_with_kit() if _runs_from_a_copy(run) else [sys.executable]
        command = [*python, *run.agent_arguments(), "--address", "127.0.0.1"]
        command += ["--cards", "shared-host"] if run.needs_cards else []
        view = [] if self._options.private_view else ["--view", "none"]
        return [[*command, *view, "--node", str(node)] for node in range(run.spec.nodes)]

    def start(self, run: Run, request: list[list[str]]) -> list[dict[str, Any]]:
        if _runs_from_a_copy(run):
            make_kit()
        agents = []
        for node, command in enumerate(request):
            log = agent_log(run.job_id, f"{run.attempt}-{node}")
            agents.append(process_handle(start_with_endpoint(command, log, run.endpoint, run.env), log))
        return agents

    def poll(self, handle: list[dict[str, Any]]) -> Poll:
        gone = {node: log_tail(agent["log"]) for node, agent in enumerate(handle) if not running_process(agent)}
        return judge_agents(gone, len(handle))

    def cancel(self, handle: list[dict[str, Any]]) -> None:
        for agent in handle:
            terminate(agent)

    def terminal_command(self, handle: list[dict[str, Any]], is_terminal: bool) -> list[str]:
        return [sys.executable, "-I", "-S", terminal.__file__]


def _runs_from_a_copy(run: Run) -> bool:
    """A retry, or a job that has waited for cards, may start after mslaunch was upgraded."""
    return bool(run.spec.retries or run.needs_cards)
