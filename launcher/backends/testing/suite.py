"""What every back end promises."""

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

    def test_a_job_has_c2net_and_succeeds_with_its_logs_and_outputs_and_every_word_intact(self, user: User) -> None:
        user.bucket.put("my $data 数据/it's.txt", "你好".encode())
        script = """
            from c2net.context import prepare

            print("to stdout: 你好")
            print("to stderr", file=sys.stderr)
            text = Path("/cache/sfs/my $data 数据/it's.txt").read_text()
            seen = [sys.argv[1:], os.environ["NOTE"], os.environ["TOKEN"], text]
            Path(prepare().output_path, "结果 $1.json").write_text(json.dumps(seen))
        """
        status = user.succeed(
            script,
            name='猫 "and" $dog\'s',
            command=["python", "train.py", *AWKWARD],
            env={"NOTE": " ".join(AWKWARD)},
            secrets=["TOKEN"],
            storage={"records": user.bucket.url("记录 'of' \"$(jobs)\" $$")},
            datasets=[{"url": user.bucket.url("my $data 数据"), "path": "/cache/sfs/my $data 数据"}],
            outputs=[{"url": user.bucket.url("{name}")}],
        )
        stored = user.bucket.get('猫 "and" $dog\'s/结果 $1.json')
        assert json.loads(stored) == [AWKWARD, " ".join(AWKWARD), SECRET, "你好"]
        assert [(file["name"], file["size"]) for file in status["outputs"]] == [("结果 $1.json", len(stored))]
        assert "to stdout: 你好" in status["stderr"] and "to stderr" in status["stderr"]
        for key in user.bucket.keys("记录"):
            kept = user.bucket.get(key)
            assert user.engine.store.secret_key.encode() not in kept and b"s3cret" not in kept, key
        self.assert_cleaned_up(user)

    def test_a_failure_gives_its_rank_and_exit_code_and_every_node_still_uploads(self, user: User) -> None:
        script = """
            from mslaunch import storage
            (OUT / f"partial-{RANK}").write_text("so far")
            storage.barrier(os.environ["MEETING"])
            sys.exit(7) if RANK == 1 else time.sleep(200)
        """
        user.move_keys_to_a_profile()
        status = user.submit(script, nodes=2, env={"MEETING": user.bucket.url("meeting")})
        assert (status["state"], status["exit_code"], status["rank"]) == ("failed", 7, 1), status
        assert status["returncode"] != 0
        assert user.bucket.keys("out/") == ["out/partial-0", "out/partial-1"]
        self.assert_cleaned_up(user)

    def test_the_nodes_retry_a_failed_rank_afresh_with_nothing_left_of_the_submitter(self, user: User) -> None:
        script = """
            from mslaunch import storage

            assert os.listdir("/cache/sfs/data") == ["sample"]
            if os.environ["MSLAUNCH_ATTEMPT"] == "1":
                Path("/tmp/left-behind").touch()
                if RANK == 0:
                    (OUT / "model.ckpt").write_text("weights")
                    while not storage.exists(os.environ["GO"]):
                        time.sleep(0.1)
                    sys.exit(3)
                time.sleep(200)
            (OUT / f"second-{RANK}").write_text(f"{Path(sys.argv[2]).read_text()} {Path('/tmp/left-behind').exists()}")
        """
        keys = {"resume_args": "--from {checkpoint}", "env": {"GO": user.bucket.url("go")}}
        user.bucket.put("data/sample", b"")
        datasets = [{"url": user.bucket.url("data"), "path": "/cache/sfs/data"}]
        job_id = user.submit(script, "--detach", nodes=2, retries=1, datasets=datasets, **keys)["id"]
        user.kill_submitter(job_id)
        user.bucket.put("go", b"")
        for rank in (0, 1):
            user.await_output(f"second-{rank}")
            assert user.bucket.get(f"out/second-{rank}") == b"weights False"
        status = user.follow(job_id)[1]
        assert (status["state"], status["attempt"]) == ("succeeded", 2), status
        self.assert_cleaned_up(user)

    def test_a_detached_job_shows_its_stacks_and_no_secret_and_saves_when_cancelled(self, user: User) -> None:
        job_id = start_training(user, secrets=["TOKEN"])
        assert user.ask("status", job_id)["state"] == "running"
        (group,) = user.ask("logs", job_id, "--stacks")["groups"]
        assert group["processes"][0]["main"][0]["file"] == "train.py"
        lines = " ".join(user.engine.command_lines(job_id))
        assert "train.py" in lines and user.engine.store.secret_key not in lines and "s3cret" not in lines
        assert user.mslaunch("cancel", job_id).returncode == 0
        log, status = user.follow(job_id)
        assert status["state"] == "cancelled" and "training" in log
        assert user.bucket.get("out/saved-0") == b"checkpoint"
        self.assert_cleaned_up(user)

    def test_two_nodes_meet_at_a_barrier_read_disjoint_shards_and_reach_each_other(self, user: User) -> None:
        sizes = []
        for index in range(8):
            photo = io.BytesIO()
            Image.new("RGB", (64 * (index + 1), 64)).save(photo, "JPEG")
            user.bucket.put(f"photos/class-{index % 2}/{index}.jpg", photo.getvalue())
            sizes.append(photo.tell())
        script = """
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
            (OUT / f"shard-{RANK}").write_text(json.dumps(sizes))
        """
        datasets = [{"url": user.bucket.url("photos"), "path": "/cache/photos"}]
        status = user.succeed(script, nodes=2, datasets=datasets, env={"MEETING": user.bucket.url("meeting")})
        first, second = (json.loads(user.bucket.get(f"out/shard-{rank}")) for rank in (0, 1))
        assert len(first) == len(second) and sorted(first + second) == sorted(sizes)
        assert "heard hello" in status["stderr"]
        self.assert_cleaned_up(user)
