"""`resume_args`: what is appended on later attempts, and which file `{checkpoint}` is."""

import json

import pytest

from mslaunch import launcher
from mslaunch.launcher.agent.resume_arguments import resume_arguments
from mslaunch.launcher.base.shell_text import append_words
from support.jobs import invoke


@pytest.mark.parametrize(
    ("oldest_first", "written", "expected"),
    [
        ("net-1_4.ckpt net-2_4.ckpt optim_net.ckpt net_best.ckpt log.txt", "{checkpoint}", "/o/net-2_4.ckpt"),
        ("w/tiny-1_4.ckpt w/EMA_tiny-1_4.ckpt w/best_tiny-1_4_acc0.1.ckpt", "{checkpoint}", "/o/w/tiny-1_4.ckpt"),
        ("w/tiny-1_4.ckpt w/EMA_tiny-1_4.ckpt", "{checkpoint:EMA_*}", "/o/w/EMA_tiny-1_4.ckpt"),
        ("e1.ckpt train_resume.ckpt best.ckpt e2.ckpt", "resume={checkpoint}", "resume=/o/train_resume.ckpt"),
        (
            "c/rank_0/m_rank_0-1_4.ckpt c/rank_1/m_rank_1-1_4.ckpt checkpoint_network/rank_0/m-network-1_4.ckpt",
            "{checkpoint} {checkpoint_dir}",
            "/o/c/rank_0/m_rank_0-1_4.ckpt /o/c",
        ),
        ("ckpt_0/a.ckpt ckpt_1/a.ckpt ckpt_strategy.ckpt a.mindir", "{checkpoint}", "/o/ckpt_0/a.ckpt"),
        ("best.ckpt", "{checkpoint}", "/o/best.ckpt"),
        ("net-1.ckpt cinema-2.ckpt", "{checkpoint}", "/o/cinema-2.ckpt"),
        ("last.pt", "--resume", "--resume"),
        ("log.txt", "--resume", ""),
        ("net-1.npz net-2.npz scores.npz", "{checkpoint}", "/o/net-2.npz"),
        ("net.ckpt net.npz", "{checkpoint}", "/o/net.ckpt"),
        ("optim_net.ckpt net.onnx", "--ckpt {checkpoint}", ""),
        ("net.ckpt", "{checkpoint} {checkpoint:optim_*}", ""),
    ],
)
def test_the_model_is_chosen_among_the_files_of_one_save(oldest_first, written, expected):
    restored = {f"/o/{name}": time for time, name in enumerate(oldest_first.split())}
    assert resume_arguments(written, restored) == expected.split()


@pytest.mark.parametrize(
    "line",
    [
        "python t.py@ | tee 'my log'",
        "cd a && python t.py 2>&1@ | tee -a log &",
        "python t.py > log 2>&1@ &",
        "python t.py@  # two epochs",
        "python t.py --note 'a | tee # b'@",
        "cat list | python t.py@",
        "python t.py@ | grep loss | tee log 2>&1",
        "python t.py@ & wait",
        "tee log < in || python t.py@",
    ],
)
def test_the_words_reach_the_script_and_not_what_follows_it(line):
    assert append_words(line.replace("@", ""), ["a b"]) == line.replace("@", " 'a b'")


def test_of_two_with_one_time_the_higher_number_is_newer():
    assert resume_arguments("{checkpoint}", {"/o/e10.ckpt": 1, "/o/e9.ckpt": 1}) == ["/o/e10.ckpt"]


@pytest.mark.parametrize(("written", "message"), [("--ckpt {ckpt}", "{ckpt} would not be"), ("--ckpt '", "quote")])
def test_a_mistake_is_refused_before_the_first_attempt(written, message, project):
    with pytest.raises(launcher.JobFileError, match=message):
        launcher.dry_run(project.write(resume_args=written))


@pytest.mark.parametrize(
    ("script", "command", "warns"),
    [
        ("print(os.environ['MSLAUNCH_ATTEMPT'])", "python train.py", True),
        ("seed = os.getenv('MSLAUNCH_ATTEMPT')", "python train.py", True),
        ("print(sys.argv)", "python train.py run-$MSLAUNCH_ATTEMPT", True),
        ("if os.environ['MSLAUNCH_ATTEMPT'] != '1': ms.load_checkpoint(last())", "python train.py", False),
        ("if os.environ.get('MSLAUNCH_ATTEMPT') != '1': torch.load(last())", "python train.py", False),
        ("print(sys.argv)", '[ "$MSLAUNCH_ATTEMPT" -gt 1 ] && export FROM=last; python train.py', False),
    ],
)
def test_the_attempts_number_alone_is_no_way_to_resume(script, command, warns, project):
    file = project.write(command=command, retries=1)
    (project.code / "train.py").write_text(f"import os, sys\n{script}")
    assert ("nothing seems to resume" in invoke("check", file).output) == warns


@pytest.mark.slow
def test_later_attempts_get_the_newest_whole_checkpoint_as_one_word(project):
    name = "模型 'a' \"b\" $HOME `c` {checkpoint}.ckpt"
    script = f"""
        attempt = int(os.environ["MSLAUNCH_ATTEMPT"])
        (SIGNALS / f"{{attempt}}-{{RANK}}").write_text(json.dumps([str(OUT), sys.argv[1:]]))
        if attempt == 1:
            (OUT / ({name!r} if RANK == 0 else "own.ckpt")).write_text("weights")
            (OUT / "newer.safetensors").write_bytes(b"\\xff\\0\\0\\0\\0\\0\\0\\0{{")
            (SIGNALS / f"saved-{{RANK}}").touch()
            while len(list(SIGNALS.glob("saved-*"))) < 2:
                time.sleep(0.05)
            sys.exit(1)
    """
    job = project.start(script, nodes=2, resume_args="--note 'a b' --ckpt={checkpoint}")
    assert job.wait(120).state == "failed"
    job.resume()
    assert job.wait(120).state == "succeeded"
    for rank in range(2):
        first, second = (json.loads((project.signals / f"{n}-{rank}").read_text()) for n in (1, 2))
        assert first[1] == [] and second[1] == ["--note", "a b", f"--ckpt={second[0]}/{name}"]
