"""Your own servers, through OpenSSH: one agent on each host, which does not depend on the connection."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, Optional, TypeVar

from pydantic import BeforeValidator, Field, field_validator

from mslaunch.launcher.backends.common import BaseBackend, judge_agents, secret_names, secret_values
from mslaunch.launcher.backends.kit import ARCHIVE, BOOT, kit_folder, make_kit
from mslaunch.launcher.backends.protocol import Poll, Run
from mslaunch.launcher.backends.ssh_connection import Connection, connection, ssh_command
from mslaunch.launcher.backends.ssh_libraries import python_with_libraries
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.spec import Section, Text, as_list

_T = TypeVar("_T")
_Item = TypeVar("_Item")
_Node = dict[str, str]  # its `host`, and the path of its `agent`'s files there
_choosing = threading.Lock()
_starting = Counter[str]()  # the nodes that this process has placed on each host, and not started yet
log = logging.getLogger("mslaunch.launcher")


class SshOptions(Section):
    hosts: Annotated[list[Text], BeforeValidator(as_list)] = Field(
        min_length=1,
        max_length=256,
        description="Up to 256 hosts, as you name them to `ssh`. A job runs on `nodes` of them, those with the "
        "fewest of your jobs. Nodes reach each other at the addresses that `ssh` used",
    )
    python: Text = Field("python3", description="The interpreter on the hosts")
    folder: Text = Field(
        "~/.local/state/mslaunch",
        description="Where a host keeps mslaunch, jobs and their data. You may remove its `datasets` when no job "
        "needs them",
    )
    setup: str = Field(
        "",
        description="Shell lines that run first, such as `source set_env.sh`. The login is not interactive, so most "
        "of .bashrc does not run",
    )
    config: Optional[Text] = Field(None, description="The full path of a file to use instead of ~/.ssh/config")
    private_view: bool = Field(True, description="Give the job its own /cache and /tmp")

    @field_validator("hosts")
    @classmethod
    def _check_hosts(cls, hosts: list[str]) -> list[str]:
        for host in hosts:
            if host.startswith("-") or "," in host or host != "".join(host.split()):
                raise ValueError(
                    f"{host!r} is not a host name; write a list such as [gpu1, me@gpu2], with options in ssh's config"
                )
            if hosts.count(host) > 1:
                raise ValueError(f"{host} is listed twice; for several ranks on a host, set `procs_per_node`")
        return hosts

    @field_validator("config")
    @classmethod
    def _check_config(cls, config: str | None) -> str | None:
        if config and not config.startswith(("/", "~")):  # `status` may run in another folder.
            raise ValueError("give the file's full path")
        return config


class SshBackend(BaseBackend[SshOptions]):
    Options = SshOptions

    def render(self, run: Run) -> dict[str, Any]:
        options, spec = self._options, run.spec
        if spec.nodes > len(options.hosts):
            raise LaunchError(f"The job has {spec.nodes} nodes, and `ssh.hosts` lists {len(options.hosts)}. Add hosts.")
        arguments = [*run.agent_arguments(), *(["--cards", "own-host"] if run.needs_cards else [])]
        return {
            "logins": [ssh_command(host, options.python, options.config) for host in options.hosts],
            "name": run.name,
            "kit": f"kits/{kit_folder().name}",
            "arguments": arguments if options.private_view else [*arguments, "--view", "none"],
            "env": run.env,
            "secrets": secret_names(run),
        }

    def start(self, run: Run, request: dict[str, Any]) -> list[_Node]:
        kit = {f"{request['kit']}/{name}": make_kit() / name for name in (ARCHIVE, BOOT)}
        env = request["env"] | secret_values(run)

        def start_agent(index: int) -> None:
            host = self.connect(nodes[index]["host"])
            host.upload({path: kit[path] for path in host.call("missing", list(kit))})
            arguments = [f"{host.about['folder']}/{request['kit']}/{BOOT}", *request["arguments"], "--node", str(index)]
            python = python_with_libraries(host, arguments[0])
            host.call("start", nodes[index]["agent"], python, arguments, env, self._options.setup)

        with self.placing(run.spec.nodes) as hosts:
            agents = f"agents/{run.job_id}/{run.attempt}"
            nodes = [{"host": host, "agent": f"{agents}-{index}"} for index, host in enumerate(hosts)]
            try:
                _for_each(start_agent, range(len(nodes)))
            except BaseException:
                with contextlib.suppress(LaunchError):
                    self.cancel(nodes)
                raise
        return nodes

    def poll(self, handle: list[_Node]) -> Poll:
        """A host that cannot be reached may well be running its node, so that is an error and not a lost node."""
        outputs = _for_each(lambda node: self.connect(node["host"]).call("final_output", node["agent"]), handle)
        return judge_agents({index: output for index, output in enumerate(outputs) if output is not None}, len(handle))

    def cancel(self, handle: list[_Node]) -> None:
        _for_each(lambda node: self.connect(node["host"]).call("terminate", node["agent"]), handle)

    def remove_kept(self, job_id: str, hosts: Sequence[str], dry_run: bool) -> list[str]:
        """Remove what the hosts hold of a job that has ended, and return it as HOST:PATH."""
        removed = []
        for host in map(self.connect, hosts):
            folders = host.call("kept", job_id)
            removed += [f"{host.host}:{folder}" for folder in folders]
            if not dry_run:
                host.call("remove", folders)
        return removed

    def connect(self, host: str) -> Connection:
        return connection(host, self._options.python, self._options.folder, self._options.config)

    @contextlib.contextmanager
    def placing(self, count: int) -> Iterator[list[str]]:
        """Choose the `count` hosts with the fewest of this user's jobs. Start the agents within the block."""
        errors: dict[str, LaunchError] = {}

        def load(host: str) -> int:
            try:
                return int(self.connect(host).call("load"))
            except LaunchError as error:
                errors[host] = error
                return 0

        with _choosing:
            # One after another, so that questions about passwords and host keys do not mix on the terminal.
            loads = {host: load(host) + _starting[host] for host in self._options.hosts}
            usable = [host for host in loads if host not in errors]
            if len(usable) < count:
                raise next(iter(errors.values()))
            chosen = sorted(usable, key=loads.__getitem__)[:count]
            _starting.update(chosen)
        for host, error in errors.items():
            log.warning(f"Warning: {host} is left out. {error}")
        try:
            # Hosts take their cards in this order, which is the same for every job and every user.
            yield sorted(chosen, key=lambda host: (self.connect(host).about["name"], host))
        finally:
            with _choosing:
                _starting.subtract(chosen)


def _for_each(work: Callable[[_Item], _T], items: Sequence[_Item]) -> list[_T]:
    """Every item is tried, even if one fails."""
    with ThreadPoolExecutor(16) as pool:
        futures = [pool.submit(work, item) for item in items]
    return [future.result() for future in futures]
