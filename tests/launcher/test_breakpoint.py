import stat
import time

import pytest

from mslaunch import launcher
from mslaunch.launcher.base.home import debugger_folder
from support.jobs import log_of
from support.servers import wait_until
from support.terminals import Terminal

pytestmark = pytest.mark.slow
PROMPT = r"\(Pdb\) "
SCRIPT = """
    def step(loss):
        breakpoint()
        loss *= 2
        (OUT / "loss").write_text(str(loss))

    step(20)
"""
FOLLOWER = """
import sys
from mslaunch import launcher

job = launcher.submit(sys.argv[1])
with launcher.attach_debugger(job):
    print(job.wait().state)
"""


def test_the_terminal_that_submits_answers_a_breakpoint_behind_tee(project, monkeypatch):
    monkeypatch.setenv("MSLAUNCH_HOME", str(project.root / ("too long for a socket " * 6)))
    with Terminal("-m", "mslaunch", "submit", project.write(SCRIPT, command="python train.py | tee log")) as terminal:
        terminal.expect(rf"(?s)train.py\(\d+\)step\(\).*{PROMPT}")
        (job,) = launcher.list_jobs()
        assert stat.S_IMODE(debugger_folder(job.id).stat().st_mode) == 0o700
        terminal.type("half a line\x03")
        terminal.expect(f"(?s)KeyboardInterrupt.*{PROMPT}")
        terminal.type("print('损' + '失', loss + 1)\ninteract\nloss * 5\n")
        terminal.expect(r"(?s)损失 21.*>>> 100\s+>>> ")
        terminal.type("\x04")
        terminal.expect(PROMPT)
        terminal.type("loss = 4\nnext\ncontinue\n")

        assert terminal.exit_code() == 0, terminal.shown
    assert (project.out / "loss").read_text() == "8"
    assert "损失" not in log_of(job)


def test_a_script_in_the_background_waits_at_its_prompt_for_the_next_terminal(project):
    command = "cp train.py look.py; nohup python look.py > log 2>&1 &"
    file = project.write(SCRIPT, command=f"{command} until [ -e $SIGNALS/leave ]; do sleep 0.1; done", idle_timeout=2)
    with Terminal("-m", "mslaunch", "submit", file, "--set", "heartbeat_timeout=12") as terminal:
        terminal.expect(PROMPT)
        (project.signals / "leave").touch()
        terminal.type("loss = 5; print('now', loss)\n")
        terminal.expect(f"now 5\\s+{PROMPT}")
    (job,) = launcher.list_jobs()
    wait_until(lambda: "The command has ended" in log_of(job), "the launch script to end")
    idle_at = time.time() + 3
    wait_until(lambda: job.status().nodes[0].time > idle_at or job.status().done, "a heartbeat past `idle_timeout`")
    assert [wait.subject for wait in job.status().nodes[0].waits] == ["at a debugger prompt"]

    with Terminal("-m", "mslaunch", "logs", "-f", job.id) as terminal:
        terminal.expect(PROMPT)
        terminal.type("continue\n")
        assert terminal.exit_code() == 0
    assert job.status().state == "succeeded" and (project.out / "loss").read_text() == "10"
    assert f"Return with `mslaunch logs -f {job.id}`" in log_of(job)


def test_the_python_call_answers_set_trace_in_the_oldest_and_newest_python(project):
    script = SCRIPT.replace("breakpoint()", "import pdb; pdb.set_trace()") + "    print((OUT / 'loss').read_text())"
    command = '"${MSLAUNCH_TEST_TOO_OLD_PYTHON:-python}" train.py && "${MSLAUNCH_TEST_NEWEST_PYTHON:-python}" train.py'
    with Terminal("-c", FOLLOWER, project.write(script, command=command)) as terminal:
        for loss in (1, 2):
            terminal.expect(PROMPT)
            terminal.type(f"loss = {loss}\ncontinue\n")
        terminal.expect("succeeded")
    assert log_of(launcher.list_jobs()[0]).endswith("2\n4\n")


def test_where_nobody_can_answer_the_error_says_so(project):
    job = project.start(SCRIPT, procs_per_node=2)
    status = job.wait(120)

    assert status.state == "failed" and "BdbQuit" not in log_of(job)
    assert "nobody can answer it. It needs a job of one rank" in status.error.text
    with pytest.raises(launcher.LaunchError, match="one rank"), launcher.attach_debugger(job):
        pass


def test_a_script_does_not_talk_to_a_folder_that_others_can_enter(project):
    script = "while not (SIGNALS / 'go').exists(): time.sleep(0.1)\nbreakpoint()\nprint('went on')"
    with Terminal("-m", "mslaunch", "submit", project.write(script)) as terminal:
        folder = debugger_folder(terminal.expect(r"Job (test-\w+)\s")[1])
        wait_until((folder / "socket").exists, "the terminal to listen")
        folder.chmod(0o777)
        (project.signals / "go").touch()

        assert terminal.exit_code() == 1
    assert "nobody can answer it. No terminal follows" in terminal.shown and "(Pdb)" not in terminal.shown


def test_debuggers_that_need_no_terminal_work_as_without_mslaunch(project):
    command = (
        "PYTHONBREAKPOINT=0 python train.py && printf 'p loss + 1\\nc\\n' | python train.py && "
        "PYTHONBREAKPOINT=0 python -m pdb -c continue train.py"
    )
    assert "(Pdb) 21" in project.succeed(SCRIPT, command=command, nodes=2, outputs=[])
