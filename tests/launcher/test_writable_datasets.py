"""A job may change its datasets, and nobody else sees that."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from mslaunch import storage
from mslaunch.launcher.base.home import work_folder
from support.jobs import AS_ORDINARY_USER, WITHOUT_NAMESPACES, mslaunch, needs_namespaces, with_real_cache

pytestmark = [pytest.mark.slow, needs_namespaces]

BIG = 300 * 10**6  # more than is ever copied
FILES = {
    **{f"images/{name}.jpg": name.encode() for name in ("cat/0", "cat/1", "cat/2", "dog/0", "dog/1", "fox/0")},
    "labels.txt": b"old\n",
    "list.txt": b"first\n",
    "mapped.dat": b"0000",
    "stored.dat": b"old",
}
CHANGE_ALL = """
    import mmap, shutil, subprocess
    import mslaunch.pipeline as ds
    from mslaunch.pipeline import mindrecord
    from mslaunch import storage

    def images(dataset):
        return [(bytes(image), int(label)) for image, label in dataset.create_tuple_iterator(output_numpy=True)]

    def change(data):
        assert (data / "labels.txt").read_text() == "old\\n" and not (data / "index.npy").exists()
        made_before = ds.ImageFolderDataset(str(data / "images"), shuffle=False)
        assert len(images(made_before)) == 6
        (data / "images/cat/0.jpg").write_text("replaced")
        assert images(ds.ImageFolderDataset(str(data / "images"), shuffle=False))[0] == (b"replaced", 0)
        assert images(made_before)[0] == (b"replaced", 0)
        (data / "labels.txt").resolve().write_text("new\\n")
        subprocess.run(["sh", "-c", 'echo second >> "$0"', data / "list.txt"], check=True)
        with open(data / "images/dog/0.jpg", "a") as file:
            file.write("+")
        with open(data / "mapped.dat", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            mapped[:2] = b"11"
        with storage.open(data / "stored.dat", "wb") as file:
            file.write(b"new")
        os.rename(data / "images/cat/1.jpg", data / "images/dog/2.jpg")
        os.remove(data / "images/cat/2.jpg")
        os.rename(data / "images/fox", data / "images/wolf")
        writer = mindrecord.FileWriter(str(data / "rows.mindrecord"))
        writer.add_schema({"n": {"type": "int32"}})
        writer.write_raw_data([{"n": 7}])
        writer.commit()
        (data / "images/model.ckpt").write_text("weights")
        (data / "features.npz").write_text("prepared data")
        (data / "index.npy").write_text("index")

    def check(data):
        assert images(ds.ImageFolderDataset(str(data / "images"), shuffle=False, extensions=[".jpg"])) == [
            (b"replaced", 0), (b"dog/0+", 1), (b"dog/1", 1), (b"cat/1", 1), (b"fox/0", 2)
        ]
        lines = ds.TextFileDataset([str(data / "labels.txt"), str(data / "list.txt")], shuffle=False)
        rows = lines.create_tuple_iterator(output_numpy=True)
        assert sorted(str(row[0]) for row in rows) == ["first", "new", "second"]
        assert [int(row[0]) for row in ds.MindDataset(str(data / "rows.mindrecord"))] == [7]
        assert (data / "mapped.dat").read_text() == "1100" and storage.open(data / "stored.dat", "rb").read() == b"new"

    folders = [Path(os.environ[f"MSLAUNCH_{name}"]) for name in os.environ["NAMES"].split()]
    if RANK == 0:
        for folder in folders:
            change(folder)
    else:
        assert not (folders[-1] / "missing").exists()
        while not (folders[-1] / "index.npy").exists():
            time.sleep(0.05)
    for folder in folders:
        check(folder)
"""


def write_tree(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def read_tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def submit(project, prefix, script, **keys):
    done = mslaunch("submit", project.write(script, **keys), "--json", prefix=prefix)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.mark.parametrize("machine", ["ordinary user", "no private view", "no namespaces"])
def test_every_change_is_seen_by_all_ranks_and_by_nobody_else(machine, project, bucket, tmp_path):
    source = write_tree(tmp_path / "source", FILES)
    archive = shutil.make_archive(tmp_path / "packed", "zip", source)
    storage.copy(source, bucket.url("data"))
    datasets = [
        {"url": str(source), "name": "local"},
        {"url": bucket.url("data"), "name": "copy", "mode": "copy"},
        {"url": bucket.url("data"), "name": "auto"},
    ]
    prefix = {"ordinary user": AS_ORDINARY_USER, "no namespaces": WITHOUT_NAMESPACES}.get(machine, [])
    keys = {"local": {"private_view": False}} if machine == "no private view" else {}
    names = {"NAMES": "DATASET_LOCAL DATASET_COPY DATASET_AUTO MODEL"}
    status, log = submit(
        project, prefix, CHANGE_ALL, datasets=datasets, models=[{"url": archive}], env=names, procs_per_node=2, **keys
    )
    assert read_tree(source) == FILES
    entries = [path for path in Path(os.environ["MSLAUNCH_CACHE_DIR"], "objects-v1").rglob("*") if path.is_file()]
    assert entries and all(path.stat().st_mtime < 1.4e9 for path in entries)  # A write would set the time.
    places = ["datasets/local", "datasets/copy", "datasets/auto", "models/packed"]
    checkpoints = {f"{place}/images/model.ckpt": b"weights" for place in places}
    assert read_tree(project.out) == {**checkpoints, "models/packed/features.npz": b"prepared data"}
    assert log.count("Only model files are kept from there") == 4
    assert not status["warnings"] and not list(work_folder().iterdir())


@pytest.mark.parametrize("private_view", [True, False])
def test_a_large_dataset_is_not_copied_and_two_ranks_append_to_one_file(private_view, project, tmp_path):
    source = write_tree(tmp_path / "source", {"big.rec": b""})
    os.truncate(source / "big.rec", BIG)
    for number in range(10_001):  # The last is past what is copied, so it is a link.
        (source / f"{number:05}.txt").touch()
    script = """
        data = Path(os.environ["MSLAUNCH_DATASET"])
        with open(data / "10000.txt", "a") as file:
            file.write(str(RANK))
        while sorted((data / "10000.txt").read_text()) != ["0", "1"]:
            time.sleep(0.05)
        (SIGNALS / str(RANK)).touch()
        while not (SIGNALS / "measured").exists():
            time.sleep(0.05)
    """
    job = project.start(script, datasets=[{"url": str(source)}], procs_per_node=2, local={"private_view": private_view})
    project.await_signal("0")
    used = subprocess.run(["du", "-sm", work_folder()], capture_output=True, text=True).stdout.split()[0]
    (project.signals / "measured").touch()
    assert job.wait(60).state == "succeeded" and int(used) < 20 and not (source / "10000.txt").read_text()


def test_a_dataset_can_be_read_only(project, tmp_path):
    source = write_tree(tmp_path / "source", FILES)
    script = "open('/cache/data/labels.txt', 'a')"
    status, log = project.run(script, datasets=[{"url": str(source), "path": "/cache/data", "writable": False}])
    assert status.state == "failed" and "Read-only file system" in log


def test_a_folder_of_links_is_writable_and_what_they_lead_to_stays(project, tmp_path):
    real = write_tree(tmp_path / "real", {"a.txt": b"old"})
    (tmp_path / "source").mkdir()
    (tmp_path / "source/train").symlink_to(real)
    script = """
        assert Path("/cache/data/train/a.txt").read_text() == "old"
        Path("/cache/data/train/a.txt").write_text("new")
        Path("/cache/data/train/b.txt").write_text("new")
    """
    project.succeed(script, datasets=[{"url": str(tmp_path / "source"), "path": "/cache/data"}])
    assert read_tree(real) == {"a.txt": b"old"}


@pytest.mark.parametrize("machine", ["namespaces", "borrowed /cache"])
def test_a_model_that_is_overwritten_in_place_is_stored_and_resumed_from(machine, project, tmp_path):
    source = write_tree(tmp_path / "source", {"net.ckpt": b"pretrained", "other.ckpt": b"other", "old.txt": b""})
    (tmp_path / "real-cache").mkdir()
    script = """
        model = Path("/cache/model/net.ckpt")
        if not sys.argv[1:]:
            assert model.read_text() == "pretrained"
            model.write_text("fine-tuned")
            os.remove("/cache/model/old.txt")
            sys.exit(1)
        assert sys.argv[1:] == [str(model)] and model.read_text() == "fine-tuned"
        assert sorted(os.listdir(model.parent)) == ["net.ckpt", "old.txt", "other.ckpt"]
    """
    prefix = [] if machine == "namespaces" else with_real_cache(tmp_path / "real-cache")
    models = [{"url": str(source), "path": "/cache/model"}]
    submit(project, prefix, script, models=models, retries=1, resume_args="{checkpoint}")
    assert read_tree(project.out) == {"models/model/net.ckpt": b"fine-tuned"}
    assert (source / "net.ckpt").read_text() == "pretrained"
