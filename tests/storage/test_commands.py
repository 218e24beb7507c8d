import json
import os
import pty
import subprocess
import sys

import pytest
from click.testing import CliRunner

from mslaunch import storage
from mslaunch.launcher.cli import storage as commands
from mslaunch.storage.errors import Refused
from support.trees import read_tree, write_tree

MSLAUNCH = [sys.executable, "-c", "from mslaunch.launcher.cli.main import main; main()"]
TREE = {"a/1": b"one", "b\x1b[2J": b"", "empty/": None}
NO_RETRIES = {"MSLAUNCH_STORAGE_PATIENCE": "0"}


def run(command, *arguments):
    result = CliRunner().invoke(getattr(commands, command), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def test_files_are_copied_listed_mirrored_and_removed(bucket, tmp_path):
    write_tree(tmp_path, {"a/1": b"one", "2": b"22"})
    assert (
        run("cp", tmp_path, bucket.url("p"), "--dry-run") == "would copy 2\nwould copy a/1\nWould copy 2 files (5 B).\n"
    )
    assert bucket.keys() == []
    assert run("cp", tmp_path, bucket.url("p"), "--json")["copied"][0]["size"] == 2
    assert [entry["key"] for entry in run("ls", bucket.url("p"), "--json")] == ["2", "a/"]
    (tmp_path / "2").unlink()
    assert run("sync", tmp_path, bucket.url("p"), "--delete") == "Copied 0 files (0 B), 1 unchanged, 1 deleted.\n"
    assert run("rm", "-r", bucket.url("p"), "--dry-run") == f"would remove {bucket.url('p/a/1')}\n"
    assert run("rm", "-r", bucket.url("p"), "--json")["removed"] == [bucket.url("p/a/1")]
    assert bucket.keys() == []


def test_a_name_cannot_steer_the_terminal(tmp_path):
    assert "\x1b" not in run("ls", "-r", write_tree(tmp_path, TREE))


def test_the_cache_is_shown_and_pruned(obs):
    for key in "ab":
        obs.put(key, bytes(4096))
        storage.open(obs.url(key), "rb").read()
    assert "8.2 kB of" in run("cache")
    assert run("cache", "prune", "--keep", "5kB", "--json")["freed"] == 4096
    assert run("cache", "prune", "--json")["size"] == 0


def test_an_error_is_one_message_and_a_failing_status(tmp_path):
    result = subprocess.run([*MSLAUNCH, "cp", tmp_path / "missing", tmp_path / "out"], capture_output=True, text=True)
    assert result.returncode and "missing does not exist" in result.stderr and "Traceback" not in result.stderr


def test_a_terminal_shows_progress(tmp_path):
    screen, terminal = pty.openpty()
    command = [*MSLAUNCH, "cp", write_tree(tmp_path / "in", {"a": bytes(2000)}), tmp_path / "out"]
    subprocess.run(command, stderr=terminal, env={**os.environ, "TERM": "xterm", "COLUMNS": "200"}, check=True)
    assert b"2.0 kB of 2.0 kB" in os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)


def test_removing_and_mirroring_never_follow_a_link_out(tmp_path):
    write_tree(tmp_path, {"outside/kept": b"kept", "target/extra": b"", "source/a": b"a"})
    (tmp_path / "target/link").symlink_to(tmp_path / "outside")
    storage.copy(tmp_path / "source", tmp_path / "target", delete=True)
    assert os.listdir(tmp_path / "target") == ["a"]
    (tmp_path / "target/link").symlink_to(tmp_path / "outside")
    storage.remove(tmp_path / "target", recursive=True)
    assert read_tree(tmp_path) == {"outside/kept": b"kept", "source/a": b"a"}


def test_a_download_never_follows_a_link_out_of_the_destination(obs, tmp_path):
    write_tree(tmp_path, {"outside/kept": b"kept", "target/": None})
    (tmp_path / "target/folder").symlink_to(tmp_path / "outside")
    (tmp_path / "target/file").symlink_to(tmp_path / "outside/kept")
    obs.put("folder/kept", b"new")
    obs.put("file", b"new")
    with pytest.raises(OSError, match="link"):
        storage.copy(obs.url(), tmp_path / "target")
    assert read_tree(tmp_path / "outside") == {"kept": b"kept"}


def test_mirroring_keeps_what_the_source_links_to(tmp_path):
    write_tree(tmp_path, {"target/real": b"only copy", "source/": None})
    (tmp_path / "source/link").symlink_to(tmp_path / "target/real")
    with pytest.raises(Refused, match="links to"):
        storage.copy(tmp_path / "source", tmp_path / "target", delete=True)
    assert (tmp_path / "source/link").read_bytes() == b"only copy"


def test_the_home_folder_is_not_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(write_tree(tmp_path, {"a": b""})))
    with pytest.raises(Refused):
        storage.remove(tmp_path, recursive=True)


def test_pipes_and_broken_links_are_passed_over_with_a_warning(tmp_path, caplog):
    source = write_tree(tmp_path / "in", {"run.sh": b"true"})
    (source / "run.sh").chmod(0o755)
    (source / "broken").symlink_to("nowhere")
    os.mkfifo(source / "pipe")
    storage.copy(source, tmp_path / "out")
    assert os.listdir(tmp_path / "out") == ["run.sh"] and os.access(tmp_path / "out/run.sh", os.X_OK)
    assert caplog.text.count("is not copied") == 2
    for pair in ((source / "pipe", tmp_path / "out"), (source / "run.sh", source / "pipe")):
        with pytest.raises(Refused, match="is a pipe"):
            storage.copy(*pair)
    assert (source / "pipe").is_fifo()


def test_a_folder_goes_up_and_down_within_256_open_files(bucket, faults, tmp_path):
    tree = {f"{number}": os.urandom(100) for number in range(300)}
    write_tree(tmp_path / "up", tree)
    faults("--latency", 1, "--latency-ms", 200)  # so that every worker is busy at once
    limited = ["bash", "-c", 'ulimit -n 256 && exec "$@"', "-", *MSLAUNCH, "cp"]
    for source, target in (tmp_path / "up", bucket.url("p")), (bucket.url("p"), tmp_path / "down"):
        subprocess.run([*limited, source, target], check=True, timeout=60, env={**os.environ, **NO_RETRIES})
    assert read_tree(tmp_path / "down") == tree
