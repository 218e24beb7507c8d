"""A job may change its datasets, and nobody else sees that."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from mslaunch import storage
from mslaunch.launcher.base.home import work_folder
from support.jobs import AS_ORDINARY_USER, WITHOUT_NAMESPACES, mslaunch, needs_namespaces

pytestmark = [pytest.mark.slow, needs_namespaces]

BIG = 256 * 10**6 + 1  # more than is copied for the sake of writing
AS_ROOT = ["unshare", "--map-root-user"]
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


@pytest.mark.parametrize("machine", ["ordinary user", "no namespaces"])
def test_every_change_is_seen_by_all_ranks_and_by_nobody_else(machine, project, bucket, tmp_path):
    source = write_tree(tmp_path / "source", FILES)
    archive = shutil.make_archive(tmp_path / "packed", "zip", source)
    storage.copy(source, bucket.url("data"))
    datasets = [
        {"url": str(source), "name": "local"},
        {"url": bucket.url("data"), "name": "copy", "mode": "copy"},
        {"url": bucket.url("data"), "name": "auto"},
    ]
    prefix = AS_ORDINARY_USER if machine == "ordinary user" else WITHOUT_NAMESPACES
    names = {"NAMES": "DATASET_LOCAL DATASET_COPY DATASET_AUTO MODEL"}
    status, log = submit(
        project, prefix, CHANGE_ALL, datasets=datasets, models=[{"url": archive}], env=names, procs_per_node=2
    )
    assert read_tree(source) == FILES
    entries = [path for path in Path(os.environ["MSLAUNCH_CACHE_DIR"], "objects-v1").rglob("*") if path.is_file()]
    assert entries and all(path.stat().st_mtime < 1.4e9 for path in entries)  # A write would set the time.
    places = ["datasets/local", "datasets/copy", "datasets/auto", "models/packed"]
    checkpoints = {f"{place}/images/model.ckpt": b"weights" for place in places}
    assert read_tree(project.out) == {**checkpoints, "models/packed/features.npz": b"prepared data"}
    assert log.count("Only model files are kept from there") == 4
    assert not status["warnings"] and not list(work_folder().iterdir())


def write_sparse(file, size=BIG):
    file.parent.mkdir(parents=True)
    file.touch()
    os.truncate(file, size)
    return file


def test_a_private_view_guards_sources_without_copying_them(project, tmp_path):
    plain, linked, single = (write_sparse(tmp_path / name / "big.rec") for name in ("plain", "linked", "single"))
    (tmp_path / "links").mkdir()
    (tmp_path / "links/train").symlink_to(linked.parent)
    (tmp_path / "links/one.rec").symlink_to(single)
    script = f"""
        import subprocess
        plain, linked = Path("/cache/plain/big.rec"), Path("/cache/links/train/big.rec")
        if RANK == 0:
            (on_disk,) = Path({str(work_folder())!r}).glob("*/cache/plain")
            assert linked.is_symlink() and plain.exists() and not os.listdir(on_disk)
            for refused in (linked, "/cache/fixed/big.rec"):
                done = subprocess.run(["sh", "-c", f"echo >> {{refused}}"], capture_output=True, text=True)
                assert "Read-only file system" in done.stderr, done
            assert os.system("echo >> /cache/links/one.rec") == 0
            Path("/cache/links/train/new.txt").touch()
        while not os.path.exists("/cache/links/train/new.txt"):
            time.sleep(0.01)
        with open(linked, "a") as file:
            file.write(str(RANK))
        while linked.stat().st_size != {BIG + 2}:
            time.sleep(0.05)
    """
    datasets = [
        {"url": str(plain.parent), "path": "/cache/plain"},
        {"url": str(plain.parent), "path": "/cache/fixed", "writable": False},
        {"url": str(tmp_path / "links"), "path": "/cache/links"},
    ]
    project.succeed(script, datasets=datasets, procs_per_node=2)
    assert [file.stat().st_size for file in (plain, linked, single)] == [BIG] * 3
    assert os.listdir(linked.parent) == ["big.rec"]


def test_without_a_view_not_even_roots_shell_changes_a_source_or_the_cache(project, tmp_path):
    source = write_sparse(tmp_path / "source/big.rec")
    with zipfile.ZipFile(tmp_path / "packed.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(source, "big.rec")
    script = f"""
        for name in ("MSLAUNCH_DATASET_SOURCE", "MSLAUNCH_DATASET_PACKED"):
            assert os.system(f'echo >> "${{name}}/big.rec"') == 0
            assert Path(os.environ[name], "big.rec").stat().st_size == {BIG + 1}
        assert Path(os.environ["MSLAUNCH_MODEL"], "big.rec").is_symlink()
    """
    # The disk has room for two copies. The job runs without the third, since the cache can mend itself.
    work_folder().mkdir(parents=True, exist_ok=True)
    small_disk = [*AS_ROOT, "--mount", "sh", "-c", 'mount -t tmpfs -o size=850m small "$0" && exec "$@"', work_folder()]
    datasets = [{"url": str(source.parent), "name": "source"}, {"url": archive.filename, "name": "packed"}]
    models = [{"url": archive.filename, "name": "third"}]
    status, log = submit(project, small_disk, script, datasets=datasets, models=models, local={"private_view": False})
    sizes = [path.stat().st_size for path in Path(os.environ["MSLAUNCH_CACHE_DIR"], "objects-v1").rglob("*")]
    assert source.stat().st_size == max(sizes) == BIG and not status["warnings"]
    assert log.count("so that no program can change the original") == 2 and "stays linked to the cache" in log


def test_a_source_with_no_room_for_its_copy_is_refused_and_both_ways_out_work(project, tmp_path):
    size = 2 * shutil.disk_usage(tmp_path).total
    huge, closed = (write_sparse(tmp_path / name / "big.rec", size) for name in ("huge", "closed"))
    script = f"""
        (SIGNALS / "ran").touch()
        assert Path(os.environ["MSLAUNCH_DATASET_HUGE"], "big.rec").stat().st_size == {size}
        assert os.system('cd "$MSLAUNCH_DATASET_CLOSED" && touch index && ! (echo >> big.rec)') == 0
    """
    datasets = [{"url": str(huge.parent), "name": "huge"}]
    status, _ = project.run(script, datasets=datasets, local={"private_view": False})
    assert status.state == "failed" and not (project.signals / "ran").exists()
    assert "has to be copied" in status.reason and "`writable: false`" in status.reason and "read-only" in status.reason

    closed.chmod(0o444)
    closed.parent.chmod(0o555)
    datasets = [{**datasets[0], "writable": False}, {"url": str(closed.parent), "name": "closed"}]
    submit(project, WITHOUT_NAMESPACES, script, datasets=datasets)
    assert closed.stat().st_size == size and os.listdir(closed.parent) == ["big.rec"]


def test_a_model_that_is_overwritten_in_place_is_stored_and_resumed_from(project, tmp_path):
    source = write_tree(tmp_path / "source", {"net.ckpt": b"pretrained", "other.ckpt": b"other", "old.txt": b""})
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
    models = [{"url": str(source), "path": "/cache/model"}]
    project.succeed(script, command=["python", "train.py"], models=models, retries=1, resume_args="{checkpoint}")
    assert read_tree(project.out) == {"models/model/net.ckpt": b"fine-tuned"}
    assert (source / "net.ckpt").read_text() == "pretrained"
