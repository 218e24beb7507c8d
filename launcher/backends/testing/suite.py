"""What every back end promises. A real engine takes seconds to start a job, so each one shows several things."""

import io
import json
from pathlib import Path
from typing import Any

import pytest
from PIL import Image

from mslaunch.launcher.backends.testing.user import SECRET, Engine, User, wait_until

AWKWARD = ["two words", "it's", '"quoted"', "$HOME", "${PATH}", "$(id)", "$$", "`id`", "%j", "a\\b", "训练 数据", ""]
UNTIL_SIGNALLED = """
    def save(*_):
        time.sleep(1)
        (OUT / f"saved-{RANK}").write_text("checkpoint")
        sys.exit(0)

    if (OUT / "saved-0").exists():
        print("restored in attempt", os.environ["MSLAUNCH_ATTEMPT"])
    elif os.environ["MSLAUNCH_ATTEMPT"] == "1":
        signal.signal(signal.SIGTERM, save)
        print("training")
        (OUT / f"started-{RANK}").write_text("yes")
        time.sleep(200)
"""
_NAME = '猫 "and" $dog\'s'
_SHORT, _LONG = "it's $HOME", "训练 数据"  # the sweep's values
_SHORT_OR_LONG = f"""
    print("loss:", len(sys.argv[-1]))
    if sys.argv[-1] == {_SHORT!r}:
        from c2net.context import prepare

        print("to stdout: 你好")
        print("to stderr", file=sys.stderr)
        text = Path("/cache/sfs/my $data 数据/it's.txt").read_text()
        seen = [sys.argv[1:], os.environ["NOTE"], os.environ["TOKEN"], text]
        Path(prepare().output_path, "结果 $1.json").write_text(json.dumps(seen))
        sys.exit()
{UNTIL_SIGNALLED}"""
_FAILS_ONCE = """
    from mslaunch import storage

    def wait_for(name):
        while not storage.exists(os.environ["SIGNALS"] + name):
            time.sleep(0.2)

    assert os.listdir("/cache/sfs/data") == ["sample"]
    if os.environ["MSLAUNCH_ATTEMPT"] == "1":
        Path("/tmp/left-behind").touch()
        if RANK == 0:
            (OUT / "model.ckpt").write_text("weights")
            wait_for("fail")
            sys.exit(3)
        time.sleep(200)
    (OUT / f"second-{RANK}").write_text(f"{Path(sys.argv[2]).read_text()} {Path('/tmp/left-behind').exists()}")
    wait_for("end")
"""
_MEETS_READS_AND_FAILS = """
    import socket
    import mslaunch.pipeline as ds
    from mslaunch import storage

    master, url = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])), os.environ["MEETING"]
    if RANK == 0:
        time.sleep(1)
        server = socket.create_server(master)
    storage.barrier(url)
    if RANK == 0:
        print("heard", server.accept()[0].recv(5).decode())
    else:
        socket.create_connection(master).sendall(b"hello")  # refused, had the barrier let it through early
    shard = ds.ImageFolderDataset("/cache/photos", num_shards=int(os.environ["RANK_SIZE"]), shard_id=RANK)
    sizes = [row["image"].size for row in shard.create_dict_iterator(num_epochs=1, output_numpy=True)]
    inherited = {path.name: path.read_text() for path in Path("/cache/earlier").iterdir()}
    (OUT / f"seen-{RANK}").write_text(json.dumps({"sizes": sizes, "inherited": inherited}))
    storage.barrier(url + "-again")
    sys.exit(7) if RANK == 1 else time.sleep(200)
"""


def start_training(user: User, **keys: Any) -> str:
    """Start a job that saves when it is signalled, and return its id once every node trains."""
    job_id = user.submit(UNTIL_SIGNALLED, "--detach", upload_interval=0.5, **keys)["id"]
    for rank in range(keys.get("nodes", 1)):
        user.await_output(f"started-{rank}")
    return job_id


class BackendSuite:
    """The tests that every back end must pass. Inherit this in a test class, with `held` and an `engine` fixture."""

    @pytest.fixture
    def user(self, engine: Engine, tmp_path: Path) -> User:
        return User(engine, tmp_path)

    def held(self, user: User) -> Any:
        """What the engine still holds of any job, such as containers or queue entries. Empty if there is nothing."""
        raise NotImplementedError

    def assert_cleaned_up(self, user: User) -> None:
        wait_until(lambda: not self.held(user), "the engine to let go of the job")

    def test_a_sweep_keeps_every_word_and_is_inspected_cancelled_measured_and_deleted(self, user: User) -> None:
        sweep = _start_sweep(user)
        short, long = (job["id"] for job in sweep["jobs"])
        wait_until(lambda: user.bucket.keys(f"{_NAME}/{_LONG}/started-0"), "the second job to start", 200)
        _assert_succeeded_with_every_word_intact(user, short)
        _assert_shows_its_stacks_and_no_secret(user, long)
        assert f"{long} is still running" in user.mslaunch("delete", sweep["id"]).stderr

        assert user.mslaunch("cancel", sweep["id"], "--no-wait").returncode == 0
        wait_until(lambda: user.bucket.keys(f"{_NAME}/{_LONG}/saved-0"), "the cancelled job to save")
        user.await_status(sweep["id"], lambda status: status["state"] == "cancelled")
        self.assert_cleaned_up(user)  # That one look at the ended sweep was enough.
        assert user.bucket.get(f"{_NAME}/{_LONG}/saved-0") == b"checkpoint"
        _assert_has_its_logs_and_metrics(user, sweep["id"], long)
        for key in user.bucket.keys("记录"):
            kept = user.bucket.get(key)
            assert user.engine.store.secret_key.encode() not in kept and b"s3cret" not in kept, key

        stored = user.bucket.keys(_NAME)
        deletion = user.ask("delete", sweep["id"], "--outputs")
        assert (sorted(deletion["outputs"]), deletion["kept"]) == (list(map(user.bucket.url, stored)), [])
        assert [key for key in user.bucket.keys("") if "/code/" not in key] == ["my $data 数据/it's.txt"]

    def test_two_nodes_retry_by_themselves_and_a_chained_job_meets_reads_and_fails(self, user: User) -> None:
        first = _retry_with_nothing_left_of_the_submitter(user)
        sizes = _store_photos(user)
        user.move_keys_to_a_profile()
        chained = user.submit(
            _MEETS_READS_AND_FAILS,
            "--detach",
            nodes=2,
            datasets=[{"url": user.bucket.url("photos"), "path": "/cache/photos"}],
            models=[{"url": f"job://{first}/", "path": "/cache/earlier"}],
            outputs=[{"url": user.bucket.url("chained")}],
            env={"MEETING": user.bucket.url("meeting")},
        )
        assert (chained["state"], chained["reason"]) == ("pending", f"Waiting for the outputs of {first}.")
        user.bucket.put("signals/end", b"")
        wait_until(lambda: user.bucket.keys("chained/"), "the chained job to run with nobody asking", 200)

        log, status = user.follow(chained["id"])
        assert (status["state"], status["exit_code"], status["rank"]) == ("failed", 7, 1), status
        assert "heard hello" in log
        assert user.bucket.keys("chained/") == ["chained/seen-0", "chained/seen-1"]
        one, other = (json.loads(user.bucket.get(f"chained/seen-{rank}")) for rank in (0, 1))
        assert len(one["sizes"]) == len(other["sizes"]) and sorted(one["sizes"] + other["sizes"]) == sorted(sizes)
        afresh = {"model.ckpt": "weights", "second-0": "weights False", "second-1": "weights False"}
        assert one["inherited"] == other["inherited"] == afresh
        self.assert_cleaned_up(user)  # Only the chain has looked at the first job since it ended.
        status = user.ask("status", first)
        assert (status["state"], status["attempt"]) == ("succeeded", 2), status


def _start_sweep(user: User) -> dict[str, Any]:
    """Its first job succeeds. Only then does the second start, which trains until it is signalled."""
    user.bucket.put("my $data 数据/it's.txt", "你好".encode())
    return user.submit(
        _SHORT_OR_LONG,
        *("--sweep", f"kind={_SHORT},{_LONG}", "--parallel", "1", "--detach"),
        name=_NAME,
        command=["python", "train.py", *AWKWARD, "{kind}"],
        env={"NOTE": " ".join(AWKWARD)},
        secrets=["TOKEN"],
        storage={"records": user.bucket.url("记录 'of' \"$(jobs)\" $$")},
        datasets=[{"url": user.bucket.url("my $data 数据"), "path": "/cache/sfs/my $data 数据"}],
        outputs=[{"url": user.bucket.url("{name}/{kind}")}],
        upload_interval=0.5,
    )


def _assert_succeeded_with_every_word_intact(user: User, job_id: str) -> None:
    status = user.ask("status", job_id)
    assert status["state"] == "succeeded", status
    stored = user.bucket.get(f"{_NAME}/{_SHORT}/结果 $1.json")
    assert json.loads(stored) == [[*AWKWARD, _SHORT], " ".join(AWKWARD), SECRET, "你好"]
    assert [(file["name"], file["size"]) for file in status["outputs"]] == [("结果 $1.json", len(stored))]
    log = user.mslaunch("logs", job_id).stdout
    assert "to stdout: 你好" in log and "to stderr" in log


def _assert_shows_its_stacks_and_no_secret(user: User, job_id: str) -> None:
    user.await_status(job_id, lambda status: status["state"] == "running")
    (group,) = user.ask("logs", job_id, "--stacks")["groups"]
    assert group["processes"][0]["main"][0]["file"] == "train.py"
    lines = " ".join(user.engine.command_lines(job_id))
    assert "train.py" in lines and user.engine.store.secret_key not in lines and "s3cret" not in lines


def _assert_has_its_logs_and_metrics(user: User, sweep_id: str, long: str) -> None:
    lines = user.mslaunch("logs", long).stdout.splitlines()
    assert "training" in lines and len(lines) > 1
    assert user.mslaunch("logs", long, "--tail", 1).stdout.splitlines() == lines[-1:]
    jobs = user.ask("metrics", sweep_id)["jobs"]
    found = [(job["state"], job["settings"]["kind"], job["metrics"]["loss"]["last"]) for job in jobs]
    assert found == [("succeeded", _SHORT, len(_SHORT)), ("cancelled", _LONG, len(_LONG))]


def _retry_with_nothing_left_of_the_submitter(user: User) -> str:
    """Returns the id of a job whose second attempt runs on two nodes, until the bucket has `signals/end`."""
    user.bucket.put("data/sample", b"")
    job_id = user.submit(
        _FAILS_ONCE,
        "--detach",
        nodes=2,
        retries=1,
        resume_args="--from {checkpoint}",
        datasets=[{"url": user.bucket.url("data"), "path": "/cache/sfs/data"}],
        env={"SIGNALS": user.bucket.url("signals/")},
        upload_interval=0.5,
    )["id"]
    user.kill_submitter(job_id)
    user.bucket.put("signals/fail", b"")
    for rank in (0, 1):
        user.await_output(f"second-{rank}")
    return job_id


def _store_photos(user: User) -> list[int]:
    """Returns their sizes, which all differ."""
    sizes = []
    for index in range(8):
        photo = io.BytesIO()
        Image.new("RGB", (64 * (index + 1), 64)).save(photo, "JPEG")
        user.bucket.put(f"photos/class-{index % 2}/{index}.jpg", photo.getvalue())
        sizes.append(photo.tell())
    return sizes
