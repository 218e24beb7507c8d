"""`mslaunch check`, and the part of it that `submit` runs."""

import json
import os
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from mslaunch import launcher
from mslaunch.backports import strict_zip
from mslaunch.launcher.checks import job as job_checks
from mslaunch.launcher.cli.main import main
from support import ROOT
from support.jobs import AS_ORDINARY_USER, WITHOUT_NAMESPACES, mslaunch, needs_namespaces
from support.servers import free_port

PARSER = """
import argparse
def options():
    parser = argparse.ArgumentParser()
    parser.add_argument("-e", "--epochs", type=int, default=1)
    parser.add_argument("--device_target", choices=["CPU", "Ascend"], default="Ascend")
    parser.add_argument("--sizes", type=float, nargs=2)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--net", required=True)
    return parser.parse_args()
if __name__ == "__main__":
    options()
"""
TWO_MODES = """
import argparse, os, moxing as mox
parser = argparse.ArgumentParser()
parser.add_argument("--cloud", action="store_true")
parser.add_argument("--data_url")
parser.add_argument("--train_url")
args = parser.parse_args()
def transfer(source, target):
    mox.file.copy_parallel(src_url=source, dst_url=target)
    open("/cache/download_input.txt", "w").close()
def train(data, results):
    MnistDataset(os.path.join(data, "train"))
    save_checkpoint(None, f"{results}/last.ckpt")
if args.cloud:
    transfer(args.data_url, "/cache/data")
train("/cache/data", results="/cache/train")
if args.cloud:
    transfer("/cache/train", args.train_url)
"""


@pytest.fixture
def job(tmp_path):
    def write(script="", files=(), **keys):
        """`files` are names of empty files, or names with their text."""
        texts = files if isinstance(files, dict) else dict.fromkeys(files, "")
        for name, text in {"train.py": script, **texts}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        (tmp_path / "job.yaml").write_text(yaml.safe_dump({"name": "a", "command": "python train.py", **keys}))
        return tmp_path / "job.yaml"

    return write


def check(file, *options):
    """The exit code, and each finding as "level: message fix"."""
    done = CliRunner().invoke(main, ["check", str(file), "--json", *options], catch_exceptions=False)
    report = json.loads(done.stdout)
    assert report["ok"] == (done.exit_code == 0)
    return done.exit_code, ["{level}: {message} {fix}".format(**finding) for finding in report["findings"]]


def assert_warns(file, *expected):
    code, found = check(file)
    assert (code, len(found)) == (0, len(expected)), found
    for finding, words in strict_zip(found, expected):
        assert finding.startswith("warning") and words in finding


@pytest.mark.parametrize(("name", "options"), [("imagenet", []), ("pytorch", ["--set", "requirements=[torch]"])])
def test_the_examples_are_clean(name, options):
    assert check(ROOT / "jobs" / name, *options) == (0, [])


def test_every_finding_is_reported_at_once_and_nothing_starts(job):
    file = job(
        PARSER + "open('ran', 'w')",
        command="python train.py --net a --epohcs 3",
        dataset=[{"ulr": "nowhere"}, {"url": "missing-too"}],
        outputs=[{"url": "/dev/null/out"}],
        nodes="two",
        secrets=["NOT_SET_ANYWHERE"],
        slurm={"partiton": "a"},
    )
    code, found = check(file)
    expected = ["'datasets'?", "'url'?", "valid integer", "'partition'?", "NOT_SET", "nowhere", "missing-too"]
    expected += ["/dev/null is not a folder", "Did you mean --epochs?"]
    assert code == 2 and len(found) == len(expected), found
    assert [words for finding, words in strict_zip(found, expected) if words not in finding] == []
    assert not launcher.list_jobs() and not list(file.parent.rglob("ran"))


def test_broken_yaml_and_settings_and_back_ends_are_findings_too(job):
    file = job()
    assert "cannot see this machine's files" in check(file, "--backend", "ray")[1][0]
    assert check(file, "--set", "datasets.0.url=nowhere")[0] == 1
    assert "is a script, not a job file" in check(file.with_name("train.py"))[1][0]
    assert "`mslaunch init` writes one" in check(file.with_name("other.yaml"))[1][0]
    file.write_text("name：a")
    assert check(file)[0] == 2


@pytest.mark.parametrize(
    "words",
    [
        "--net a",
        "--net=a -e3 --quick --sizes 1 -2.5",
        "--net a --epoch 3 --dev CPU",
        "--net a > log 2>&1",
        "--net 'a b; c' # --comment",
        "",
        "--net a --epochs 1.5",
        "--net a --device_target cpu",
        "--net a --sizes 1",
        "--net a --quick=True",
        "--net a --lr 0.1",
        "--net a stray",
    ],
)
def test_arguments_are_judged_as_the_script_itself_would(job, words):
    file = job(PARSER, command=f"python -u train.py {words}")
    real = subprocess.run(f"{sys.executable} -S train.py {words}", shell=True, cwd=file.parent, capture_output=True)
    assert_warns(file, *["would reject"] * bool(real.returncode))


@pytest.mark.parametrize(
    "command",
    [
        "cd tools && X=1 python3 run.py --nte a --net b",
        "torchrun --nproc_per_node 2 tools/run.py --nte a --net b",
        ["python", "-m", "tools.run", "--nte", "a", "--net", "b"],
    ],
)
def test_the_parser_is_found_behind_a_starter_and_an_import(job, command):
    files = {"tools/run.py": "from src.options import options\noptions()"}
    files |= dict.fromkeys(["tools/src/options.py"], PARSER)
    assert_warns(job(files=files, command=command), "it has no --nte")


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (PARSER.replace("parse_args", "parse_known_args"), "--net a --more"),
        (PARSER.replace("    return", "    Trainer.add_options(parser)\n    return"), "--net a --more"),
        (PARSER.replace("    return", "    parser.add_argument(f'--{name}')\n    return"), "--net a --more"),
        (PARSER.replace("Parser()", "Parser(parents=[theirs])"), "--net a --more"),
        (PARSER.replace("parse_args()", "parse_args(['--net', 'a'])"), "--more"),
        (PARSER.replace('    parser.add_argument("--net"', '    if x: parser.add_argument("--net"'), ""),
        (PARSER, "$EXTRA"),
        (PARSER, "--net a --epochs $EPOCHS"),
        (PARSER, "$(cat arguments)"),
        ("import click\nclick.command(main)()", "--more"),
    ],
)
def test_what_cannot_be_known_raises_no_alarm(job, script, words):
    assert_warns(job(script, command=f"python train.py {words}"))


def test_options_that_come_from_a_yaml_file_are_known(job):
    script = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--config_path", default="settings.yaml")
        for key in read(): parser.add_argument("--" + key)
        parser.parse_args()
    """
    files = {"settings.yaml": "enable_modelarts: False\ndata_url: ''\n---\nhelp: a", "data/a": ""}
    keys = {"datasets": {"url": "data"}, "arguments": ["data_url", "train_url"]}
    file = job(script, files, command="python train.py --enable_modelarts=true", **keys)
    assert_warns(file, "such as True, not 'true'", "it has no --train_url. Take it out of `arguments`")
    assert_warns(job(script, files, command="python train.py --config_path=$OTHER --anything"))


def test_paths_count_only_in_the_branches_that_the_arguments_choose(job):
    assert_warns(job(TWO_MODES), "line 12 uses /cache/data/train, which nothing provides")
    keys = {"files": ["data/train/a"], "datasets": {"url": "data"}, "arguments": ["data_url", "train_url"]}
    assert_warns(job(TWO_MODES, command="python train.py --cloud", **keys))
    keys = {"datasets": {"url": "data", "path": "/cache/data"}, "outputs": {"url": "out", "path": "/cache/train"}}
    assert_warns(job(TWO_MODES, **keys))


@pytest.mark.parametrize(
    ("script", "warning"),
    [
        ("ImageFolderDataset('/cache/data/' + 'val')", "has no 'val'. It holds 'train'"),
        ("(Path('/cache/data') / 'index.txt').write_text('')", None),
        ("import c2net\nhere = c2net_context.dataset_path + '/' + 'MNIST'", "'MNIST' among c2net's datasets"),
        ("np.savetxt('/cache/scores/{}.txt'.format(rank))", "/cache/scores, where only model files are collected"),
        ("ModelCheckpoint(directory='/cache/outputs/{}'.format(rank)); save('/cache/a/b.ckpt')", None),
        ("import c2net\nhere = c2net_context.dataset_path + '/data/train'", None),
        ("os.listdir(os.environ.get('MSLAUNCH_DATASET', '/cache/other'))", None),
        ("'''Reads /cache/other.'''\ndef unused(): open('/cache/other/a')\nprint('/cache/other')", None),
        ("os.system('unzip a.zip -d /cache/other')\nos.listdir('/cache/other/a')", None),
        ("print 'old'", "train.py, line 1"),
        ("a = " + "+".join(["b"] * 900) + "\nopen(a)", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_a_script_does_with_a_path(job, script, warning):
    file = job(script, ["data/train/a"], datasets={"url": "data", "path": "/cache/data"})
    assert_warns(file, *filter(None, [warning]))


def test_a_script_that_is_missing_or_ignored_is_an_error_unless_a_step_may_make_it(job):
    assert "Did you mean train.py?" in check(job(command="python trian.py"))[1][0]
    assert_warns(job(command="./generate && python made.py"))
    with pytest.raises(launcher.LaunchError, match="left out of the packed code"):
        launcher.submit(job(files={".gitignore": "*.py"}))


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ("train/a/1.jpg train/b/1.jpg train/c/1.jpg val/a/1.jpg val/c/1.jpg", "'c' is label 2 in training and 1"),
        ("train/a/1.jpg train/b/1.jpg val/A/1.jpg val/b/1.jpg", "lacks 'a' and adds 'A'"),
        ("train/a/1.jpg train/b/1.jpg val/1.JPEG", "are in none"),
        (
            "train/a/1.jpg train/a/._1.jpg train/.ipynb_checkpoints/.x",
            "'train/.ipynb_checkpoints/', 'train/a/._1.jpg'.",
        ),
        (".gitkeep", "nothing but hidden"),
        ("train/a/1.jpg train/b/1.jpg val/a/1.jpg val/b/1.jpg test/1.jpg .gitignore", None),
        ("train/images/1.jpg train/masks/1.png test/images/1.jpg", None),
        ("train/ann/1.jpg train/bo/1.jpg val/cy/1.jpg", None),
    ],
)
def test_what_a_listing_shows(job, files, warning):
    file = job(files=[f"data/{name}" for name in files.split()], datasets={"url": "data"})
    assert_warns(file, *filter(None, [warning]))


def test_classes_are_compared_across_datasets_and_inside_a_zip(job, bucket, tmp_path):
    for key in ("a/1.jpg", "b/1.jpg"):
        bucket.put(f"t/{key}", b"1")
    archive = tmp_path / "v.zip"
    with zipfile.ZipFile(archive, "w") as packed:
        packed.writestr("b/1.jpg", "1")
        packed.writestr("__MACOSX/b/._1.jpg", "1")
    bucket.put("v.zip", archive.read_bytes())
    datasets = [
        {"url": bucket.url("t"), "path": "/cache/d/train"},
        {"url": bucket.url("v.zip"), "path": "/cache/d/val"},
    ]
    assert_warns(job(datasets=datasets), "__MACOSX", "lacks 'a'")
    bucket.put("v.zip", archive.read_bytes()[:60])
    assert "not a whole zip" in check(job(datasets=datasets))[1][0]


def test_a_dataset_of_empty_folders_is_refused(job, tmp_path):
    (tmp_path / "data/train").mkdir(parents=True)
    with pytest.raises(launcher.LaunchError, match="folders, but no files"):
        launcher.submit(job(datasets={"url": "data"}))


def test_a_dataset_must_fit_the_cache_only_if_it_is_copied_here(job, bucket, monkeypatch):
    bucket.put("data/a", bytes(50_000))
    monkeypatch.setenv("MSLAUNCH_CACHE_SIZE", "20kB")
    file = job(datasets=[{"url": bucket.url("data"), "mode": "copy"}])
    code, (finding,) = check(file)
    assert code == 1 and "needs 50.0 kB" in finding and "room for 20.0 kB" in finding
    assert check(file, "--backend", "slurm") == (0, [])
    code, (finding,) = check(file, "--set", "datasets.0.mode=auto")
    assert code == 0 and "hold 50.0 kB" in finding


@needs_namespaces
def test_a_nearly_full_disk_is_a_warning(job, tmp_path):
    small = tmp_path / "small"
    small.mkdir()
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs -o size=1m a "$0" && exec "$@"']
    done = mslaunch("check", job(outputs={"url": "small/out"}), prefix=[*mounted, str(small)])
    assert done.returncode == 0 and f"Only 1.0 MB is free at {small}, for its outputs" in done.stdout


@needs_namespaces
def test_a_fixed_path_is_an_error_where_there_are_no_namespaces(job):
    done = mslaunch("check", job("open('/cache/output/a', 'w')"), prefix=WITHOUT_NAMESPACES)
    assert done.returncode == 1 and "train.py, line 1" in done.stdout and "user namespaces" in done.stdout


def test_buckets_are_tried_and_left_as_they_were_and_a_dead_store_is_reported_once(job, bucket, monkeypatch):
    assert_warns(job(outputs={"url": bucket.url("runs/{job_id}")}))
    assert bucket.keys() == [] and not Path(os.environ["MSLAUNCH_HOME"], "records").exists()
    file = job(datasets=[{"url": bucket.url("a")}, {"url": bucket.url("b")}], outputs={"url": "s3://no-such-bucket/a"})
    assert len(check(file)[1]) == 3
    monkeypatch.setenv("MSLAUNCH_STORAGE_PATIENCE", "0")
    (finding,) = check(file, "--set", f"storage.endpoint=http://127.0.0.1:{free_port()}")[1]
    assert "cannot reach" in finding


def test_submit_warns_and_still_runs_the_job(job):
    file = job(
        "import sys; sys.exit(); open('/cache/data/a')", ["data/a/Thumbs.db", "data/a/b"], datasets={"url": "data"}
    )
    done = mslaunch("submit", file, "--json", "--set", "datasets.path=/cache/other")
    if "cannot be provided" not in done.stderr:  # as on a machine without namespaces
        assert json.loads(done.stdout)["state"] == "succeeded"
    assert "Thumbs.db" in done.stderr and "which nothing provides" in done.stderr


def test_submit_looks_at_a_sample_of_a_large_listing_and_check_at_all_of_it(job, monkeypatch, caplog):
    monkeypatch.setattr(job_checks, "QUICK_KEYS", 2)
    file = job(files=[f"data/a/{name}" for name in ("1", "Thumbs.db", "x", "y")], datasets={"url": "data"})
    assert launcher.submit(file).wait(60).state == "succeeded"
    assert "Thumbs.db" not in caplog.text
    assert_warns(file, "Thumbs.db")


@pytest.mark.parametrize("command", ["init", "check", "doctor"])
def test_help_has_examples_and_loads_nothing_heavy(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mslaunch", command, "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert f"  mslaunch {command}" in done.stdout
    assert "click" in loaded and not loaded & {"pydantic", "yaml", "rich", "mslaunch.storage"}


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, file names are always UTF-8")
def test_a_path_that_the_locale_cannot_spell_gets_a_message(job):
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = mslaunch("check", job(datasets={"url": "数据"}), env=env)
    assert (done.returncode, done.stderr) == (2, "") and "LC_ALL=C.UTF-8" in done.stdout


@pytest.mark.parametrize(
    "command", ["mpirun -wdir src python a.py", "torchrun -m tool --write config.py", "cd -P src && python a.py"]
)
def test_a_script_that_may_be_elsewhere_is_not_refused(job, command):
    assert_warns(job(files=["src/a.py"], command=command))


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("python train.py \\ --lr 1", "backslash in mid-line"),
        ("python train.py\n--lr 1", "runs --lr as a command"),
        (["cd src", "python train.py"], "one word in each entry"),
    ],
)
def test_a_command_that_yaml_has_broken_gets_a_warning(job, command, words):
    assert_warns(job(command=command), words)


def test_a_clusters_resources_do_not_stop_a_local_job(job):
    assert_warns(job(resources={"cpus": 100_000}), "this machine has")


@needs_namespaces
def test_a_dataset_at_the_top_of_a_disk_is_not_refused_for_its_lost_and_found(job):
    file = job(files=["disk/a.jpg"], datasets=[{"url": "disk"}])
    (file.parent / "disk/lost+found").mkdir(mode=0)
    assert mslaunch("check", file, prefix=AS_ORDINARY_USER).returncode == 0
