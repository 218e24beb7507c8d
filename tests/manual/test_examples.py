"""Each page's examples run from top to bottom. A page with a test of its own also has its results checked."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from manual.pages import PAGES, TRANSLATIONS, blocks_of
from manual.reader import SMALLEST_JOB, Reader, examples_of

import mslaunch.pipeline as ds
from loaders.miniatures import scenes, write
from mslaunch import launcher
from support import ROOT
from support.jobs import bare_environment, needs_namespaces
from support.servers import Bucket, s3_server

EXAMPLE = ROOT / "jobs/imagenet"
SCRIPT = """
import os, time

print("rank", os.environ["RANK_ID"], "at rate", os.environ.get("RATE"))
open(os.environ["MSLAUNCH_OUTPUT"] + "/weights-" + os.environ["RANK_ID"], "w").close()
if "DETACHED" in os.environ:
    time.sleep(100)
"""
# A Chinese page has the English one's blocks, which test_translations.py checks.
CHECKED = set(TRANSLATIONS.values())


def follows(*pages):
    CHECKED.update(pages)
    return pytest.mark.parametrize("page", pages)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A server of its own, since the manual's buckets have fixed names."""
    with s3_server(tmp_path_factory.mktemp("manual")) as server:
        for name in ("data", "runs"):
            server.client.make_bucket(name)
        Bucket(server, "data").put_folder(EXAMPLE / "photos", "imagenet")
        yield server


@pytest.fixture(scope="module")
def python_without_mindspore(tmp_path_factory):
    """The pages promise that their jobs need no MindSpore. Importing it would also take each job several seconds."""
    return Path(bare_environment(tmp_path_factory.mktemp("venv")))


@pytest.fixture
def reader(store, python_without_mindspore, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(python_without_mindspore.parent), prepend=os.pathsep)
    for name, value in {**store.env, "HOME": str(tmp_path / "home")}.items():
        monkeypatch.setenv(name, value)
    shutil.copytree(EXAMPLE, tmp_path / "work/jobs/imagenet", ignore=shutil.ignore_patterns("runs"))
    monkeypatch.chdir(tmp_path / "work")
    yield Reader()
    for job in launcher.list_jobs():
        if job.status().state in ("pending", "running"):
            job.cancel(force=True)


def write_job(**keys):
    Path("train.py").write_text(SCRIPT)
    Path("job.yaml").write_text(yaml.safe_dump(SMALLEST_JOB | keys))


def rows_of(data):
    return list(data.create_dict_iterator(num_epochs=1, output_numpy=True))


@pytest.mark.slow
@follows("README.md")
def test_the_job_file_trains_the_example_from_a_bucket(reader, page, store):
    shutil.copy(EXAMPLE / "train.py", ".")
    reader.follow(page)
    status = launcher.submit("job.yaml").wait(120)

    assert status.state == "succeeded", status.reason
    assert len(json.loads(Bucket(store, "runs").get(f"imagenet/{status.id}/metrics.json"))) == 2


@pytest.mark.slow
@needs_namespaces
@follows("docs/get-started.md")
def test_get_started_trains_and_prints_the_readmes_transcript(reader, page):
    def wording(text):
        """Without paths, ids and figures."""
        return {re.sub(r"\S*/\S*|\w*\d\w*", "_", line) for line in text.splitlines()}

    reader.follow(page)

    (job,) = launcher.list_jobs()
    assert sorted(os.listdir(f"first-job/runs/{job.id}")) == ["checkpoint.npz", "metrics.json"]
    assert Path(f"{job.id}.html").is_file()
    assert yaml.safe_load(Path("job.yaml").read_text()) == yaml.safe_load(Path("first-job/job.yaml").read_text())
    (transcript,) = (block.text for block in blocks_of("README.md") if block.language == "text")
    assert wording(transcript) <= wording(reader.printed["mslaunch submit first-job/job.yaml"])


@pytest.mark.slow
@needs_namespaces
@follows("docs/guides/move-a-script.md")
def test_both_walk_throughs_store_their_result(reader, page, store):
    pytest.importorskip("c2net")
    reader.follow(page)

    assert reader.printed["mslaunch check job.yaml"] == "No problems found.\n"
    runs = Bucket(store, "runs")
    for listing, prefix in (("s3://runs/openi", "openi/"), ("obs://runs/modelarts", "modelarts/")):
        assert [runs.get(key) for key in runs.keys(prefix)] == [b"4 classes"]
        assert "result.txt" in reader.printed[f"mslaunch ls -r {listing}"]


@follows("docs/guides/other-machines.md")
def test_each_back_ends_options_reach_its_request(reader, page):
    ssh, kubernetes, slurm, ray, modelarts = (json.dumps(plan["request"]) for plan in reader.follow(page).plans)

    assert "me@gpu2" in ssh
    assert "ascend" in kubernetes and "module load cuda" in slurm and "GPU" in ray and "FLAVOR" in modelarts


@pytest.mark.slow
@follows("docs/guides/jobs.md")
def test_a_job_is_cancelled_resumed_and_followed(reader, page):
    write_job(procs_per_node=2)
    reader.follow(page)

    from_python, resumed = (job.status() for job in launcher.list_jobs())
    assert (resumed.state, resumed.attempt) == ("succeeded", 2)
    assert "rank 1" in reader.printed["mslaunch logs ID -f --rank 1"]
    assert "rank 0" not in reader.printed["mslaunch logs ID -f --rank 1"]
    assert resumed.id in reader.printed["mslaunch jobs --records s3://runs/.mslaunch"]
    assert (reader.names["status"].state, len(from_python.outputs)) == ("succeeded", 2)


@pytest.mark.slow
@follows("docs/guides/speed.md")
def test_reports_are_written_and_images_cached_and_converted(reader, page):
    write_job(command="true")
    status = launcher.submit("job.yaml").wait(120)
    names = reader.follow(page).names

    assert {file.name for file in Path().glob("*.html")} == {f"{status.id}.html"}
    assert json.loads(reader.printed["mslaunch report ID --json"])["verdict"]["kind"]
    assert rows_of(names["decoded"])[0]["image"].shape == (224, 224, 3)
    assert len(rows_of(names["data"])) == 2


@pytest.mark.slow
@follows("docs/guides/sweeps.md")
def test_a_sweep_runs_and_its_metrics_are_shown(reader, page, monkeypatch):
    for name in ("WANDB_API_KEY", "MLFLOW_TRACKING_TOKEN"):
        monkeypatch.setenv(name, "not-a-real-key")
    reader.follow(page)

    assert "succeeded,0.25,0.25" in reader.printed["mslaunch metrics ID --csv"]
    states = {job.sweep_values["lr"]: job.status().state for job in launcher.list_jobs()}
    assert states == {"0.1": "succeeded", "0.01": "succeeded"}


@pytest.mark.slow
@follows("docs/guides/chains.md")
def test_a_jobs_result_is_fetched_by_its_url(reader, page):
    reader.follow(page)

    assert Path("rate").read_text() == "0.1\n"


@pytest.mark.slow
@follows("docs/guides/debugging.md")
def test_a_shell_runs_the_script(reader, page):
    write_job()

    assert "rank 0 at rate" in reader.follow(page).printed["mslaunch shell job.yaml -- python train.py"]


@follows("docs/guides/buckets.md")
def test_a_file_is_stored_and_a_dataset_fetched_and_mounted(reader, page, store, monkeypatch):
    monkeypatch.setenv("RANK_ID", "0")  # for the barrier
    monkeypatch.setenv("RANK_SIZE", "1")
    reader.follow(page)

    assert reader.printed["mslaunch mount obs://data/imagenet ./imagenet"] == "CREDITS.md\ntrain"
    assert Bucket(store, "runs").get("model.ckpt") == b"weights"
    assert len(list(Path("downloaded").glob("train/*/*.jpg"))) == 16
    assert len(list(Path.home().glob("imagenet/train/*/*.jpg"))) == 16


@follows("docs/reference/loaders.md")
def test_coco_is_read_from_a_bucket(reader, page, store, tmp_path):
    Bucket(store, "data").put_folder(write(tmp_path / "coco", scenes.coco(4)), "coco")

    assert {row["image"].shape for row in rows_of(reader.follow(page).names["data"])} == {(10, 12, 3)}


@follows("docs/reference/records.md")
def test_records_are_written_and_read_back(reader, page):
    names = reader.follow(page).names

    (pet,) = rows_of(ds.MindDataset("s3://data/pets"))
    assert (pet["label"], pet["image"].tobytes()) == (3, names["jpeg"])


@follows("docs/reference/transforms.md")
def test_images_are_augmented(reader, page):
    names = reader.follow(page).names

    assert np.squeeze(names["image"]).shape == rows_of(names["data"])[0]["image"].shape == (3, 224, 224)


@follows("docs/development/extending.md")
def test_the_new_transform_rolls(reader, page):
    image = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    rolled = reader.follow(page).names["RandomRoll"]()(image)

    assert rolled.tolist() in [np.roll(image, shift, 1).tolist() for shift in range(4)]


@follows("docs/reference/text.md")
def test_the_sentence_gets_the_ids_in_the_comment(reader, page):
    assert rows_of(reader.follow(page).names["rows"])[0]["text"].tolist() == [1, 2, 0, 3, 4]


@follows("docs/reference/audio.md")
def test_the_tone_becomes_a_spectrogram(reader, page):
    assert rows_of(reader.follow(page).names["data"])[0]["waveform"].shape == (80, 81)


@follows("docs/reference/graphs.md")
def test_the_graphs_results_have_the_shapes_in_the_comments(reader, page):
    names = reader.follow(page).names

    assert (names["nodes"].shape, names["x"].shape) == ((2, 7), (2, 7, 3))


@pytest.mark.parametrize("page", [page for page in PAGES if page not in CHECKED and examples_of(page)])
def test_the_examples_of_every_other_page_run(reader, page):
    reader.follow(page)

    assert reader.printed or reader.plans or "__builtins__" in reader.names
