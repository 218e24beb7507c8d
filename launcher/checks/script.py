"""A job's script against its job file: the arguments that it gets, and the paths that it uses."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches

from mslaunch.launcher.agent.checkpoints import is_model
from mslaunch.launcher.base.code_archive import Code
from mslaunch.launcher.checks.findings import Finding, some_of
from mslaunch.launcher.checks.needs import check_config_data, check_config_file, check_device, check_imports
from mslaunch.launcher.checks.retries import check_resume_args, check_retries
from mslaunch.launcher.script.analysis import ScriptAnalysis, analyse_script, needed, results
from mslaunch.launcher.script.certainties import find_certainties
from mslaunch.launcher.script.command import UNKNOWN, ShellStep, steps_of
from mslaunch.launcher.script.paths import C2NET, Use, paths_in, uses_by_child
from mslaunch.launcher.script.sources import MOST_BYTES, Sources
from mslaunch.launcher.spec import ARGUMENTS, CUSTOMARY_OUTPUTS, JobSpec, argument_source
from mslaunch.storage.base.urls import overlap, within
from mslaunch.storage.snapshots.snapshot import Snapshot

QUICK_BYTES = 200_000
_CHANGES_SETTINGS = {"set_defaults", "setattr", "vars", "__dict__"}


def check_script(spec: JobSpec, code: Code, contents: Mapping[str, Snapshot], quick: bool) -> Iterator[Finding]:
    """`contents` has the listing of each input's path, where there is one. `quick` reads less, and asks less."""
    env, packed = _variables(spec), set(code.names)
    steps = steps_of(spec.command, env)
    uses: list[Use] = []
    scripts: list[tuple[Sources, ScriptAnalysis]] = []
    yield from _broken_lines(spec.command, steps)
    for step in steps:
        words = [*step.words, *(_appended(spec) if step is steps[-1] else ())]
        if step.script in packed and (code.folder / step.script).is_file():
            sources = Sources(code.folder, step, lambda name: name in packed and (code.folder / name).is_file())
            analysis = analyse_script(sources.read(QUICK_BYTES if quick else MOST_BYTES), words, env)
            scripts.append((sources, analysis))
            uses += analysis.uses
            cause = sources.unreadable.get(step.script)
            if cause:
                yield Finding("warning", "script", f"{cause}.", "Fix it, unless the job runs on a newer Python.")
            for rejection in analysis.rejections:
                yield _rejected(spec, step, rejection)
            if spec.resume_args and step is steps[-1]:
                yield from check_resume_args(spec, step.script, analysis, words)
            # An earlier step could write the config or the data, or install a package.
            is_first = step is steps[0]
            if is_first:
                yield from check_config_file(
                    spec, code, sources, contents, is_sure=not quick and not _has_fallback(spec)
                )
                yield from check_config_data(spec, code, sources, analysis)
            if not quick:
                yield from _imports_and_device(spec, code, sources, analysis, is_first)
        else:
            yield from _missing(spec, code, step, is_first=step is steps[0])
            named = [path for word in words for path in paths_in(word)]
            uses += [Use(path, verb, "the command") for path in named for verb in ("fills", "sends")]
    yield from _unprovided(spec, uses)
    yield from _not_in_inputs(spec, uses, contents)
    yield from _uncollected(spec, uses)
    if not quick:
        yield from check_retries(spec, scripts, env)


def _imports_and_device(
    spec: JobSpec, code: Code, sources: Sources, analysis: ScriptAnalysis, is_first: bool
) -> Iterator[Finding]:
    settings = {setting.key: setting.value for setting in analysis.settings}
    sure = find_certainties(sources, settings)
    # Code or a config file that was not read could change any setting.
    has_unread_config = not analysis.config.file and bool(analysis.mentions & _CHANGES_SETTINGS)
    proven = find_certainties(sources, {}) if has_unread_config or not sources.whole else sure
    has_fallback = _has_fallback(spec)
    if is_first and not has_fallback:
        yield from check_imports(spec, code, sources, proven.imports)
    yield from check_device(spec, analysis, sure.ascend_place, bool(proven.ascend_place) and not has_fallback)


def _has_fallback(spec: JobSpec) -> bool:
    """Whether the command may go on, and succeed, after a step has failed."""
    return "||" in str(spec.command)


def _broken_lines(command: str | list[str], steps: list[ShellStep]) -> Iterator[Finding]:
    """What YAML makes of a command of several lines is often not what a shell would."""
    if isinstance(command, list):
        if " " not in command[0]:
            return
        mistake = f"takes {command[0]!r} for a program's name, as a list has one word in each entry"
    elif re.search(r"\s\\ +-", command):
        mistake = "has a backslash in mid-line, since YAML has joined its lines"
    else:
        loose = [step.words[0] for step in steps if not step.script and step.words[0].startswith("-")]
        mistake = f"runs {loose[0]} as a command of its own" if loose else ""
    if mistake:
        fix = "For several lines, write `command: |`, and end each line that goes on with a backslash."
        yield Finding("warning", "command", f"`command` {mistake}.", fix)


def _variables(spec: JobSpec) -> dict[str, str]:
    found = {"MSLAUNCH_SCRATCH": "/cache"}
    for key in ("datasets", "models", "outputs"):
        for item in reversed(getattr(spec, key)):
            found |= dict.fromkeys(item.variables, item.path)
    return found | spec.env


def _appended(spec: JobSpec) -> list[str]:
    words = []
    for name, form in spec.arguments.items():
        first = getattr(spec, argument_source(name))[0]
        is_plain = form == "path" and name not in ("multi_data_url", "pretrain_url", "ckpt_url")
        words.append(f"--{name}={first.path if is_plain else UNKNOWN}")
    return words


def _rejected(spec: JobSpec, step: ShellStep, rejection: str) -> Finding:
    flag = re.search(r"--(\w+)", rejection)
    name = flag[1] if flag else ""
    fix = "" if rejection.endswith("?") else "Change `command`."
    if name in spec.arguments:
        fix = "Take it out of `arguments`."
    elif name in ARGUMENTS and rejection.endswith("required."):
        fix = f"Add {name} to `arguments`."
    return Finding("warning", "arguments", f"{step.script} would reject its arguments: {rejection}", fix)


def _missing(spec: JobSpec, code: Code, step: ShellStep, is_first: bool) -> Iterator[Finding]:
    """Report a script that is not in the packed code. Only the first step counts: it could write a later one's."""
    name = step.script
    if not name and len(step.words) > 1 and step.words[0] in ("bash", "sh") and step.words[1].endswith(".sh"):
        name = posixpath.normpath(posixpath.join(step.folder, step.words[1]))
    if not name or step.may_be_elsewhere or UNKNOWN in name or name.startswith(("/", "..")) or not is_first:
        return
    links = (packed for packed in code.names if within(name, packed) and (code.folder / packed).is_symlink())
    if name in code.names or any(within(name, path) for path in spec.paths) or any(links):
        return
    if (code.folder / name).exists():
        fix = f"Add the line `!{name}` to .mslaunchignore, or move it out of an ignored or data folder."
        yield Finding("error", "script", f"The command runs {name}, which is left out of the packed code.", fix)
    else:
        scripts = [packed for packed in code.names if packed.endswith(name[-3:])]
        nearest = get_close_matches(name, scripts[:2000], n=1)
        fix = f"Did you mean {nearest[0]}?" if nearest else "Change `command` or `code`."
        yield Finding("error", "script", f"The command runs {name}, which is not in {code.folder}.", fix)


def _outermost(uses: list[Use]) -> list[Use]:
    """Drop each use whose path lies within that of another."""
    kept: list[Use] = []
    for use in sorted(uses, key=lambda use: use.path.count("/")):
        if not any(within(use.path, other.path) for other in kept):
            kept.append(use)
    return kept


def _unprovided(spec: JobSpec, uses: list[Use]) -> Iterator[Finding]:
    for use in _outermost([use for use in needed(uses) if not any(overlap(use.path, path) for path in spec.paths)]):
        have = f" The job has {', '.join(item.path for item in spec.inputs)}." if spec.inputs else ""
        message = f"{use.place} uses {use.path}, which nothing provides.{have}"
        yield Finding("warning", "paths", message, "Set a dataset's `path` to it, or to a folder above it.")
    for key, folder in C2NET.items():
        labels = [item.label for item in getattr(spec, key)]
        own = {use.path for use in uses if use.verb in ("fills", "makes", "saves")}
        for name, use in uses_by_child(uses, folder).items():
            if name not in labels and f"{folder}/{name}" not in own:
                have = f"only {some_of(labels)}" if labels else "none"
                message = f"{use.place} looks for {name!r} among c2net's {key}, and the job has {have}."
                yield Finding("warning", "paths", message, f"Set `name: {name}` on an entry of `{key}`.")


def _not_in_inputs(spec: JobSpec, uses: list[Use], contents: Mapping[str, Snapshot]) -> Iterator[Finding]:
    for item in spec.inputs:
        saves = [use for use in uses if use.verb == "saves" and within(use.path, item.path)]
        if saves and not item.writable:
            message = f"{saves[0].place} writes to {saves[0].path}, but {item.path} is read-only."
            yield Finding("warning", "paths", message, "Write to an output folder, or take `writable: false` out.")
        listed = contents.get(item.path)
        if listed is None:
            continue
        inside = [use for use in uses if use.verb == "reads" and use.path.startswith(f"{item.path}/")]
        keys = {use: use.path[len(item.path) + 1 :] for use in inside}
        absent = [use for use, key in keys.items() if listed.find(key) is None and key not in listed.folders]
        # A script often has a branch for each of several layouts, so one that fits is enough.
        # A branch that searches the whole dataset fits any.
        searches = any(use.verb == "reads" and use.path == item.path and not use.only_printed for use in uses)
        if absent and len(absent) == len(inside) and not searches:
            top = sorted({*(name for name in listed.folders if "/" not in name)}) or listed.keys[:4]
            message = f"{absent[0].place} reads {absent[0].path}, but {item.url} has no {keys[absent[0]]!r}."
            fix = f"It holds {some_of(top)}: is its `url` or `path` one level off?"
            yield Finding("warning", "paths", message, fix)


def _uncollected(spec: JobSpec, uses: list[Use]) -> Iterator[Finding]:
    sent = [use.path for use in uses if use.verb == "sends"]
    covered = (*spec.paths, *CUSTOMARY_OUTPUTS, *sent)
    lost = [use for use in results(uses) if not is_model(use.path) and not any(overlap(use.path, p) for p in covered)]
    for name, use in uses_by_child(lost, "/cache").items():
        top = f"/cache/{name}"
        message = f"{use.place} writes to {use.path}, where only model files are collected."
        is_file = top == use.path and "." in top
        fix = "Write it to an output folder." if is_file else f"Add an output with `path: {top}`."
        yield Finding("warning", "paths", message, fix)
