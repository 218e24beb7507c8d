"""Whether a job's later attempts can go on from a checkpoint."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping

from mslaunch.launcher.checks.findings import Finding
from mslaunch.launcher.script.analysis import ScriptAnalysis
from mslaunch.launcher.script.command import UNKNOWN, steps_of
from mslaunch.launcher.script.options import try_words
from mslaunch.launcher.script.resuming import CHECKPOINT, as_line, resume_words, resumes_by_itself
from mslaunch.launcher.script.sources import Sources
from mslaunch.launcher.spec import CUSTOMARY_OUTPUTS, JobSpec

# It mentions resuming, or branches on the attempt's number. Merely passing that number on resumes nothing.
_RESUMING_COMMAND = re.compile(r"resume|MSLAUNCH_ATTEMPT[^\w\s]*\s+(-(eq|ne|gt|ge|lt|le)|[!=>]?=|>|in)\s")


def check_retries(
    spec: JobSpec, scripts: list[tuple[Sources, ScriptAnalysis]], env: Mapping[str, str]
) -> Iterator[Finding]:
    """`scripts` has each Python script of the command that could be read."""
    if not spec.retries or spec.resume_args or _RESUMING_COMMAND.search(str(spec.command)):
        return
    outputs = [*CUSTOMARY_OUTPUTS, *(output.path for output in spec.outputs)]
    if any(resumes_by_itself(analysis, outputs) for _, analysis in scripts):
        return
    guesses = (resume_words(sources, analysis, sources.step.words, env) for sources, analysis in scripts)
    words = next(filter(None, guesses), [])
    fix = f"Add `resume_args: {as_line(words)}`."
    if not words:
        fix = f"Unless the script looks in its outputs by itself, pass it {CHECKPOINT} with `resume_args`."
    message = f"`retries` is {spec.retries}, but nothing seems to resume, so each attempt would train from the start."
    yield Finding("warning", "retries", message, fix)


def check_resume_args(spec: JobSpec, script: str, analysis: ScriptAnalysis, words: list[str]) -> Iterator[Finding]:
    """A mistake in them would otherwise show only after the first failure. `words` are the script's other arguments."""
    given = spec.resume_args or []
    line = given if isinstance(given, str) else shlex.join(given)
    steps = steps_of("script " + re.sub(r"\{checkpoint[^}]*\}", "/checkpoint", line), {})
    added = steps[0].words[1:] if steps else [UNKNOWN]
    for rejection in try_words(analysis.parser, [*words, *added])[1]:
        if rejection not in analysis.rejections:
            yield Finding("warning", "retries", f"{script} would reject `resume_args`: {rejection}")
