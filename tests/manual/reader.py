"""Does what a page says, block by block, in the current folder."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import yaml
from click.testing import CliRunner
from manual.elsewhere import is_covered_elsewhere
from manual.pages import blocks_of

from mslaunch import launcher
from mslaunch.launcher.cli.main import main
from support.servers import running

# These take over the signals or the streams of their process. The rest run in this one, which saves their start-up.
IN_OWN_PROCESS = ("submit", "resume", "shell", "logs")
SMALLEST_JOB = {"name": "example", "command": "python train.py", "outputs": [{"url": "s3://runs/example/{job_id}"}]}


def examples_of(page):
    return [block for block in blocks_of(page) if not (block.is_benchmark or is_covered_elsewhere(block))]


class Reader:
    """`names` holds what the Python blocks defined, `printed` each command's output, and `plans` each dry run."""

    def __init__(self):
        self.names, self.printed, self.plans = {"__name__": "__main__"}, {}, []

    def follow(self, page):
        ways = {"python": self._python, "sh": self._shell, "yaml": self._job_file}
        for block in examples_of(page):
            assert block.language in ways, f"{block.place}: mark it as one of {[*ways]}, or list it in elsewhere.py"
            ways[block.language](block)
        return self

    def _python(self, block):
        if file := re.match(r"# (\w+\.py)\n", block.text):
            Path(file[1]).write_text(block.text, "utf-8")
        else:
            exec(compile("\n" * block.line + block.text, block.page, "exec"), self.names)

    def _job_file(self, block):
        keys = yaml.safe_load(block.text)
        lacking = {key: value for key, value in SMALLEST_JOB.items() if key not in keys and "command" not in keys}
        Path("job.yaml").write_text(block.text + (yaml.safe_dump(lacking) if lacking else ""), "utf-8")
        self.plans.append(launcher.dry_run("job.yaml"))

    def _shell(self, block):
        for line in block.lines:
            program, *words = shlex.split(line)
            assert program == "mslaunch", f"{block.place}: cannot run {program} here; list the block in elsewhere.py"
            words = [launcher.list_jobs(limit=1)[0].id if word == "ID" else word for word in words]
            command = [sys.executable, "-m", "mslaunch", *words]
            if words[0] == "mount":
                self.printed[line] = _mount(command)
            elif words[0] in IN_OWN_PROCESS and "--dry-run" not in words:
                self.printed[line] = _run(command, block.place)
            else:
                result = CliRunner().invoke(main, words, prog_name="mslaunch", catch_exceptions=False)
                assert result.exit_code == 0, f"{block.place}: {line}\n{result.output}"
                self.printed[line] = result.stdout if "--json" in words else result.output


def _run(command, place):
    detached = {"DETACHED": "1"} if "--detach" in command else {}  # so that a script can wait to be cancelled
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | detached)
    assert done.returncode == 0, f"{place}: {shlex.join(command[2:])}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def _mount(command):
    """It stays in the foreground, so look into the folder and then stop it."""
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert any("Ctrl-C unmounts" in line for line in process.stdout)
        names = sorted(os.listdir(command[-1]))
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    return "\n".join(names)
