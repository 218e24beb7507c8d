"""The habits that every command keeps. A new row of the table is held to them too."""

import contextlib
import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import click
import pytest
from click.shell_completion import ShellComplete
from click.testing import CliRunner

from mslaunch.launcher.backends import BACKENDS
from mslaunch.launcher.base import home
from mslaunch.launcher.cli.main import COMMANDS, main
from mslaunch.storage.status import progress
from support import ROOT
from support.jobs import mslaunch

NAMES = [name for rows in COMMANDS.values() for name, _, _ in rows]
NO_QUERIES = {"init", "mount"}
HEAVY = {"numpy", "pydantic", "yaml", "rich", "botocore", "pycurl", "cv2", "PIL", "fsspec", "psutil", "asyncio"}
PAGE = ROOT / "docs/reference/commands.md"
RECORD = Path(__file__).with_name("record-v1")
every_command = pytest.mark.parametrize("name", NAMES)


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), prog_name="mslaunch", catch_exceptions=False)


def command(name):
    return main.get_command(click.Context(main), name)


def completions(*words):
    return ShellComplete(main, {}, "mslaunch", "").get_completions(list(words[:-1]), words[-1])


def on_a_terminal(*arguments, **variables):
    screen, terminal = pty.openpty()
    environment = {**os.environ, "NO_COLOR": "", "TERM": "xterm", "COLUMNS": "80", **variables}
    words = [sys.executable, "-m", "mslaunch", *map(str, arguments)]
    shown = b""
    with subprocess.Popen(words, stdout=terminal, stderr=terminal, env=environment):
        os.close(terminal)
        with contextlib.suppress(OSError):  # how Linux says that the other side has closed
            while part := os.read(screen, 65536):
                shown += part
    os.close(screen)
    return shown.decode()


@every_command
def test_help_has_examples_that_the_command_accepts(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = invoke(name, "-h").output
    examples = [
        shlex.split(line, True) for line in re.findall(r"^ +mslaunch (.*)", text.partition("Examples:")[2], re.M)
    ]

    assert name in [words[0] for words in examples]
    for first, *words in examples:
        for word in words:
            if word.endswith((".py", ".yaml")):
                Path(Path(word).name).touch()
        with contextlib.suppress(click.exceptions.Exit):
            command(first).make_context(first, words)
    assert [
        each.name for each in command(name).params if isinstance(each, click.Option) and not (each.help or each.hidden)
    ] == []


def test_no_commands_help_loads_anything_heavy():
    script = (
        f"from mslaunch.launcher.cli.main import main\nfor name in {NAMES}: main([name, '-h'], standalone_mode=False)"
    )
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", script], capture_output=True, text=True, check=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    assert done.stdout.count("Usage:") == len(NAMES) and "click" in loaded
    assert loaded & HEAVY == set()


@every_command
def test_every_query_takes_json_and_a_wrong_option_exits_2(name):
    assert name in NO_QUERIES or "--json" in invoke(name, "--help").output
    assert invoke(name, "--no-such-option").exit_code == 2


@every_command
def test_a_misspelt_command_gets_the_right_one(name):
    done = invoke(name + name[-1])
    assert done.exit_code == 2 and f"Did you mean '{name}'?" in done.output


def test_other_tools_words_get_ours_and_nonsense_gets_no_guess():
    assert "'cancel'" in invoke("kill").output and "mean" not in invoke("xyzzy").output


@every_command
def test_arguments_are_completed(name):
    home.remember("cats-3fa9c1d2", str(RECORD), None)
    assert name in [item.value for item in completions(name[:-1])]
    for parameter in command(name).params:
        offered = parameter.shell_complete(click.Context(command(name)), "")
        if parameter.name == "job_id":
            assert [item.value for item in offered] == ["cats-3fa9c1d2"]
        elif parameter.name == "backend":
            assert [item.value for item in offered] == list(BACKENDS)
        elif isinstance(parameter, click.Argument):
            assert offered, parameter.name


# Each loads the completion as the manual says, and prints what is offered for the line in $LINE.
SHELLS = {
    "bash": "COMP_WORDS=($LINE); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _mslaunch_completion mslaunch; echo $COMPREPLY",
    "zsh": "compadd() { echo $completions }; words=(${=LINE}); CURRENT=$#words; _mslaunch_completion",
    "fish": "complete --do-complete $LINE",
}


@pytest.mark.slow
@pytest.mark.parametrize("shell", SHELLS)
def test_real_shells_complete_job_ids_and_back_ends(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    home.remember("cats-3fa9c1d2", str(RECORD), None)
    (setup,) = re.findall(rf"^\| {shell} \|.*?\| `(.*)` \|$", PAGE.read_text(), re.M)
    script = (
        "autoload -U compinit; compinit -uD; " * (shell == "zsh") + setup.replace(r"\|", "|") + "; " + SHELLS[shell]
    )
    path = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    for line, expected in (("mslaunch logs ca", "cats-3fa9c1d2"), ("mslaunch submit --backend ku", "kubernetes")):
        environment = {**os.environ, "LINE": line, "PATH": path, "HOME": str(tmp_path)}
        done = subprocess.run([shell, "-c", script], env=environment, capture_output=True, text=True, timeout=60)
        assert done.stdout.split() == [expected], done.stderr


@pytest.mark.slow
def test_colour_is_for_terminals_that_want_it(tmp_path):
    coloured = re.compile(r"\x1b\[[\d;]*[39][0-8][\d;]*m")
    for arguments in ("status", RECORD), ("cp", "--json", RECORD / "job.json", tmp_path / "copy"):
        assert coloured.search(on_a_terminal(*arguments))
        (tmp_path / "copy").unlink(missing_ok=True)
        assert not coloured.search(on_a_terminal(*arguments, NO_COLOR="1"))
        done = mslaunch(*arguments)
        assert "\x1b" not in done.stdout + done.stderr


def test_a_pipe_gets_plain_lines_with_the_rate_and_the_time_left(tmp_path, monkeypatch):
    photos = ROOT / "jobs/imagenet/photos"
    assert invoke("cp", photos, tmp_path / "quick").output.count("\n") == 1
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)

    copying = invoke("cp", photos, tmp_path / "slow").output
    assert re.search(r"photos: [\d.]+ \w?B of 1\.\d MB, [\d.]+ \w?B/s, \d:\d\d:\d\d left\n", copying)
    converting = invoke("convert", photos / "train", tmp_path / "a").output
    assert re.search(r"Converting: 16 of 16 rows, [\d,]+ rows/s\n", converting)
    assert not set(copying + converting) & set("\r\x1b")


def test_a_mount_that_copies_shows_its_progress_in_a_pipe(bucket, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "mslaunch")  # as the command does; the fixture undoes it
    bucket.put("data/a", b"12345")
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    for name in ("signal.signal", "signal.pause", "logging.basicConfig"):
        monkeypatch.setattr(name, lambda *_, **__: None)
    assert "data: 5 B of 5 B" in invoke("mount", bucket.url("data"), tmp_path / "here", "--mode", "copy").output


def test_a_file_that_cannot_be_written_is_called_by_its_own_name():
    assert "/dev/null/copy'" in invoke("cp", __file__, "/dev/null/copy").output


def test_a_name_that_the_locale_cannot_spell_is_escaped(tmp_path):
    (tmp_path / "猫").touch()
    assert mslaunch("ls", tmp_path, env={**os.environ, "PYTHONIOENCODING": "latin-1"}).stdout.endswith("\\u732b\n")


def test_the_manual_names_every_command_exit_code_and_variable():
    page = PAGE.read_text()
    sources = [
        file.read_text() for layer in ("launcher", "pipeline", "storage") for file in (ROOT / layer).rglob("*.py")
    ]
    variables = set(re.findall(r"\bMSLAUNCH_[A-Z0-9_]*[A-Z]\b", "".join(sources)))
    table = (ROOT / "docs/reference/variables.md").read_text()
    codes = re.findall(r"^ +(\d+)  ", invoke("--help").output, re.M)

    assert [name for name in NAMES if not re.search(rf"^\|[^|]*`{name}[ `]", page, re.M)] == []
    assert codes and codes == re.findall(r"^\| (\d+) \|", page, re.M)
    assert [name for name in variables if f"`{name}`" not in table] == []
