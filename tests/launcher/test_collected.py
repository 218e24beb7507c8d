"""Results that a script leaves outside the job's declared outputs."""

import gzip
import io
import tarfile
import textwrap
import zipfile
from pathlib import Path

import pytest

from support.servers import wait_until

START = """
import moxing, shutil
CACHE, TMP = Path(os.environ["MSLAUNCH_SCRATCH"]), Path(os.environ["TMPDIR"])
DATA = Path(os.environ.get("MSLAUNCH_DATASET", ""))
def save(path, text=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text or Path(path).name)
"""


def script(text):
    return START + textwrap.dedent(text)


def stored(project, status):
    return {str(Path(file.url).relative_to(project.out)): Path(file.url).read_text() for file in status.outputs}


@pytest.mark.parametrize("private_view", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_results_are_stored_while_the_job_runs_and_restored_on_a_retry(project, private_view):
    (project.code / "packed.ckpt").write_text("earlier")
    text = script("""
        results = ["ckpt/net.ckpt", "packed.ckpt", "../outputs/scores", CACHE / "train/a", CACHE / "outputs/b"]
        results += [CACHE / "model.bin", CACHE / "deep/er/c.npz", CACHE / "d.h5", CACHE / "e.pkl", TMP / "BEST.PT"]
        if os.environ["MSLAUNCH_ATTEMPT"] == "2":
            assert [Path(path).read_text() for path in results] == [Path(path).name for path in results]
            assert os.access("ckpt/net.ckpt", os.X_OK)
            sys.exit()
        for path in [*results, CACHE / "scratch.txt", TMP / "scratch.bin", "kernel_meta/a.json", "__pycache__/a"]:
            save(path)
        while not (SIGNALS / "end").exists():
            time.sleep(0.02)
        os.chmod("ckpt/net.ckpt", 0o755)  # after its upload
        sys.exit(1)
    """)
    job = project.start(text, retries=1, upload_interval=0.1, local={"private_view": private_view})
    wait_until((project.out / "tmp/BEST.PT").exists, "an upload while the script runs")
    (project.signals / "end").touch()
    status = job.wait(60)
    assert (status.state, status.attempt, status.warnings, status.unsaved) == ("succeeded", 2, [], [])
    names = ["workdir/ckpt/net.ckpt", "workdir/packed.ckpt", "cache/user-job-dir/outputs/scores", "cache/train/a"]
    names += ["cache/outputs/b", "cache/model.bin", "cache/deep/er/c.npz", "cache/d.h5", "cache/e.pkl", "tmp/BEST.PT"]
    assert stored(project, status) == {name: Path(name).name for name in names}


def test_copies_of_inputs_are_not_results_but_a_changed_copy_is(project, bucket):
    (data := project.root / "data/train").mkdir(parents=True)
    (data / "a.jpg").write_text("photo")
    (data / "net.ckpt").write_text("pretrained")
    with zipfile.ZipFile(data / "more.zip", "w") as archive:
        archive.writestr("zipped/b.npz", "from a zip")
    with tarfile.open(data / "more.tar", "w") as archive:
        member = tarfile.TarInfo("tarred/batch_1.bin")
        member.size = 3
        archive.addfile(member, io.BytesIO(b"tar"))
    (data / "digits.gz").write_bytes(gzip.compress(b"digits"))
    bucket.put("undeclared/c.h5", b"downloaded")
    text = script(f"""
        shutil.copytree(DATA / "train", "copied", copy_function=shutil.copyfile)
        shutil.copyfile(DATA / "train/net.ckpt", CACHE / "start.ckpt")
        shutil.copyfile("train.py", "copied/train.py")
        shutil.unpack_archive(DATA / "train/more.zip", ".")
        shutil.unpack_archive(DATA / "train/more.tar", CACHE)
        moxing.file.copy_parallel({bucket.url("undeclared")!r}, "fetched")
        os.system("gunzip -c $MSLAUNCH_DATASET/train/digits.gz > digits")
        os.symlink(DATA / "train/a.jpg", "link.jpg")
        save("net.ckpt", "fine-tuned")
    """)
    status, log = project.run(text, datasets=[{"url": str(data.parent)}])
    assert (status.state, status.warnings) == ("succeeded", []), log
    assert stored(project, status) == {"workdir/net.ckpt": "fine-tuned"}


@pytest.mark.parametrize(("name", "state"), [("env.log", "succeeded"), ("net.ckpt", "failed")])
def test_a_file_that_holds_a_secret_is_not_stored_and_a_checkpoint_is_then_kept(project, monkeypatch, name, state):
    monkeypatch.setenv("TOKEN", "very-secret")
    status, _ = project.run(script(f"save({name!r}, str(os.environ)); save('scores')"), secrets=["TOKEN"])
    assert (status.state, stored(project, status)) == (state, {"workdir/scores": "scores"})
    assert f"{name} holds one of the job's secrets" in status.warnings[0]
    assert [Path(path).name for path in status.unsaved if Path(path).exists()] == [name] * (state == "failed")


@pytest.mark.slow
def test_what_the_script_has_uploaded_itself_is_not_kept_twice(project, bucket):
    text = script(f"""
        save(CACHE / "train/a.ckpt")
        while not os.path.exists({str(project.out / "cache/train/a.ckpt")!r}):
            time.sleep(0.02)
        moxing.file.copy_parallel(str(CACHE / "train"), {bucket.url("run")!r})
        save("b.ckpt")
        moxing.file.copy("b.ckpt", {bucket.url("run/latest.ckpt")!r})
    """)
    status, _ = project.run(text, upload_interval=0.1)
    assert stored(project, status) == {"workdir/b.ckpt": "b.ckpt"}
    assert bucket.get("run/a.ckpt") == b"a.ckpt" and not (project.out / "cache/train/a.ckpt").exists()


def test_past_the_bound_the_job_fails_and_names_only_what_is_not_stored(project):
    status, _ = project.run(script("save('net.ckpt'); open('huge', 'w').truncate(101 * 10**9)"))
    assert (status.state, status.cause) == ("failed", "outputs")
    assert stored(project, status) == {"workdir/net.ckpt": "net.ckpt"}
    (kept,) = map(Path, status.unsaved)
    assert kept.stat().st_size == 101 * 10**9 and str(kept) in status.reason and "100.0 GB" in status.reason
    kept.unlink()
