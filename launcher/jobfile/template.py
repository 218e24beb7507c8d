"""A first job.yaml for a script, with a comment on each choice."""

from __future__ import annotations

import json
import os
import posixpath
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from mslaunch.launcher.errors import JobFileError, LaunchError
from mslaunch.launcher.jobfile.json_schema import TITLE, job_schema
from mslaunch.launcher.script.analysis import ScriptAnalysis, analyse_script, needed, results
from mslaunch.launcher.script.command import UNKNOWN, ShellStep
from mslaunch.launcher.script.config_files import CONFIG_FLAG, SUFFIXES, named_configs, training_data
from mslaunch.launcher.script.options import Option, Parser
from mslaunch.launcher.script.paths import C2NET, Use, uses_by_child
from mslaunch.launcher.script.resuming import as_line, resume_words
from mslaunch.launcher.script.sources import Sources
from mslaunch.launcher.spec import ARGUMENTS, argument_source
from mslaunch.storage.base.urls import overlap, within

JOB_FILE, SCHEMA_FILE = "job.yaml", "job.schema.json"
_CLOUD_SWITCH = re.compile(r"--((enable|is|run|use|on)[_-]?)?(model[_-]?arts|openi|qizhi)", re.IGNORECASE)
_SPLIT = re.compile(r"/(train|val|valid|validation|test|eval)(/.*)?$|/[^/]+\.\w+$")
_MODEL = re.compile(r"ckpt|checkpoint|pretrain|weights|\.(pth?|safetensors)$", re.IGNORECASE)
_NO_RESULTS = re.compile(r"data|cache|te?mp|pretrain|mindrecord|^graphs?$|^dump$", re.IGNORECASE)
_USUAL_FOLDERS = {"datasets": "/cache/dataset", "models": "/cache/pretrainmodel", "outputs": "/cache/output"}
_GIVEN = "/given/"  # The script is analysed with --data_url=/given/data_url, to see where that value goes.


@dataclass(frozen=True)
class _Entry:
    why: str
    path: str = ""
    name: str = ""
    create: bool = True
    url: str = ""  # Where the data is now, if that is known.


def write_template(script: Path | None, words: list[str], name: str, force: bool) -> Path:
    """The job file goes in the current folder, or beside a script that lies elsewhere. `words` are its arguments."""
    if Path(name).name != name or not name.endswith(SUFFIXES):
        raise JobFileError(f"{name!r} cannot be a job file's name. Give one without a folder, such as eval.yaml.")
    folder = Path.cwd()
    script = folder / (script or _only_script(folder))
    if not script.is_file() or script.suffix != ".py":
        raise JobFileError(f"{script} is not a Python script. Name the one that trains: `mslaunch init train.py`.")
    script = script.parent.resolve() / script.name
    folder = folder if script.is_relative_to(folder) else script.parent
    file = folder / name
    if (file.exists() or file.is_symlink()) and not force:
        ways = "Add `-o NAME.yaml` to write another beside it, or --force to replace it."
        raise LaunchError(f"{file} exists, and was left as it is. {ways}")
    text = _job_text(file, script.relative_to(folder).as_posix(), words)
    write_schema(folder, force)
    file.write_text(text, "utf-8")
    return file


def write_schema(folder: Path, force: bool) -> Path:
    file = folder / SCHEMA_FILE
    if file.exists() and not force and f'"title": "{TITLE}"'.encode() not in file.read_bytes():
        raise LaunchError(f"{file} was not written by mslaunch, and was left as it is. Add --force to replace it.")
    file.write_text(json.dumps(job_schema(), indent=1) + "\n", "utf-8")
    return file


def _only_script(folder: Path) -> str:
    names = sorted(file.name for file in folder.glob("*.py"))
    for usual in ("train.py", "main.py"):
        if usual in names:
            return usual
    if len(names) != 1:
        found = f"Choose from: {', '.join(names[:10])}." if names else f"There is none in {folder}."
        raise JobFileError(f"Name the script that trains: `mslaunch init SCRIPT`. {found}")
    return names[0]


def _job_text(file: Path, script: str, words: list[str]) -> str:
    folder = file.parent
    sources = Sources(folder, ShellStep(script, words), lambda name: os.path.isfile(folder / name)).read()
    if script in sources.unreadable:
        raise JobFileError(f"{sources.unreadable[script]}. Fix it, and run `mslaunch init` again.")
    plain = analyse_script(sources, words, {})
    parser = plain.parser
    data_words, config_data = _config_data(plain, folder)
    # A script whose config says where the data is needs no platform mode, which in the toolkits also prevents resuming.
    has_data = parser.config.file and training_data(plain.settings)
    awaits_config = "yaml" in sources.packages and _lacks_config(parser, words)
    switch = [] if has_data or awaits_config else _cloud_switch(parser, words)
    words = [*words, *data_words, *switch]
    sources.step = ShellStep(script, words)
    options = {name: parser.option(f"--{name}") for name in ARGUMENTS}
    declared = {name: option for name, option in options.items() if option and not _is_given(option, words)}
    # A script that takes a pretrained model mostly runs without one too.
    offered = [name for name, option in declared.items() if option.required or argument_source(name) != "models"]
    analysis = analyse_script(sources, [*words, *(f"--{name}={_GIVEN}{name}" for name in offered)], {})
    uses, mentions = analysis.uses, analysis.mentions
    arguments = [name for name in offered if declared[name].required or declared[name].name in mentions]
    asks_for_data = "dataset_path" in mentions and "c2net" in sources.packages
    entries = _entries(uses, arguments, asks_for_data, _local_outputs(analysis, folder), config_data)
    job_name = folder.name if file.name == JOB_FILE else f"{folder.name}-{file.stem}"
    command = ["python", f"./{script}" if script[0] == "-" else script, *words]
    read = " and ".join(filter(None, [script, parser.config.file]))
    lines = [
        f"# yaml-language-server: $schema=./{SCHEMA_FILE}",
        _comment(f"Guessed from {read}. Fill in each `url`, then run `mslaunch check` and `mslaunch submit`."),
        f"name: {_scalar(job_name[:200] or 'job')}",
        "",
        *map(_comment, _command_notes(analysis, words, switch, arguments)),
        f"command: {_scalar(shlex.join(command))}",
        "",
        "# A url is a folder or archive beside this file, or one in a bucket: s3://bucket/prefix or obs://bucket/prefix.",
        *_section("datasets", entries["datasets"], folder),
        *_section("models", entries["models"], folder),
        *_section("outputs", entries["outputs"], folder),
        *_argument_lines(arguments, [name for name in declared if name not in arguments], "moxing" in sources.packages),
        *_requirement_lines(folder),
        "# storage:",
        "#   endpoint: https://obs.cn-north-4.myhuaweicloud.com  # or AWS_ENDPOINT_URL; keys never go in this file",
        "# backend: local  # or docker, ssh, kubernetes, slurm, ray, modelarts",
        "# nodes: 1",
        "# procs_per_node: 1  # one for each device",
        "# retries: 0",
        *_resume_lines(resume_words(sources, analysis, words, {})),
    ]
    return "\n".join(lines) + "\n"


def _is_given(option: Option, words: list[str]) -> bool:
    return any(word.partition("=")[0] in option.flags for word in words)


def _lacks_config(parser: Parser, words: list[str]) -> str:
    """The flag that chooses the script's config file, if there is one and no file has been chosen."""
    flags = [option.flags[-1] for option in parser.options.values() if CONFIG_FLAG.fullmatch(option.flags[-1])]
    return flags[0] if flags and not parser.config.file and not named_configs(words) else ""


def _config_data(analysis: ScriptAnalysis, folder: Path) -> tuple[list[str], list[_Entry]]:
    """Provide the training data where the config expects it. Returns further arguments, and datasets."""
    settings = training_data(analysis.settings) if analysis.config.file else []
    if not settings:
        return [], []
    setting = max(settings, key=lambda setting: (setting.value.startswith("/cache/"), bool(setting.value)))
    path = posixpath.normpath(setting.value)
    if within(path, "/cache"):
        mount = _folder_of(path)
        return [], [_Entry(f"The setting {setting.key} is {path}.", mount)] if mount.count("/") > 1 else []
    if os.path.isabs(path) and os.path.exists(path):
        return [], [_Entry(f"The setting {setting.key} is {path}.", _folder_of(path), url=_folder_of(path))]
    is_placeholder = path == "." or os.path.isabs(path)
    option = analysis.parser.option(f"--{setting.name}") or analysis.parser.option(f"--train_{setting.name}")
    if option and is_placeholder:
        return [f"{option.flags[-1]}=/cache/data"], [
            _Entry(f"The script gets it as {option.flags[-1]}.", "/cache/data")
        ]
    mount = _folder_of(path)
    if mount in ("", ".", "..", "/", "/tmp") or mount.startswith("../..") or any((folder / mount).glob("*.py")):
        return [], []
    url = mount if (folder / mount).is_dir() else ""
    return [], [_Entry(f"The setting {setting.key} is {setting.value}.", mount, url=url)]


def _folder_of(path: str) -> str:
    """The dataset's folder, for a path to it, to one of its splits or to a list of its files."""
    return _SPLIT.sub("", path if path.startswith("/") else f"./{path}").removeprefix("./")


def _resume_lines(words: list[str]) -> list[str]:
    if not words:
        return []
    note = "# Later attempts get these too. Check that they continue the training, and do not only load its weights."
    return ["", note, f"resume_args: {_scalar(as_line(words))}"]


def _cloud_switch(parser: Parser, words: list[str]) -> list[str]:
    for flag, option in parser.options.items():
        if _CLOUD_SWITCH.fullmatch(flag) and option.default in (False, None, "False") and not _is_given(option, words):
            return [flag if option.is_switch else f"{flag}={1 if option.type == 'int' else True}"]
    return []


def _command_notes(analysis: ScriptAnalysis, words: list[str], switch: list[str], arguments: list[str]) -> list[str]:
    parser = analysis.parser
    notes = [f"{word} makes the script use the platform's arguments and folders." for word in switch]
    absent = {option.flags[-1]: option for option in parser.options.values() if not _is_given(option, words)}
    lacking = [flag for flag, option in absent.items() if option.required and flag[2:] not in arguments]
    if analysis.rejections or not words:
        lacking += [flag for flag, option in absent.items() if flag[:1] != "-" and option.nargs not in ("?", "*")]
    if lacking:
        notes.append(f"The script also needs: {', '.join(lacking)}. Add each to the command.")
    config_flag = _lacks_config(parser, words)
    if config_flag:
        notes.append(f"To have its config read too, run `mslaunch init --force SCRIPT -- {config_flag} FILE`.")
    wants_ascend = any(each.name == "device_target" and each.value == "Ascend" for each in analysis.settings)
    if wants_ascend and parser.option("--device_target"):
        notes.append("It runs on Ascend unless you add --device_target=CPU or --device_target=GPU.")
    return notes


def _local_outputs(analysis: ScriptAnalysis, folder: Path) -> list[_Entry]:
    """The folders in or beside the working folder that the script saves to. Code, data and dumps are left out."""
    entries: dict[str, _Entry] = {}
    for local in analysis.local_folders:
        holds_code = local.path == f"../{folder.name}" or any((folder / local.path).glob("*.py"))
        holds_config = within(analysis.config.file, local.path)
        if not holds_code and not holds_config and not _NO_RESULTS.search(local.path):
            create = not any(other.must_be_new for other in analysis.local_folders if other.path == local.path)
            entries.setdefault(local.path, _Entry(f"{local.place} saves to {local.path}.", local.path, create=create))
    return list(entries.values())


def _entries(
    uses: list[Use], arguments: list[str], asks_for_data: bool, local_outputs: list[_Entry], config_data: list[_Entry]
) -> dict[str, list[_Entry]]:
    """Guess the job's datasets, models and outputs, from the strongest evidence to the weakest."""
    found: dict[str, list[_Entry]] = {"datasets": [*config_data], "models": [], "outputs": []}

    def add(key: str, why: str, path: str) -> None:
        taken = (entry.path for entries in found.values() for entry in entries if entry.path)
        if path.count("/") > 1 and not any(overlap(path, other) for other in taken):
            found[key].append(_Entry(why, path))

    written = {use.path for use in results(uses)}
    # A platform argument such as --train_url gets the path of the first entry, so these come first.
    for use in uses:
        likely = use.other == {UNKNOWN} and "train_url" in arguments and use.path in written
        if use.verb == "sends" and (f"{_GIVEN}train_url" in use.other or likely) and "." not in use.path:
            add("outputs", f"{use.place} copies it to --train_url. It is also stored while the job runs.", use.path)
    for use in uses:
        if use.verb == "fills" and use.other == {f"{_GIVEN}data_url"} and not _is_also_written(use, uses):
            add("datasets", f"{use.place} copies --data_url here. Mounted here, it needs no copy.", use.path)
    for key, entries in found.items():
        asking = [name for name in arguments if argument_source(name) == key]
        if asking and not entries:
            entries.append(_Entry(f"The script gets it as --{asking[0]}.", "/cache/output" if key == "outputs" else ""))
    for use in sorted(needed(uses), key=lambda use: use.path.count("/")):
        key = "models" if _MODEL.search(use.path) else "datasets"
        add(key, f"{use.place} uses {use.path}.", _SPLIT.sub("", use.path))
    for key, root in C2NET.items():
        for name, use in sorted(uses_by_child(uses, root).items()):
            if not name.startswith("."):
                found[key].append(_Entry(f"{use.place} asks c2net for this name.", name=name))
    if asks_for_data and not found["datasets"]:
        why = "c2net shows it at dataset_path/NAME. Use the name that the script expects."
        found["datasets"].append(_Entry(why, name="data"))
    for use in results(uses):
        top = "/".join(use.path.split("/")[:3])
        if "." not in top:
            add("outputs", f"{use.place} writes to {use.path}.", top)
    if not found["outputs"]:
        found["outputs"].append(_Entry("What the script writes here is stored. It is also in $MSLAUNCH_OUTPUT."))
    found["outputs"] += [out for out in local_outputs if not any(overlap(out.path, data.path) for data in config_data)]
    taken = [entry.path for entries in found.values() for entry in entries if entry.path]
    for key, usual in _USUAL_FOLDERS.items():
        if any(overlap(usual, path) for path in taken):
            found[key] = [
                replace(entry, path=entry.path or f"/cache/job-{key}/{entry.name or key[:-1]}") for entry in found[key]
            ]
    return found


def _is_also_written(copy: Use, uses: list[Use]) -> bool:
    """Whether the script also writes below the copy's target, and so may expect a folder of its own there."""
    inside = [use for use in uses if within(use.path, copy.path) and use.other != copy.other]
    return any(use.verb in ("saves", "fills") or (use.verb == "makes" and use.path != copy.path) for use in inside)


def _section(key: str, entries: list[_Entry], folder: Path) -> list[str]:
    if not entries:
        example = ["# datasets:", "#   - url: data", "#     path: /cache/data  # also in $MSLAUNCH_DATASET", ""]
        return example if key == "datasets" else []
    lines, labels = [f"{key}:"], set()
    for entry in dict.fromkeys(entries):
        path = entry.path or (_USUAL_FOLDERS[key] if key == "outputs" else "")
        label = entry.name or posixpath.basename(path) or ("data" if key == "datasets" else "pretrained")
        name, number = entry.name, 1
        while label in labels:
            number += 1
            label = f"{label}-{number}"
            name = "" if key == "outputs" else label  # An output has no `name`.
        labels.add(label)
        if key == "outputs":
            url = f"runs/{{job_id}}/{label}" if len(entries) > 1 else "runs/{job_id}"
        else:
            nearby = (url for url in (f"data/{label}", f"{label}.zip") if (folder / url).exists())
            url = entry.url or next(nearby, label)
        lines += [f"  {_comment(entry.why)}", f"  - url: {_scalar(url)}"]
        lines += [f"    {field}: {_scalar(value)}" for field, value in (("path", path), ("name", name)) if value]
        if not entry.create:
            lines.append("    create: false  # the script makes this folder itself")
    return [*lines, ""]


def _argument_lines(arguments: list[str], unused: list[str], uses_moxing: bool) -> list[str]:
    lines = ["# These are appended to the command, with the paths above."] if arguments else []
    if arguments and uses_moxing:
        lines.append(f"# moxing takes paths too. If the script insists on URLs, write {{{arguments[0]}: url}}.")
    if unused:
        takes_model = any(argument_source(name) == "models" for name in unused)
        hint = " A pretrained model goes under `models`." if takes_model else ""
        lines.append(f"# The script also takes {', '.join(unused)}.{hint}")
    setting = f"arguments: [{', '.join(arguments or unused)}]"
    return [*lines, setting if arguments else f"# {setting}", ""] if lines else []


def _requirement_lines(folder: Path) -> list[str]:
    if (folder / "requirements.txt").is_file() and not (folder / "pip-requirements.txt").is_file():
        return ["# requirements: requirements.txt  # installed for the job, apart from your own environment"]
    return []


def _scalar(text: str) -> str:
    style = None if text.isprintable() else '"'
    return yaml.safe_dump(text, allow_unicode=True, width=10**6, default_style=style).removesuffix("...\n").rstrip("\n")


def _comment(text: str) -> str:
    return "# " + "".join(letter if letter.isprintable() else "?" for letter in text)
