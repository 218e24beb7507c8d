"""Docker or Podman on this machine: one container per node."""

from __future__ import annotations

import contextlib
import csv
import getpass
import hashlib
import io
import ipaddress
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any, Literal, Optional
from urllib.parse import urlsplit

from pydantic import ByteSize, Field

from mslaunch.launcher.backends.common import BaseBackend, judge_agents, run_tool, secret_names, secret_values
from mslaunch.launcher.backends.kit import BOOT, kit_folder, make_kit
from mslaunch.launcher.backends.protocol import Poll, Run
from mslaunch.launcher.base.ascend import HCCN_CONF, VISIBLE_CARDS, host_path, installed_cards
from mslaunch.launcher.base.home import home, work_folder
from mslaunch.launcher.base.processes import EXIT_MARKER
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.spec import Section, Size, Text
from mslaunch.storage.base.settings import cache_folder

_INSIDE = "/.mslaunch"
_AGENT_FOLDER = ".mslaunch-agent"  # in /cache; the agent empties it unless there is something to rescue
_PULL_SECONDS = 3000
_ASCEND_DEVICES = ("davinci_manager", "devmm_svm", "hisi_hdc")
_ASCEND_DRIVER = "/usr/local/Ascend/driver"
# Which of these a machine has depends on its driver's release, and an engine refuses to bind what is missing.
_ASCEND_EXTRAS = (
    "/usr/local/Ascend/add-ons",
    "/usr/local/Ascend/firmware",
    "/usr/local/dcmi",
    "/usr/local/bin/npu-smi",
    "/usr/local/sbin/npu-smi",
    "/etc/ascend_install.info",
    HCCN_CONF,
)


class DockerOptions(Section):
    image: Text = Field("mslaunch-job", pattern=r"^[^-]", description="By default the one that docker/ builds")
    program: Literal["docker", "podman"] = Field("docker", description="The command that runs containers")
    python: Text = Field("python3", description="The image's interpreter")
    network: Optional[Text] = Field(None, description="The network that the containers join")
    user: Optional[Text] = Field(None, description="By default the user who submits")
    shm_size: Size = Field(ByteSize(8 * 2**30), description="Of /dev/shm, such as 8GiB")
    arguments: list[str] = Field([], description="More options for `docker run`")


class DockerBackend(BaseBackend[DockerOptions]):
    Options = DockerOptions
    shares_files = True

    def render(self, run: Run) -> list[list[str]]:
        options, asked = self._options, run.spec.resources
        network, env = self._network(run)
        env |= {
            "HOME": f"{_INSIDE}/home",
            "USER": getpass.getuser(),  # the image has no name for the user's id, and PyTorch asks for one
            "MSLAUNCH_HOME": f"{_INSIDE}/home",
            "MSLAUNCH_CACHE_DIR": f"{_INSIDE}/cache",
            "MSLAUNCH_WORK_DIR": f"/cache/{_AGENT_FOLDER}",
        }
        env |= {name: os.environ[name] for name in ["MSLAUNCH_CACHE_SIZE"] if name in os.environ}
        shared = ["--detach", "--init", f"--shm-size={options.shm_size:d}", *self._identity()]
        shared += [f"--network={network}"] if network else []
        shared += [f"--cpus={asked.cpus:g}"] if asked.cpus else []
        shared += [f"--memory={asked.memory:d}"] if asked.memory else []
        shared += [f"--env={name}={value}" for name, value in env.items()]
        shared += [f"--env={name}" for name in secret_names(run)]
        shared += [_bind(kit_folder(), f"{_INSIDE}/kit", True), _bind(self._home(), f"{_INSIDE}/home")]
        shared += [_bind(cache_folder(), f"{_INSIDE}/cache")]
        shared += [_bind(url, url, url not in _written(run)) for url in sorted(set(run.local_urls))]
        agent = [f"{_INSIDE}/kit/{BOOT}", *run.agent_arguments(), "--view", "container"]
        agent += ["--address", "127.0.0.1"] if network == "host" else []
        commands = []
        for node, name in enumerate(_names(run)):
            own = [f"--name={name}", f"--hostname={name}", _bind(work_folder() / name, "/cache")]
            own += [f"--add-host={name}:127.0.0.1"] if network == "host" else []
            flags = [*own, *shared, *self._devices(run, node), *options.arguments, f"--entrypoint={options.python}"]
            commands.append([options.program, "run", *flags, options.image, *agent, "--node", str(node)])
        return commands

    def start(self, run: Run, request: list[list[str]]) -> dict[str, str]:
        make_kit()
        folders = {name: str(work_folder() / name) for name in _names(run)}
        for folder in (str(self._home()), str(cache_folder()), *_written(run), *folders.values()):
            os.makedirs(folder, exist_ok=True)
        try:
            for command in request:
                run_tool(command, env=secret_values(run), seconds=_PULL_SECONDS)
        except BaseException:
            for name, folder in folders.items():
                with contextlib.suppress(LaunchError):
                    run_tool([self._options.program, "rm", "--force", name])
                shutil.rmtree(folder, ignore_errors=True)
            raise
        return folders

    def poll(self, handle: dict[str, str]) -> Poll:
        running = self._running(handle)
        ended = {node: self._final_output(name, running) for node, name in enumerate(handle) if not running.get(name)}
        return judge_agents(ended, len(handle))

    def cancel(self, handle: dict[str, str]) -> None:
        for name, is_running in self._running(handle).items():
            if is_running:
                with contextlib.suppress(LaunchError):  # it has ended by itself since
                    run_tool([self._options.program, "kill", "--signal=TERM", name])
                continue
            run_tool([self._options.program, "rm", "--force", "--volumes", name])
            if not any(Path(handle[name], _AGENT_FOLDER).glob("*")):
                shutil.rmtree(handle[name], ignore_errors=True)

    def _running(self, handle: dict[str, str]) -> dict[str, bool]:
        """Tell for each of the job's containers that still exists whether it is running."""
        listing = [self._options.program, "ps", "--all", "--format={{.Names}} {{.Status}}"]
        prefix = next(iter(handle)).rpartition("-")[0]
        rows = (line.lower().split() for line in run_tool([*listing, f"--filter=name={prefix}"]).splitlines())
        return {name: status in ("up", "paused", "stopping") for name, status, *_ in rows if name in handle}

    def _final_output(self, name: str, existing: dict[str, bool]) -> str:
        if name not in existing:
            return "Its container was removed."
        output = run_tool([self._options.program, "logs", "--tail=30", name], merged=True)
        if EXIT_MARKER in output:
            return output
        state: Any = json.loads(run_tool([self._options.program, "inspect", "--format={{json .State}}", name]))
        how = "ran out of memory" if state.get("OOMKilled") else f"exited with code {state['ExitCode']}"
        return f"Its container {how}. {state.get('Error', '')}{output}"

    def _home(self) -> Path:
        """The containers' home folder. It keeps installed requirements between jobs, so each image has its own."""
        return home() / "images" / hashlib.sha256(self._options.image.encode()).hexdigest()[:16]

    def _network(self, run: Run) -> tuple[str | None, dict[str, str]]:
        """A store on this machine's loopback, such as the Compose stack's, must be reached from inside as well."""
        network, env = self._options.network, run.env
        parts = urlsplit(env.get("AWS_ENDPOINT_URL", ""))
        if not _is_loopback(parts.hostname or "") or network == "host":
            return network, env
        if sys.platform == "linux" and network is None:
            return "host", env
        host = "host.docker.internal" if self._options.program == "docker" else "host.containers.internal"
        moved = parts._replace(netloc=f"{host}:{parts.port}" if parts.port else host)
        return network, env | {"AWS_ENDPOINT_URL": moved.geturl()}

    def _identity(self) -> list[str]:
        # Without this, SELinux keeps a container out of the user's folders.
        flags = ["--security-opt=label=disable"] if self._options.program == "podman" else []
        if self._options.user:
            return [*flags, f"--user={self._options.user}"]
        if self._options.program == "podman" and os.getuid():
            flags.append("--userns=keep-id")
        groups = [f"--group-add={group}" for group in os.getgroups() if self._options.program == "docker"]
        return [*flags, f"--user={os.getuid()}:{os.getgid()}", *groups]

    def _devices(self, run: Run, node: int) -> list[str]:
        """The nodes share this machine, so each gets the next cards."""
        asked = run.spec.resources
        gpus = _share(run, node, asked.gpus, _listed("CUDA_VISIBLE_DEVICES"))
        npus = _share(run, node, asked.npus, _usable_cards()) if asked.npus else []
        if self._options.program == "podman":
            flags = [f"--device=nvidia.com/gpu={index}" for index in gpus]
        else:
            flags = [f'--gpus="device={",".join(gpus)}"'] if gpus else []
        if npus:
            flags += [f"--device=/dev/{name}" for name in (*(f"davinci{index}" for index in npus), *_ASCEND_DEVICES)]
            paths = [_ASCEND_DRIVER, *(path for path in _ASCEND_EXTRAS if host_path(path).exists())]
            flags += [_bind(host_path(path), path, True) for path in paths]
        return flags


def _listed(variable: str) -> list[str]:
    return [entry.strip() for entry in os.environ.get(variable, "").split(",") if entry.strip()]


def _usable_cards() -> list[str]:
    """The physical numbers of this machine's Ascend cards, without those that the submitter has hidden."""
    cards, visible = installed_cards(), _listed(VISIBLE_CARDS)
    if not cards:
        return visible
    usable = [str(card) for position, card in enumerate(cards) if not visible or str(position) in visible]
    if not usable:
        raise LaunchError(f"{VISIBLE_CARDS} names none of this machine's {len(cards)} cards. Correct or unset it.")
    return usable


def _share(run: Run, node: int, count: int, usable: list[str]) -> list[str]:
    """One node's `count` devices. If nothing is known of the machine's, they are taken to be numbered from 0."""
    total = count * run.spec.nodes
    if usable and len(usable) < total:
        raise LaunchError(
            f"The job asks for {total} devices in all, and only {', '.join(usable)} can be used here. "
            f"Lower `resources` or `nodes`, or list more in {VISIBLE_CARDS} or CUDA_VISIBLE_DEVICES."
        )
    return (usable or [str(index) for index in range(total)])[node * count : (node + 1) * count]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _names(run: Run) -> list[str]:
    return [f"{run.name}-{node}" for node in range(run.spec.nodes)]


def _written(run: Run) -> set[str]:
    outputs = {output.url for output in run.spec.outputs}
    return {url for url in run.local_urls if url in outputs or url not in {item.url for item in run.spec.inputs}}


def _bind(source: Path | str, target: str, read_only: bool = False) -> str:
    """`--mount` is read as a row of CSV, so unlike `--volume` it can carry any path."""
    row = io.StringIO()
    fields = ["type=bind", f"source={source}", f"target={target}"]
    csv.writer(row).writerow([*fields, "readonly"] if read_only else fields)
    return f"--mount={row.getvalue().removesuffix(csv.excel.lineterminator)}"
