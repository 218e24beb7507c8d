"""Secrets reach the script, and no log, record or dry run."""

import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mslaunch.launcher.agent.log import LogStream
from mslaunch.launcher.agent.secrets import Secrets
from support.jobs import mslaunch


def test_secrets_reach_the_script_and_no_log_record_or_dry_run(project, monkeypatch):
    file = project.write("print('key:', os.environ['API_KEY'], len(os.environ['API_KEY']))", secrets=["API_KEY"])
    assert "`secrets` names API_KEY, not set" in mslaunch("submit", file).stderr
    monkeypatch.setenv("API_KEY", "very-secret")
    assert mslaunch("submit", file).stdout == "key: *** 11\n"
    kept = [path.read_bytes() for path in Path(os.environ["MSLAUNCH_HOME"]).rglob("*") if path.is_file()]
    assert not any(b"very-secret" in content for content in kept)
    assert "very-secret" not in mslaunch("submit", file, "--dry-run").stdout


def test_a_secret_too_short_to_hide_is_refused(project, monkeypatch):
    monkeypatch.setenv("PIN", "12345")
    with pytest.raises(Exception, match="PIN has fewer than 6 characters") as refusal:
        project.start(secrets=["PIN"])
    assert "12345" not in str(refusal.value)


def test_a_secret_is_hidden_across_reads_lines_and_escapes(project, monkeypatch):
    monkeypatch.setenv("TOKEN", 'open"sesame/1')
    monkeypatch.setenv("LINES", "ab\ncd\nef")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "qz7")
    script = """
        from urllib.parse import quote
        token = os.environ["TOKEN"]
        print("x" * 65530 + token[:8], end="")
        time.sleep(0.2)
        print(token[8:], json.dumps(token), quote(token, safe=""), os.environ["LINES"], "qz7", "open")
    """
    assert project.succeed(script, secrets=["TOKEN", "LINES"]).lstrip("x") == '*** "***" *** *** *** open\n'


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["abcabd", "abcabd密码", "abc", "ab", "密", "\n", "x"])), st.integers(1, 9))
def test_where_the_reads_fall_does_not_change_the_log(pieces, step):
    secrets, lines, data = Secrets(["abcabd", "abcabd密码"]), [], "".join([*pieces, "\n"]).encode()
    stream = LogStream(secrets, lines.extend)
    for start in range(0, len(data), step):
        stream.write(data[start : start + step])
    stream.close()
    assert "".join(lines) == data.decode().replace("abcabd密码", "***").replace("abcabd", "***")


def test_a_dump_of_the_environment_leaks_no_secret_though_it_was_never_declared(project, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "an-undeclared-token")
    status, _ = project.run(command="env > env.log; env > $MSLAUNCH_OUTPUT/env.log")
    assert (status.state, [file.url for file in status.outputs]) == ("succeeded", [str(project.out / "env.log")])
    assert "HUB_TOKEN=***\n" in (project.out / "env.log").read_text()


def test_a_result_that_happens_to_hold_a_secret_is_stored_as_it_is(project, monkeypatch):
    monkeypatch.setenv("PIN", "12345678")
    project.succeed("(OUT / 'scores.json').write_text('[0.12345678]')", secrets=["PIN"])
    assert (project.out / "scores.json").read_text() == "[0.12345678]"
