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

from mslaunch.launcher.backends.common import BaseBackend, judge_agents, log_tail, run_tool, secret_names, secret_values
from mslaunch.launcher.backends.kit import BOOT, kit_folder, make_kit, python_with_kit
from mslaunch.launcher.backends.protocol import Poll, Run
from mslaunch.launcher.base import card_locks, processes
from mslaunch.launcher.base.accelerators import VISIBLE, has_cards
from mslaunch.launcher.base.ascend import HCCN_CONF, host_path
from mslaunch.launcher.base.home import agent_log, home, work_folder
from mslaunch.launcher.base.processes import EXIT_MARKER
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.spec import Section, Size, Text
from mslaunch.storage.base.settings import cache_folder

_CARD_HOLDER = "mslaunch.launcher.agent.container_cards"
_INSIDE = "/.mslaunch"
_AGENT_FOLDER = ".mslaunch-agent"  # in /cache; the agent empties it unless there is something to rescue
PULL_SECONDS = 3000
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
    image: Text = Field(
        "mslaunch-job",
        pattern=r"^[^-]",
        description="By default the one that docker/ builds. Its entrypoint is not run",
    )
    program: Literal["docker", "podman"] = Field("docker", description="The command that runs containers")
    python: Text = Field("python3", description="The image's interpreter")
    network: Optional[Text] = Field(
        None,
        description="The network that the containers join. Without one, they share a Linux host's network if the "
        "store is on loopback. Elsewhere they reach such a store as host.docker.internal",
    )
    user: Optional[Text] = Field(
        None, description="By default the user who submits. With rootless Docker write 0, which is that user"
    )
    shm_size: Size = Field(ByteSize(8 * 2**30), description="The size of /dev/shm, such as 8GiB")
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
        if _waits_for_cards(run):
            shared += [_bind(card_locks.lock_folder(), f"{_INSIDE}/cards", True)]
            shared += [f"--env={card_locks.FOLDER_VARIABLE}={_INSIDE}/cards"]
            agent += ["--cards", "held"]
        commands = []
        for node, name in enumerate(_names(run)):
            own = [f"--name={name}", f"--hostname={name}", _bind(work_folder() / name, "/cache")]
            own += [f"--add-host={name}:127.0.0.1"] if network == "host" else []
            holder = [*python_with_kit(), "-m", _CARD_HOLDER, run.record_url, str(run.attempt), str(node)]
            if not _waits_for_cards(run):
                holder = []
                own += card_flags(options.program, *(_unseen_cards(run, node, kind) for kind in ("gpus", "npus")))
            flags = [*own, *shared, *options.arguments, f"--entrypoint={options.python}"]
            commands.append([*holder, options.program, "run", *flags, options.image, *agent, "--node", str(node)])
        return commands

    def start(self, run: Run, request: list[list[str]]) -> dict[str, Any]:
        make_kit()
        folders = {name: str(work_folder() / name) for name in _names(run)}
        for folder in (str(self._home()), str(cache_folder()), *_written(run), *folders.values()):
            os.makedirs(folder, exist_ok=True)
        holders = []
        try:
            for node, command in enumerate(request):
                if _waits_for_cards(run):
                    log, env = agent_log(run.job_id, f"{run.attempt}-{node}"), run.env | secret_values(run)
                    holders.append(
                        processes.process_handle(processes.start_with_endpoint(command, log, run.endpoint, env), log)
                    )
                else:
                    run_tool(command, env=secret_values(run), seconds=PULL_SECONDS)
        except BaseException:
            for holder in holders:
                processes.terminate(holder)
            for name, folder in folders.items():
                with contextlib.suppress(LaunchError):
                    run_tool([self._options.program, "rm", "--force", name])
                shutil.rmtree(folder, ignore_errors=True)
            raise
        return {"containers": folders, "holders": holders}

    def poll(self, handle: dict[str, Any]) -> Poll:
        folders, holders = _parts(handle)
        # The holders are asked first. One that has ended starts no container that the listing could miss.
        waiting = {node for node, holder in enumerate(holders) if processes.running_process(holder)}
        running, ended = self._running(folders), {}
        for node, name in enumerate(folders):
            if node in waiting or running.get(name):
                continue
            said = log_tail(holders[node]["log"]) if holders else ""
            ended[node] = said if EXIT_MARKER in said else f"{self._final_output(name, running)}{said}"
        return judge_agents(ended, len(folders))

    def cancel(self, handle: dict[str, Any]) -> None:
        folders, holders = _parts(handle)
        for holder in holders:
            processes.terminate(holder)
        is_starting = any(map(processes.running_process, holders))
        running = self._running(folders)
        for name, folder in folders.items():
            if running.get(name):
                with contextlib.suppress(LaunchError):  # it has ended by itself since
                    run_tool([self._options.program, "kill", "--signal=TERM", name])
                continue
            if is_starting:
                continue
            if name in running:
                run_tool([self._options.program, "rm", "--force", "--volumes", name])
            if not any(Path(folder, _AGENT_FOLDER).glob("*")):
                shutil.rmtree(folder, ignore_errors=True)

    def terminal_command(self, handle: dict[str, Any], is_terminal: bool) -> list[str]:
        # By default the engine holds Ctrl-P back, which a shell uses for its history.
        flags = ["--interactive", "--tty", "--detach-keys=ctrl-^,ctrl-^"] if is_terminal else ["--interactive"]
        inside = [self._options.python, "-I", "-S", f"{_INSIDE}/kit/terminal.py"]
        return [self._options.program, "exec", *flags, next(iter(_parts(handle)[0])), *inside]

    def _running(self, folders: dict[str, str]) -> dict[str, bool]:
        """Tell for each of the job's containers that still exists whether it is running."""
        listing = [self._options.program, "ps", "--all", "--format={{.Names}} {{.Status}}"]
        prefix = next(iter(folders)).rpartition("-")[0]
        rows = (line.lower().split() for line in run_tool([*listing, f"--filter=name={prefix}"]).splitlines())
        return {name: status in ("up", "paused", "stopping") for name, status, *_ in rows if name in folders}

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


def card_flags(program: str, gpus: list[str], npus: list[str]) -> list[str]:
    """The options of `docker run` that hand over GPUs by their index, and Ascend cards by their physical number."""
    if program == "podman":
        flags = [f"--device=nvidia.com/gpu={index}" for index in gpus]
    else:
        flags = [f'--gpus="device={",".join(gpus)}"'] if gpus else []
    if npus:
        flags += [f"--device=/dev/{name}" for name in (*(f"davinci{index}" for index in npus), *_ASCEND_DEVICES)]
        paths = [_ASCEND_DRIVER, *(path for path in _ASCEND_EXTRAS if host_path(path).exists())]
        flags += [_bind(host_path(path), path, True) for path in paths]
    return flags


def _waits_for_cards(run: Run) -> bool:
    """Then a process on this machine starts each container, once it has that node's cards."""
    return run.needs_cards and all(has_cards(kind) for kind in VISIBLE if getattr(run.spec.resources, kind))


def _unseen_cards(run: Run, node: int, kind: str) -> list[str]:
    """A node's share of cards that only the engine knows of, as in its virtual machine. They cannot be locked."""
    count, total = getattr(run.spec.resources, kind), getattr(run.spec.resources, kind) * run.spec.nodes
    listed = [entry.strip() for entry in os.environ.get(VISIBLE[kind], "").split(",") if entry.strip()]
    if listed and len(listed) < total:
        raise LaunchError(
            f"The job asks for {total} devices in all, and only {', '.join(listed)} can be used here. "
            f"Lower `resources` or `nodes`, or list more in {VISIBLE[kind]}."
        )
    return (listed or [str(index) for index in range(total)])[node * count : (node + 1) * count]


def _parts(handle: dict[str, Any]) -> tuple[dict[str, str], list[dict[str, Any]]]:
    """Each container's folder by its name, and the processes that hold cards. Older records have only the first."""
    return handle.get("containers", handle), handle.get("holders", [])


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
