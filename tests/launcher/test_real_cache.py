"""Where namespaces are forbidden, a job borrows the machine's /cache. Here that is a folder of the test's own."""

import json
import os
import signal
from pathlib import Path

import psutil
import pytest

from support.jobs import (
    WITHOUT_NAMESPACES,
    Project,
    is_gone,
    mslaunch,
    mslaunch_json,
    needs_namespaces,
    with_real_cache,
)
from support.servers import wait_until

pytestmark = [needs_namespaces, pytest.mark.slow]
HOLD = """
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


@pytest.fixture
def holder(project, cache):
    """The id and the agent of a job that has /cache until it is sent the signal `end`."""
    file = project.write(HOLD, command=["python", "train.py"], upload_interval=3600)
    job_id = mslaunch("submit", file, "--detach", prefix=with_real_cache(cache)).stdout.strip()
    project.await_signal("agent")
    agent = psutil.Process(int((project.signals / "agent").read_text()))
    yield job_id, agent
    (project.signals / "end").touch()
    wait_until(lambda: is_gone(agent.pid), "the job to end")


@pytest.fixture
def second(tmp_path):
    (tmp_path / "second").mkdir()
    return Project(tmp_path / "second")


def test_results_are_stored_and_restored_and_neither_cache_nor_dataset_is_changed(project, cache, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.txt").write_text("a")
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
            os.system(f"name=shell; mkdir -p {top}/$name/deep && printf shell > {top}/$name/deep/shell.bin")
            sys.exit(1)
        names = ("saved/deep/python.bin", "shell/deep/shell.bin", "output/declared")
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
        "restored": "python shell declared",
        "workdir/local": "local",
        "cache/saved/deep/python.bin": "python",
        "cache/shell/deep/shell.bin": "shell",
    }
    assert tree(cache) == before and tree(tmp_path / "data") == {"a.txt": "a"}
    assert not os.listdir(Path(os.environ["MSLAUNCH_HOME"], "work"))


def test_a_second_job_waits_and_what_other_programs_write_meanwhile_stays(project, cache, holder, second):
    prefix, job_id = with_real_cache(cache), holder[0]
    script = "assert os.listdir('/cache/output') == []"
    assert f"Job {job_id} has" in mslaunch("check", second.write(script), prefix=prefix).stdout
    late = mslaunch("submit", second.write(script, start_timeout=0.1), prefix=prefix)
    assert late.returncode == 1 and f"not free within 0.1s: job {job_id}" in late.stderr
    waiting = mslaunch("submit", second.write(script, heartbeat_timeout=16), "--detach", prefix=prefix).stdout.strip()
    wait_until(lambda: "waiting for /cache" in mslaunch("status", waiting).stdout, "the status to show the wait")
    foreign = {"new.ckpt": "1", "sfs/new.ckpt": "2", "ma-user/new.ckpt": "3"}
    for name, text in foreign.items():
        (cache / name).write_text(text)
    (project.signals / "end").touch()
    followed = mslaunch("logs", "-f", waiting)
    assert f"Waiting for /cache, which job {job_id}" in followed.stdout + followed.stderr
    assert mslaunch_json("status", waiting)["state"] == "succeeded"
    assert tree(cache) == {"sfs": False, "ma-user": False, "sfs/theirs.ckpt": "theirs", **foreign}
    assert tree(project.out) == {"early.bin": "early"}
    assert "/cache/new.ckpt appeared" in " ".join(mslaunch_json("status", job_id)["warnings"])


@pytest.mark.parametrize("guard_dies", [False, True])
def test_after_a_killed_agent_its_files_are_kept_outside_cache(cache, holder, second, guard_dies):
    job_id, agent = holder
    (guard,) = [child for child in agent.children() if "guard" in child.cmdline()]
    for process in [guard, agent] if guard_dies else [agent]:
        process.send_signal(signal.SIGKILL)
    if guard_dies:
        done = mslaunch("submit", second.write("assert not os.listdir('/cache/output')"), prefix=with_real_cache(cache))
        assert done.returncode == 0 and f"What the killed job {job_id} left" in done.stderr, done.stderr
    wait_until(lambda: is_gone(guard.pid), "the guard to end")
    assert tree(cache) == {"sfs": False, "sfs/theirs.ckpt": "theirs"}
    (kept,) = Path(os.environ["MSLAUNCH_HOME"]).glob("work/*/cache/output/early.bin")
    assert kept.read_text() == "early"


def test_files_that_cannot_be_stored_are_where_the_status_says(project, cache):
    script = f"""
        Path("/cache/output/model.bin").write_text("model")
        Path({str(project.out)!r}).write_text("a file is in the folder's way")
    """
    status = mslaunch_json("submit", project.write(script), prefix=with_real_cache(cache))
    (unsaved,) = map(Path, status["unsaved"])
    assert unsaved.read_text() == "model" and str(unsaved.parent) in status["reason"]
    assert os.listdir(cache) == ["sfs"]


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


def test_a_folder_of_the_machine_that_the_command_names_keeps_what_is_written_there(project, cache):
    (cache / "output").mkdir()
    script = """
        import shutil
        shutil.rmtree("/cache/output")
        os.makedirs("/cache/output")
        os.makedirs(sys.argv[1])
        Path(sys.argv[1], "scores").write_text(Path(sys.argv[2]).read_text())
    """
    file = project.write(script, command="python train.py /cache/sfs/run1 /cache/sfs/theirs.ckpt")
    done = mslaunch("submit", file, prefix=with_real_cache(cache))
    assert done.returncode == 0, done.stdout + done.stderr
    assert (cache / "sfs/run1/scores").read_text() == "theirs" and (cache / "output").is_dir()
