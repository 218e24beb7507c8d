"""Mounts, moxing, c2net and s3fs as a submitted script meets them."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from support.fuse import WITHOUT_FUSE, needs_fuse
from support.jobs import log_of, mslaunch, needs_namespaces
from support.obs import Refusal
from support.trees import noise, write_tree

slow = pytest.mark.slow
needs_c2net = pytest.mark.skipif(not find_spec("c2net"), reason="needs c2net")


def zipped(folder, tree):
    with open(shutil.make_archive(folder, "zip", write_tree(folder, tree)), "rb") as file:
        return file.read()


@slow
@needs_fuse
@needs_namespaces
def test_a_dataset_ten_times_the_cache_trains_to_the_end(project, bucket, monkeypatch):
    monkeypatch.setenv("MSLAUNCH_CACHE_SIZE", "500kB")
    for number in range(50):
        bucket.put(f"data/{number % 2}/{number:02}.jpg", noise(100_000, number))
    script = """
        import random
        import mslaunch.pipeline as ds
        from mslaunch.storage.cache import directory
        files = {path.read_bytes(): int(path.parent.name) for path in Path("/cache/sfs/data").glob("*/*")}
        assert files == {random.Random(number).randbytes(100_000): number % 2 for number in range(50)}
        data = ds.ImageFolderDataset("/cache/sfs/data", shuffle=True)
        for epoch in range(2):
            assert {row[0].tobytes(): int(row[1]) for row in data.create_tuple_iterator(output_numpy=True)} == files
            assert directory.current().recorded_size() <= 500_000
    """
    dataset = {"url": bucket.url("data"), "path": "/cache/sfs/data", "mode": "fuse"}
    assert "5.0 MB, fuse" in project.succeed(script, datasets=[dataset], procs_per_node=2)


@slow
@needs_namespaces
def test_a_job_without_fuse_copies_and_says_so(project, bucket):
    bucket.put("data/a", b"text")
    file = project.write("print(open('/cache/dataset/data/a').read())", datasets=[{"url": bucket.url("data")}])
    done = mslaunch("submit", file, prefix=WITHOUT_FUSE)
    said = done.stdout + done.stderr
    assert done.returncode == 0 and "FUSE is not available" in said and "B, copy)" in said and "text" in said, said


@slow
@needs_c2net
def test_c2net_finds_an_archive_unpacked_and_its_output_is_stored(project, bucket, tmp_path):
    bucket.put("pets.zip", zipped(tmp_path / "pets", {"cat/1.jpg": b"one", "dog/": None, "eel/2.jpg": b"two"}))
    script = """
        from c2net.context import prepare, upload_output
        import mslaunch.pipeline as ds
        context = prepare()
        data = ds.ImageFolderDataset(context.dataset_path + "/pets", shuffle=False)
        rows = data.create_tuple_iterator(output_numpy=True)
        Path(context.output_path, "seen").write_text(repr([(row[0].tobytes(), int(row[1])) for row in rows]))
        upload_output()
    """
    assert "unpacked" in project.succeed(script, datasets=[{"url": bucket.url("pets.zip")}])
    assert (project.out / "seen").read_text() == "[(b'one', 0), (b'two', 2)]"


@needs_c2net
@pytest.mark.parametrize("unzip", ["true", pytest.param("false", marks=slow)])
def test_c2net_moves_everything_itself_through_moxing(obs, tmp_path, unzip):
    suffix = ".zip" if unzip == "true" else ""
    for name in ("data", "model", "master"):
        obs.put(f"{name}.zip", zipped(tmp_path / name, {"file": name.encode()}))
        obs.put(f"{name}/file", name.encode())
    env = {
        "DATA_DOWNLOAD_METHOD": "MOXING",
        "CODE_URL": obs.url(f"master{suffix}"),
        "DATASET_URL": json.dumps([{"dataset_url": obs.url(f"data{suffix}"), "dataset_name": f"data{suffix}"}]),
        "PRETRAIN_MODEL_URL": json.dumps([{"model_url": obs.url(f"model{suffix}"), "model_name": f"model{suffix}"}]),
        "OUTPUT_URL": obs.url("out"),
        **{f"{name}_NEED_UNZIP": unzip for name in ("CODE", "DATASET", "PRETRAIN_MODEL")},
        **{f"LOCAL_{name}_PATH": str(tmp_path / name) for name in ("CODE", "DATASET", "PRETRAIN_MODEL", "OUTPUT")},
    }
    script = (
        "import mslaunch; mslaunch.activate(); from c2net.context import prepare, upload_output; c = prepare()\n"
        "paths = c.code_path + '/file', c.dataset_path + '/data/file', c.pretrain_model_path + '/model/file'\n"
        "with open(c.output_path + '/seen', 'w') as out: out.write(' '.join(open(p).read() for p in paths))\n"
        "upload_output()"
    )
    subprocess.run([sys.executable, "-c", script], env=os.environ | env, cwd=tmp_path, check=True)
    assert obs.get("out/seen") == b"master data model"


SWALLOWING = """
    import subprocess, moxing
    from moxing.framework.file import file_io
    file_io._LARGE_FILE_METHOD = 1
    assert moxing.framework.file.copy is moxing.file.copy
    (OUT / "model").write_text("weights")
    root = os.environ["ROOT"]
    for source, destination in ((root + "absent", OUT / "x"), (OUT / "model", root + "shut/m")):
        try:
            moxing.file.copy(source, destination)
        except Exception as error:
            print(error)
"""


@pytest.mark.parametrize("retried", [False, pytest.param(True, marks=slow)])
def test_a_swallowed_upload_error_fails_the_job_unless_made_good_and_a_download_error_shows(project, obs, retried):
    refusals = [Refusal(403, "AccessDenied")]

    def refuse_once(request):
        if request.method == "PUT" and request.key == "shut/m" and refusals:
            raise refusals.pop()

    obs.before = refuse_once
    in_a_subprocess = """
    again = "import moxing, sys; moxing.file.copy(*sys.argv[1:])"
    subprocess.run([sys.executable, "-c", again, source, destination], check=True)
    """
    status, log = project.run(SWALLOWING + in_a_subprocess * retried, env={"ROOT": obs.url()})
    assert status.state == ("succeeded" if retried else "failed"), log
    assert obs.get("shut/m") == b"weights" if retried else "shut/m" in status.reason and "kept" in status.reason
    assert obs.url("absent") in mslaunch("status", status.id).stdout


@slow
def test_s3fs_reaches_the_jobs_endpoint_and_sees_what_others_write(project, bucket, monkeypatch):
    python = os.environ.get("MSLAUNCH_TEST_S3FS_PYTHON") or (find_spec("s3fs") and sys.executable)
    if not python:
        pytest.skip("needs s3fs, here or in the interpreter that MSLAUNCH_TEST_S3FS_PYTHON names")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    bucket.put("d/in", b"text")
    script = f"""
        import s3fs
        fs, other = s3fs.S3FileSystem(), s3fs.S3FileSystem(skip_instance_cache=True)
        assert fs.s3.meta.endpoint_url == {bucket.server.endpoint!r}
        assert fs.s3.meta.config.request_checksum_calculation == "when_required"
        assert len(fs.ls("{bucket.name}/d")) == 1
        other.pipe("{bucket.name}/d/out", fs.cat("{bucket.name}/d/in"))
        assert len(fs.ls("{bucket.name}/d")) == 2
    """
    project.succeed(script, command=[python, "train.py"], storage={"endpoint": bucket.server.endpoint})
    assert bucket.get("d/out") == b"text"


def test_a_job_fails_on_a_local_file_that_changed_after_it_was_submitted(project, tmp_path):
    folder = write_tree(tmp_path / "pets", {"cat/1.jpg": b"one"})
    script = """
        import mslaunch.pipeline as ds
        while not (SIGNALS / "changed").exists():
            time.sleep(0.02)
        list(ds.ImageFolderDataset("data").create_tuple_iterator(num_epochs=1, output_numpy=True))
    """
    job = project.start(script, datasets=[{"url": str(folder), "path": "data"}])
    (folder / "cat/1.jpg").write_bytes(b"another")
    (project.signals / "changed").touch()
    status = job.wait(120)
    assert status.state == "failed" and "cat/1.jpg" in status.reason + log_of(job)
