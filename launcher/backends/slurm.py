"""Slurm, through its commands: one task per node, on nodes that share the submitter's files."""

import math
import re
import shlex
from pathlib import Path
from typing import Any, Optional

from pydantic import Field

from mslaunch.launcher.backends.common import BaseBackend, log_tail, run_tool
from mslaunch.launcher.backends.kit import make_kit, python_with_kit
from mslaunch.launcher.backends.protocol import Poll, Run
from mslaunch.launcher.base.home import agent_log
from mslaunch.launcher.base.processes import EXIT_MARKER
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.spec import Duration, Section, Text

_QUEUED = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT")
_OVER = (
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "NODE_FAIL",
    "PREEMPTED",
    "OUT_OF_MEMORY",
    "BOOT_FAIL",
    "DEADLINE",
)
# Reasons with which a job stays queued until a person steps in.
_HOPELESS = re.compile(
    r"Partition(TimeLimit|Config|NodeLimit)|BadConstraints|DependencyNeverSatisfied|Invalid(Account|QOS)"
    r"|(Account|QOS)NotAllowed|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+|MaxMemPerLimit"
)


class SlurmOptions(Section):
    partition: Optional[Text] = Field(None, description="By default the cluster's default one")
    account: Optional[Text] = Field(None, description="The account that is charged")
    qos: Optional[Text] = Field(None, description="The quality of service")
    constraint: Optional[Text] = Field(None, description="Features that the nodes must have")
    time: Optional[Duration] = Field(
        None,
        gt=0,
        description="Slurm's limit, staging and uploads included; a bare number is seconds. The script is signalled "
        "`grace_period` and a minute before it",
    )
    setup: str = Field("", description="Shell lines that run first, such as `module load`")
    python: Optional[Text] = Field(None, description="By default the interpreter that submits")
    npu_resource: Text = Field("npu", description="The cluster's name for an Ascend device")
    private_view: bool = Field(True, description="Give the job its own /cache and /tmp")
    arguments: list[str] = Field([], description="More options for sbatch")


class SlurmBackend(BaseBackend[SlurmOptions]):
    Options = SlurmOptions
    shares_files = True

    def render(self, run: Run) -> dict[str, Any]:
        options, spec, asked, log = self._options, run.spec, run.spec.resources, _log(run)
        cpus = math.ceil(asked.cpus or spec.procs_per_node)
        shape = [f"--nodes={spec.nodes}", f"--ntasks={spec.nodes}", "--ntasks-per-node=1", f"--cpus-per-task={cpus}"]
        devices = (("gpu", asked.gpus), (options.npu_resource, asked.npus))
        flags = {
            "job-name": run.name,
            "chdir": log.parent,
            "output": str(log).replace("%", "%%"),  # a pattern, in which %j is the job number
            "open-mode": "append",
            "export": "ALL",  # the keys travel in the environment
            "mem": asked.memory and f"{math.ceil(asked.memory / 2**20)}M",
            "gres": ",".join(f"{name}:{count}" for name, count in devices if count),
            "time": options.time and math.ceil(options.time / 60),
            # Slurm's own SIGTERM at the limit leaves only the site's KillWait. It may send this one a minute early.
            "signal": options.time and f"TERM@{min(math.ceil(min(spec.grace_period + 60, options.time / 2)), 65535)}",
            **options.model_dump(include={"partition", "account", "qos", "constraint"}),
        }
        command = ["sbatch", "--parsable", "--requeue", *shape]
        command += [f"--{name}={value}" for name, value in flags.items() if value]
        python = python_with_kit(options.python)  # mslaunch may be upgraded while the job is queued
        agent = [*python, *run.agent_arguments(), *([] if options.private_view else ["--view", "none"])]
        # A requeue raises the first attempt and so the last one too, and uses no retry. The last --attempt counts.
        task = f'exec "$@" --node "$SLURM_NODEID" --attempt $(({run.attempt} + ${{SLURM_RESTART_COUNT:-0}}))'
        step = ["srun", *shape, "--export=ALL", "--label", "--kill-on-bad-exit=0", "--wait=0", "sh", "-c", task, "sh"]
        exports = [f"export {name}={shlex.quote(value)}" for name, value in run.env.items()]
        lines = ["#!/bin/bash", "set -e", *exports, options.setup, f"exec {shlex.join([*step, *agent])}", ""]
        return {"command": [*command, *options.arguments], "script": "\n".join(lines)}

    def start(self, run: Run, request: dict[str, Any]) -> dict[str, str]:
        _log(run).parent.mkdir(parents=True, exist_ok=True)
        make_kit()
        number, _, cluster = run_tool(request["command"], request["script"]).split()[-1].partition(";")
        return {"id": number, "cluster": cluster, "name": run.name, "log": str(_log(run))}

    def poll(self, handle: dict[str, str]) -> Poll:
        state, reason, partition = _state(handle)
        if state in _QUEUED:
            said = f"Slurm holds job {handle['id']} for the reason {reason}" if reason != "None" else ""
            if _HOPELESS.fullmatch(reason) and _is_up(handle, partition):
                advice = "Compare its nodes, resources, time and account with what the partition allows."
                return Poll("failing", f"{said}, so it cannot start in {partition}. {advice}")
            return Poll("pending", said)
        if state and state not in _OVER:
            return Poll("running")
        output = log_tail(handle["log"])
        reasons = re.findall(f"^ *0: {EXIT_MARKER}(.*)", output, re.MULTILINE)  # srun labels node 0's lines with "0:".
        if state in ("COMPLETED", "FAILED") and reasons:
            return Poll("ended", reasons[-1].strip())
        ending = f"ended as {state}" if state else "ended"
        return Poll("ended", f"Slurm job {handle['id']} has {ending}. {output}".strip())

    def cancel(self, handle: dict[str, str]) -> None:
        if _state(handle)[0] not in ("", *_OVER):
            run_tool(["scancel", *_selection(handle), "--quiet", handle["id"]])


def _log(run: Run) -> Path:
    return agent_log(run.job_id, f"{run.attempt}-slurm")


def _cluster(handle: dict[str, str]) -> list[str]:
    return [f"--clusters={handle['cluster']}"] if handle["cluster"] else []


def _selection(handle: dict[str, str]) -> list[str]:
    """Slurm reuses numbers, so the name has to fit too."""
    return [f"--name={handle['name']}", *_cluster(handle)]


def _is_up(handle: dict[str, str], partition: str) -> bool:
    """A job for a partition that is closed for maintenance is first held as PartitionConfig too."""
    states = run_tool(["sinfo", *_cluster(handle), "--noheader", f"--partition={partition}", "--format=%a"])
    return not {"down", "drain", "inact"} & set(states.split())


def _state(handle: dict[str, str]) -> list[str]:
    """The state, its reason and the partition. Empty once the controller has forgotten the job."""
    query = ["squeue", *_selection(handle), "--noheader", "--states=all", "--format=%T|%r|%P", f"--jobs={handle['id']}"]
    try:
        rows = run_tool(query).splitlines()
    except LaunchError as error:
        if "Invalid job id" not in str(error):
            raise
        rows = []
    return next((row.split("|") for row in rows if row.count("|") == 2), ["", "", ""])
