"""Tests of chained jobs, which an engine's module takes in as base classes, so that the engine starts only once."""

import json

LOOK = """
found = {path.name: path.read_text() for path in Path("/cache/data").iterdir()}
(OUT / f"seen-{RANK}").write_text(json.dumps(found))
"""


def reading(job):
    return [{"url": f"job://{job['id']}/", "path": "/cache/data"}]


class ChainOnDisk:
    def test_a_chain_needs_no_bucket(self, user, tmp_path):
        user.env = {name: value for name, value in user.env.items() if not name.startswith("AWS_")}
        (tmp_path / "first").mkdir()
        (tmp_path / "first/stranger").touch()
        outputs = [{"url": str(tmp_path / "first")}]
        first = user.submit("(OUT / '最好 $1').write_text('weights')", "--detach", outputs=outputs)
        user.succeed(LOOK, datasets=reading(first), outputs=[{"url": str(tmp_path / "second")}])
        assert json.loads((tmp_path / "second/seen-0").read_text()) == {"最好 $1": "weights"}
        user.follow(first["id"])  # A detached job's container stays until somebody looks after its end.


class ChainOnHosts:
    def test_two_hosts_wait_for_another_job_without_the_submitter(self, user, tmp_path):
        script = f"while not Path({str(tmp_path / 'go')!r}).exists(): time.sleep(0.05)\n(OUT / 'best').write_text('w')"
        keys = {"options": {"private_view": False}, "outputs": [{"url": user.bucket.url("first")}]}
        first = user.submit(script, "--detach", backend="local", **keys)
        job = user.submit(LOOK, "--detach", nodes=2, datasets=reading(first))
        assert (job["state"], job["reason"]) == ("pending", f"Waiting for the outputs of {first['id']}.")
        assert not [line for line in user.engine.command_lines("") if "sweep_runner" in line and job["id"] in line]

        (tmp_path / "go").touch()
        user.await_output("seen-1")
        assert user.follow(job["id"])[1]["state"] == "succeeded"
        assert json.loads(user.bucket.get("out/seen-0")) == json.loads(user.bucket.get("out/seen-1")) == {"best": "w"}
