import json
import random
import shutil
import tarfile
import time
from pathlib import Path

import pytest

from mslaunch.launcher import LaunchError, get_job
from support.jobs import agents_of, invoke, log_of, mslaunch_json
from support.servers import wait_until

# Every batch, in order, leaves its mark on the weights.
TRAINING = """
    import numpy as np
    import mslaunch.pipeline as ds
    ds.config.set_seed(3)
    data = ds.NumpySlicesDataset({"x": np.arange(400.0)}, shuffle=True, num_shards=2, shard_id=RANK).batch(4)
    rows, saved = data.create_tuple_iterator(num_epochs=EPOCHS, output_numpy=True), OUT / f"state{RANK}.json"
    epoch, weights = 0, np.zeros(4)
    if saved.exists():
        epoch, weights, position = json.loads(saved.read_text())
        rows.load_state_dict(position)
    (SIGNALS / f"{os.environ['MSLAUNCH_ATTEMPT']}-{RANK}").write_text(str(epoch))
    for epoch in range(epoch, EPOCHS):
        for step, (x,) in enumerate(rows):
            weights = np.sin(np.asarray(weights) + x) + 0.999 * np.asarray(weights)
            if step % 10 == 3:
                with open(saved, "w") as file:  # in place, and slowly
                    text = json.dumps([epoch, weights.tolist(), rows.state_dict()])
                    file.write(text[:20]); file.flush()
                    time.sleep(0.01 * (SIGNALS / "slow").exists())
                    file.write(text[20:])
            time.sleep(0.02 * (SIGNALS / "slow").exists())
    while (SIGNALS / "slow").exists():
        time.sleep(0.05)
    (OUT / f"weights{RANK}").write_text(repr(weights.tolist()))
"""


def test_retries_go_on_from_the_stored_outputs_until_they_are_used_up(project):
    script = """
        with open(OUT / "attempts", "a") as file:
            file.write(os.environ["MSLAUNCH_ATTEMPT"])
        sys.exit(0 if (OUT / "attempts").read_text() == "123" else 5)
    """
    job = project.start(script, retries=1)
    status = job.wait(60)
    assert (status.state, status.attempt, status.exit_code) == ("failed", 2, 5)
    job.resume()
    assert job.wait(60).state == "succeeded"
    assert (project.out / "attempts").read_text() == "123"
    with pytest.raises(LaunchError, match="nothing to resume"):
        job.resume()


def test_a_job_with_a_record_of_version_1_resumes_from_its_stored_outputs(tmp_path):
    record = shutil.copytree(Path(__file__).with_name("record-v1"), tmp_path / "records/jobs/sample-9d31b84b")
    for file in record.rglob("*.json"):
        file.write_text(file.read_text().replace("/state/", f"{tmp_path}/"))
    # The sample holds only the record's documents, so its code and its output are put beside them here.
    digest = json.loads((record / "job.json").read_text())["code_digest"]
    (tmp_path / "records/code").mkdir()
    tarfile.open(tmp_path / f"records/code/{digest}.tar.gz", "w:gz").close()
    (record / "outputs").mkdir()
    (record / "outputs/model").write_text("weights\n")
    job = get_job(str(record))
    job.resume()
    status = job.wait(60)
    assert (status.attempt, status.exit_code, status.replaced) == (2, 3, [])
    assert [Path(file.url).read_text() for file in status.outputs] == ["weights\n"]
    assert log_of(job).endswith("restored 1 output files\nhello\n")


def test_the_newest_checkpoint_is_still_the_newest_when_restored(project):
    script = """
        saved = list(OUT.iterdir())
        if saved:
            for key in (os.path.getmtime, os.path.getctime):
                print(*(path.name for path in sorted(saved, key=key)))
            sys.exit()
        for epoch in range(8, 12):
            (OUT / str(epoch)).touch()
            os.utime(OUT / str(epoch), (epoch, epoch))
        sys.exit(1)
    """
    assert project.succeed(script, retries=1).count("8 9 10 11") == 2


@pytest.mark.slow
def test_resume_uses_the_same_code_and_snapshot_and_gives_every_node_the_checkpoint(project, bucket):
    bucket.put("data/a", b"1")
    script = """
        if not (OUT / "model").exists():
            if RANK == 0:
                (OUT / "model").write_text("saved")
                (SIGNALS / "saved").touch()
            time.sleep(600)
        print(RANK, (OUT / "model").read_text(), os.listdir(os.environ["MSLAUNCH_DATASET"]))
    """
    keys = {"datasets": [{"url": bucket.url("data")}], "outputs": [{"url": bucket.url("out")}]}
    job = project.start(script, nodes=2, retries=3, **keys)
    project.await_signal("saved")
    assert json.loads(invoke("cancel", job.id, "--json").stdout)["state"] == "cancelled"
    bucket.put("data/b", b"2")
    project.write("raise SystemExit('edited since')")
    status = mslaunch_json("resume", job.id)
    assert (status["state"], status["attempt"], status["warnings"]) == ("succeeded", 2, [])
    assert "0 saved ['a']" in log_of(job) and "1 saved ['a']" in log_of(job)


def await_stored_epoch(project):
    """A file is listed in the receipt after it is stored, so this waits for the upload after that one too."""
    state = project.out / "state0.json"
    wait_until(lambda: state.exists() and json.loads(state.read_text())[0] > 0, "a whole epoch to be stored")
    stored = state.read_text()
    wait_until(lambda: state.read_text() != stored, "the next upload")


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_after_each_node_is_killed_in_training_and_at_its_start_the_weights_equal_an_uninterrupted_runs(project):
    script = TRAINING.replace("EPOCHS", "100")
    project.succeed(script, procs_per_node=2, outputs=[{"url": str(project.root / "expected")}])
    for path in project.signals.iterdir():
        path.unlink()
    (project.signals / "slow").touch()
    job = project.start(script, nodes=2, retries=6, upload_interval=0.05)
    chance = random.Random(0)
    for attempt in range(1, 7):
        if attempt % 3:  # every third kill lands while the node starts
            project.await_signal(f"{attempt}-0")
            project.await_signal(f"{attempt}-1")
        if attempt == 2:
            await_stored_epoch(project)
        agent = wait_until(lambda: agents_of(job.id, attempt).get(attempt % 2), "the attempt to start")  # noqa: B023
        time.sleep(chance.uniform(0, 0.6))
        agent.kill()
    for rank in (0, 1):
        project.await_signal(f"7-{rank}")
    (project.signals / "slow").unlink()
    status = job.wait(120)
    assert (status.state, status.attempt) == ("succeeded", 7), status.reason
    assert int((project.signals / "7-0").read_text()) > 0, "the last attempt should not have started afresh"
    for name in ("weights0", "weights1"):
        assert (project.out / name).read_text() == (project.root / "expected" / name).read_text()
