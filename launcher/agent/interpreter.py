"""What `python` means inside a job, and the environment that holds the job's `requirements`."""

import hashlib
import json
import os
import shlex
import shutil
import site
import subprocess
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

import mslaunch
from mslaunch.launcher.agent.log import NodeLog
from mslaunch.launcher.agent.pinning import wrap_taskset
from mslaunch.launcher.agent.requirement_conflicts import refuse_conflicts
from mslaunch.launcher.base.code_archive import file_sha256
from mslaunch.launcher.base.home import home
from mslaunch.launcher.compat import SITE_FOLDER, SPARE_FOLDER, with_site_folder
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.records.documents import Submission

_INSTALL_SECONDS = 3600
_PLATFORM_FILE = "pip-requirements.txt"
_DESCRIBE = """import json, site, sys
user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
print(json.dumps([sys.version, user + site.getsitepackages()]))"""
_OLD_WITH_MINDSPORE = """import importlib.util, sys
sys.exit(sys.version_info >= (3, 9) or not importlib.util.find_spec("mindspore"))"""


def choose_python(env: Mapping[str, str]) -> str:
    """The virtual or conda environment that is on PATH, else the interpreter that runs mslaunch.

    An image's `python` is kept too if it has MindSpore and is too old for mslaunch, so that the agent needed another.
    """
    found = shutil.which("python", path=env.get("PATH"))
    if found and any(Path(found).parent.with_name(mark).exists() for mark in ("pyvenv.cfg", "conda-meta")):
        return found
    if found and _is_old_with_mindspore(found, env):
        return found
    return sys.executable


def _is_old_with_mindspore(python: str, env: Mapping[str, str]) -> bool:
    asked = subprocess.run([python, "-c", _OLD_WITH_MINDSPORE], env=env, cwd="/", capture_output=True, timeout=120)
    return asked.returncode == 0


def python_variables(pythons: list[str], shims: Path, env: Mapping[str, str]) -> dict[str, str]:
    """`pythons[0]` becomes `python` and `python3`; the programs beside each of `pythons` are found too."""
    shims.mkdir(exist_ok=True)
    # A script, not a link: it activates mslaunch even after `export PYTHONPATH=...` in the user's shell script.
    folder = shlex.quote(SITE_FOLDER)
    script = (
        f'#!/bin/sh\ncase "$PYTHONPATH" in {folder}*) ;;\n'
        f'*) export PYTHONPATH={folder}"${{PYTHONPATH:+:$PYTHONPATH}}" ;; esac\n'
        f'exec {shlex.quote(pythons[0])} "$@"\n'
    )
    for name in ("python", "python3"):
        (shims / name).write_text(script)
        (shims / name).chmod(0o755)
    wrap_taskset(shims, env.get("PATH"))
    path = env.get("PATH", os.defpath).split(os.pathsep)
    beside = [folder for folder in map(os.path.dirname, pythons) if folder not in path]
    return {
        "PATH": os.pathsep.join([str(shims), *beside, *path]),
        "PYTHONPATH": with_site_folder(env.get("PYTHONPATH", "")),
        "_MSLAUNCH_LENT": os.pathsep.join([sys.implementation.cache_tag, *_package_folders()]),
        "_MSLAUNCH_AGENT_PYTHON": sys.executable,
        "_MSLAUNCH_C2NET": str(_c2net_folder()),
    }


def _c2net_folder() -> Path:
    """Where a script whose Python lacks c2net finds it: beside this interpreter's own, or else in the kit."""
    own = find_spec("c2net")
    if own and own.origin:
        return Path(own.origin).parents[1]
    return Path(mslaunch.__path__[0]).with_name(SPARE_FOLDER)


def _package_folders() -> list[str]:
    """Where this interpreter finds mslaunch's dependencies, including a folder that a back end shipped."""
    import psutil

    shipped = os.path.dirname(os.path.dirname(psutil.__file__))
    return list(dict.fromkeys([shipped, *site.getsitepackages()]))


def with_requirements(python: str, job: Submission, code: Path, env: Mapping[str, str], log: NodeLog) -> list[str]:
    """The job's interpreters: if it has requirements, first that of an environment laid over `python`'s."""
    wanted = job.spec.requirements or (_PLATFORM_FILE if (code / _PLATFORM_FILE).is_file() else None)
    if not wanted:
        return [python]
    if isinstance(wanted, list):
        lines, arguments = wanted, ["--", *wanted]
    elif (code / wanted).is_file():
        lines, arguments = (code / wanted).read_text(errors="replace").splitlines(), ["-r", wanted]
    else:
        raise LaunchError(
            f"requirements: the packed code has no file {wanted!r}. For packages, write a list: [{wanted}]."
        )
    described = subprocess.run([python, "-c", _DESCRIBE], env=env, capture_output=True, text=True, timeout=120)
    if described.returncode:
        raise LaunchError(f"requirements: cannot run {python}: {described.stderr.strip()}")
    version, folders = json.loads(described.stdout.splitlines()[-1])
    key = json.dumps([python, version, folders, lines, _referred_to(lines, code, job.code_digest)])
    folder = home() / "environments" / hashlib.sha256(key.encode()).hexdigest()[:16]
    folder.parent.mkdir(parents=True, exist_ok=True)

    from filelock import FileLock

    with FileLock(f"{folder}.lock", timeout=2 * _INSTALL_SECONDS):
        if (folder / "complete").exists():
            log.note(f"Requirements are installed already, in {folder}")
        else:
            log.note(f"Installing requirements into {folder}")
            _install(python, folders, folder, arguments, code, env, log)
    pythons = [str(folder / "bin/python"), python]
    refuse_conflicts(pythons, folders, job.spec.command, code, env, log.note)
    return pythons


def _referred_to(lines: list[str], code: Path, code_digest: str) -> list[str]:
    """Checksums of the wheels, folders and further lists in the code that requirements name."""
    checksums, seen, queue = [], set(), [(code, line) for line in lines]
    for folder, line in queue:
        words = line.partition("#")[0].replace("=", " ").split()
        names = [word.partition("[")[0] for word in words if "." in word or "/" in word]
        for path in (Path(os.path.normpath(base / name)) for name in names for base in (folder, code)):
            if path in seen or not os.path.exists(path):
                continue
            if words[0] in ("-e", "--editable"):
                raise LaunchError(
                    f"requirements: {line.strip()!r} would link to the job's copy of the code, which is temporary. "
                    "Drop the -e."
                )
            seen.add(path)
            checksums.append(code_digest if path.is_dir() else file_sha256(path))
            if path.suffix in (".txt", ".in") and path.is_file():
                queue += [(path.parent, inner) for inner in path.read_text(errors="replace").splitlines()]
    return checksums


def _install(
    python: str,
    inherited: list[str],
    folder: Path,
    arguments: list[str],
    code: Path,
    env: Mapping[str, str],
    log: NodeLog,
) -> None:
    """pip sees what the user's environment has, and never removes anything outside its own."""

    def run(*command: str) -> None:
        done = subprocess.run(
            command, cwd=code, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=_INSTALL_SECONDS
        )
        lines = done.stdout.decode(errors="replace").splitlines()
        for line in lines:
            log.note(line)
        if done.returncode:
            raise LaunchError(f"The requirements could not be installed. {' '.join(lines[-2:])}")

    has_pip = any(os.path.isdir(os.path.join(parent, "pip")) for parent in inherited)
    run(python, "-m", "venv", "--clear", *(["--without-pip"] if has_pip else []), str(folder))
    packages = next(folder.glob("lib/*/site-packages"))
    (packages / "inherited.pth").write_text("".join(f"import site; site.addsitedir({path!a})\n" for path in inherited))
    run(str(folder / "bin/python"), "-m", "pip", "install", "--disable-pip-version-check", "--no-input", *arguments)
    (folder / "complete").touch()
