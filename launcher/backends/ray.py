"""Ray, through the Jobs API. The job is shipped/ray_driver.py, which starts the agents in a placement group."""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import math
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Optional

from pydantic import Field

from mslaunch.extras import require
from mslaunch.launcher.backends.common import TAIL_LENGTH, UPLOAD_SECONDS, BaseBackend, judge_agents, secret_values
from mslaunch.launcher.backends.kit import make_kit
from mslaunch.launcher.backends.protocol import Poll, Run
from mslaunch.launcher.backends.shipped.ray_driver import NEWS, SECRETS
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.spec import Duration, Section, Text

_DRIVER = "ray_driver.py"
_REQUEST_SECONDS = 120


class RayOptions(Section):
    address: Optional[Text] = Field(
        None, description="The dashboard's URL; by default RAY_API_SERVER_ADDRESS or RAY_ADDRESS"
    )
    python: Optional[Text] = Field(None, description="By default the interpreter that runs Ray")
    resources: dict[str, float] = Field({}, description="Custom resources that each node needs")
    view: Literal["private", "container", "none"] = Field(
        "private",
        description="How the job gets its /cache: by namespaces, as the container's own (for workers that run one "
        "job in their life), or not at all",
    )
    scale_timeout: Duration = Field(300, description="How long an autoscaler has to add nodes that fit")


class RayBackend(BaseBackend[RayOptions]):
    Options = RayOptions

    def render(self, run: Run) -> dict[str, Any]:
        options, asked = self._options, run.spec.resources
        bundle = {"CPU": asked.cpus or 1, "memory": asked.memory, "GPU": asked.gpus, "NPU": asked.npus}
        plan = {
            "nodes": run.spec.nodes,
            "bundle": {name: amount for name, amount in (bundle | options.resources).items() if amount},
            "scale_timeout": options.scale_timeout,
            "python": options.python,
            "arguments": [*run.agent_arguments(), "--view", options.view],
        }
        stop_wait = {"RAY_JOB_STOP_WAIT_TIME_S": str(math.ceil(run.spec.grace_period) + UPLOAD_SECONDS)}
        # Ray expands ${NAME} in a variable's value, so the plan is an argument.
        return {
            "submission_id": run.name,
            "entrypoint": f"exec python {_DRIVER} {shlex.quote(json.dumps(plan))}",
            "runtime_env": {"working_dir": f"<mslaunch, {_DRIVER} and {SECRETS}>", "env_vars": run.env | stop_wait},
            "metadata": {"name": run.spec.name},
        }

    def start(self, run: Run, request: dict[str, Any]) -> dict[str, Any]:
        address = dashboard_url(self._options.address)
        if not address:
            raise LaunchError("Set `ray.address` to the URL of the cluster's dashboard, such as http://head:8265.")
        with tempfile.TemporaryDirectory() as scratch, _jobs(address) as jobs:
            folder = Path(shutil.copytree(make_kit(), Path(scratch, "kit")))
            # In a file, since Ray shows env_vars in its dashboard, its logs and its workers' command lines.
            # The name makes the folder this attempt's own, so that its nodes can delete the file.
            (folder / SECRETS).write_text(json.dumps({"run": run.name, "values": secret_values(run)}))
            jobs.submit_job(**request | {"runtime_env": request["runtime_env"] | {"working_dir": str(folder)}})
        return {"address": address, "id": run.name, "nodes": run.spec.nodes}

    def poll(self, handle: dict[str, Any]) -> Poll:
        with _jobs(handle["address"]) as jobs:
            job = _details(jobs, handle["id"])
            if job is None:
                return Poll("ended", "The Ray cluster no longer knows the job.")
            lines = jobs.get_job_logs(handle["id"]).splitlines() if job.status != "PENDING" else []
        news = [json.loads(line.removeprefix(NEWS)) for line in lines if line.startswith(NEWS) and line.endswith("}")]
        agents = judge_agents({item["node"]: item["output"] for item in news if "node" in item}, handle["nodes"])
        waiting = news[-1].get("waiting") if news else ""
        if job.status.is_terminal():
            reason = agents.reason if agents.state != "running" else waiting or (job.message or "")[-TAIL_LENGTH:]
            return Poll("ended", reason, agents.node)
        if waiting is not None:
            return Poll("pending", waiting)
        return Poll("running") if agents.state == "ended" else agents  # the driver still holds the nodes

    def cancel(self, handle: dict[str, Any]) -> None:
        with _jobs(handle["address"]) as jobs:
            job = _details(jobs, handle["id"])
            if job and not job.status.is_terminal():
                jobs.stop_job(handle["id"])


def dashboard_url(named: str | None) -> str:
    address = named or os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS", "")
    return address if address.startswith(("http://", "https://")) else ""


def _details(jobs: Any, name: str) -> Any:
    try:
        return jobs.get_job_info(name)
    except RuntimeError as error:
        if "status code 404" not in str(error):
            raise
        return None


@contextlib.contextmanager
def _jobs(address: str) -> Iterator[Any]:
    errors = require("ray.exceptions", "ray")
    try:
        yield _client(address)
    except (OSError, RuntimeError, errors.RayError) as error:
        raise LaunchError(f"Ray says: {error}") from None


@functools.cache
def _client(address: str) -> Any:
    ray = require("ray", "ray")
    jobs_client = require("ray.job_submission", "ray").JobSubmissionClient

    class Client(jobs_client):  # type: ignore[misc, valid-type]
        def __init__(self) -> None:
            # Ray's own constructor lets RAY_ADDRESS and RAY_API_SERVER_ADDRESS overrule the address. Its base does not.
            super(jobs_client, self).__init__(address)
            self._client_ray_version = ray.__version__
            self._check_connection_and_version("2.0", "The cluster must run Ray 2.0 or later.")

        def _do_request(self, *arguments: Any, **options: Any) -> Any:  # Ray's own waits for ever
            return super()._do_request(*arguments, **{"timeout": _REQUEST_SECONDS, **options})

    for name in ("ray", "ray.dashboard.modules.dashboard_sdk"):
        logging.getLogger(name).setLevel("WARNING")
    return Client()
