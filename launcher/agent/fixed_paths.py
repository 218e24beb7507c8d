"""Where a job's absolute paths cannot be provided: does its script depend on them, or read their variables?"""

import re
from pathlib import Path

from mslaunch.launcher.agent.workspace import Workspace
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.spec import JobSpec, argument_source

# Text that shows a script asks where its folders are. The last of each row are c2net's and count only beside it.
_SIGNS = {
    "datasets": ("MSLAUNCH_DATASET", "LOCAL_DATASET_PATH", ".dataset_path"),
    "models": ("MSLAUNCH_MODEL", "LOCAL_PRETRAIN_MODEL_PATH", ".pretrain_model_path"),
    "outputs": ("MSLAUNCH_OUTPUT", "LOCAL_OUTPUT_PATH", ".output_path"),
}


def refuse_fixed_paths(spec: JobSpec, workspace: Workspace) -> None:
    missing = [(key, item.path) for key in _SIGNS for item in getattr(spec, key) if not workspace.provides(item.path)]
    if not missing:
        return
    settings = " ".join([*([spec.command] if isinstance(spec.command, str) else spec.command), *spec.env.values()])
    texts = {"the command or `env`": settings, **_sources(workspace.real(workspace.code))}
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
                raise LaunchError(
                    f"The job needs {path} ({name}, line {line}), which cannot be provided: {workspace.why_no_view}. "
                    f"Use `--backend docker`, allow user namespaces, or have the script read ${signs[0]}."
                )


def _sources(code: Path) -> dict[str, str]:
    """Scripts and their settings, but not job files, which name every path."""
    files = [path for path in sorted(code.rglob("*")) if path.suffix in (".py", ".sh", ".yaml", ".yml")]
    texts = {str(path.relative_to(code)): path.read_text(errors="replace") for path in files if path.is_file()}
    return {
        name: text for name, text in texts.items() if not (name.endswith("ml") and re.search(r"(?m)^\W*command:", text))
    }
