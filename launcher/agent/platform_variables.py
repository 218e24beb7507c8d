"""What scripts written for OpenI, ModelArts, msrun and torchrun expect: variables, arguments and c2net's folders."""

import json
import os
import posixpath
import shutil
from collections.abc import Sequence
from typing import Any

from mslaunch.backports import strict_zip
from mslaunch.launcher.agent.workspace import Workspace
from mslaunch.launcher.base.shell_text import append_words
from mslaunch.launcher.records.documents import Meeting, Submission
from mslaunch.launcher.spec import JobSpec, argument_source

_C2NET = "/cache/.c2net"


def job_variables(job: Submission, attempt: int, workspace: Workspace) -> dict[str, str]:
    spec, seen = job.spec, workspace.seen
    variables = {
        "MSLAUNCH_JOB_ID": job.id,
        "MSLAUNCH_ATTEMPT": str(attempt),
        "MSLAUNCH_ENGINE": spec.engine,
        "MSLAUNCH_SCRATCH": seen("/cache"),
        "JOB_ID": job.id,
        "BATCH_JOB_ID": f"{job.id}-{attempt}",
        "TORCHELASTIC_RUN_ID": job.id,
        "TORCHELASTIC_RESTART_COUNT": str(attempt - 1),
        "MA_JOB_DIR": seen(posixpath.dirname(workspace.code)),
        "PWD": seen(workspace.code),
        "TMPDIR": seen("/tmp"),
        "PYTHONUNBUFFERED": "1",
    }
    platform = {
        "MA_HOME": seen("/cache/ma-user"),
        "MA_MOUNT_PATH": seen("/cache/ma-user/modelarts"),
        "MA_LOG_DIR": seen("/cache/ma-user/modelarts/log"),
        "WORKSPACE": seen("/cache/ma-user/work"),
        "MA_TASK_NAME": "worker",
    }
    if spec.backend == "modelarts":  # There, each attempt is a job of the platform's, with ids of its own.
        platform |= {name: variables[name] for name in ("JOB_ID", "BATCH_JOB_ID")}
    endpoint = os.environ.get("AWS_ENDPOINT_URL")
    if endpoint:
        platform |= {
            "S3_ENDPOINT": endpoint,
            "S3_USE_HTTPS": str(int(endpoint.startswith("https"))),
            "S3_VERIFY_SSL": "1",
        }
    variables |= {name: os.environ.get(name, value) for name, value in platform.items()}
    for key in ("datasets", "models", "outputs"):
        for item in reversed(getattr(spec, key)):
            variables |= dict.fromkeys(item.variables, seen(item.path))
    return variables


def prepare_c2net(spec: JobSpec, workspace: Workspace) -> dict[str, str]:
    """c2net finds everything mounted. Its done markers are written here, since its ranks would race for them."""
    code = posixpath.dirname(workspace.code)
    (workspace.real(code) / ".code_cache_file").touch()
    for name, items in (("dataset", spec.datasets), ("pretrainmodel", spec.models)):
        folder = workspace.real(f"{_C2NET}/{name}")
        folder.mkdir(parents=True)
        (folder / f".{name}_cache_file").touch()
        for item in items:
            (folder / item.label).symlink_to(workspace.seen(item.path))
    output = spec.outputs[0]
    return {
        "DATA_DOWNLOAD_METHOD": "MOUNT",
        "LOCAL_CODE_PATH": workspace.seen(code),
        "LOCAL_DATASET_PATH": workspace.seen(f"{_C2NET}/dataset"),
        "LOCAL_PRETRAIN_MODEL_PATH": workspace.seen(f"{_C2NET}/pretrainmodel"),
        "LOCAL_OUTPUT_PATH": workspace.seen(output.path),
        "CODE_URL": "",
        "DATASET_URL": _listing("dataset", spec.datasets, [item.url for item in spec.datasets]),
        "PRETRAIN_MODEL_URL": _listing("model", spec.models, [item.url for item in spec.models]),
        "OUTPUT_URL": output.url,
        **{f"{name}_NEED_UNZIP": "false" for name in ("CODE", "DATASET", "PRETRAIN_MODEL")},
    }


def rank_variables(spec: JobSpec, node: int, local_rank: int, meeting: Meeting) -> dict[str, str]:
    rank = node * spec.procs_per_node + local_rank
    values = {
        "RANK_ID RANK MS_NODE_ID": rank,
        "RANK_SIZE WORLD_SIZE MS_WORKER_NUM": spec.world_size,
        "DEVICE_ID ASCEND_DEVICE_ID LOCAL_RANK": local_rank,
        "DEVICE_NUM LOCAL_WORLD_SIZE": spec.procs_per_node,
        "VC_TASK_INDEX GROUP_RANK NODE_RANK PET_NODE_RANK": node,
        "VC_WORKER_NUM MA_NUM_HOSTS PET_NNODES": spec.nodes,
        "VC_WORKER_HOSTS": ",".join(meeting.addresses),
        "MA_CURRENT_IP": meeting.addresses[node],
        "MASTER_ADDR PET_MASTER_ADDR MS_SCHED_HOST": meeting.addresses[0],
        "MASTER_PORT PET_MASTER_PORT": meeting.ports[0],
        "MS_SCHED_PORT": meeting.ports[1],
    }
    variables = {name: str(value) for names, value in values.items() for name in names.split()}
    hosts = os.environ.get("VC_WORKER_HOSTS")
    if hosts and len(hosts.split(",")) == spec.nodes and os.environ.get("VC_TASK_INDEX") == str(node):
        # The platform describes the same nodes, so its names for them stand.
        variables |= {name: os.environ[name] for name in ("VC_WORKER_HOSTS", "MA_CURRENT_IP") if name in os.environ}
    # With a role, MindSpore waits for its scheduler, so there is one only if the scheduler runs.
    return variables | ({"MS_ROLE": "MS_WORKER"} if spec.msrun else {})


def command_line(spec: JobSpec, workspace: Workspace, listed_datasets: Sequence[Any], extra: list[str]) -> list[str]:
    """The job's command with the arguments that it asked for, and then `extra`."""
    arguments = []
    for name, form in spec.arguments.items():
        items = listed_datasets if name == "multi_data_url" else getattr(spec, argument_source(name))
        values = [item.url if form == "url" else workspace.seen(item.path) for item in items]
        file = posixpath.basename(items[0].url)
        if name == "ckpt_url" and form == "path" and workspace.holds(items[0].path, file):
            values[0] += f"/{file}"
        kind = {"multi_data_url": "dataset", "pretrain_url": "model"}.get(name)
        arguments.append(f"--{name}={_listing(kind, items, values) if kind else values[0]}")
    arguments += extra
    if isinstance(spec.command, list):
        return ["/bin/sh", "-c", 'exec "$@"', "mslaunch", *spec.command, *arguments]
    line = append_words(spec.command, arguments) if arguments else spec.command
    # With pipefail, `python train.py | tee log` fails when the script does.
    bash = shutil.which("bash")
    return [bash, "-o", "pipefail", "-c", line] if bash else ["/bin/sh", "-c", line]


def _listing(kind: str, items: Sequence[Any], urls: list[str]) -> str:
    rows = [{f"{kind}_url": url, f"{kind}_name": item.label} for item, url in strict_zip(items, urls)]
    return json.dumps(rows, ensure_ascii=False)
