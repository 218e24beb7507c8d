"""One run of a job's script up to its first batches: a real job on this machine, with scratch outputs and records."""

from __future__ import annotations

import contextlib
import json
import re
import tempfile
import time
from collections import deque
from pathlib import Path

from mslaunch.launcher.base.code_archive import Code
from mslaunch.launcher.checks.job import Inspection
from mslaunch.launcher.client.deletion import delete_job
from mslaunch.launcher.client.job import Job
from mslaunch.launcher.compare import probe
from mslaunch.launcher.compare.sampling import Sample
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.records.documents import Status
from mslaunch.launcher.spec import JobSpec
from mslaunch.launcher.submission import start
from mslaunch.storage.base.urls import within

_LOOK_FURTHER_SECONDS = 30  # After an unbatched dataset, the script has this long to reach a batched one.
_STOP_SECONDS = 60
_POLL_SECONDS = 0.2
_LOG_LINES = 15


class TrialFailed(LaunchError):
    """The script gave no sample. The message follows the words "the script"."""


class NoMindSpore(LaunchError):
    """The job's Python cannot import MindSpore."""


def run_trial(spec: JobSpec, code: Code, engine: str, seed: int, seconds: float) -> list[Sample]:
    """The samples of the datasets that the script read, in order."""
    with tempfile.TemporaryDirectory(prefix="mslaunch-compare-") as name:
        folder = Path(name)
        (folder / "samples").mkdir()
        checked = Inspection(_trial_spec(spec, folder, engine, seed, seconds), quick=True)
        # The real job's code leaves out its real outputs, and `check` has shown its warnings already.
        checked.code = code
        checked.findings = [each for each in checked.findings if each.level == "error" and each.topic != "code"]
        job = start(checked)
        try:
            samples = _await_samples(job, folder / "samples", seconds)
        finally:
            _stop(job)
            delete_job(job.record_url)
    if samples[-1].error:
        raise TrialFailed(f"cannot read its first batches at {samples[-1].place}: {samples[-1].error.strip():.2000}")
    return [sample for sample in samples if not sample.error]


def _trial_spec(spec: JobSpec, folder: Path, engine: str, seed: int, seconds: float) -> JobSpec:
    outputs = [each.model_copy(update={"url": f"{folder}/outputs/{at}"}) for at, each in enumerate(spec.outputs)]

    # An output that holds a dataset is left out, since the script must still find that dataset.
    scratch = {
        re.sub("^(s3|obs)://", scheme, real.url): output.url
        for real, output in zip(spec.outputs, outputs)
        if not any(within(item.url, real.url) for item in spec.inputs)
        for scheme in ("s3://", "obs://")
    }

    def redirected(text: str) -> str:
        """A command or variable may give the script an output's URL, for it to write to by itself."""
        for real, stand_in in scratch.items():
            text = re.sub(rf"(?<![\w./-]){re.escape(real)}(?![\w.-])", stand_in, text)
        return text

    env = {name: redirected(value) for name, value in spec.env.items()} | {
        "PYTHONHASHSEED": str(seed),  # Scripts number their classes in the order of a set.
        probe.MODULE_VARIABLE: probe.__name__,
        probe.FOLDER_VARIABLE: str(folder / "samples"),
        probe.OUTPUTS_VARIABLE: json.dumps(scratch),
        probe.SEED_VARIABLE: str(seed),
    }
    command = redirected(spec.command) if isinstance(spec.command, str) else list(map(redirected, spec.command))
    changes = {
        "engine": engine,
        "command": command,
        "env": env,
        "outputs": outputs,
        "storage": spec.storage.model_copy(update={"records": str(folder / "records")}),
        "nodes": 1,
        "retries": 0,
        "grace_period": 1,
        "timeout": seconds + _STOP_SECONDS,  # This ends the trial even if `check` itself is killed.
    }
    return spec.model_copy(update=changes)


def _await_samples(job: Job, folder: Path, seconds: float) -> list[Sample]:
    status = _wait(job, folder, seconds)
    samples = [Sample.load(path) for path in sorted(folder.glob("*.json"))]
    if not samples or (status.state == "failed" and not (folder / probe.FINAL_FILE).exists()):
        _stop(job)  # This stores the rest of its log.
        raise _failure(job, status, seconds)
    return samples


def _wait(job: Job, folder: Path, seconds: float) -> Status:
    """The job's status when there is nothing more to wait for."""
    deadline = time.monotonic() + seconds
    while True:
        status = job.status()
        if status.done or (folder / probe.FINAL_FILE).exists() or time.monotonic() > deadline:
            return status
        newest = max((path.stat().st_mtime for path in folder.glob("*.json")), default=None)
        is_sampling = (folder / probe.BUSY_FILE).exists()
        if newest and not is_sampling and time.time() > newest + _LOOK_FURTHER_SECONDS:
            return status
        time.sleep(_POLL_SECONDS)


def _stop(job: Job) -> None:
    for force in (False, True):
        job.cancel(force)
        with contextlib.suppress(TimeoutError):
            job.wait(_STOP_SECONDS)
            break


def _failure(job: Job, status: Status, seconds: float) -> LaunchError:
    lines = deque((line.text.rstrip() for line in job.logs() if line.rank is not None), 200)
    if any(line.endswith("No module named 'mindspore'") for line in lines):
        return NoMindSpore()
    if status.state == "succeeded":
        what = "ended without asking a `mindspore.dataset` pipeline for rows."
    elif status.done:
        what = f"fails before its first batches. {status.reason}"
    else:
        what = f"had not given its first batches after {seconds:g} s. If it needs longer, raise --compare-timeout."
    ending = [f"  {line:.300}" for line in lines if line][-_LOG_LINES:]
    return TrialFailed("\n".join([what, "Its log ends:", *ending]) if ending else what)
