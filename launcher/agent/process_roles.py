"""What a process that the job's command started is for, as far as its command line and libraries tell."""

import contextlib
import enum
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

SHELLS = {"sh", "bash", "dash", "ash", "zsh", "ksh"}
# These read the script's output, and must outlive it or it dies of a broken pipe while saving.
FILTERS = {"tee", "cat", "grep", "sed", "awk", "mawk", "gawk", "ts"}
_HELPERS = re.compile(
    r"(tensorboard|mindinsight|jupyter|visdom|mlflow|wandb|gunicorn)\b.*|http\.server|tail|watch|top|htop|atop|vmstat"
    r"|iostat|dstat|sar|(nvidia|npu|rocm)-smi|gpustat|nvitop|sshd|(ssh|gpg)-agent|dbus-daemon|Xvfb|cron"
)
_TRAINING_NAME = re.compile(r"^(pre)?train|(?<![a-z])((pre)?train(er)?(?![a-z])|fine_?tun)|^main\.py$", re.IGNORECASE)
_FRAMEWORKS = re.compile(rb"/(mindspore|torch|tensorflow|paddle|jaxlib)/")
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, in the flags of /proc/PID/stat


class Role(enum.Enum):
    """
    | Role | Holds the job after the command has ended | Its failure |
    |---|---|---|
    | TRAINING | Until it ends | Stops the job at once |
    | OTHER | While it is busy | Fails the job at its end |
    | WORKER | While it is busy | Is its parent's business |
    | HELPER | No | Is ignored |
    """

    TRAINING = enum.auto()
    OTHER = enum.auto()
    WORKER = enum.auto()
    HELPER = enum.auto()


@dataclass(frozen=True)
class ProgramInfo:
    """`name` is the script or module if an interpreter runs one, and otherwise the executable."""

    name: str
    role: Role
    is_shell: bool = False
    is_python: bool = False

    @property
    def is_named_training(self) -> bool:
        """Other scripts that load a framework, such as an evaluation loop, may be stopped on purpose."""
        return self.role is Role.TRAINING and is_training_name(self.name)


def is_training_name(name: str) -> bool:
    return bool(_TRAINING_NAME.search(name))


def classify(argv: Sequence[str], forked: bool = False, has_framework: bool = False) -> ProgramInfo:
    executable = os.path.basename(argv[0])
    is_shell, is_python = executable in SHELLS, executable.startswith("python")
    script = _script(argv[1:]) if is_shell or is_python else ""
    name = os.path.basename(script) or executable
    inline = " ".join(argv) if is_python and not script else ""
    if _HELPERS.fullmatch(name) or name in FILTERS or "multiprocessing.resource_tracker" in inline:
        role = Role.HELPER
    elif is_shell:
        role = Role.OTHER
    elif forked or "multiprocessing." in inline or re.search("/(site|dist)-packages/", script):
        role = Role.WORKER
    elif is_training_name(name) or (has_framework and script):
        role = Role.TRAINING
    else:
        role = Role.HELPER if "monitor" in name else Role.OTHER
    return ProgramInfo(name, role, is_shell, is_python)


def inspect(process: psutil.Process) -> ProgramInfo:
    argv = process.cmdline() or [process.name()]
    forked = has_framework = False
    with contextlib.suppress(OSError):  # Only Linux has /proc.
        flags = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()[6]
        forked = bool(int(flags) & _FORKED_WITHOUT_EXEC)
        if not forked and os.path.basename(argv[0]).startswith("python"):
            has_framework = bool(_FRAMEWORKS.search(Path(f"/proc/{process.pid}/maps").read_bytes()))
    return classify(argv, forked, has_framework)


def _script(arguments: Sequence[str]) -> str:
    """The file or module that an interpreter runs. It is empty for code that is given with `-c`."""
    words = iter(arguments)
    for word in words:
        if word in ("-o", "-W", "-X"):
            next(words, "")
        elif re.fullmatch(r"-[a-zA-Z]*c", word):
            return ""
        elif not word.startswith("-"):
            return word
    return ""
