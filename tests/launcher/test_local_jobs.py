"""What a script finds when it starts."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.jobs import AS_ORDINARY_USER, WITHOUT_NAMESPACES, bare_environment, mslaunch, needs_namespaces

AWKWARD = ["two words", "it's", '"quoted"', "$HOME", "`id`", "数据 集", "a;b", "*", "", "back\\slash"]


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data/train").mkdir(parents=True)
    (tmp_path / "data/train/a.txt").write_text("a")
    return str(tmp_path / "data")


@needs_namespaces
@pytest.mark.parametrize("prefix", [[], AS_ORDINARY_USER], ids=["this user", "an ordinary user"])
def test_a_job_has_its_own_folders_and_leaves_nothing_on_the_host(project, data, prefix):
    paths = [Path("/cache"), Path("/usr/mslaunch-test"), Path("/tmp/copy_sync.lock-test")]
    before = [path.exists() for path in paths]
    script = """
        import shutil
        for folder in ("/cache/sfs/data/imagenet", "/usr/mslaunch-test/data", "beside"):
            assert Path(folder, "train/a.txt").read_text() == "a"
            Path(folder, "train/a.txt").write_text("changed")
        shutil.rmtree("/cache/output")
        os.makedirs("/cache/output")
        os.mknod("/tmp/copy_sync.lock-test")
        os.system("cp /cache/sfs/data/imagenet/train/a.txt /cache/output/; echo b > /usr/mslaunch-test/out/b.txt")
    """
    places = ["/cache/sfs/data/imagenet", "/usr/mslaunch-test/data", "beside"]
    outputs = [{"url": str(project.out)}, {"url": str(project.out / "more"), "path": "/usr/mslaunch-test/out"}]
    file = project.write(script, datasets=[{"url": data, "path": path} for path in places], outputs=outputs)
    done = mslaunch("submit", file, prefix=prefix)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [(project.out / name).read_text() for name in ("a.txt", "more/b.txt")] == ["changed", "b\n"]
    assert [path.exists() for path in paths] == before
    assert not os.listdir(Path(os.environ["MSLAUNCH_HOME"], "work"))


@needs_namespaces
def test_ranks_share_lock_files_and_a_second_run_starts_without_them(project):
    script = """
        if RANK == 0:
            os.mknod("/tmp/copy_sync.lock0")  # fails if it is left from before
            Path("/cache/download_input.txt").touch(exist_ok=False)
        while not os.path.exists("/cache/download_input.txt"):
            time.sleep(0.01)
        (OUT / f"{os.environ['JOB_ID']}-{RANK}").touch()
    """
    for _ in range(2):
        project.succeed(script, procs_per_node=2)
    assert len(os.listdir(project.out)) == 4


@needs_namespaces
def test_without_namespaces_a_fixed_path_is_refused_with_the_way_out(project, data):
    file = project.write(
        "(SIGNALS / 'started').touch()\nos.listdir('/cache/data')", datasets=[{"url": data, "path": "/cache/data"}]
    )
    done = mslaunch("submit", file, prefix=WITHOUT_NAMESPACES)
    assert done.returncode == 1
    assert "needs /cache/data (train.py, line 6)" in done.stderr
    assert "does not allow user namespaces" in done.stderr and "$MSLAUNCH_DATASET" in done.stderr
    assert "Run `sudo install -d -m 1777 /cache` once" in done.stderr
    assert not (project.signals / "started").exists()


@pytest.mark.parametrize("private_view", [True, False])
def test_the_real_c2net_and_the_platforms_arguments_lead_to_code_datasets_models_and_output(
    project, data, private_view
):
    pytest.importorskip("c2net")
    script = """
        import argparse, ast
        from c2net.context import prepare, upload_output
        context = prepare()
        assert os.path.isfile(f"{context.code_path}/code/train.py")
        text = Path(context.dataset_path, "it's $数据/train/a.txt").read_text()
        text += Path(context.pretrain_model_path, "train/a.txt").read_text()
        Path(context.output_path, "result").write_text(text)
        upload_output()

        parser = argparse.ArgumentParser()
        for name in ("data_url", "multi_data_url", "train_url", "ckpt_url"):
            parser.add_argument(f"--{name}", required=True)
        given = parser.parse_args()
        (listed,) = ast.literal_eval(given.multi_data_url)
        assert listed == {"dataset_url": given.data_url, "dataset_name": "it's $数据"}
        assert os.listdir(given.data_url) == ["train"] and Path(given.ckpt_url).read_text() == "a"
        print(given.train_url)
    """
    arguments = {"data_url": "path", "multi_data_url": "path", "train_url": "url", "ckpt_url": "path"}
    models = [{"url": f"{data}/train/a.txt"}, {"url": f"{data}/train"}]
    inputs = {"datasets": [{"url": data, "name": "it's $数据"}], "models": models}
    log = project.succeed(script, arguments=arguments, **inputs, local={"private_view": private_view})
    assert f"{project.out}\n" in log.splitlines(keepends=True)
    assert (project.out / "result").read_text() == "aa"


def test_each_rank_gets_the_variables_of_modelarts_msrun_and_torchrun(project):
    project.succeed("(OUT / str(RANK)).write_text(json.dumps(dict(os.environ)))", nodes=2, procs_per_node=2)
    ranks = [json.loads((project.out / str(rank)).read_text()) for rank in range(4)]
    expected = {
        "RANK_ID RANK MS_NODE_ID": "0123",
        "DEVICE_ID ASCEND_DEVICE_ID LOCAL_RANK": "0101",
        "VC_TASK_INDEX GROUP_RANK": "0011",
        "RANK_SIZE WORLD_SIZE MS_WORKER_NUM": "4444",
        "MA_NUM_HOSTS VC_WORKER_NUM LOCAL_WORLD_SIZE": "2222",
    }
    for names, values in expected.items():
        for name in names.split():
            assert "".join(env[name] for env in ranks) == values, name
    assert len({(env["MASTER_ADDR"], env["MASTER_PORT"], env["BATCH_JOB_ID"]) for env in ranks}) == 1
    assert ranks[3]["VC_WORKER_HOSTS"] == "127.0.0.1,127.0.0.1"


def test_words_arrive_intact_and_nothing_undeclared_is_passed(project):
    name = "我的 job's $NAME"
    env = {f"WORD{index}": word for index, word in enumerate(AWKWARD)}
    script = "(OUT / '结果 $1.json').write_text(json.dumps([sys.argv[1:], dict(os.environ)]))"
    outputs = [{"url": f"{project.out}/{{name}}"}]
    project.succeed(script, name=name, command=["python", "train.py", *AWKWARD], env=env, outputs=outputs)
    arguments, seen = json.loads((project.out / name / "结果 $1.json").read_text())
    assert arguments == AWKWARD
    assert env.items() <= seen.items()


@needs_namespaces
def test_a_local_file_that_changes_under_a_script_fails_the_job_and_its_resumption(project, data):
    script = "(SIGNALS / 'reading').touch()\nwhile not (SIGNALS / 'end').exists(): time.sleep(0.02)"
    job = project.start(script, datasets=[{"url": data}])
    project.await_signal("reading")
    Path(data, "train/a.txt").write_text("another label")
    (project.signals / "end").touch()
    assert "train/a.txt changed or went missing while the script ran" in job.wait(60).reason
    job.resume()
    status = job.wait(60)
    assert status.state == "failed" and "train/a.txt changed or went missing since the job" in status.reason


def test_the_environment_on_path_is_used_and_borrows_mslaunch(project, tmp_path, monkeypatch):
    python = bare_environment(tmp_path / "other")
    (next((tmp_path / "other").glob("lib/*/site-packages")) / "sitecustomize.py").touch()
    # Debian's Python has one of its own, which comes first.
    theirs = subprocess.check_output([python, "-Ic", "import sitecustomize as s; print(s.__file__)"], text=True).strip()
    monkeypatch.setenv("PATH", f"{os.path.dirname(python)}:{os.environ['PATH']}")
    script = """
        import sitecustomize, subprocess
        assert not [name for name in sys.modules if name.startswith("mslaunch")]
        child = "import moxing, mindspore.dataset as d; print(moxing.file.copy.__module__, d.RandomSampler.__module__)"
        subprocess.run([sys.executable, "-c", child], check=True)
        print(sys.executable, sitecustomize.__file__)
    """
    modules, own = project.succeed(script, command="export PYTHONPATH=.; python train.py").splitlines()[-2:]
    assert [name.split(".")[0] for name in modules.split()] == ["mslaunch", "mslaunch"]
    assert own == f"{python} {theirs}"


@pytest.mark.slow
def test_requirements_are_installed_once_and_never_into_the_users_environment(project):
    pytest.importorskip("pip")
    with zipfile.ZipFile(project.code / "tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "VALUE = 42")
        wheel.writestr(
            "tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\nRequires-Dist: numpy"
        )
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    (project.code / "pip-requirements.txt").write_text("./tiny-1.0-py3-none-any.whl\n")
    script, keys = "import tiny, numpy, moxing; print(tiny.VALUE)", {"env": {"PIP_NO_INDEX": "1"}}
    first, second = project.succeed(script, nodes=2, **keys), project.succeed(script, **keys)
    assert first.count("Installing requirements") == 1 and first.count("42\n") >= 2
    assert "installed already" in second and second.endswith("42\n")
    assert subprocess.run([sys.executable, "-c", "import tiny"], capture_output=True).returncode

    status, _ = project.run(script, requirements=["absent-package"], **keys)
    assert (status.state, status.cause) == ("failed", "setup") and "absent-package" in status.reason
