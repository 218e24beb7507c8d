import os
from pathlib import Path

import pytest

from mslaunch.launcher import JobFileError
from mslaunch.launcher.jobfile.load import load_job, parse_setting

CLEAN = """\
name: 图像分类
command: python train.py --tag "第一 次"
datasets:
  - url: s3://data/imagenet
    path: /cache/sfs/data/imagenet
    mode: copy
outputs:
  - path: /cache/output
    url: obs://runs/{job_id}
nodes: 2
"""


@pytest.fixture
def load(tmp_path):
    def load(text, *settings):
        (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_job(tmp_path / "job.yaml", dict(map(parse_setting, settings)))

    return load


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        "---\n# 注释：说明\n\n" + CLEAN + "env:\nsecrets:\ntimeout:\nlocal:\n",
        CLEAN.replace("s3://", "S3://").replace("obs://", "OBS://").replace("copy", "Copy"),
        CLEAN.replace("imagenet\n", "imagenet/\n").replace("output\n", "output/\n").replace("}", "}/"),
        CLEAN.replace("nodes: 2", "nodes: '2'"),
        CLEAN.replace("output\n", "output\u3000\n").replace("}", "}\xa0"),
    ],
)
def test_a_file_as_people_save_it_means_the_same(load, typed):
    assert load(typed) == load(CLEAN)


def test_values_of_env_stay_as_written(load):
    written = {"A": "no", "B": "010", "C": "1.10", "D": "1e-4", "E": "12:30", "F": "2024-01-02", "G": "null", "H": ""}
    written |= {"ON": "~", "J": "注意：这里", "K": "localhost:80"}
    assert load(CLEAN + "env:\n" + "".join(f"  {key}: {text}\n" for key, text in written.items())).env == written


def test_relative_paths_start_at_the_job_file_and_a_tilde_at_home(load, tmp_path):
    spec = load("name: 7\ncommand: [python, a.py, 1.50]\ndatasets: {url: ~/data/}\noutputs: {url: ../out}")
    assert (spec.name, spec.command, spec.code) == ("7", ["python", "a.py", "1.50"], str(tmp_path))
    assert (spec.datasets[0].url, spec.datasets[0].path) == (os.path.expanduser("~/data"), "/cache/dataset/data")
    assert spec.outputs[0].url == str(tmp_path.parent / "out")


def test_one_setting_moves_every_relative_url_to_a_bucket():
    spec = load_job(Path(__file__).parents[2] / "jobs/imagenet", {"storage.root": "s3://data/"})
    assert (spec.datasets[0].url, spec.outputs[0].url) == ("s3://data/photos", "s3://data/runs/{job_id}")


def test_settings_change_add_and_clear_keys(load):
    settings = ["datasets[0].url=s3://b/x", "datasets.1.url=s3://b/y.zip", "env.A=[1]", "secrets=[K, L]", "nodes="]
    spec = load(CLEAN, *settings, "timeout=1h30m", "resources.memory=2GB")
    assert [(item.url, item.label) for item in spec.datasets] == [("s3://b/x", "imagenet"), ("s3://b/y.zip", "y")]
    assert (spec.env, spec.secrets, spec.nodes) == ({"A": "[1]"}, ["K", "L"], 1)
    assert (spec.timeout, spec.resources.memory) == (5400, 2e9)
    assert load(CLEAN, "resources.memory=2Gi").resources.memory == 2**31


def test_anchors_and_merges_work(load):
    spec = load("name: a\ncommand: b\ndatasets:\n- &one {url: /a, mode: copy}\n- {<<: *one, url: /b}")
    assert [(item.url, item.mode) for item in spec.datasets] == [("/a", "copy"), ("/b", "copy")]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("datasets:", "dataset:", "line 3: unknown key 'dataset'. Did you mean 'datasets'"),
        ("command:", "comand:", "line 2: unknown key 'comand'. Did you mean 'command'"),
        ("    mode:", "    Mode:", "line 6: unknown key 'Mode'. Did you mean 'mode'"),
        ("nodes: 2", "local:\n  private-view: no", "line 11: unknown key 'private-view'. Did you mean 'private_view'"),
        ("nodes: 2", "backend: locl", "line 10: there is no back end 'locl'. Did you mean 'local'"),
        ("mode: copy", "mode: cp", "line 6: datasets.0.mode: must be 'auto', 'copy' or 'fuse'"),
        ("nodes: 2", "nodes: two", "line 10: nodes: must be a valid integer"),
        ("nodes: 2", "timeout: 1:30", "line 10: timeout: write seconds, or"),
        ("nodes: 2", "name: again", "line 10: 'name' is given twice, here and on line 1"),
        ("name: ", "```yaml\nname: ", "line 1: this is a Markdown fence"),
        ("    mode", "\tmode", "line 6: this has a tab"),
        ("name: ", "name：", "line 1: this has a full-width colon"),
        ("nodes: ", "nodes：", "line 10: this has a full-width colon"),
        ("  - url: ", "  - url：", "line 4: this has a full-width colon"),
        ("nodes: 2", "env:\n  A：1", "line 11: this has a full-width colon"),
        ("nodes: 2", "env:\n  A: 1\n  B：2", "line 12: this has a full-width colon"),
        ("nodes: 2", "env:\n\u3000A: 1", "line 11: this is indented with a full-width"),
        ("nodes: 2", "nodes:2", "line 10: an ordinary space must follow the colon"),
        ("name: ", "name:\xa0", "line 1: an ordinary space must follow the colon"),
        ("name: 图像分类\n", "", "`name` is required"),
        ("    url: obs://runs/{job_id}\n", "", "line 8: `outputs.0.url` is required"),
        ("{job_id}", "{jobid}", "line 9: {jobid} means nothing here"),
        ("{job_id}", "{job-id}", "line 9: {job-id} means nothing here"),
        ("obs://", "obs：//", "line 9: .* starts with s3://BUCKET"),
        ("obs://", "obs:/", "line 9: .* starts with s3://BUCKET"),
        ("obs://", "“obs://", "line 9: .* curly quotes"),
        ("obs://", "$HOME/", "line 9: .* variables are not expanded"),
        ("nodes: 2", "gpus: 1", "line 10: unknown key 'gpus'. Put it under `resources:`"),
        ("nodes: 2", "models: [s3://a/b]", "line 10: models.0: write each entry as `- url: "),
        ("nodes: 2", "arguments: --epochs 3", "line 10: .* own arguments go in `command`"),
        ("/cache/output", "/cache/sfs", "the paths /cache/sfs and /cache/sfs/data/imagenet overlap"),
        ("/cache/output", "s3://runs/a", "line 8: .* a URL goes under `url`"),
        ("nodes: 2", "env: {AWS_SECRET_ACCESS_KEY: hush}", "line 10: env: AWS_SECRET_ACCESS_KEY would be stored"),
        ("nodes: 2", "storage: {endpoint: 'http://me:hush@host'}", "line 10: storage.endpoint: keys come from"),
        ("nodes: 2", "arguments: [ckpt_url]", "ckpt_url needs an entry under `models`"),
        ("nodes: 2", "code: nowhere", "line 10: `code` must be a local folder"),
    ],
)
def test_a_mistake_gets_its_line_and_its_fix(load, right, wrong, message):
    with pytest.raises(JobFileError, match=message) as caught:
        load(CLEAN.replace(right, wrong))
    assert "\n" not in str(caught.value)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("node=2", "--set node: unknown key 'node'"), ("datasets.5.url=x", "has no 5 there"), ("nodes", "key=value")],
)
def test_a_mistake_in_a_setting_names_the_setting(load, setting, message):
    with pytest.raises(JobFileError, match=message):
        load(CLEAN, setting)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.encode("gbk"), "line 1: this is not UTF-8"),
        ("", "`name` is required"),
        ("- a", "must hold keys"),
        ("a:\n" + "- " * 5000, "levels"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25)), "20,000 values"),
        ("#" * 300_000, "too large"),
    ],
    ids=["gbk", "empty", "list", "deep", "aliases", "large"],
)
def test_what_is_no_job_file_is_refused(load, text, message):
    with pytest.raises(JobFileError, match=message):
        load(text)
