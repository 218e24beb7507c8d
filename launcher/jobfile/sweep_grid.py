"""A sweep's grid of values, and the job that each point of it makes."""

from __future__ import annotations

import itertools
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from mslaunch.backports import strict_zip
from mslaunch.launcher.base.shell_text import fill_command, keys_in, placeholders
from mslaunch.launcher.errors import JobFileError
from mslaunch.launcher.spec import JobSpec

MOST_JOBS = 1000
_RESERVED = ("job_id", "name")
Grid = dict[str, list[str]]
Values = dict[str, str]


def parse_sweep(options: Iterable[str]) -> Grid:
    """Read each `--sweep key=a,b`. A backslash before a comma makes it part of the value."""
    grid: Grid = {}
    for option in options:
        key, separator, text = option.partition("=")
        values = [value.replace("\\,", ",") for value in re.split(r"(?<!\\),", text)]
        values = [value.strip() if re.fullmatch(r"\s*[\d.e+-]+\s*", value) else value for value in values]  # "1, 2"
        if not separator:
            raise JobFileError(f"--sweep takes key=a,b, such as --sweep lr=0.1,0.01; got {option!r}.")
        if key in grid:
            raise JobFileError(f"--sweep {key} is given twice. Give all its values at once: --sweep {key}=a,b.")
        if "" in values:
            raise JobFileError(f"--sweep {option} has an empty value. Look for a comma too many, or a space after one.")
        if any(re.fullmatch(r"[\d.e+-]+(，\s*[\d.e+-]+)+", value) for value in values):
            raise JobFileError(f"--sweep {option} has a full-width comma (，) between numbers. Type an ASCII comma.")
        grid[key] = values
    return grid


def checked_grid(sweep: Mapping[str, Iterable[Any]]) -> Grid:
    """The values as text. Raises JobFileError for a wrong key, or a grid that is empty or too large."""
    grid: Grid = {}
    for key, values in sweep.items():
        if not re.fullmatch(r"[^\W\d][\w.-]*", key):
            raise JobFileError(f"{key!r} cannot be a sweep key. Use a letter, then letters, digits, `_`, `.` or `-`.")
        if key in _RESERVED:
            raise JobFileError(f"{{{key}}} has a meaning of its own in a job file. Give the sweep key another name.")
        if isinstance(values, (str, bytes)) or not isinstance(values, Iterable):
            raise JobFileError(f"The sweep key {key} needs a list of values; got {values!r}.")
        grid[key] = list(map(str, itertools.islice(values, MOST_JOBS + 1)))
    if not grid or not all(grid.values()):
        raise JobFileError("A sweep needs at least one key, and at least one value for each.")
    if math.prod(map(len, grid.values())) > MOST_JOBS:
        raise JobFileError(f"The grid has more than the {MOST_JOBS:,} jobs that a sweep may have. Split it in several.")
    return grid


def points(grid: Grid) -> list[Values]:
    """Every combination. The last key changes fastest."""
    return [dict(strict_zip(grid, values)) for values in itertools.product(*grid.values())]


def require_used(spec: JobSpec, keys: list[str]) -> None:
    pattern = placeholders(keys)
    for output in spec.outputs:
        if "://" in output.url and pattern.search(output.url.split("/")[2]):
            raise JobFileError(f"{output.url}: a sweep key cannot be used in a bucket's name. Put it in the path.")
    texts = [*spec.env.values(), *(output.url for output in spec.outputs)]
    used = keys_in(spec.command, keys) if isinstance(spec.command, str) else set()
    texts += spec.command if isinstance(spec.command, list) else []
    used.update(key for text in texts for key in pattern.findall(text))
    for key in keys:
        if key not in used:
            raise JobFileError(
                f"Nothing uses the sweep key {key}. Write {{{key}}} in `command`, `env` or an output's URL, "
                f"or append it: -- --{key} {{{key}}}"
            )


def sample_job(spec: JobSpec, values: Values) -> JobSpec:
    """The job to check in place of all. Its outputs' URLs have {job_id} wherever they differ from job to job."""
    pattern = placeholders([*values])
    return _job(spec, values, [pattern.sub("{job_id}", output.url) for output in spec.outputs])


def sweep_jobs(spec: JobSpec, jobs: Mapping[str, Values]) -> dict[str, JobSpec]:
    """Make each job, given its id and its values. Where jobs would share an output's place, each gets a subfolder."""
    urls = {
        job_id: [_output_url(output.url, values, job_id, spec.name) for output in spec.outputs]
        for job_id, values in jobs.items()
    }
    for index in _shared_outputs(urls):
        for job_id, own in urls.items():
            own[index] += f"/{job_id}"
    return {job_id: _job(spec, values, urls[job_id]) for job_id, values in jobs.items()}


def _job(spec: JobSpec, values: Values, urls: list[str]) -> JobSpec:
    given = spec.command
    changed = {
        "command": fill_command(given, values) if isinstance(given, str) else [_fill(word, values) for word in given],
        "env": {name: _fill(text, values) for name, text in spec.env.items()},
        "outputs": [output.model_copy(update={"url": url}) for output, url in strict_zip(spec.outputs, urls)],
    }
    return spec.model_copy(update=changed)


def _fill(text: str, values: Values) -> str:
    return placeholders([*values]).sub(lambda found: values[found[1]], text)


def _output_url(template: str, values: Values, job_id: str, name: str) -> str:
    for part in template.split("/"):
        if placeholders([*values]).search(part) and {"", ".", ".."} & set(_fill(part, values).split("/")):
            raise JobFileError(
                f"In the output {template}, {part} would become {_fill(part, values)!r}, which cannot be a folder's "
                "name. Leave that key out of the URL: each job still gets a folder of its own."
            )
    return _fill(template, {**values, "job_id": job_id, "name": name})


def _shared_outputs(urls: Mapping[str, list[str]]) -> set[int]:
    """The indexes of the outputs whose place, in some job, is at or inside a place of another job, or holds one."""
    owners: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for job_id, own in urls.items():
        for index, url in enumerate(own):
            # Some disks ignore case, and s3:// and obs:// name the same server.
            owners[url.split("://")[-1].casefold()].append((job_id, index))
    shared: set[int] = set()
    for place, inner in owners.items():
        around = list(inner)
        while place != posixpath.dirname(place):
            place = posixpath.dirname(place)
            around += owners.get(place, [])
        if len({job_id for job_id, _ in around}) > 1:
            shared.update(index for _, index in around)
    return shared
