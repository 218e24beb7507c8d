"""Where a job cannot have a private /cache: does its script depend on fixed paths, or read their variables?"""

from __future__ import annotations

import os
import posixpath
import re
import sys
from pathlib import Path

from mslaunch.launcher.agent.cache_ledger import ZOO_LOCKS, is_under
from mslaunch.launcher.agent.real_cache import Needs
from mslaunch.launcher.agent.workspace import C2NET, PRESET, Workspace
from mslaunch.launcher.base.home import home, work_folder
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.spec import CUSTOMARY_OUTPUTS, JobSpec, argument_source
from mslaunch.storage.base.settings import cache_folder
from mslaunch.storage.base.urls import overlap, within

# Text that shows a script asks where its folders are. The last of each row are c2net's and count only beside it.
_SIGNS = {
    "datasets": ("MSLAUNCH_DATASET", "LOCAL_DATASET_PATH", ".dataset_path"),
    "models": ("MSLAUNCH_MODEL", "LOCAL_PRETRAIN_MODEL_PATH", ".pretrain_model_path"),
    "outputs": ("MSLAUNCH_OUTPUT", "LOCAL_OUTPUT_PATH", ".output_path"),
}
_CACHE_PATH = re.compile(r"(?<![\w./])/cache(?![\w.-])[\w./-]*")
_SETTINGS = "the command or `env`"


def cache_needs(spec: JobSpec, workspace: Workspace, record: str = "") -> Needs | None:
    """What the job wants of the real /cache. None if its code does not name /cache."""
    texts = job_texts(spec, workspace)
    lines = [line.partition("#")[0] for text in texts.values() for line in text.splitlines()]
    # Beside one of our variables, a path is only that variable's default.
    named = {
        posixpath.normpath(path) for line in lines if "MSLAUNCH_" not in line for path in _CACHE_PATH.findall(line)
    }
    if not named:
        return None
    if any(ZOO_LOCKS in line for line in lines):
        named.add(ZOO_LOCKS)
    folders = [workspace.code, C2NET]
    outputs: list[str] = []
    for item in spec.inputs:
        path = workspace.absolute(item.path)
        if os.path.realpath(path) != os.path.realpath(item.url):  # Otherwise the dataset is in its place already.
            folders.append(path)
    for output in spec.outputs:
        (outputs if output.create else folders).append(workspace.absolute(output.path))
    beside_code = posixpath.dirname(workspace.code)
    optional = [beside_code, f"{beside_code}/.code_cache_file", *PRESET]
    made = [*folders, *outputs, *optional]
    # As in a private view, what the command or a variable names stays the machine's: HF_HOME=/cache/models, for one.
    # So does the entry of /cache that holds it, such as /cache/runs for a new /cache/runs/today.
    shared = []
    for mention in _CACHE_PATH.findall(" ".join([*os.environ.values(), texts[_SETTINGS]])):
        path = posixpath.normpath(mention)
        for place in ("/".join(path.split("/")[:3]), path):
            if os.path.exists(place) and not any(overlap(place, own) for own in (*made, *CUSTOMARY_OUTPUTS)):
                shared.append(place)
    shared += [*map(str, (home(), work_folder(), cache_folder())), sys.prefix, record]
    shared += [output.url for output in spec.outputs]
    only_read = [spec.code, *(item.url for item in spec.inputs)]
    return Needs(
        folders=_in_cache(folders),
        outputs=_in_cache(outputs),
        optional=optional,
        named=sorted(
            path
            for path in named
            if not is_under(path, only_read) and not any(within(inner, path) for inner in (*made, *only_read))
        ),
        shared=_in_cache(shared),
        shell_text="\n".join(text for name, text in texts.items() if name == _SETTINGS or name.endswith(".sh")),
    )


def _in_cache(paths: list[str]) -> list[str]:
    return [path for path in paths if path.startswith("/cache/")]


def job_texts(spec: JobSpec, workspace: Workspace) -> dict[str, str]:
    """The job's command, variables and source files, by name."""
    settings = " ".join([*([spec.command] if isinstance(spec.command, str) else spec.command), *spec.env.values()])
    return {_SETTINGS: settings, **_sources(workspace.real(workspace.code))}


def refuse_fixed_paths(spec: JobSpec, workspace: Workspace, with_real_cache: bool = False) -> None:
    """`with_real_cache` judges as if the workspace had borrowed /cache already."""
    missing = [(key, item.path) for key in _SIGNS for item in getattr(spec, key) if not workspace.provides(item.path)]
    missing = [(key, path) for key, path in missing if not (with_real_cache and within(path, "/cache"))]
    if not missing:
        return
    texts = job_texts(spec, workspace)
    everything = "\n".join(texts.values())
    for key, path in missing:
        signs = _SIGNS[key] if "c2net" in everything else _SIGNS[key][:-1]
        if key in map(argument_source, spec.arguments) or any(sign in everything for sign in signs):
            continue
        # Scripts join paths, so without a view any mention of the top folder counts.
        named = path if workspace.view == "container" else f"/{path.split('/')[1]}"
        for name, text in texts.items():
            match = re.search(rf"(?m)^[^#\n]*(?<![\w./]){re.escape(named)}\b", text)
            if match:
                line = text.count("\n", 0, match.end()) + 1
                is_mended = workspace.remedy and within(path, "/cache")
                fix = f"Run `{workspace.remedy}` once" if is_mended else "Use `--backend docker`, allow user namespaces"
                raise LaunchError(
                    f"The job needs {path} ({name}, line {line}), which cannot be provided: {workspace.why_no_view}. "
                    f"{fix}, or have the script read ${signs[0]}."
                )


def _sources(code: Path) -> dict[str, str]:
    """Scripts and their settings, but not job files, which name every path."""
    files = [path for path in sorted(code.rglob("*")) if path.suffix in (".py", ".sh", ".yaml", ".yml")]
    texts = {str(path.relative_to(code)): path.read_text(errors="replace") for path in files if path.is_file()}
    return {
        name: text for name, text in texts.items() if not (name.endswith("ml") and re.search(r"(?m)^\W*command:", text))
    }
