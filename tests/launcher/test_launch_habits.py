"""What the model zoo's launch scripts do around their training: a folder for each rank, `ulimit` and `taskset`."""

import os
import subprocess

import pytest

pytestmark = pytest.mark.slow


def launch(project, lines, script):
    (project.code / "scripts").mkdir()
    (project.code / "scripts/run.sh").write_text(lines)
    return project.run(script, command="cd scripts && bash run.sh")


def test_each_pinned_rank_has_its_checkpoint_stored_from_the_folder_made_for_it(project):
    core = min(os.sched_getaffinity(0))
    lines = f"""
        ulimit -u unlimited
        for i in 0 1; do
            rm -rf rank$i; mkdir rank$i; cp ../*.py rank$i; cd rank$i || exit
            RANK_ID=$i taskset -c {core} python train.py &> log &
            cd ..
        done
    """
    script = "time.sleep(0.3); print('rank', RANK, 'on', os.sched_getaffinity(0)); Path('a.ckpt').write_text(str(RANK))"
    status, log = launch(project, lines, script)
    assert status.state == "succeeded", log
    for rank in "01":
        assert f"rank {rank} on {{{core}}}" in log
        assert (project.out / f"workdir/scripts/rank{rank}/a.ckpt").read_text() == rank


def test_ulimit_does_what_it_does_in_a_plain_shell(project):
    lines = "for limit in u c s; do ulimit -$limit unlimited 2> /dev/null; echo $limit $? $(ulimit -$limit); done"
    plain = subprocess.run(["bash", "-c", lines], capture_output=True, text=True).stdout
    status, log = launch(project, lines, "")
    assert status.state == "succeeded"
    assert plain and plain in log


@pytest.mark.parametrize("cores", ["9000-9001", "0--1"], ids=["another machine's", "fewer cores than ranks"])
def test_a_rank_trains_though_the_job_lacks_the_cores_it_is_pinned_to(project, cores):
    lines = f"taskset -c {cores} python ../train.py &> log &\nwait"
    status, log = launch(project, lines, "(OUT / 'model').write_text('trained')")
    assert status.state == "succeeded"
    assert (project.out / "model").read_text() == "trained"
    assert f"does not have the cores {cores}" in log
