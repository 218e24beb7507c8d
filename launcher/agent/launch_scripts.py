"""What the shell scripts that a job runs mean to do with their training, as far as their text tells."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

import psutil

from mslaunch.launcher.agent.process_roles import is_training_name

_MOST_SCRIPTS, _MOST_BYTES = 100, 1 << 20


class LaunchScripts:
    def __init__(self, command: str) -> None:
        self._texts = {command}
        self._names_read: set[str] = set()

    def add_text(self, text: str) -> None:
        if len(self._texts) < _MOST_SCRIPTS:
            self._texts.add(text)

    def add(self, name: str, shell: psutil.Process) -> None:
        """Read the script that a living shell runs, through that shell's own view of the file system."""
        if name in self._names_read:
            return
        with contextlib.suppress(OSError, psutil.Error, StopIteration):
            script = next(word for word in shell.cmdline()[1:] if os.path.basename(word) == name)
            # The shell may have changed folder since. Its environment, as seen from outside, is the one it began with.
            path = Path(f"/proc/{shell.pid}/root" + os.path.join(shell.environ().get("PWD", "/"), script))
            if path.is_file():
                with path.open(errors="replace") as file:
                    self.add_text(file.read(_MOST_BYTES))
                self._names_read.add(name)

    def check_exit_of(self, script: str) -> bool:
        """Whether a line runs `script` as a condition or before `||`, and so deals with its failure."""
        name = rf"\b{re.escape(script)}\b"
        return any(re.search(rf"^\s*(if|elif|while|until)\s.*{name}|{name}.*\|\|", line) for line in self._lines())

    def use_kill(self) -> bool:
        return any(re.search(r"\b(p?kill|killall)\b", line) for line in self._lines())

    def start_training(self) -> bool:
        return any(is_training_name(name) for line in self._lines() for name in re.findall(r"[\w.-]+\.py\b", line))

    def _lines(self) -> list[str]:
        lines = "\n".join(self._texts).replace("\\\n", " ").splitlines()
        return [line for line in lines if not line.lstrip().startswith("#")]
