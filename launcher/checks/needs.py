"""What a script needs before it can train: its config file, the data that this names, its imports and its device."""

from __future__ import annotations

import json
import os
import posixpath
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from importlib.util import find_spec

from mslaunch.launcher.base.ascend import installed_cards
from mslaunch.launcher.base.code_archive import Code
from mslaunch.launcher.checks.findings import Finding
from mslaunch.launcher.script.analysis import ScriptAnalysis, needed
from mslaunch.launcher.script.certainties import SureImport, device_of
from mslaunch.launcher.script.command import UNKNOWN
from mslaunch.launcher.script.config_files import SUFFIXES, config_places, named_configs, training_data
from mslaunch.launcher.script.scopes import setting_name
from mslaunch.launcher.script.sources import Sources
from mslaunch.launcher.spec import JobSpec
from mslaunch.storage.base.urls import overlap, within
from mslaunch.storage.snapshots.snapshot import Snapshot

_IN_EVERY_JOB = {"mslaunch", "moxing", "c2net", "__main__"}
# mslaunch stands in for the data part of MindSpore, but not for these.
_REAL_MINDSPORE = re.compile(r"mindspore\.(nn|ops|train|context|communication|Model)\b")
_FIND_MISSING = """import importlib.util, json, sys
print(json.dumps([sys.implementation.cache_tag, [n for n in sys.argv[1:] if not importlib.util.find_spec(n)]]))"""
_UNIGNORE = "Add the line `!{}` to .mslaunchignore, or move it out of an ignored or data folder."


def check_config_file(
    spec: JobSpec, code: Code, sources: Sources, contents: Mapping[str, Snapshot], is_sure: bool
) -> Iterator[Finding]:
    """Report a config file that the command names and the job will not have."""
    for flag, text in named_configs(sources.step.words)[-1:]:
        if not text.endswith((*SUFFIXES, ".json")) or UNKNOWN in text or "://" in text:
            continue
        places = config_places(sources, text, sources.step.script)
        if any(_may_exist(spec, code, place, contents) for place in places):
            continue
        nearest = get_close_matches(places[0], [name for name in code.names if name.endswith(text[-4:])][:2000], n=1)
        # Some scripts put a folder of their own before the name.
        elsewhere = [name for name in code.names if name.endswith(f"/{posixpath.normpath(text).lstrip('./')}")]
        fix = f"Did you mean {(elsewhere or nearest)[0]}?" if elsewhere or nearest else "Change `command`."
        problem = "does not exist"
        if not places[0].startswith(("/", "..")) and (code.folder / places[0]).is_file():
            problem, fix = "is left out of the packed code", _UNIGNORE.format(places[0])
        message = f"{flag} names {text}, which {problem}."
        yield Finding("error" if is_sure and not elsewhere else "warning", "config", message, fix)


def check_config_data(spec: JobSpec, code: Code, sources: Sources, analysis: ScriptAnalysis) -> Iterator[Finding]:
    """Report training data that the config places where the job has none."""
    settings = [each for each in training_data(analysis.settings) if each.value] if analysis.config.file else []
    places = {each: config_places(sources, each.value, sources.step.script) for each in settings}
    # A config may have several such keys, of which the script reads one.
    found = [place for each in settings for place in places[each] if _may_exist(spec, code, place, {})]
    # The check of paths reports the rest of /cache, but not a folder that the script could download to.
    is_unseen = not spec.inputs and not needed(analysis.uses) and all(within(place, "/cache") for place in found)
    if not settings or (found and not is_unseen):
        return
    key, value = settings[0]
    have = f" The job has {', '.join(item.path for item in spec.inputs)}." if spec.inputs else ""
    message = f"The setting {key} is {value}, which nothing provides.{have}"
    yield Finding("warning", "paths", message, f"Set a dataset's `path` to it, or change it in {analysis.config.file}.")


def _may_exist(spec: JobSpec, code: Code, path: str, contents: Mapping[str, Snapshot]) -> bool:
    for folder, listed in contents.items():
        if path.startswith(f"{folder}/"):
            return listed.find(path[len(folder) + 1 :]) is not None
    if path == "." or within(path, "/cache") or any(overlap(path, provided) for provided in spec.paths):
        return True
    if path.startswith("/"):
        return spec.backend != "local" or os.path.exists(path)
    links = (name for name in code.names if within(path, name) and (code.folder / name).is_symlink())
    return path in code.names or any(links)


def check_imports(spec: JobSpec, code: Code, sources: Sources, imports: list[SureImport]) -> Iterator[Finding]:
    """Report the imports that would fail. Only where the job runs on this machine's Python are packages looked for."""
    own = {part.partition(".")[0] for name in (*code.names, *spec.paths) for part in name.split("/")}
    outside: dict[str, SureImport] = {}
    reported = set()
    for each in imports:
        package = each.name.partition(".")[0]
        is_relative = getattr(each.node, "level", 0) > 0
        is_own = package in own or is_relative
        for file in _left_out(spec, sources, each)[:1] if is_own else ():
            if file not in reported:
                reported.add(file)
                message = f"{each.place} imports {file}, which is left out of the packed code."
                yield Finding("warning", "imports", message, _UNIGNORE.format(file))
        if not is_own and package not in _IN_EVERY_JOB and (package != "mindspore" or _REAL_MINDSPORE.match(each.name)):
            outside.setdefault(package, each)
    if not outside or not _runs_on_this_python(spec, code, sources.step.program):
        return
    python, missing = _missing_packages(list(outside), dict(os.environ) | spec.env)
    sets_variables = "PYTHONPATH" in spec.env or bool(re.search(r"\b(PATH|PYTHON\w+)=", str(spec.command)))
    for package in missing:
        each = outside[package]
        ignored = _left_out(spec, sources, each)
        problem = "is left out of the packed code" if ignored else f"is not installed in {python}"
        fix = _UNIGNORE.format(ignored[0]) if ignored else "Install it there, or name its package under `requirements`."
        is_sure = not each.may_be_added and not sets_variables
        yield Finding(
            "error" if is_sure else "warning", "imports", f"{each.place} imports {package}, which {problem}.", fix
        )


def _left_out(spec: JobSpec, sources: Sources, each: SureImport) -> list[str]:
    on_disk = sources.find(each.file, each.node, each.name, lambda name: (sources.folder / name).is_file())
    unpacked = [file for file in on_disk if not sources.has(file) and not file.startswith("..")]
    return [file for file in unpacked if not any(within(file, path) for path in spec.paths)]


def _runs_on_this_python(spec: JobSpec, code: Code, program: str) -> bool:
    """Which modules `requirements` bring is known only once they are installed."""
    installs = spec.requirements or "pip-requirements.txt" in code.names
    return spec.backend == "local" and program in ("python", "python3") and not installs


def _missing_packages(names: list[str], env: Mapping[str, str]) -> tuple[str, list[str]]:
    """Ask the job's Python which top-level names it cannot find. None of them is imported."""
    from mslaunch.launcher.agent.interpreter import choose_python  # It loads the agent, which `submit` does not need.

    try:
        python = choose_python(env)
        command = [python, "-c", _FIND_MISSING, *names]
        asked = subprocess.run(command, env=env, cwd="/", capture_output=True, timeout=60, check=True)
        version, missing = json.loads(asked.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return "", []
    if version == sys.implementation.cache_tag:  # The job borrows what this Python has, except MindSpore.
        missing = [name for name in missing if name == "mindspore" or not (name in sys.modules or find_spec(name))]
    return python, missing


def check_device(spec: JobSpec, analysis: ScriptAnalysis, ascend_place: str, is_sure: bool) -> Iterator[Finding]:
    """Report a script that asks for Ascend where there is no card. `ascend_place` is where it does so, if known."""
    if spec.backend == "local" and not installed_cards():
        lack, remedy = "this machine has no Ascend card", "use a back end that has cards"
    elif spec.backend == "docker" and not spec.resources.npus:
        lack, remedy, is_sure = "the containers get no card", "set `resources.npus`", False
    else:
        return
    devices = [device_of(call) for scope in analysis.scopes for call in scope.calls]
    passed_on = {setting_name(device) for device in devices if device}
    targets = [each for each in analysis.settings if each.name == "device_target" and each.value == "Ascend"]
    keys = [each.key for each in targets if each.is_nested or each.name in passed_on]
    if not ascend_place and not keys:
        return
    cause = f"{ascend_place} selects Ascend" if ascend_place else f"The setting {keys[0]} is Ascend"
    change = "Add --device_target=CPU to `command`" if analysis.parser.option("--device_target") else "Select the CPU"
    message, fix = f"{cause}, and {lack}.", f"{change}, or {remedy}."
    yield Finding("error" if ascend_place and is_sure else "warning", "device", message, fix)
