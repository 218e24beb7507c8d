"""`init` and `check` on scripts that take their settings from YAML, as the toolkits and the model zoo do."""

import json
import shutil
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from mslaunch import launcher
from mslaunch.launcher.cli.main import main
from mslaunch.launcher.jobfile.load import load_job
from support import ROOT
from support.jobs import needs_namespaces

# Every plain value of the file becomes an option.
ZOO_CONFIG = """
import argparse, ast, os, yaml
parser = argparse.ArgumentParser()
parser.add_argument("--config_path", default=os.path.join(os.path.dirname(__file__), "../default.yaml"))
for key, value in yaml.safe_load(open(parser.parse_known_args()[0].config_path)).items():
    parser.add_argument("--" + key, default=value, type=ast.literal_eval if isinstance(value, bool) else type(value))
config = parser.parse_args()
"""
ZOO_SETTINGS = "device_target: Ascend\ndata_path: /cache/data\nenable_modelarts: False\nlayout: tiff\nkind: 1\n"
# The file replaces the parser's defaults.
DEFAULTS = """
import argparse, os, yaml
parser = argparse.ArgumentParser()
parser.add_argument("-c", "--config", default="")
parser.add_argument("--device_target", default="Ascend")
parser.add_argument("--data_dir", default="./")
parser.add_argument("--ckpt_save_dir", default="./ckpt")
parser.add_argument("--ckpt_path", default="")
parser.add_argument("--enable_modelarts", type=bool, default=False)
parser.set_defaults(**yaml.safe_load(open(parser.parse_known_args()[0].config)))
args = parser.parse_args()
"""
RESUMABLE = """
def restore(file):
    return int(open(file).read())
done = restore(args.ckpt_path) if args.ckpt_path else 0
open(os.path.join(args.data_dir, "labels.cache"), "w").close()
os.makedirs(args.ckpt_save_dir, exist_ok=True)
with open(f"{args.ckpt_save_dir}/net-{done + 1}.ckpt", "w") as file:
    file.write(str(done + 1))
raise SystemExit(0 if done else 3)
"""
# Whole sections go to code that is chosen by name.
SECTIONS = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--config", required=True)
parser.add_argument("-o", "--opt", nargs="+")
build(**load(parser.parse_args()))
"""
BASE = """
model: {resume: False}
train:
  ckpt_save_dir: /cache/weights
  dataset: {dataset_root: /cache/words, data_dir: images}
eval:
  dataset: {dataset_root: /cache/never/read}
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MSLAUNCH_ASCEND_ROOT", str(tmp_path / "machine"))
    write({"data/train/a": ""})


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text))


def zoo(script):
    start = "from helpers.config import config\n"
    return {"train.py": start + textwrap.dedent(script), "helpers/config.py": ZOO_CONFIG, "default.yaml": ZOO_SETTINGS}


def invoke(*words):
    return CliRunner().invoke(main, list(words), catch_exceptions=False)


def init(files, *words):
    write(files)
    done = invoke("init", *words)
    assert done.exit_code == 0, done.output
    return load_job("job.yaml")


def check(files, words="", **keys):
    """All findings as one text, each as "level: message fix"."""
    job = {"name": "a", "command": f"python train.py {words}", "datasets": {"url": "data", "path": "/cache/data"}}
    write({**files, "job.yaml": yaml.safe_dump(job | keys)})
    findings = json.loads(invoke("check", "--json").stdout)["findings"]
    return "\n".join(f"{each['level']}: {each['message']} {each['fix']}" for each in findings)


def assert_finds(found, expected):
    assert (expected in found and "\n" not in found) if expected else not found, found


@pytest.mark.slow
@needs_namespaces
def test_the_job_that_init_writes_from_a_config_runs_and_resumes():
    files = {"train.py": DEFAULTS + RESUMABLE, "small.yaml": "data_dir: /path/to/photos\nckpt_save_dir: ./saved"}
    spec = init(files, "--", "-c", "small.yaml")
    assert spec.command == "python train.py -c small.yaml --data_dir=/cache/data"
    assert spec.resume_args == "--ckpt_path {checkpoint}"
    assert invoke("check", "--set", "retries=1").output == "No problems found.\n"

    status = launcher.submit("job.yaml", overrides={"retries": 1}).wait(120)
    assert status.state == "succeeded", status.reason
    assert Path("runs", status.id, "saved/net-2.ckpt").read_text() == "2"


def test_init_follows_sections_base_files_and_overrides():
    files = {"tools/train.py": SECTIONS, "configs/base.yaml": BASE, "configs/net/a.yaml": "__BASE__: [../base.yaml]"}
    words = ["--config", "configs/net/a.yaml", "-o", "train.ckpt_save_dir=/cache/mine"]
    spec = init(files, "tools/train.py", "--", *words)
    assert spec.paths == ["/cache/words", "/cache/mine"]
    assert spec.resume_args == "--opt train.ckpt_save_dir=/cache/mine model.resume={checkpoint}"


def test_init_mounts_data_where_a_config_expects_it_beside_the_code():
    files = {"train.py": SECTIONS, "a.yaml": "data: {train_set: ./coco/train2017.txt, val_set: ./other/val.txt}"}
    assert [item.path for item in init(files, "--", "--config=a.yaml").datasets] == ["coco"]


def test_data_that_a_script_could_also_download_is_still_expected():
    script = DEFAULTS + "if wanted(): download(args.data_dir)\nImageFolderDataset(args.data_dir)"
    files = {"train.py": script, "a.yaml": "data_dir: /cache/data"}
    assert [item.path for item in init(files, "--", "-c", "a.yaml").datasets] == ["/cache/data"]
    assert_finds(check(files, "-c a.yaml", datasets=[]), "data_dir is /cache/data, which nothing provides")


def test_init_says_how_to_name_a_config_and_leaves_the_platform_switch_off():
    assert init({"train.py": DEFAULTS}).command == "python train.py"
    assert "-- --config FILE" in Path("job.yaml").read_text()


@pytest.mark.parametrize(
    ("settings", "script", "proposal"),
    [
        ("resume: False\nresume_ckpt: ''", "", "--resume_ckpt {checkpoint} --resume True"),
        ("pre_trained: ''", "if config.pre_trained: load_checkpoint(config.pre_trained)", "--pre_trained {checkpoint}"),
        ("ckpt_path: ./ckpt", "ModelCheckpoint(directory=config.ckpt_path)", None),
    ],
)
def test_init_proposes_only_an_option_that_loads_a_checkpoint(settings, script, proposal):
    assert init(zoo(script) | {"default.yaml": settings}).resume_args == proposal


def test_init_writes_a_second_job_file_beside_the_first():
    init({"train.py": "", "eval.py": "save('/cache/a/output/x'); os.makedirs('output'); save('/cache/output/y')"})
    first = Path("job.yaml").read_text()
    assert "-o NAME.yaml" in invoke("init", "eval.py").output
    assert "mslaunch check eval.yaml" in invoke("init", "eval.py", "-o", "eval.yaml").output
    assert load_job("eval.yaml").command == "python eval.py" and Path("job.yaml").read_text() == first
    assert invoke("init", "-o", "train.py", "--force").exit_code == 2 and not Path("train.py").read_text()


@pytest.mark.parametrize(
    ("words", "keys", "expected"),
    [
        ("--config_path defualt.yaml", {}, "error: --config_path names defualt.yaml, which does not exist. Did you"),
        ("--config_path=/no/such.yaml", {}, "error: --config_path names /no/such.yaml"),
        ("--config_path=hidden.yaml", {}, "is left out of the packed code"),
        ("--config_path=deep.yaml", {}, "warning: --config_path names deep.yaml, which does not exist. Did you mean m"),
        ("--config_path=/cache/data/a.yaml", {}, ""),
        ("--config_path=$CHOSEN", {}, ""),
        ("", {"command": "touch new.yaml && python train.py --config_path=new.yaml"}, ""),
    ],
)
def test_a_config_that_the_job_will_not_have(words, keys, expected):
    files = {"hidden.yaml": "", ".gitignore": "hidden.yaml", "more/deep.yaml": "", "data/a.yaml": ""}
    assert_finds(check(zoo("") | files, words, **keys), expected)


@pytest.mark.parametrize(
    ("script", "keys", "expected"),
    [
        ("import json, yaml, moxing, c2net, own\nfrom mindspore import dataset", {}, ""),
        ("import absent.inner", {}, "error: train.py, line 1 imports absent, which is not installed in"),
        ("from needy import a", {}, "error: needy.py, line 1 imports absent"),
        ("import ignored", {}, "imports ignored, which is left out of the packed code"),
        ("import own.ignored", {}, "imports own/ignored.py, which is left out of the packed code"),
        ("import sys\nsys.path.append('/opt/more')\nimport absent", {}, "warning: train.py, line 3 imports absent"),
        ("def get(): os.system('pip install absent')\nget()\nimport absent", {}, "warning: train.py, line 3"),
        ("try:\n  import needy, absent\nexcept ImportError:\n  pass", {}, ""),
        ("if TYPE_CHECKING:\n  import absent\ndef unused():\n  import absent", {}, ""),
        ("if done():\n  sys.exit(0)\nimport absent", {}, ""),
        ("import absent", {"requirements": ["other-name"]}, ""),
        ("import absent", {"command": "pip install absent && python train.py"}, ""),
        ("import absent", {"command": "/opt/env/bin/python train.py"}, ""),
        ("import absent", {"command": "python train.py || python own/a.py"}, ""),
    ],
)
def test_an_import_that_would_fail(script, keys, expected):
    files = dict.fromkeys(["own/a.py", "own/ignored.py", "ignored.py"], "")
    files |= {"train.py": script, "needy.py": "import absent", ".gitignore": "ignored.py"}
    assert_finds(check(files, **keys), expected)


def test_a_config_inside_a_dataset_is_looked_for_in_its_listing():
    assert "error: --config_path names /cache/data/b.yaml" in check(zoo(""), "--config_path=/cache/data/b.yaml")


def test_packages_are_looked_for_in_the_jobs_own_python(tmp_path_factory, monkeypatch):
    environment = tmp_path_factory.mktemp("python")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    (next(environment.glob("lib/*/site-packages")) / "only_there.py").write_text("raise SystemExit('never run')")
    monkeypatch.setenv("PATH", str(environment / "bin"), prepend=":")
    found = check({"train.py": "import only_there, click\nfrom mindspore import nn"})
    assert_finds(found, f"error: train.py, line 2 imports mindspore, which is not installed in {environment}")


BOTH_BRANCHES = """
def prepare():
    target = config.device_target
    if ranks() > 1:
        set_context(device_target=target, device_id=1)
    else:
        set_context(device_target=target)
if __name__ == "__main__":
    prepare()
"""


@pytest.mark.parametrize(
    ("script", "words", "expected"),
    [
        (BOTH_BRANCHES, "", "error: train.py, line 8 selects Ascend, and this machine has no Ascend card. Add --dev"),
        ("if config.device_target == 'Ascend': ms.set_device('Ascend', 0)", "", "error: train.py, line 2 selects"),
        ("if has_card(): set_context(device_target=config.device_target)", "", "warning: The setting device_target"),
        (BOTH_BRANCHES, "--device_target CPU", ""),
        (BOTH_BRANCHES, "--device_target=$TARGET", ""),
        ("config.device_target = best()\n" + BOTH_BRANCHES, "", ""),
        ("try: set_context(device_target='Ascend')\nexcept ValueError: pass", "", ""),
        ("print(config.device_target)", "", ""),
    ],
)
def test_an_ascend_target_without_a_card(script, words, expected):
    assert_finds(check(zoo(script), words), expected)


def test_a_card_or_a_config_that_may_choose_another_device_is_no_error():
    files = {"train.py": DEFAULTS + "set_context(device_target=args.device_target)", "cpu.yaml": "device_target: CPU"}
    assert_finds(check(files, "-c cpu.yaml"), "")
    assert_finds(check(files, "-c $CHOSEN"), "warning")
    write({"machine/dev/davinci0": ""})
    assert_finds(check(zoo(BOTH_BRANCHES)), "")


def test_a_file_that_the_chosen_config_never_reads_is_not_missed():
    script = """
        if hasattr(config, "layout") and config.layout in ("folders", "png"):
            ImageFolderDataset(config.data_path)
        else:
            open(config.data_path + "/volume.tif")
    """
    files = zoo(script) | {"other.yaml": ZOO_SETTINGS.replace("tiff", "png")}
    assert_finds(check(files), "has no 'volume.tif'")
    assert_finds(check(files, "--config_path other.yaml"), "")
    by_number = "MindDataset(config.data_path + '/a') if Kind(config.kind) == RECORDS else os.walk(config.data_path)"
    assert_finds(check(zoo(by_number)), "")
    assert_finds(check(zoo("print(os.listdir(config.data_path)); open(config.data_path + '/a')")), "has no 'a'")


@pytest.mark.parametrize(
    ("root", "expected"),
    [
        ("/cache/data", ""),
        ("/cache/words", "warning: The setting train.dataset.dataset_root uses /cache/words, which nothing provides"),
        ("/path/to/words", "warning: The setting train.dataset.dataset_root is /path/to/words, which nothing provides"),
    ],
)
def test_the_training_data_of_a_config_must_be_provided(root, expected):
    files = {"train.py": SECTIONS, "a.yaml": BASE.replace("/cache/weights", "/cache/output")}
    assert_finds(check(files, f"--config a.yaml -o train.dataset.dataset_root={root}"), expected)


def test_a_cache_beside_the_data_is_a_warning_only_if_the_dataset_is_read_only():
    files = {"train.py": "np.save('/cache/data/labels.npy')"}
    assert_finds(check(files), "")
    assert_finds(check(files, datasets={"url": "data", "path": "/cache/data", "writable": False}), "is read-only")


def test_a_zip_from_chinese_windows_needs_its_encoding():
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.writestr("XX/a.jpg", "a")
    Path("data.zip").write_bytes(Path("data.zip").read_bytes().replace(b"XX/", "狗/".encode("gbk")))
    files = {"train.py": "os.listdir('/cache/data/狗')"}
    dataset = {"url": "data.zip", "path": "/cache/data"}
    assert "`encoding" in check(files, datasets=dataset)
    assert_finds(check(files, datasets=dataset | {"encoding": "gbk"}), "")
    assert check(files, datasets=dataset | {"encoding": "ascii"}).startswith("error")


@pytest.mark.parametrize("text", ["a: &a {b: *a}", "__BASE__: a.yaml", "[1", "- 1", "__BASE__: {a: 1}"])
def test_a_config_that_cannot_be_understood_raises_no_alarm(text):
    assert_finds(check({"train.py": SECTIONS, "a.yaml": text}, "--config a.yaml"), "")


@pytest.mark.parametrize(
    ("script", "keys", "expected"),
    [
        ("train()", {}, "warning: `retries` is 2, but nothing seems to resume"),
        (DEFAULTS + RESUMABLE, {}, "Add `resume_args: --ckpt_path {checkpoint}`"),
        (DEFAULTS + RESUMABLE, {"resume_args": "--ckpt_path {checkpoint}"}, ""),
        (DEFAULTS + RESUMABLE, {"resume_args": ["--ckpt_pth", "{checkpoint}"]}, "it has no --ckpt_pth. Did you mean"),
        ("for file in glob.glob('/cache/output/*.ckpt'): restore(file)", {}, ""),
        ("if os.path.exists(last): ms.load_checkpoint(last)", {}, ""),
        ("train()", {"retries": 0}, ""),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_retries_without_a_way_to_resume(script, keys, expected):
    assert_finds(check({"train.py": script}, **{"retries": 2, **keys}), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mindcv", "mindyolo", "mindocr", "mindformers"])
def test_each_toolkits_job_loads_and_agrees_with_its_config_and_data(name):
    shutil.rmtree("data")
    shutil.copytree(ROOT / "jobs" / name, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("toolkit", "data"))
    subprocess.run([sys.executable, "make_data.py", "data"], check=True)
    spec = load_job("job.yaml")
    assert "{checkpoint}" in spec.resume_args
    assert all(path in Path("tiny.yaml").read_text() for path in spec.paths)
    assert "which is not in" in invoke("check").output

    write({spec.command.split()[1]: ""})  # It stands for the toolkit's entry script, which git ignores.
    assert invoke("check").output == "No problems found.\n"
