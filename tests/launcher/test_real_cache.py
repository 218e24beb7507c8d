"""Where namespaces are forbidden, a job borrows the machine's /cache. Here that is a folder of the test's own."""

import contextlib
import json
import os
import signal
from pathlib import Path

import psutil
import pytest

from mslaunch import launcher
from support.jobs import (
    WITHOUT_NAMESPACES,
    Project,
    invoke,
    is_gone,
    log_of,
    mslaunch,
    mslaunch_json,
    needs_namespaces,
    with_real_cache,
)
from support.servers import wait_until

pytestmark = [needs_namespaces, pytest.mark.slow]
HOLD = """
assert not os.listdir("/cache/output")
Path("/cache/output/early.bin").write_text("early")
(SIGNALS / "agent.draft").write_text(str(os.getppid()))
(SIGNALS / "agent.draft").rename(SIGNALS / "agent")
while not (SIGNALS / "end").exists():
    time.sleep(0.02)
"""


def tree(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


@pytest.fixture
def cache(tmp_path):
    (tmp_path / "cache/sfs").mkdir(parents=True)
    (tmp_path / "cache/sfs/theirs.ckpt").write_text("theirs")
    return tmp_path / "cache"


@contextlib.contextmanager
def holder(project, cache):
    """A job that has /cache until the block ends, and its agent."""
    file = project.write(HOLD, command=["python", "train.py"], upload_interval=3600)
    job_id = mslaunch("submit", file, "--detach", prefix=with_real_cache(cache)).stdout.strip()
    project.await_signal("agent")
    agent = psutil.Process(int((project.signals / "agent").read_text()))
    try:
        yield launcher.get_job(job_id), agent
    finally:
        (project.signals / "end").touch()
        wait_until(lambda: is_gone(agent.pid), "the job to end")


@pytest.fixture
def second(tmp_path):
    (tmp_path / "second").mkdir()
    return Project(tmp_path / "second")


def test_results_are_stored_and_restored_and_neither_cache_nor_dataset_is_changed(project, cache, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.txt").write_text("a")
    (tmp_path / "data/net.ckpt").write_text("pretrained")
    (cache / "output").mkdir()
    before = tree(cache)
    script = """
        import shutil
        top = "/cache"
        assert Path("/cache/sfs/data/a.txt").read_text() == "a" and not os.path.exists(f"{top}/flag")
        os.mknod(f"{top}/flag")
        os.mknod(os.path.join("/tmp", "copy_sync.lock" + os.environ["JOB_ID"]))  # fails if attempt 1 left it
        os.system("echo changed > /cache/sfs/data/a.txt; echo log > /cache/shell.log")
        assert os.system(f"rm -r {top}/sfs") != 0
        theirs = Path(top, "sfs", "theirs.ckpt")
        for change in (theirs.unlink, lambda: theirs.write_text(""), lambda: shutil.rmtree(theirs.parent)):
            try:
                change()
            except PermissionError as error:
                print(error)
        if os.environ["MSLAUNCH_ATTEMPT"] == "1":
            os.makedirs(f"{top}/saved/deep")
            Path(top, "saved/deep/python.bin").write_text("python")
            Path("/cache/output/declared").write_text("declared")
            Path("local").write_text("local")
            Path("/cache/sfs/data/net.ckpt").write_text("tuned")
            os.system(f"name=shell; mkdir -p {top}/$name/deep && printf shell > {top}/$name/deep/shell.bin")
            sys.exit(1)
        names = ("saved/deep/python.bin", "shell/deep/shell.bin", "output/declared", "sfs/data/net.ckpt")
        Path("/cache/output/restored").write_text(" ".join(Path(top, name).read_text() for name in names))
    """
    file = project.write(script, retries=1, datasets=[{"url": str(tmp_path / "data"), "path": "/cache/sfs/data"}])
    checked = mslaunch("check", file, prefix=with_real_cache(cache))
    assert checked.returncode == 0 and "will be copied" in checked.stdout, checked.stdout
    done = mslaunch("submit", file, prefix=with_real_cache(cache))
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("may not change what was in /cache") == 8
    assert {name: text for name, text in tree(project.out).items() if text} == {
        "declared": "declared",
        "restored": "python shell declared tuned",
        "datasets/data/net.ckpt": "tuned",
        "workdir/local": "local",
        "cache/saved/deep/python.bin": "python",
        "cache/shell/deep/shell.bin": "shell",
    }
    assert tree(cache) == before and tree(tmp_path / "data") == {"a.txt": "a", "net.ckpt": "pretrained"}
    assert not os.listdir(Path(os.environ["MSLAUNCH_HOME"], "work"))


def test_a_second_job_waits_and_what_other_programs_write_meanwhile_stays(project, cache, second):
    prefix, script = with_real_cache(cache), "assert os.listdir('/cache/output') == []"
    foreign = {"new.ckpt": "1", "sfs/new.ckpt": "2", "ma-user/new.ckpt": "3"}
    with holder(project, cache) as (first, _):
        submitted = mslaunch("submit", second.write(script, heartbeat_timeout=16), "--detach", prefix=prefix)
        waiting = launcher.get_job(submitted.stdout.strip())
        assert f"Job {first.id} has" in mslaunch("check", second.file, prefix=prefix).stdout
        late = mslaunch("submit", second.write(script, start_timeout=0.1), prefix=prefix)
        assert late.returncode == 1 and f"not free within 0.1s: job {first.id}" in late.stderr
        wait_until(lambda: "waiting for /cache" in invoke("status", waiting.id).output, "the status to show the wait")
        for name, text in foreign.items():
            (cache / name).write_text(text)
    assert waiting.wait(120).state == "succeeded" and f"Waiting for /cache, which job {first.id}" in log_of(waiting)
    assert tree(cache) == {"sfs": False, "ma-user": False, "sfs/theirs.ckpt": "theirs", **foreign}
    assert tree(project.out) == {"early.bin": "early"}
    assert "/cache/new.ckpt appeared" in " ".join(first.wait(120).warnings)


def test_after_a_killed_agent_its_files_are_kept_outside_cache(project, cache, second):
    """The first job's guard dies with it, so the next job clears up. The second job's own guard does that."""

    def guard_of(agent):
        (guard,) = [child for child in agent.children() if "guard" in child.cmdline()]
        return guard

    with holder(project, cache) as (first, agent):
        for process in (guard_of(agent), agent):
            process.send_signal(signal.SIGKILL)
    with holder(second, cache) as (job, agent):
        wait_until(lambda: f"What the killed job {first.id} left" in log_of(job), "the note to be in the log")
        guard = guard_of(agent)
        agent.send_signal(signal.SIGKILL)
        wait_until(lambda: is_gone(guard.pid), "the guard to end")
    assert tree(cache) == {"sfs": False, "sfs/theirs.ckpt": "theirs"}
    kept = Path(os.environ["MSLAUNCH_HOME"]).glob("work/*/cache/output/early.bin")
    assert [file.read_text() for file in kept] == ["early"] * 2


def test_check_and_submit_refuse_a_job_whose_paths_are_taken(project, cache):
    (cache / "data").mkdir()
    (cache / "data/old").write_text("old")
    before = tree(cache)
    file = project.write("os.system('rm -r /cache/data')")
    for command in ("check", "submit"):
        done = mslaunch(command, file, prefix=with_real_cache(cache))
        assert done.returncode == 1 and "`mv /cache/data /cache/data.old`" in done.stdout + done.stderr
    assert tree(cache) == before


def test_several_nodes_on_one_machine_are_refused_rather_than_left_to_wait_for_each_other(project, cache):
    file = project.write(
        "open('/cache/data/a')", nodes=2, datasets=[{"url": str(cache / "sfs"), "path": "/cache/data"}]
    )
    done = mslaunch("check", file, prefix=with_real_cache(cache))
    assert done.returncode == 1 and "several nodes cannot share" in done.stdout


def test_doctor_and_check_say_what_a_job_will_get(project, cache):
    findings = mslaunch_json("doctor", prefix=with_real_cache(cache))["findings"]
    assert "will use the real one, one at a time" in json.dumps(findings)
    done = mslaunch("check", project.write("os.makedirs('/cache/scratch')"), prefix=WITHOUT_NAMESPACES)
    assert "`sudo install -d -m 1777 /cache`" in done.stdout
    assert os.listdir(cache) == ["sfs"]


def test_what_cannot_be_stored_is_kept_and_so_is_a_folder_of_the_machine_that_the_command_names(project, cache):
    (cache / "output").mkdir()
    script = f"""
        import shutil
        shutil.rmtree("/cache/output")
        os.makedirs("/cache/output")
        os.makedirs(sys.argv[1])
        Path(sys.argv[1], "scores").write_text(Path(sys.argv[2]).read_text())
        Path("/cache/output/model.bin").write_text("model")
        Path({str(project.out)!r}).write_text("a file is in the folder's way")
    """
    file = project.write(script, command="python train.py /cache/sfs/run1 /cache/sfs/theirs.ckpt")
    status = mslaunch_json("submit", file, prefix=with_real_cache(cache))
    (unsaved,) = map(Path, status["unsaved"])
    assert unsaved.read_text() == "model" and str(unsaved.parent) in status["reason"]
    sfs = {"sfs": False, "sfs/theirs.ckpt": "theirs", "sfs/run1": False, "sfs/run1/scores": "theirs"}
    assert tree(cache) == {"output": False, **sfs}
