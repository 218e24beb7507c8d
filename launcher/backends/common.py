"""What back ends have in common: running an engine's command, the agent's secrets, and reading how agents ended."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from mslaunch.backports import strict_zip
from mslaunch.launcher.backends.protocol import Poll, Run
from mslaunch.launcher.base.processes import EXIT_MARKER
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.spec import KEY_VARIABLES, Section
from mslaunch.storage.base import settings

UPLOAD_SECONDS = 600  # What an engine is asked to allow, after the grace period, for the last upload.
TAIL_LENGTH = 4000  # How much of the end of an agent's or an engine's output a message quotes.
_Options = TypeVar("_Options", bound=Section)


class BaseBackend(Generic[_Options]):
    Options: ClassVar[type[Section]]
    shares_files: ClassVar[bool] = False

    def __init__(self, options: _Options) -> None:
        self._options = options


def log_tail(log: str) -> str:
    return Path(log).read_text(errors="replace")[-TAIL_LENGTH:].strip() if Path(log).exists() else ""


def run_tool(
    command: list[str], text: str = "", env: Mapping[str, str] | None = None, seconds: float = 120, merged: bool = False
) -> str:
    """Run `command` with the input `text` and return its output, standard error too if `merged`. Raises LaunchError."""
    try:
        done = subprocess.run(
            command,
            input=text,
            env={**settings.child_environment(), **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if merged else subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )
    except FileNotFoundError:
        raise LaunchError(f"This back end needs `{command[0]}`, which is not on PATH. Install it.") from None
    except subprocess.TimeoutExpired:
        raise LaunchError(
            f"{command[0]} did not answer within {seconds:g}s. Check that it works when you run it yourself."
        ) from None
    if done.returncode:
        raise LaunchError(f"{command[0]} says: {(done.stderr or done.stdout).strip()[-TAIL_LENGTH:]}")
    return done.stdout


def secret_names(run: Run) -> list[str]:
    """Name the agent's secret variables. The store's keys count even if they come from a profile, which nodes lack."""
    from_profile = run.needs_keys and KEY_VARIABLES[0] not in run.secret_names
    return list(dict.fromkeys([*(KEY_VARIABLES if from_profile else ()), *run.secret_names]))


def secret_values(run: Run) -> dict[str, str]:
    """The store's keys and the job's `secrets`, for the agent's environment. Never put them on a command line."""
    from mslaunch.storage.stores.signing import current_keys

    values = {name: settings.variable(name) or "" for name in secret_names(run)}
    if values.get(KEY_VARIABLES[0]) == "":
        keys = current_keys()
        values |= strict_zip(KEY_VARIABLES, (keys.access, keys.secret, keys.token or ""))
    return values


def judge_agents(ended: Mapping[int, str], nodes: int) -> Poll:
    """Work out the state of a job of `nodes` agents. `ended` maps each node whose agent has exited to its output."""
    died = next((node for node, words in ended.items() if EXIT_MARKER not in words), None)
    if died is None:
        reason = " ".join(dict.fromkeys(words.rpartition(EXIT_MARKER)[2].strip() for words in ended.values())).strip()
    else:
        reason = f"The mslaunch process on node {died} died. {ended[died].strip()[-TAIL_LENGTH:]}".strip()
    if len(ended) == nodes:
        return Poll("ended", reason, died)
    return Poll("running") if died is None else Poll("failing", reason, died)
