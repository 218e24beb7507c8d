import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
from backends.chains import ChainOnDisk
from backends.default_container import FIXED_PATHS, default_container, submit_inside
from backends.enclosure import ABSENT_IMAGE, IMAGE, EnclosedSuite, enclosed, real_engine

from mslaunch.launcher.backends.testing import start_training
from support import ROOT
from support.cards import install_tools
from support.openi import REFERENCE, needs_reference
from support.servers import wait_until
from support.terminals import Terminal

pytestmark = real_engine


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with enclosed("docker", tmp_path_factory.mktemp("docker")) as engine:
        engine.job_keys = {"backend": "docker", "docker": {"image": IMAGE}}
        engine.clear = engine.remove_containers
        yield engine


class TestDocker(EnclosedSuite, ChainOnDisk):
    def held(self, user):
        return user.engine.run("docker", "ps", "--all", "--quiet").stdout or list(user.home.glob("work/*"))


def image_without(engine, packages, *lines):
    name = f"localhost/without:{len(lines)}"
    recipe = "\n".join([f"FROM {IMAGE}", f"RUN pip uninstall --yes {packages}", *lines])
    engine.run("docker", "build", "--tag", name, "-", input=recipe, env={"DOCKER_BUILDKIT": "0"})
    return name


def test_the_stack_loads_the_sample_and_the_example_trains_on_it_here_and_in_a_container(user, tmp_path):
    engine, stack = user.engine, {"MINIO_IMAGE": "localhost/minio:1", "JOB_BASE_IMAGE": IMAGE, "DOCKER_BUILDKIT": "0"}
    if engine.run("docker", "image", "inspect", stack["MINIO_IMAGE"], check=False).returncode:
        with tarfile.open(tmp_path / "minio.tar", "w", dereference=True) as layer:
            layer.add(shutil.which("minio"), "minio")
        engine.run("docker", "import", "-c", 'ENTRYPOINT ["/minio"]', tmp_path / "minio.tar", stack["MINIO_IMAGE"])
    engine.run("docker", "image", "rm", "--force", "mslaunch-job")

    def compose(*arguments):
        return engine.run("env", f"--chdir={ROOT / 'docker'}", "docker", "compose", *arguments, env=stack).stdout

    try:
        compose("up", "--detach")
        assert "17 files in s3://data/photos" in compose("logs", "--follow", "sample")
        user.env |= {"AWS_ENDPOINT_URL": "http://127.0.0.1:9000"}
        user.env |= {"AWS_ACCESS_KEY_ID": "mslaunch", "AWS_SECRET_ACCESS_KEY": "mslaunch-local"}
        assert user.mslaunch("ls", "s3://runs").returncode == 0
        for backend in ("local", "docker"):
            status = user.ask("submit", ROOT / "jobs/imagenet", "--backend", backend, "--set", "storage.root=s3://data")
            assert status["state"] == "succeeded", status
            assert user.mslaunch("cp", f"s3://data/runs/{status['id']}", tmp_path / backend).returncode == 0
            losses = [epoch["loss"] for epoch in json.loads((tmp_path / backend / "metrics.json").read_text())]
            assert losses[-1] < losses[0] and (tmp_path / backend / "checkpoint.npz").exists()
    finally:
        compose("down", "--volumes")


def test_local_folders_are_shared_read_only_and_outputs_belong_to_the_user_who_submits(user, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ordinary")
    (folder / "data, 数据").mkdir()
    (folder / "data, 数据/sample").write_text("kept")
    script = """
        import getpass
        Path("/cache/data/sample").write_text("changed")
        (OUT / "result").write_text(f"{Path('/cache/data/sample').read_text()} {getpass.getuser()}")
    """
    datasets = [{"url": str(folder / "data, 数据"), "path": "/cache/data"}]
    file = user.write(script, datasets=datasets, outputs=[{"url": str(folder / "out")}])
    user.env |= {"MSLAUNCH_HOME": str(folder / "home"), "MSLAUNCH_CACHE_DIR": str(folder / "cache"), "USER": "someone"}
    for path in (folder, *folder.rglob("*")):
        os.chown(path, 1234, 1234)
    # As a member of Docker's group would, who may also read this checkout and interpreter, wherever they are.
    group = user.engine.run("stat", "--format=%g", "/run/test-docker.sock").stdout.strip()
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    ordinary = [
        "setpriv",
        "--reuid=1234",
        "--regid=1234",
        f"--groups={group}",
        "--securebits=+no_setuid_fixup",
        *reading,
    ]
    user.engine.run(*ordinary, sys.executable, "-m", "mslaunch", "submit", file, env=user.env)
    assert (folder / "out/result").read_text() == "changed someone"
    assert (folder / "data, 数据/sample").read_text() == "kept"
    assert {(path.lstat().st_uid, path.lstat().st_gid) for path in folder.rglob("*")} == {(1234, 1234)}


def test_libraries_that_the_image_lacks_are_installed_once(user):
    image = image_without(user.engine, "pycurl pathspec")
    script = "import pycurl; (OUT / 'where').write_text(f'{pycurl.__file__} {os.stat(pycurl.__file__).st_ino}')"
    places = []
    for _ in range(2):
        user.succeed(script, options={"image": image})
        places.append(user.bucket.get("out/where").decode())
    assert places[0] == places[1] and places[0].startswith("/.mslaunch/home/environments/")


def test_where_they_cannot_be_installed_the_job_fails_with_the_line_to_add(user):
    image = image_without(user.engine, "pycurl pathspec", "ENV PIP_FIND_LINKS=")
    line = next(line for line in user.refusal(options={"image": image}).splitlines() if line.startswith("RUN "))
    mended = image_without(user.engine, "pycurl pathspec", line, "ENV PIP_FIND_LINKS=")
    user.succeed(options={"image": mended})


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"options": {"image": ABSENT_IMAGE}}, "Unable to find image"),
        ({"options": {"python": "python9"}}, "exec python9 failed: No such file"),
        ({"resources": {"cpus": 4000}}, "ange of CPUs is from 0.01 to"),
        ({"resources": {"gpus": 1}}, "could not select device driver"),
    ],
)
def test_a_refusal_is_given_in_dockers_words_and_leaves_no_container(user, keys, reason):
    assert reason in user.refusal(**keys)
    assert not TestDocker().held(user)


def test_a_killed_container_fails_the_job_at_once_and_the_other_node_saves(user):
    job_id = start_training(user, nodes=2)
    user.engine.run("docker", "kill", f"{job_id}-1-1")
    _, status = user.follow(job_id)
    assert (status["state"], status["cause"]) == ("failed", "lost")
    assert "node 1 died. Its container exited with code 137" in status["reason"]
    assert user.bucket.get("out/saved-0") == b"checkpoint"
    wait_until(lambda: not user.engine.run("docker", "ps", "--all", "--quiet").stdout, "the containers to go")
    assert Path(user.home, f"work/{job_id}-1-1/output/started-1").exists()


def test_containers_wait_for_cards_and_keep_them_when_their_holder_on_the_host_is_killed(user, tmp_path):
    (install_tools(tmp_path / "bin", 2) / "0").touch()
    # The engine has no GPUs, so the flag that asks for them becomes a variable.
    rename = r'for word; do shift; set -- "$@" "${word/#--gpus=/--env=GIVEN=}"; done'
    (tmp_path / "bin/docker").write_text(f'#!/bin/bash\n{rename}\nexec {shutil.which("docker")} "$@"')
    (tmp_path / "bin/docker").chmod(0o755)
    user.env |= {"PATH": f"{tmp_path}/bin:{user.engine.env['PATH']}", "MSLAUNCH_CARD_LOCKS": str(tmp_path / "locks")}
    first = start_training(user, resources={"gpus": 1})
    user.engine.kill("mslaunch.launcher.agent.container_cards")
    script = "(OUT / 'cards').write_text(os.environ['GIVEN'] + os.environ['CUDA_VISIBLE_DEVICES'])"
    second = user.submit(script, "--detach", resources={"gpus": 1})["id"]
    in_use = f"In use: card 0 by process 4242; card 1 by {first}-1."
    user.await_status(second, lambda status: in_use in status["reason"])
    assert user.ask("cancel", first)["state"] == "cancelled"
    assert user.follow(second)[1]["state"] == "succeeded"
    assert user.bucket.get("out/cards") == b'"device=1"0'
    user.follow(first)
    TestDocker().assert_cleaned_up(user)


@pytest.mark.parametrize("uid", [0, 1234])
def test_a_script_with_fixed_paths_runs_in_a_default_container(engine, tmp_path, uid):
    (tmp_path / "train.py").write_text(FIXED_PATHS)
    with default_container(engine, tmp_path, uid, "python train.py") as run:
        submit_inside(run, uid)
        assert run("cat /results/result /results/cache/saved/model.bin") == f"{uid}{uid}"


@needs_reference
@pytest.mark.parametrize("uid", [0, 1234])
def test_a_real_openi_script_runs_unedited_in_a_default_container(engine, tmp_path, uid):
    shutil.copy(REFERENCE, tmp_path)
    with default_container(engine, tmp_path, uid, f"python {REFERENCE.name}") as run:
        submit_inside(run, uid)
        batch = json.loads(run("cat /results/data_info.json"))
    assert (batch["op_type"], batch["batch_size"]) == ("Batch", 16)
    assert batch["children"][0]["children"][0]["dataset_dir"] == "/cache/sfs/data/imagenet/train"


def test_a_shell_in_a_container_is_a_real_terminal_and_leaves_only_what_it_saved(user):
    user.bucket.put("data/sample", b"a cat")
    datasets = [{"url": user.bucket.url("data"), "path": "/cache/data"}]
    file = user.write("print('training', 6 * 7); time.sleep(200)", datasets=datasets, env={"NOTE": "it's $x"})
    prompt, where = r"\(test-\w+\) .* [$#] ", {"wrap": user.engine.command, "env": user.engine.env | user.env}
    with Terminal("-m", "mslaunch", "shell", file, **where) as terminal:
        terminal.expect(prompt)
        terminal.resize(31, 150)
        terminal.type('until [ "$(stty size)" = "31 150" ]; do sleep 0.1; done; python train.py\n')
        terminal.expect("training 42")
        terminal.type("\x03")
        terminal.expect(f"(?s)KeyboardInterrupt.*{prompt}")
        terminal.type('echo "$(cat /cache/data/sample), $NOTE, $(ls /.dockerenv)" > /cache/output/seen; exit 7\n')
        assert terminal.exit_code() == 7 and terminal.settings() == terminal.first_settings
    assert user.bucket.get("out/seen") == b"a cat, it's $x, /.dockerenv\n"

    with Terminal("-m", "mslaunch", "shell", file, **where) as terminal:
        terminal.expect(prompt)
        terminal.type("echo weights > last.ckpt; python train.py\n")
        terminal.expect("training 42")
    assert user.bucket.get("out/workdir/last.ckpt") == b"weights\n"  # although the terminal was closed

    command = sys.executable, "-m", "mslaunch", "shell", file
    done = user.engine.run(*command, input="cat /cache/data/sample; exit 3", check=False, env=user.env)
    assert (done.returncode, done.stdout) == (3, "a cat"), done.stderr
    assert not TestDocker().held(user)
