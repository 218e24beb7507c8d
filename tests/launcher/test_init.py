"""`mslaunch init`, and the schema that it writes."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from mslaunch import launcher
from mslaunch.launcher.backends import BACKENDS
from mslaunch.launcher.cli.main import main
from mslaunch.launcher.jobfile.load import load_job
from support import ROOT
from support.jobs import needs_namespaces

PLATFORM_SCRIPT = """
import argparse, ast, os
parser = argparse.ArgumentParser()
parser.add_argument("--is_modelarts", type=ast.literal_eval, default=False)
for_later = parser.add_argument("--ckpt_url")
parser.add_argument("--result_url")
parser.add_argument("--data_url")
parser.add_argument("--train_url")
args = parser.parse_args()
if args.is_modelarts:
    import moxing as mox
    mox.file.copy_parallel(args.data_url, "/cache/photos")
    os.makedirs("/cache/train", exist_ok=True)
    with open("/cache/train/seen", "w") as file:
        file.write(os.listdir("/cache/photos")[0])
    mox.file.copy_parallel(dst_url=args.train_url, src_url="/cache/train")
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke(*arguments):
    return CliRunner().invoke(main, list(arguments), catch_exceptions=False)


def init(script, name="train.py"):
    Path(name).write_text(script)
    assert invoke("init", name).exit_code == 0
    return load_job("job.yaml")


@needs_namespaces
def test_the_file_for_a_platform_script_passes_check_and_runs():
    spec = init(PLATFORM_SCRIPT)
    assert (spec.paths, [*spec.arguments]) == (["/cache/photos", "/cache/train"], ["data_url", "train_url"])
    assert "photos does not exist" in invoke("check").output
    Path("photos").mkdir()
    Path("photos/cat.jpg").touch()
    assert invoke("check").output == "No problems found.\n"
    status = launcher.submit("job.yaml").wait(60)
    assert (status.state, Path("runs", status.id, "seen").read_text()) == ("succeeded", "cat.jpg")


@pytest.mark.parametrize(
    ("script", "paths"),
    [
        ("", ["/cache/output"]),
        ((ROOT / "jobs/imagenet/train.py").read_text(), ["/cache/sfs/data/imagenet", "/cache/output"]),
        ((ROOT / "jobs/lenet/train.py").read_text(), ["/cache/data", "/cache/train"]),
        (
            "load_checkpoint('/cache/ckpt/a.ckpt'); export(net, '/cache/a/b'); save('/cache/c/d')",
            ["/cache/ckpt", "/cache/a", "/cache/c"],
        ),
        (
            "import c2net\nb = f'{ctx.dataset_path}/MNIST/train'\n"
            "load(os.path.join(ctx.pretrain_model_path, 'LeNet', 'a.ckpt'))",
            ["/cache/dataset/MNIST", "/cache/pretrainmodel/LeNet", "/cache/output"],
        ),
        (
            PLATFORM_SCRIPT + "    os.system('unzip /cache/photos/a.zip -d /cache/photos')",
            ["/cache/dataset/data", "/cache/train"],
        ),
        (
            "parser.add_argument('--data_url', required=True)\nMindDataset('/cache/dataset/a.mindrecord')",
            ["/cache/job-datasets/dataset", "/cache/dataset", "/cache/output"],
        ),
    ],
    ids=["nothing", "imagenet", "lenet", "several", "c2net", "unpacks", "clash"],
)
def test_each_folder_that_the_script_uses_gets_an_entry(script, paths):
    assert init(script).paths == paths


@pytest.mark.parametrize(
    ("script", "folder"),
    [
        ("p.add_argument('--to', default='./ckpt'); to = p.parse_args().to; os.makedirs(to, exist_ok=True)", "ckpt"),
        ("p.add_argument('--save_dir', default='../outputs/a'); to = p.parse_args().save_dir; make(to)", "../outputs"),
        ("to = 'weights'; os.mkdir(to); os.makedirs('data/unpacked')", "weights"),
    ],
    ids=["in the working folder", "beside it", "made by a script that wants it new"],
)
def test_the_folder_that_the_script_saves_to_is_declared(script, folder):
    start = "import argparse, os\nfrom os import makedirs as make\np = argparse.ArgumentParser()\n"
    spec = init(f"{start}{script}\nopen(to + '/scores', 'w').write('good')")
    assert spec.paths == ["/cache/output", folder]
    status = launcher.submit("job.yaml").wait(60)
    assert status.state == "succeeded", status.reason
    assert [(file.output, Path(file.url).read_text()) for file in status.outputs] == [(1, "good")]


def test_the_script_is_never_run_and_odd_names_stay_text():
    name = "训练: #1 'a'\n.py"
    spec = init("open('ran', 'w'); os.listdir('/cache/a:#b')", name)
    assert not Path("ran").exists() and spec.datasets[0].path == "/cache/a:#b"
    assert "The command runs" not in invoke("check").output


def test_nothing_is_overwritten_without_force():
    Path("train.py").touch()
    for name in ("job.yaml", "job.schema.json"):
        Path(name).write_text("mine")
        done = invoke("init")
        assert (done.exit_code, Path(name).read_text()) == (1, "mine") and "--force" in done.output
        assert sorted(os.listdir()) == [name, "train.py"]
        Path(name).unlink()
    Path("job.yaml").write_text("mine")
    assert invoke("init", "--schema-only").exit_code == 0 and Path("job.yaml").read_text() == "mine"
    assert invoke("init", "--force").exit_code == 0 and load_job("job.yaml").command == "python train.py"


def test_a_script_that_cannot_be_chosen_or_read_gets_a_message():
    assert "There is none" in invoke("init").output
    Path("a.py").write_text("print 1")
    assert "a.py, line 1" in invoke("init").output
    Path("b.py").touch()
    assert "a.py, b.py" in invoke("init").output
    assert "not a Python script" in invoke("init", "c.py").output
    assert not Path("job.yaml").exists()


@pytest.fixture
def schema():
    shutil.copy(ROOT / "jobs/lenet/train.py", ".")
    invoke("init")
    return json.loads(Path(Path("job.yaml").read_text().splitlines()[0].partition("$schema=")[2]).read_text())


def test_every_key_of_the_schema_has_a_description(schema):
    sections = [schema, *schema["$defs"].values(), *(schema["properties"][name] for name in BACKENDS)]
    keys = [(key, value) for section in sections for key, value in section["properties"].items()]
    assert "partition" in dict(keys)
    assert [key for key, value in keys if not value.get("description")] == []


@pytest.mark.parametrize(
    "text",
    [
        *(file.read_text() for file in sorted(ROOT.glob("jobs/*/job.yaml"))),
        "name: 7\ncommand: [python, a.py, 1.5]\nenv: {A: no, B: 1, C: }\nsecrets: KEY\narguments: train_url",
        "name: a\ncommand: b\ndatasets: {url: a}\narguments: [data_url]\ntimeout: 1h30m\ngrace_period: 5",
        "name: a\ncommand: b\nresources: {memory: 32GiB}\nmax_code_size: 1.5 GB\nkubernetes: {namespace: a}",
        "name: a\ncommand: b\nslurm: {time: 2h, arguments: [--exclusive]}\ndocker: {shm_size: 1GB}",
        "name: a",
        "name: a\ncommand: b\nnodez: 2",
        "name: a\ncommand: b\nnodes: 0",
        "name: a\ncommand: b\nbackend: lokal",
        "name: a\ncommand: b\ndatasets: [{path: /cache/a}]",
        "name: a\ncommand: b\narguments: [train_uri]",
        "name: a\ncommand: b\nslurm: {partiton: a}",
    ],
    ids=lambda text: text.splitlines()[-1].strip()[:30],
)
def test_an_editor_and_mslaunch_agree_on_a_file(schema, text):
    jsonschema = pytest.importorskip("jsonschema")
    jsonschema.Draft7Validator.check_schema(schema)
    editor = jsonschema.Draft7Validator(schema)
    editor.validate(yaml.safe_load(Path("job.yaml").read_text()))
    Path("job.yaml").write_text(text)
    if editor.is_valid(yaml.safe_load(text)):
        load_job("job.yaml")
    else:
        with pytest.raises(launcher.JobFileError):
            load_job("job.yaml")
