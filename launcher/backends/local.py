"""This machine as the engine: one agent per node, each outliving the submitter."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import psutil
from pydantic import Field

from mslaunch.launcher.backends.common import BaseBackend, judge_agents, log_tail
from mslaunch.launcher.backends.kit import make_kit, python_with_kit
from mslaunch.launcher.backends.protocol import Poll, Run
from mslaunch.launcher.base.home import agent_log
from mslaunch.launcher.base.processes import is_alive, start_with_endpoint
from mslaunch.launcher.spec import Section


class LocalOptions(Section):
    private_view: bool = Field(True, description="Give the job its own /cache and /tmp")


class LocalBackend(BaseBackend[LocalOptions]):
    Options = LocalOptions
    shares_files = True

    def render(self, run: Run) -> list[list[str]]:
        # A retry may start after mslaunch was upgraded, so a job that has retries runs from a copy.
        python = python_with_kit() if run.spec.retries else [sys.executable]
        command = [*python, *run.agent_arguments(), "--address", "127.0.0.1"]
        view = [] if self._options.private_view else ["--view", "none"]
        return [[*command, *view, "--node", str(node)] for node in range(run.spec.nodes)]

    def start(self, run: Run, request: list[list[str]]) -> list[dict[str, Any]]:
        if run.spec.retries:
            make_kit()
        agents = []
        for node, command in enumerate(request):
            log = agent_log(run.job_id, f"{run.attempt}-{node}")
            process = start_with_endpoint(command, log, run.endpoint, run.env)
            agents.append({"pid": process.pid, "created": process.create_time(), "log": str(log)})
        return agents

    def poll(self, handle: list[dict[str, Any]]) -> Poll:
        gone = {node: log_tail(agent["log"]) for node, agent in enumerate(handle) if not _process(agent)}
        return judge_agents(gone, len(handle))

    def cancel(self, handle: list[dict[str, Any]]) -> None:
        for process in filter(None, map(_process, handle)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()


def _process(agent: dict[str, Any]) -> psutil.Process | None:
    try:
        process = psutil.Process(agent["pid"])
        # Process ids are reused. The start time tells them apart, though it shifts a little when the clock is set.
        return process if abs(process.create_time() - agent["created"]) < 60 and is_alive(process) else None
    except psutil.NoSuchProcess:
        return None
