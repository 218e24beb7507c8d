"""A command that leaves its training to run in the background, as the model zoo's launch scripts and msrun do."""

import os
import shutil
import sys

import pytest

from support.jobs import is_gone, log_of
from support.servers import free_port, wait_until

TRAINS = "time.sleep(0.5); print('epoch 1'); (OUT / 'model').write_text('trained')"
UNTIL_TOLD = "while not (SIGNALS / 'end').exists(): time.sleep(0.02)\n"
BUSY_FOR_SIX_SECONDS = """
import os, time
for step in range(1, 61):
    while time.process_time() < step / 40:
        pass
    time.sleep(0.075)
os.system("python train.py &")
"""


def launch(project, lines, script=TRAINS, **keys):
    (project.code / "run.sh").write_text(lines)
    return project.start(script, command="bash run.sh", **keys)


def test_the_job_lasts_as_long_as_its_training_and_shows_its_log_meanwhile(project):
    script = f"print('epoch 1')\n{UNTIL_TOLD}print('epoch 2', end='')\n(OUT / 'model').write_text('trained')"
    lines = "mkdir a; cd a\npython ../train.py &> log &\ncd .."
    job = launch(project, lines, script, heartbeat_timeout=12)
    wait_until(lambda: "epoch 1" in log_of(job), "the log to be shown")
    wait_until(lambda: [node.ranks for node in job.status().nodes] == [{0: None}], "the rank to show as running")
    (project.signals / "end").touch()
    status = job.wait(60)
    assert (status.state, status.warnings) == ("succeeded", [])
    assert (project.out / "model").read_text() == "trained"
    assert log_of(job).endswith("epoch 1\nepoch 2\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    "lines",
    [
        "(sleep 0.7; python train.py) > log 2>&1 &",
        "setsid nohup python train.py > log 2>&1 &",
        "python -c \"import subprocess as s; s.Popen('python train.py >log 2>&1', shell=True)\"",
        "touch log\npython train.py > log 2>&1 &\ntail -n +1 -F log 2> /dev/null &",
    ],
    ids=["after a delay", "in a session of its own", "from Python", "shown by tail"],
)
def test_training_is_waited_for_and_its_log_shown_once_however_it_was_started(project, lines):
    job = launch(project, lines)
    assert job.wait(60).state == "succeeded"
    assert (project.out / "model").read_text() == "trained"
    assert log_of(job).count("epoch 1") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lines", "ending", "code"),
    [
        ("python train.py > log 2>&1 &", "time.sleep(0.3); sys.exit(3)", 3),
        ("python train.py > log 2>&1 &\nwait", "raise SystemExit(3)", 3),
        ("python train.py > log 2>&1 &\nwait", "os._exit(3)", 3),
        ("python train.py > log 2>&1 &\nwait", "os.kill(os.getpid(), signal.SIGKILL)", 1),
        ("(python train.py > log 2>&1; cd ..) &", "raise ValueError", 1),
        ("python train.py | tee log", "sys.exit(3)", 3),
        ("cp train.py work.py; python work.py > log 2>&1 &\nwait", "sys.exit(3)", 3),
        ("python train.py; echo > finetune.py; python finetune.py", "sys.exit(3)", 3),
        ("cp train.py lenet.py; python lenet.py 2>&1 | tee log", "import absent", 1),
        ("cp train.py lenet.py; python lenet.py > log 2>&1 &\nwait", "os.kill(os.getpid(), signal.SIGKILL)", 1),
        ("echo the cause; python0.9 train.py > log 2>&1 &\nwait", "", 127),
    ],
    ids=["last line", "wait", "os._exit", "killed", "subshell", "tee", "other", "next", "early", "OOM", "not found"],
)
def test_training_that_fails_fails_the_job_though_the_launch_script_exits_0(project, lines, ending, code):
    job = launch(project, lines, f"print('the cause')\n{ending}")
    status = job.wait(60)
    assert (status.state, status.cause, status.exit_code) == ("failed", "script", code)
    assert "did not pass that on" in status.reason and "the cause" in log_of(job)


def test_one_failed_rank_stops_the_others_that_wait_for_it(project):
    lines = "for i in 0 1; do RANK_ID=$i python train.py > log$i 2>&1 & done"
    script = """
        if RANK == 0:
            (SIGNALS / "0").write_text(str(os.getpid()))
            (SIGNALS / "waiting").touch()
            time.sleep(600)
        while not (SIGNALS / "waiting").exists():
            time.sleep(0.02)
        sys.exit(4)
    """
    assert launch(project, lines, script).wait(60).exit_code == 4
    assert is_gone(int((project.signals / "0").read_text()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "lines",
    [
        "python train.py fail || python train.py",
        "python -c 'import absent' || true\npython train.py &\nwait",
        "python -c 'import time; time.sleep(600)' &\npython train.py\nkill $!",
        "python train.py fail || true",
        "python train.py; cp train.py plot_training_curves.py; python plot_training_curves.py fail; cd .",
    ],
    ids=["run again", "a probe", "a helper that it ends", "checked", "a later step"],
)
def test_a_failure_that_the_launch_script_deals_with_is_none_of_the_jobs(project, lines):
    status = launch(project, lines, "os._exit(len(sys.argv) - 1)").wait(60)
    assert (status.state, status.warnings) == ("succeeded", [])


def test_known_helpers_are_stopped_when_the_training_ends(project):
    (project.code / "tensorboard").write_text("#!/bin/sh\nsleep 600\n")
    (project.code / "tensorboard").chmod(0o755)
    helpers = ("./tensorboard", "tail -f /dev/null", "sleep 600")
    lines = "".join(f"{helper} &\necho $! >> $SIGNALS/pids\n" for helper in helpers)
    status = launch(project, f"{lines}python train.py &", idle_timeout=600).wait(60)
    assert (status.state, status.warnings, (project.out / "model").read_text()) == ("succeeded", [], "trained")
    assert all(is_gone(int(pid)) for pid in (project.signals / "pids").read_text().split())


@pytest.mark.slow
def test_an_unknown_helper_is_stopped_once_it_is_idle_but_not_busy_work_nor_idle_training(project):
    (project.code / "pack.py").write_text(BUSY_FOR_SIX_SECONDS)
    lines = "while true; do date; sleep 0.3; done &\npython pack.py &"
    status = launch(project, lines, TRAINS.replace("0.5", "6"), idle_timeout=4).wait(100)
    assert status.state == "succeeded" and (project.out / "model").exists()
    assert "left run.sh behind, idle" in status.warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "lines",
    [
        "(for i in 1 2 3 4 5 6 7 8; do sleep 0.3; done; python train.py) &",
        "python train.py > log 2>&1 &\ntail -F log",
        "while true; do sleep 600; done &\npython train.py",
    ],
    ids=["waits before it trains", "tail in the foreground", "a slow loop"],
)
def test_a_shell_holds_the_job_until_it_has_trained_and_no_longer(project, lines):
    assert launch(project, lines, idle_timeout=1).wait(60).state == "succeeded"
    assert (project.out / "model").read_text() == "trained"


def test_cancel_reaches_training_in_the_background(project):
    script = """
        signal.signal(signal.SIGTERM, lambda *_: ((OUT / "model").write_text("saved"), sys.exit(0)))
        (SIGNALS / "ready").touch()
        time.sleep(600)
    """
    job = launch(project, "python train.py &", script)
    project.await_signal("ready")
    job.cancel()
    assert job.wait(60).state == "cancelled" and (project.out / "model").read_text() == "saved"


@pytest.mark.slow
@pytest.mark.parametrize("code", [0, 5])
def test_msrun_without_join(project, code):
    msrun = shutil.which("msrun", path=os.path.dirname(sys.executable)) or pytest.skip("needs MindSpore")
    script = f"""
        role = os.environ["MS_ROLE"]
        print("started as", role)
        {UNTIL_TOLD}
        print("finished as", role)
        sys.exit({code} if role == "MS_WORKER" else 0)
    """
    job = launch(project, f"{msrun} --worker_num=2 --local_worker_num=2 --master_port={free_port()} train.py", script)
    wait_until(lambda: log_of(job).count("started as MS_WORKER") == 2, "both workers' logs to be shown", 120)
    (project.signals / "end").touch()
    assert job.wait(120).exit_code == code
    assert log_of(job).count("finished as MS_WORKER") >= (1 if code else 2)
