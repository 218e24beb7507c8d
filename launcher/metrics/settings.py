"""A job's settings as flat text, and the table that shows those in which jobs differ."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Sequence

from mslaunch.launcher.metrics.figures import JobMetrics, MetricsTable
from mslaunch.launcher.metrics.names import goal_of, is_loss
from mslaunch.launcher.records.documents import Submission

_OPTION = re.compile(r"--?([A-Za-z][\w.-]*)(?:=(.*))?|([A-Za-z][\w.-]*)=(.*)", re.DOTALL)
_LEFT_OUT = {"name", "command", "code", "outputs", "metrics"}  # These say nothing of the training, or are added apart.


def settings_of(job: Submission) -> dict[str, str]:
    keys = dict(_flattened("", job.spec.model_dump(mode="json", exclude=_LEFT_OUT)))
    settings = dict(job.sweep_values)
    for name, value in _options(job.spec.command).items():
        is_taken = name in keys or settings.get(name, value) != value
        settings[f"--{name}" if is_taken else name] = value
    others = {name: value for name, value in keys.items() if name not in settings}
    return settings | others | {"code": job.code_digest[:8]}


def _flattened(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flattened(f"{name}.{key}" if name else key, item)
    elif value is not None:
        yield name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _options(command: str | list[str]) -> dict[str, str]:
    """Split `--lr 0.1`, `--lr=0.1` and `lr=0.1` off a command. What is left is the setting `command`."""
    try:
        words = shlex.split(command) if isinstance(command, str) else command
    except ValueError:  # A shell line may hold a lone quote, in a comment for instance.
        return {"command": str(command)}
    options: dict[str, list[str]] = {"command": []}
    name = "command"
    for word in words:
        option = _OPTION.fullmatch(word)
        if option:
            name = option[1] or option[3]
            value = option[2] if option[1] else option[4]
            options.setdefault(name, []).extend([] if value is None else [value])
            name = name if value is None else "command"
        else:
            name = "command" if word in ("&&", "||", "|", ";", ">", "&") else name
            options[name].append(word)
    return {name: " ".join(values) if values else "true" for name, values in options.items()}


def compared(jobs: Sequence[JobMetrics]) -> MetricsTable:
    names = dict.fromkeys(name for job in jobs for name in job.settings)
    columns = {name: tuple(job.settings.get(name) for job in jobs) for name in names}
    differing: list[str] = []
    for name, column in columns.items():
        # `env: {LR: "{lr}"}` would only repeat the sweep's own column.
        repeats = any(name.lower() == f"env.{other.lower()}" and column == columns[other] for other in differing)
        if len(set(column)) > 1 and not repeats:
            differing.append(name)
    metrics = dict.fromkeys(name for job in jobs for name in job.metrics)
    ordered = sorted(metrics, key=lambda name: (not is_loss(name), not goal_of(name)))
    return MetricsTable(settings=differing, metrics=ordered, jobs=list(jobs))
