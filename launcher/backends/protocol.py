"""All that a back end does: render a request, send it, poll it and cancel it. The node agent does the rest."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, runtime_checkable

from mslaunch.launcher.spec import KEY_VARIABLES, JobSpec, Section
from mslaunch.storage.base import settings
from mslaunch.storage.stores.signing import COPIED_VARIABLE

AGENT_MODULE = "mslaunch.launcher.agent"

_STORE_VARIABLES = (
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "S3_REGION",
    "S3_VERIFY_SSL",
    "MSLAUNCH_AWS_BY_DEFAULT",
    "MSLAUNCH_S3_ADDRESSING",
    "MSLAUNCH_STORAGE_PATIENCE",
)


@dataclass(frozen=True)
class Run:
    """One attempt at a job, and its retries: `spec.nodes` agents, each to be started once."""

    job_id: str
    attempt: int
    spec: JobSpec
    record_url: str
    endpoint: str | None = None  # of the job's buckets: pass it to every storage call
    retries: int = 0  # the further attempts that these agents may start by themselves

    @property
    def name(self) -> str:
        """Unique, and valid as a DNS label with room for a suffix."""
        return f"{self.job_id}-{self.attempt}"

    def agent_arguments(self) -> list[str]:
        """What follows the interpreter. Add `--node INDEX`; the agent's `--help` lists the rest."""
        retries = ["--retries", str(self.retries)] if self.retries else []
        return ["-m", AGENT_MODULE, self.record_url, "--attempt", str(self.attempt), *retries]

    @property
    def needs_cards(self) -> bool:
        return bool(self.spec.resources.npus or self.spec.resources.gpus)

    @property
    def env(self) -> dict[str, str]:
        """What an agent needs to find the store. None of it is secret."""
        found = {name: settings.variable(name) for name in _STORE_VARIABLES}
        if self.endpoint and not (found["AWS_DEFAULT_REGION"] or found["S3_REGION"]):
            # The region may come from the AWS config, which nodes lack.
            found["AWS_REGION"] = settings.endpoint(self.endpoint).region
        found[settings.ANONYMOUS_VARIABLE] = shlex.join([*settings.anonymous_urls(), *self.spec.public_urls])
        found[COPIED_VARIABLE] = "1" if self.copies_keys else None
        env = {name: value for name, value in found.items() if value}
        for name, value in settings.endpoint_variables(self.endpoint).items() if self.endpoint else ():
            # Slurm hands the submitter's variables on, so those that would overrule the job's endpoint are emptied.
            if value or os.environ.get(name):
                env[name] = value or ""
        return env

    @property
    def needs_keys(self) -> bool:
        """Whether the job writes to a bucket, or reads from one that is not public."""
        read = [item.url for item in self.spec.inputs if not item.anonymous and not settings.is_anonymous(item.url)]
        urls = [self.record_url, *read, *(item.url for item in self.spec.outputs)]
        return any(url.startswith(("s3://", "obs://")) for url in urls)

    @property
    def copies_keys(self) -> bool:
        """Whether the nodes get the keys' values. Otherwise they share the submitter's variables and profiles."""
        return self.spec.backend not in ("local", "slurm")

    @property
    def secret_names(self) -> list[str]:
        """Variables that the agent needs too. A request names them; only `start` reads their values."""
        return [*(name for name in KEY_VARIABLES if settings.variable(name)), *self.spec.secrets]

    @property
    def local_urls(self) -> list[str]:
        """The records, inputs and outputs that are on disk. Every node must see them at the same path."""
        records = self.record_url.rsplit("/", 2)[0]  # the packed code is beside the jobs
        urls = [records, *(item.url for item in self.spec.inputs), *(item.url for item in self.spec.outputs)]
        return [url for url in urls if "://" not in url]


@dataclass(frozen=True)
class Poll:
    """The engine's view. Whether the job succeeded is for the record to say.

    `failing`: a node died or can never start, and others may still be running. `node` names one that died.
    `ended`: no agent runs or will run, or the engine has forgotten the job.
    `reason`: the engine's own words. When `ended`, add the agent's last output, in case the store is down.
    """

    state: Literal["pending", "running", "failing", "ended"]
    reason: str = ""
    node: int | None = None


@runtime_checkable
class HasShell(Protocol):
    """A back end on which `mslaunch shell` works."""

    def terminal_command(self, handle: Any, is_terminal: bool) -> list[str]:
        """The command that runs `shipped/terminal.py` beside node 0's agent, on this process's streams."""


class Backend(Protocol):
    """What a back end does. Failures are raised as LaunchError, with the engine's reason."""

    Options: ClassVar[type[Section]]
    shares_files: ClassVar[bool]  # whether the nodes see the submitter's folders, at the same paths

    def __init__(self, options: Any) -> None: ...

    def render(self, run: Run) -> Any:
        """The exact request, as JSON data without secrets. `--dry-run` prints it, so nothing may be changed yet."""

    def start(self, run: Run, request: Any) -> Any:
        """Send the request. The result, JSON data, is kept in the record as the handle."""

    def poll(self, handle: Any) -> Poll:
        """Ask the engine about the attempt. A later process may call this, with only the handle."""

    def cancel(self, handle: Any) -> None:
        """Send SIGTERM to any agent that is left and remove what the engine holds. Also called after a normal end."""
