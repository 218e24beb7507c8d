"""What back ends have in common: running an engine's command, the agent's secrets, and reading how agents ended."""

import ipaddress
import subprocess
from collections.abc import Mapping
from urllib.parse import urlsplit

from mslaunch.launcher.backends.protocol import Poll, Run
from mslaunch.launcher.base.processes import FAREWELL
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.spec import KEY_VARIABLES
from mslaunch.storage.base import settings

UPLOAD_SECONDS = 600  # what an engine is asked to allow, after the grace period, for the last upload
LAST_WORDS = 4000  # characters


def run_tool(
    command: list[str], text: str = "", env: Mapping[str, str] | None = None, seconds: float = 120, merged: bool = False
) -> str:
    """The output of `command`, which reads `text`. With `merged`, its standard error is part of that."""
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
        raise LaunchError(f"{command[0]} did not answer within {seconds:g}s.") from None
    if done.returncode:
        raise LaunchError(f"{command[0]} says: {(done.stderr or done.stdout).strip()[-LAST_WORDS:]}")
    return done.stdout


def secret_names(run: Run) -> list[str]:
    """With the store's keys even if they come from a profile, which the nodes lack."""
    urls = [run.record_url, *(item.url for item in run.spec.inputs), *(item.url for item in run.spec.outputs)]
    needs_keys = any(url.startswith(("s3://", "obs://")) for url in urls)
    from_profile = needs_keys and KEY_VARIABLES[0] not in run.secret_names
    return list(dict.fromkeys([*(KEY_VARIABLES if from_profile else ()), *run.secret_names]))


def secret_values(run: Run) -> dict[str, str]:
    """The store's keys and the job's `secrets`, for the agent's environment. Never put them on a command line."""
    from mslaunch.storage.stores.signing import current_keys

    values = {name: settings.variable(name) or "" for name in secret_names(run)}
    if values.get(KEY_VARIABLES[0]) == "":
        keys = current_keys()
        values |= zip(KEY_VARIABLES, (keys.access, keys.secret, keys.token or ""), strict=True)
    return values


def is_loopback(endpoint: str | None) -> bool:
    host = urlsplit(endpoint or "").hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def judge_agents(ended: Mapping[int, str], nodes: int) -> Poll:
    """The state of `nodes` agents, given by node the last output of each that no longer runs."""
    died = next((node for node, words in ended.items() if FAREWELL not in words), None)
    if died is None:
        reason = " ".join(dict.fromkeys(words.rpartition(FAREWELL)[2].strip() for words in ended.values())).strip()
    else:
        reason = f"The agent of node {died} died. {ended[died].strip()[-LAST_WORDS:]}".strip()
    if len(ended) == nodes:
        return Poll("ended", reason, died)
    return Poll("running") if died is None else Poll("failing", reason, died)
