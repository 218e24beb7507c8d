"""The list of what a job has made in the machine's real /cache, which other programs may be using too.

Nothing on disk says which process made a file. So the job's processes note each new entry just before they make it:
Python through an audit hook, and shell commands through wrappers on PATH. What nobody noted is never removed.

The job's own Python runs this file, so it needs only the standard library of Python 3.7. As a program:

    cache_ledger.py guard LEDGER             clear /cache when standard input closes, as it does if the agent is killed
    cache_ledger.py note LEDGER PROGRAM ...  note what this command is about to make
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
import re
import shutil
import stat
import sys
import time
from typing import Any

CACHE = "/cache"
MARKER = "/cache/.mslaunch-job"  # a link to the ledger of the job that has /cache
VARIABLE = "MSLAUNCH_CACHE_LEDGER"
ZOO_LOCKS = "/tmp/copy_sync.lock"  # The model zoo skips its downloads if it finds these from an earlier job.
WRAPPED_PROGRAMS = ("mkdir", "touch", "tee", "cp", "mv", "ln", "rsync", "unzip", "rm")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT


def is_under(path: str, folders: list[str]) -> bool:
    return any(path == folder or path.startswith(f"{folder}/") for folder in folders)


def first_missing(path: str) -> str:
    """The outermost entry that making `path` would add."""
    while not os.path.lexists(os.path.dirname(path)):
        path = os.path.dirname(path)
    return path


class Ledger:
    """A folder with one link for each noted path, and plan.json, which the agent writes before it makes anything.

    The plan has: `job`, its name for others; `began`, a time; `before`, what /cache held; `own`, the paths that the
    agent makes for the job; `parents`, the folders that it makes on the way to those; `empty`, the output folders that
    were there already; `shared`, the paths that the job may use and that outlast it; `kept`, where unsaved files go.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        with open(f"{folder}/plan.json", encoding="utf-8") as file:
            self.plan = json.load(file)

    def entries(self) -> list[str]:
        """The paths that are the job's, each with all that is below it."""
        found = list(self.plan["own"])
        for name in os.listdir(self.folder):
            with contextlib.suppress(OSError):  # It is the plan, or was withdrawn just now.
                found.append(os.readlink(f"{self.folder}/{name}"))
        for folder in self.plan["empty"]:
            with contextlib.suppress(OSError):
                found += [f"{folder}/{name}" for name in os.listdir(folder)]
        return found

    def owns(self, path: str) -> bool:
        if is_under(path, self.plan["own"]) or is_under(path, self.plan["empty"]):
            return True
        while path != os.path.dirname(path):
            if os.path.islink(self._link(path)):
                return True
            path = os.path.dirname(path)
        return False

    def before_writing(self, path: str) -> None:
        """Note `path` if it is new. Refuse if it was there before the job."""
        if not self._concerns(path) or self.owns(path):
            return
        if not os.path.lexists(path):
            if os.access(os.path.dirname(path), os.W_OK):
                with contextlib.suppress(FileExistsError):
                    os.symlink(path, self._link(path))
        elif is_under(path, self.plan["before"]):
            reason = (
                "The job may not change what was in /cache before it. "
                "Move that file or folder away, or write to another path"
            )
            raise PermissionError(errno.EACCES, reason, path)

    def before_making(self, path: str) -> None:
        """As `before_writing`, where missing parent folders are made too."""
        self.before_writing(first_missing(path))

    def before_removing(self, path: str) -> None:
        """Withdraw the note, since another program may take the name next."""
        if self._concerns(path) and os.path.lexists(path):
            self.before_writing(path)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._link(path))

    def before_shell(self, text: str) -> None:
        """A shell opens the targets of `>` itself, so no wrapper sees them."""
        text = re.sub(r"(?m)(^|\s)#.*", "", text)
        for path in re.findall(r">\s*[\"']?(/cache/[\w./-]+)(?=[\s\"';&|)]|$)", text):
            self.before_writing(os.path.normpath(path))

    def before_command(self, program: str, arguments: list[str]) -> None:
        operands = [os.path.abspath(word) for word in arguments if not word.startswith("-")]
        if program in ("rm", "mv"):
            for path in operands if program == "rm" else operands[:-1]:
                self.before_removing(path)
        if program == "rm":
            return
        if program == "unzip":
            operands = [os.path.abspath(word) for at, word in enumerate(arguments[1:]) if arguments[at] == "-d"]
        elif program in ("cp", "mv", "ln", "rsync") and operands:
            sources, target = operands[:-1], operands[-1]
            is_folder = os.path.isdir(target)
            operands = [f"{target}/{os.path.basename(source)}" for source in sources] if is_folder else [target]
        for path in operands:
            if not os.path.isdir(path):
                self.before_making(path)

    def clear(self, keep: bool) -> None:
        """Take the job's entries out of /cache. With `keep` they are moved to the job's own folder, not deleted."""
        for path in self.entries():
            self._take_out(path, keep)
        for folder in self.plan["empty"]:
            with contextlib.suppress(OSError):  # Scripts remove their output folder, and it was there before the job.
                os.mkdir(folder)
        for folder in sorted(self.plan["parents"], reverse=True):
            with contextlib.suppress(OSError):  # Another program has put something there.
                os.rmdir(folder)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(MARKER)
        if CACHE in self.plan["parents"]:
            with contextlib.suppress(OSError):
                os.rmdir(CACHE)

    def _take_out(self, path: str, keep: bool) -> None:
        if is_under(path, self.plan["shared"]):
            return
        with contextlib.suppress(OSError):  # What cannot be taken out stays, and the agent reports it.
            status = os.lstat(path)
            if stat.S_ISDIR(status.st_mode):
                if os.path.ismount(path):
                    return
                if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                    os.chmod(path, stat.S_IRWXU)
                for name in os.listdir(path):
                    self._take_out(f"{path}/{name}", keep)
                os.rmdir(path)
            # An old file of another owner is one that `tar` unpacked for root. A new one is another user's.
            elif status.st_uid != os.geteuid() and status.st_mtime >= self.plan["began"]:
                return
            elif keep:
                target = self.plan["kept"] + path
                os.makedirs(os.path.dirname(target), exist_ok=True)
                shutil.move(path, target)
            else:
                os.unlink(path)

    def _concerns(self, path: str) -> bool:
        return path.startswith((f"{CACHE}/", ZOO_LOCKS)) and not is_under(path, self.plan["shared"])

    def _link(self, path: str) -> str:
        return f"{self.folder}/{hashlib.sha256(os.fsencode(path)).hexdigest()}"


def watch_this_process() -> None:
    """Called by `write_hooks`, in each of the job's Python processes."""
    ledger = Ledger(os.environ[VARIABLE])

    def absolute(path: Any, folder_descriptor: int | None = None) -> str:
        """Empty for a path that is given by a descriptor."""
        if isinstance(path, int) or folder_descriptor not in (None, -1):
            return ""
        try:
            return os.path.abspath(os.fsdecode(path))
        except FileNotFoundError:  # The working folder is gone.
            return ""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if arguments[2] & _WRITING:
                ledger.before_writing(absolute(arguments[0]))
        elif event == "os.mkdir":
            path = absolute(arguments[0], arguments[2])
            if not os.path.lexists(path):
                ledger.before_writing(path)
        elif event in ("os.link", "os.symlink"):
            ledger.before_writing(absolute(arguments[1], arguments[-1]))
        elif event == "os.rename":
            ledger.before_writing(absolute(arguments[1], arguments[3]))
            ledger.before_removing(absolute(arguments[0], arguments[2]))
        elif event == "os.remove":
            ledger.before_removing(absolute(*arguments))
        elif event in ("shutil.rmtree", "os.rmdir", "os.truncate"):
            path = absolute(arguments[0], arguments[1] if event == "os.rmdir" else None)
            if os.path.lexists(path):
                ledger.before_writing(path)
        elif event == "os.system":
            ledger.before_shell(os.fsdecode(arguments[0]))
        elif event == "subprocess.Popen" and "-c" in arguments[1]:
            ledger.before_shell(os.fsdecode(arguments[1][-1]))

    real_mknod = os.mknod

    def mknod(path: Any, *arguments: Any, **options: Any) -> None:
        """Scripts make their flag files with this call, which has no audit event."""
        ledger.before_writing(absolute(path, options.get("dir_fd")))
        real_mknod(path, *arguments, **options)

    os.mknod = mknod
    if hasattr(sys, "addaudithook"):  # Python 3.7 has none.
        sys.addaudithook(hook)


def main(action: str, folder: str, *command: str) -> None:
    ledger = Ledger(folder)
    if action == "guard":
        sys.stdin.read()
        time.sleep(1)  # The ranks are being killed at this moment, and must not write after the clearing.
        ledger.clear(keep=True)
        return
    try:
        ledger.before_command(command[0], list(command[1:]))
    except PermissionError as error:
        sys.exit(f"{command[0]}: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
