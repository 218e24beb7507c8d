"""Each back end: is its client installed, and, if the user has chosen it, does its engine answer?"""

import os
import shutil
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

from mslaunch.errors import MslaunchError
from mslaunch.launcher.backends import BACKENDS, BUILT_IN
from mslaunch.launcher.backends.common import run_tool
from mslaunch.launcher.backends.modelarts import ModelArtsBackend, ModelArtsOptions
from mslaunch.launcher.backends.ray import dashboard_url
from mslaunch.launcher.backends.ssh import SshBackend, SshOptions
from mslaunch.launcher.checks.endpoint import SECONDS, ask, named_keys
from mslaunch.launcher.checks.findings import Finding
from mslaunch.launcher.errors import LaunchError
from mslaunch.storage.base import settings
from mslaunch.storage.stores import http

Options = dict[str, Any]
_PROGRAMS = {
    "docker": ["docker"],
    "ssh": ["ssh"],
    "kubernetes": ["kubectl"],
    "slurm": ["sbatch", "squeue", "sinfo", "scancel"],
}
_PACKAGES = {"ray": "ray", "modelarts": "huaweicloudsdkmodelarts"}
_INSTALL = {
    "docker": "Install Docker, or Podman with `docker: {program: podman}` in the job file.",
    "ssh": "Install OpenSSH's client.",
    "kubernetes": "Install kubectl.",
    "slurm": "Submit from a login node of the cluster.",
    **{name: f"Install the {name} extra: `pip install '.[{name}]'` in mslaunch's checkout." for name in _PACKAGES},
}


def check_engines(chosen: str, options: Options) -> Iterator[Finding]:
    """`options` are those of the chosen back end."""
    for name in BACKENDS:
        lacking = _lacking(name, options if name == chosen else {}) if name in _INSTALL else ""
        if name == "local":
            yield Finding("ok", name, "Jobs can run on this machine.")
        elif name not in BUILT_IN:
            yield Finding("absent", name, f"Provided by {BACKENDS[name]}. It was not tested.")
        elif lacking:
            yield Finding("error" if name == chosen else "absent", name, lacking, _INSTALL[name])
        elif name != chosen:
            how = "job.yaml --backend" if name in (*_PACKAGES, "ssh") else "--backend"
            yield Finding("absent", name, f"Installed, but not tested. To test it, add `{how} {name}`.")
        else:
            question, fix = _QUESTIONS[name]
            try:
                yield Finding("ok", name, question(options))
            except (MslaunchError, OSError, http.Broken) as error:
                yield Finding("error", name, str(error).strip().splitlines()[-1][:500], fix)


def _lacking(name: str, options: Options) -> str:
    if name in _PACKAGES:
        return "" if find_spec(_PACKAGES[name]) else f"The package {_PACKAGES[name]} is not installed."
    programs = [options["program"]] if "program" in options else _PROGRAMS[name]
    return next((f"`{program}` is not on PATH." for program in programs if not shutil.which(program)), "")


def _docker(options: Options) -> str:
    program = options.get("program", "docker")
    run_tool([program, "ps", "--quiet"], seconds=SECONDS)
    return f"{program} answers."


def _ssh(options: Options) -> str:
    if not options.get("hosts"):
        raise LaunchError("No job file gives `ssh.hosts`, so nothing was contacted.")
    checked = SshOptions.model_validate(options)
    try:
        names = [SshBackend(checked).connect(host).about["name"] for host in checked.hosts]
    except LaunchError as error:  # Its first line has ssh's own words.
        raise LaunchError(str(error).strip().partition("\n")[0]) from None
    return f"Python runs on {', '.join(names)}."


def _kubernetes(options: Options) -> str:
    current = ["kubectl", "config", "view", "-o=jsonpath={.current-context}"]
    context = options.get("context") or run_tool(current, seconds=SECONDS).strip()
    if not context:  # kubectl would then try a port of this machine.
        raise LaunchError("kubectl has no current context, so no cluster was contacted.")
    where = [f"--context={context}", *(f"--namespace={options[key]}" for key in ["namespace"] if key in options)]
    # A login plug-in that finds no keys would ask a cloud's metadata address, which the user never named.
    env = {"AWS_EC2_METADATA_DISABLED": os.environ.get("AWS_EC2_METADATA_DISABLED", "true")}
    try:
        run_tool(["kubectl", *where, "auth", "can-i", "create", "jobs.batch"], env=env, seconds=SECONDS)
    except LaunchError as error:
        if "says: no" in str(error):
            raise LaunchError(f"The cluster of context {context} does not let you create jobs.") from None
        raise
    return f"The cluster of context {context} lets you create jobs."


def _slurm(options: Options) -> str:
    listed = run_tool(["sinfo", "--noheader", "--format=%R"], seconds=SECONDS).split()
    partitions = ", ".join(dict.fromkeys(listed)) or "none"
    for name in str(options.get("partition", "")).split(","):
        if name and name not in listed:
            raise LaunchError(f"The cluster has no partition {name!r}. It has: {partitions}.")
    return f"The controller answers. Its partitions: {partitions}."


def _ray(options: Options) -> str:
    address = dashboard_url(options.get("address"))
    if not address:
        raise LaunchError("No dashboard's URL is set, so no cluster was contacted.")
    server = settings.Endpoint(settings.endpoint(address).url)
    reply = ask(server, "/api/version", [])
    if reply.status in (401, 403):
        return f"{server.url} answers, and wants a token, which was not tried."
    if b"ray_version" not in reply.body:
        raise LaunchError(f"{server.url} answers HTTP {reply.status}, and not as Ray's dashboard does.")
    return f"The dashboard at {server.url} answers."


def _modelarts(options: Options) -> str:
    if not options:
        raise LaunchError("No job file gives its project and region, so nothing was contacted.")
    if not (os.environ.get("HUAWEICLOUD_SDK_AK") and os.environ.get("HUAWEICLOUD_SDK_SK")):
        named_keys()  # raises if there are none, before the back end would look further
    ModelArtsBackend(ModelArtsOptions.model_validate(options | {"request_timeout": SECONDS}))._named("mslaunch-doctor")
    return "The API accepts the keys and the project."


_QUESTIONS: dict[str, tuple[Callable[[Options], str], str]] = {
    "docker": (_docker, "Start the daemon, and let this user reach it, as by joining the group `docker`."),
    "ssh": (_ssh, "Check that `ssh HOST` logs in, for each of `ssh.hosts` in the job file."),
    "kubernetes": (_kubernetes, "Check `kubernetes.context` and `namespace` against `kubectl config get-contexts`."),
    "slurm": (_slurm, "Submit from a login node, and choose a `slurm.partition` that `sinfo` lists."),
    "ray": (_ray, "Set `ray.address` to the URL of the cluster's dashboard, such as http://head:8265."),
    "modelarts": (_modelarts, "Check the keys, and `project_id` and `region` under `modelarts` in the job file."),
}
