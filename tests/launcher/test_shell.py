import json
import os
import signal
from pathlib import Path

import pytest

from mslaunch import launcher
from mslaunch.launcher.base.home import work_folder
from support.jobs import is_gone, mslaunch, needs_namespaces
from support.servers import wait_until
from support.terminals import Terminal

PROMPT = r"\(test-\w+\) \S+ [$#] "
SAVES_WHEN_STOPPED = """
    def save(*_):
        print("saving\\n" * 50_000)  # more than a terminal holds
        (OUT / "last.ckpt").write_text("weights")
        sys.exit(0)

    signal.signal(signal.SIGTERM, save)
    print("training as", os.getpid())
    (SIGNALS / "training").touch()
    time.sleep(200)
"""


@pytest.mark.slow
@needs_namespaces
def test_the_shell_is_a_real_terminal_in_the_jobs_view_and_what_it_saves_is_stored(project):
    (project.root / "data").mkdir()
    (project.root / "data/sample").write_text("a cat")
    datasets = [{"url": str(project.root / "data"), "path": "/cache/data"}]
    script = "print('training as', os.getpid()); time.sleep(200)"
    file = project.write(script, datasets=datasets, env={"NOTE": "训练 $x"}, procs_per_node=2, timeout=0.1, retries=1)
    with Terminal("-m", "mslaunch", "shell", file) as terminal:
        terminal.expect(f"(?s)is at /cache/data.*{PROMPT}")
        terminal.type('echo "$(cat /cache/data/sample), $NOTE, $PWD, $RANK_SIZE, $(stty size)"\n')
        terminal.expect(r"a cat, 训练 \$x, /cache/user-job-dir/code, 1, 24 200")
        terminal.resize(31, 150)
        terminal.type('until [ "$(stty size)" != "24 200" ]; do sleep 0.1; done; stty size; python train.py\n')
        pid = int(terminal.expect(r"31 150\s+training as (\d+)")[1])
        terminal.type("\x1a")
        terminal.expect(f"(?s)Stopped.*{PROMPT}")
        terminal.type("fg\n")
        terminal.expect(r"python train.py")
        wait_until(lambda: "\nState:\tT" not in Path(f"/proc/{pid}/status").read_text(), "the script to go on")
        terminal.type("\x03")
        terminal.expect(f"(?s)KeyboardInterrupt.*{PROMPT}")
        terminal.type("python -c 'x = 6; breakpoint()'\n")
        terminal.expect(r"\(Pdb\) ")
        terminal.type("c\n")
        terminal.expect(PROMPT)
        terminal.type("echo a > /cache/output/best.ckpt; echo b > here.ckpt; sleep 200 & echo left $!; exit 7\n")
        left = int(terminal.expect(r"left (\d+)")[1])

        assert terminal.exit_code() == 7
        assert terminal.settings() == terminal.first_settings
    assert "Stored 2 output files" in terminal.shown and "The shell left" in terminal.shown
    assert [(project.out / name).read_text() for name in ("best.ckpt", "workdir/here.ckpt")] == ["a\n", "b\n"]
    assert is_gone(left) and not os.listdir(work_folder())


@pytest.mark.slow
@pytest.mark.parametrize("how", ["closed", "killed", "cancelled"])
def test_a_script_saves_when_its_shell_is_ended_from_outside(project, how):
    with Terminal("-m", "mslaunch", "shell", project.write(SAVES_WHEN_STOPPED, grace_period=150)) as terminal:
        terminal.type("python train.py\n")  # typed ahead
        pid = int(terminal.expect(r"training as (\d+)")[1])
        (job,) = launcher.list_jobs()
        if how == "closed":
            terminal.close()
        elif how == "killed":
            terminal.process.send_signal(signal.SIGKILL)
        else:
            job.cancel()
            assert terminal.exit_code() == 130

        assert job.wait(100).state == "cancelled"
    assert (project.out / "last.ckpt").read_text() == "weights"
    assert is_gone(pid) and not os.listdir(work_folder())


@pytest.mark.slow
def test_a_command_and_piped_input_keep_their_streams_and_words(project):
    file = project.write("print(sys.argv[1:], input()); print('aside', file=sys.stderr)", command="python absent.py")

    done = mslaunch("shell", file, "--", "python", "train.py", "it's $HOME", "", input="typed\n")
    assert (done.returncode, done.stdout) == (0, """["it's $HOME", ''] typed\n""") and "aside" in done.stderr

    done = mslaunch("shell", file, "--json", input="echo $((6 * 7))\nexit 3\n")
    assert (done.returncode, json.loads(done.stdout)["exit_code"]) == (3, 3) and "42\n" in done.stderr


@pytest.mark.slow
def test_the_python_call_tells_of_a_checkpoint_that_could_not_be_stored(project, capfd):
    line = f'echo saved; echo weights > "$MSLAUNCH_OUTPUT/best.ckpt"; rm -rf {project.out}; touch {project.out}'
    status = launcher.open_shell(project.write(), command=line)

    assert capfd.readouterr().out == "saved\n"
    assert (status.state, status.cause) == ("failed", "outputs")
    assert [Path(path).read_text() for path in status.unsaved] == ["weights\n"]


def test_other_back_ends_are_refused_before_anything_is_stored(project):
    with pytest.raises(launcher.LaunchError, match=r"this job's is slurm\. Add `--backend local`"):
        launcher.open_shell(project.write(backend="slurm"))
    with pytest.raises(launcher.LaunchError, match="this job's is ssh"):
        launcher.open_shell(project.write(), {"backend": "ssh"})
    assert launcher.list_jobs() == []
