import contextlib
import json
import subprocess
import sys
import zipfile

import psutil
import pytest
from backends.chains import ChainOnDisk
from backends.enclosure import EnclosedSuite, enclosed, real_engine

from mslaunch.launcher.backends.testing.suite import AWKWARD
from support.cards import install_tools
from support.jobs import bare_environment, environment_without

pytestmark = real_engine
FOLDER = "~/my 'jobs' $HOME 任务"


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with enclosed("ssh", tmp_path_factory.mktemp("ssh"), store_host="10.193.0.1") as engine:
        python = bare_environment(engine.folder / "venv")  # It has no library and no pip, and there is no index.
        install_tools(engine.folder / "bin", 1)
        engine.run("cp", "-a", engine.folder / "venv", engine.folder / "bin", "/run")
        assert engine.run("ssh", "a", "test", "-e", python, check=False).returncode, "hosts must not see our files"
        engine.job_keys = {"backend": "ssh", "ssh": {"hosts": ["a", "b"], "python": "/run/venv/bin/python"}}
        engine.job_keys["ssh"]["folder"] = FOLDER
        engine.clear = lambda: engine.kill("mslaunch.launcher")
        for host in "ab":  # The libraries are large, so the hosts share the ones that the first was sent.
            folder = f"/run/hosts.d/{host}/home/{FOLDER[2:]}"
            engine.run("mkdir", "-p", folder, "/run/environments")
            engine.run("ln", "-s", "/run/environments", folder)
        yield engine


class TestSsh(EnclosedSuite, ChainOnDisk):
    def held(self, user):
        return [line for line in user.engine.command_lines("") if "mslaunch.launcher.agent" in line]

    def test_two_nodes_retry_by_themselves_and_a_chained_job_meets_reads_and_fails(self, user):
        super().test_two_nodes_retry_by_themselves_and_a_chained_job_meets_reads_and_fails(user)
        # The hosts did the waiting too, so the submitter never started a runner.
        assert [log.name for log in user.home.glob("agents/*/*.log")] == ["retrier.log"]


def on_host(user, host, script):
    return user.engine.run("sh", "-c", f'cd "$0" && {script}', f"/run/hosts.d/{host}/home/{FOLDER[2:]}").stdout


def without_a_bucket(user, tmp_path):
    """The keys of a job on the host behind the jump host, for a user who has no keys to a store."""
    user.env = {name: value for name, value in user.env.items() if not name.startswith("AWS_")}
    return {"options": {"hosts": "b"}, "outputs": [{"url": str(tmp_path / "out $1 结果")}]}, tmp_path / "out $1 结果"


def test_without_a_bucket_code_and_data_go_up_once_and_outputs_come_back(user, tmp_path):
    keys, out = without_a_bucket(user, tmp_path)
    data = tmp_path / "my $data 数据"
    (data / "empty class").mkdir(parents=True)
    (data / 'it\'s "一".txt').write_text("one")
    (data / "two").write_text("two")
    script = """
        import socket
        found = {path.name: path.is_file() and path.read_text() for path in Path("/cache/data").iterdir()}
        (OUT / "结果 $1.json").write_text(json.dumps([socket.gethostname(), sys.argv[1:], os.environ["SET_UP"], found]))
        print("你好")
    """
    keys["options"]["setup"] = "export SET_UP='a b'"
    keys |= {"command": ["python", "train.py", *AWKWARD], "datasets": [{"url": str(data), "path": "/cache/data"}]}
    first = user.succeed(script, **keys)
    found = {"empty class": False, 'it\'s "一".txt': "one", "two": "two"}
    assert json.loads((out / "结果 $1.json").read_text()) == ["host-b", AWKWARD, "a b", found]
    assert [file["url"] for file in first["outputs"]] == [str(out / "结果 $1.json")] and "你好" in first["stderr"]

    def sent():
        return set(on_host(user, "b", "find datasets/files records/code -type f -printf '%i %T@\\n'").splitlines())

    before = sent()
    (data / "two").write_text("changed")
    user.succeed(script, **keys)
    assert before < sent() and len(sent()) == len(before) + 1
    assert json.loads((out / "结果 $1.json").read_text())[3]["two"] == "changed"
    (kept,) = user.ask("status", first["id"])["outputs"]
    with open(kept["url"]) as file:
        assert json.load(file)[3] == found, "the first job's result must outlast the second's of the same name"
    assert not on_host(user, "b", "ls outputs")


def test_a_dropped_connection_ends_nothing_and_the_job_can_be_cancelled_and_resumed(user, tmp_path):
    keys, out = without_a_bucket(user, tmp_path)
    script = """
        if (OUT / "saved").exists():
            print("restored", (OUT / "saved").read_text())
        else:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit((OUT / "saved").write_text("weights") and 0))
            print("training")
            time.sleep(200)
    """
    job_id = user.submit(script, "--detach", **keys)["id"]
    command = user.engine.command(sys.executable, "-m", "mslaunch", "logs", "-f", job_id)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=user.engine.env | user.env, **pipes) as follower:
        assert any("training" in line for line in follower.stdout)
        assert [group["ranks"] for group in user.ask("logs", job_id, "--stacks")["groups"]] == [[0]]
        user.engine.run("ip", "netns", "exec", "a", "iptables", "-A", "INPUT", "-p", "tcp", "-j", "REJECT")
        try:
            for process in psutil.Process(follower.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):  # A jump host's ssh ends with its parent.
                    if process.name() == "ssh":
                        process.kill()
            assert any("may be out of date" in line for line in follower.stdout)
            status = user.ask("status", job_id)
            assert status["state"] == "running" and "Connection refused" in status["reason"]
        finally:
            user.engine.run("ip", "netns", "exec", "a", "iptables", "-F")
        assert user.ask("cancel", job_id)["state"] == "cancelled"
        follower.communicate(timeout=120)
    assert (out / "saved").read_text() == "weights"
    status = user.ask("resume", job_id)
    assert (status["state"], status["attempt"]) == ("succeeded", 2) and "restored weights" in status["stderr"]


def test_a_host_with_an_unknown_key_or_no_python_is_refused_in_sshs_words(user):
    assert "Host key verification failed" in user.refusal(options={"hosts": ["stranger"]})
    assert "python9: command not found" in user.refusal(options={"hosts": ["a"], "python": "python9"})


def test_a_library_that_neither_side_has_is_fetched_by_the_submitters_pip(user, tmp_path):
    with zipfile.ZipFile(tmp_path / "mfusepy-3.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("mfusepy.py", "ORIGIN = 'the index'")
        info = {
            "METADATA": "Metadata-Version: 2.1\nName: mfusepy\nVersion: 3.0",
            "WHEEL": "Wheel-Version: 1.0",
            "RECORD": "",
        }
        for name, text in info.items():
            wheel.writestr(f"mfusepy-3.0.dist-info/{name}", text)
    environment_without(("mfusepy", "mslaunch", "__editable__", "pip"), tmp_path / "lacking")
    user.engine.run("cp", "-a", tmp_path / "lacking", "/run")
    job = user.write(
        "import mfusepy; print(mfusepy.ORIGIN)", options={"hosts": "a", "python": "/run/lacking/bin/python"}
    )
    python = environment_without("mfusepy", tmp_path / "submitter")
    env = user.env | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    assert "the index" in user.engine.run(python, "-m", "mslaunch", "submit", job, env=env).stdout


def test_jobs_go_to_the_idlest_host_and_one_that_needs_both_waits_for_their_cards(user):
    script = """
        import socket
        (OUT / f"{socket.gethostname()}-{os.environ['RANK_SIZE']}").write_text(os.environ["ASCEND_RT_VISIBLE_DEVICES"])
        time.sleep(200 * (os.environ["RANK_SIZE"] == "1"))
    """
    keys = {"options": {"setup": "PATH=/run/bin:$PATH"}, "resources": {"npus": 1}, "upload_interval": 0.2}
    first, second = (user.submit(script, "--detach", **keys)["id"] for _ in range(2))
    user.await_output("host-a-1")
    user.await_output("host-b-1")
    both = user.submit(script, "--detach", nodes=2, **keys)["id"]
    for holder, host in ((first, "host-a"), (second, "host-b")):
        reason = f"Waiting for 1 free npus on {host}. In use: card 0 by {holder}-1."
        user.await_status(both, lambda status, reason=reason: status["reason"] == reason)
        user.mslaunch("cancel", holder)
    assert user.follow(both)[1]["state"] == "succeeded"
    assert user.bucket.get("out/host-a-2") == user.bucket.get("out/host-b-2") == b"0"


def test_a_detached_sweep_without_a_bucket_runs_in_turn_and_is_deleted_from_its_host(user, tmp_path):
    keys, out = without_a_bucket(user, tmp_path)
    flags = "--sweep", "v=it's $HOME,训练 数据", "--parallel", "1", "--detach"
    script = "(OUT / 'seen').write_text(sys.argv[1])"
    sweep = user.submit(script, *flags, command='python train.py "{v}"', **keys)
    sweep_id, ids = sweep["id"], [job["id"] for job in sweep["jobs"]]
    user.await_status(sweep_id, lambda status: status["state"] not in ("pending", "running"))
    assert [(out / job_id / "seen").read_text() for job_id in ids] == ["it's $HOME", "训练 数据"]
    assert ids[0] in on_host(user, "b", "find records agents")
    assert len(user.ask("delete", sweep_id, "--outputs")["outputs"]) == 2
    assert ids[0] not in on_host(user, "b", "find records agents") and not list(out.rglob("seen"))
