"""What the ssh back end runs on a host, for as long as its connection lasts. Its syntax is that of Python 3.6.

Each request is a line of JSON on standard input: the name of a method of `Host`, and its arguments. Each reply is a
line that starts with REPLY, which tells it from whatever the login prints. Files follow their line as raw bytes.
"""

import contextlib
import json
import os
import platform
import runpy
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import IO, Any

REPLY = b"mslaunch reply: "
BLOCK_BYTES = 1 << 20
_TAIL_BYTES = 4000
_TRIAL = "import numpy, pycurl, PIL.Image, mslaunch.launcher.agent.node"


class Host:
    """Relative paths start at mslaunch's folder on this host."""

    def hello(self, folder: str) -> "dict[str, str]":
        os.makedirs(os.path.expanduser(folder), mode=0o700, exist_ok=True)
        os.chdir(os.path.expanduser(folder))
        return {"folder": os.getcwd(), "name": socket.gethostname()}

    def missing(self, paths: "list[str]") -> "list[str]":
        return [path for path in paths if not os.path.exists(path)]

    def stamps(self, folder: str) -> "dict[str, str]":
        return stamps(folder)

    def receive(self, files: "list[tuple[str, int, int]]") -> None:
        """Each file is a path, a size and a mode. It appears whole or not at all."""
        for path, size, mode in files:
            with replacing(path, mode) as file:
                copy_exactly(sys.stdin.buffer, file, size)

    def send(self, paths: "list[str]") -> None:
        """Each file has a reply of its own, which is None if it has gone."""
        for path in paths:
            try:
                file = open(path, "rb")  # noqa: SIM115
            except FileNotFoundError:
                reply(result=None)
                continue
            with file:
                status = os.fstat(file.fileno())
                reply(result={"size": status.st_size, "mode": status.st_mode & 0o777, "stamp": stamp(status)})
                copy_exactly(file, sys.stdout.buffer, status.st_size)

    def link(self, tree: str, files: "dict[str, str]") -> None:
        """Give each name in `tree` the content of a file that is here already. An empty source makes a folder."""
        for name, source in files.items():
            path = os.path.join(tree, name)
            os.makedirs(os.path.dirname(path) if source else path, exist_ok=True)
            if source:
                with contextlib.suppress(FileExistsError):
                    os.link(source, path)

    def remove(self, paths: "list[str]") -> None:
        for path in filter(os.path.isdir, paths):
            shutil.rmtree(path)

    def kept(self, job: str) -> "list[str]":
        """The folders that hold something of a job."""
        patterns = [f"work/{job}-*", f"agents/{job}", f"outputs/{job}", f"records/jobs/{job}"]
        return [str(path.absolute()) for pattern in patterns for path in sorted(Path().glob(pattern))]

    def load(self) -> int:
        """How many nodes of this user's jobs run or wait here."""
        return sum(_pid(note) is not None for note in Path("agents").glob("*/*.pid"))

    def python_facts(self, boot: str, requirements: "list[str]") -> "dict[str, Any]":
        """Which of `requirements` are `missing`, and what libraries for this interpreter must be built for."""
        if sys.version_info < (3, 9):  # noqa: UP036
            return {"missing": []}  # The kit's boot script tells the user.
        tools = runpy.run_path(boot)
        return {
            "missing": [line for line in requirements if not tools["is_met"](line)],
            "python": sys.executable,
            "version": sys.version_info[:2],
            "machine": platform.machine(),
            "glibc": int((platform.libc_ver()[1] or "2.0").split(".")[1]),
            "numpy": tools["version_of"]("numpy"),
        }

    def make_environment(self, boot: str, libraries: str, folder: str) -> None:
        """Lay the archive `libraries` over this interpreter's. If they do not load here, leave FOLDER.unfit instead."""
        tools = runpy.run_path(boot)

        def make(draft: Path) -> None:
            with tarfile.open(libraries) as archive:
                archive.extraction_filter = getattr(tarfile, "data_filter", None)
                archive.extractall(tools["overlay"](draft))
            trial = [str(draft / "bin/python"), os.path.abspath(boot), tools["NO_INSTALL"], "-c", _TRIAL]
            env = {**os.environ, "MSLAUNCH_HOME": os.getcwd()}
            subprocess.run(trial, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=True)

        try:
            tools["made_once"](Path(folder).absolute(), make)
        except subprocess.CalledProcessError as error:
            Path(f"{folder}.unfit").write_bytes(error.stderr)
        finally:
            Path(libraries).unlink(missing_ok=True)

    def start(
        self, agent: str, python: "str | None", arguments: "list[str]", env: "dict[str, str]", setup: str
    ) -> None:
        """Start an agent that outlives the connection. Asking twice starts one."""
        note = Path(f"{agent}.pid")
        if note.exists():
            return
        note.parent.mkdir(parents=True, exist_ok=True)
        reached_at = os.environ.get("SSH_CONNECTION", "").split()[2:3]
        if reached_at and "." in reached_at[0] and not reached_at[0].startswith("127."):
            arguments = [*arguments, "--address", reached_at[0]]
        script = f'set -e\n{setup}\nexec {shlex.quote(python or sys.executable)} "$@"'
        with open(f"{agent}.log", "ab") as log:
            process = subprocess.Popen(
                [shutil.which("bash") or "/bin/sh", "-c", script, "mslaunch", *arguments],
                env={**os.environ, **env, "MSLAUNCH_HOME": os.getcwd()},
                cwd=os.path.expanduser("~"),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        with replacing(str(note), 0o644) as file:
            file.write(json.dumps([process.pid, _identity(process.pid)]).encode())

    def final_output(self, agent: str) -> "str | None":
        """None while the agent runs."""
        if _pid(Path(f"{agent}.pid")):
            return None
        try:
            return Path(f"{agent}.log").read_bytes()[-_TAIL_BYTES:].decode(errors="replace")
        except FileNotFoundError:
            return "The job is not running on the host, and has left no log there."

    def terminate(self, agent: str) -> None:
        pid = _pid(Path(f"{agent}.pid"))
        if pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)


def _identity(pid: int) -> "str | None":
    """Process ids are reused, so the boot and the process's start time must fit too. None if it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] == "Z" else Path("/proc/sys/kernel/random/boot_id").read_text() + fields[19]


def _pid(note: Path) -> "int | None":
    try:
        pid, identity = json.loads(note.read_text())
    except FileNotFoundError:
        return None
    return pid if identity and identity == _identity(pid) else None


def stamp(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


def stamps(folder: str) -> "dict[str, str]":
    """For each file under `folder`, text that changes when the file does."""
    found = {}
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            with contextlib.suppress(FileNotFoundError):
                found[os.path.relpath(path, folder)] = stamp(os.stat(path))
    return found


@contextlib.contextmanager
def replacing(path: str, mode: int) -> Any:
    """A file that takes the place of `path` once the block has succeeded."""
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=".", dir=folder)
    try:
        with open(descriptor, "wb") as file:
            yield file
        os.chmod(draft, mode)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise


def copy_exactly(source: IO[bytes], target: IO[bytes], size: int) -> None:
    while size:
        block = source.read(min(size, BLOCK_BYTES))
        if not block:
            raise EOFError("the file ended early")
        target.write(block)
        size -= len(block)


def reply(**answer: Any) -> None:
    sys.stdout.buffer.write(b"\n" + REPLY + json.dumps(answer).encode() + b"\n")
    sys.stdout.buffer.flush()


def main() -> None:
    host = Host()
    for line in sys.stdin.buffer:
        method, arguments = json.loads(line)
        try:
            reply(result=getattr(host, method)(*arguments))
        except OSError as error:
            reply(error=str(error))
            return  # The rest of a file may still be on its way, and would be taken for a request.


if __name__ == "__main__":
    main()
