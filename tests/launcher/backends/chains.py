"""A test of chained jobs that an engine's module takes in as a base class, so that the engine starts only once."""

import json

LOOK = """
found = {path.name: path.read_text() for path in Path("/cache/data").iterdir()}
(OUT / f"seen-{RANK}").write_text(json.dumps(found))
"""


class ChainOnDisk:
    def test_a_chain_needs_no_bucket(self, user, tmp_path):
        user.env = {name: value for name, value in user.env.items() if not name.startswith("AWS_")}
        (tmp_path / "first").mkdir()
        (tmp_path / "first/stranger").touch()
        outputs = [{"url": str(tmp_path / "first")}]
        first = user.submit("(OUT / '最好 $1').write_text('weights')", "--detach", outputs=outputs)
        datasets = [{"url": f"job://{first['id']}/", "path": "/cache/data"}]
        user.succeed(LOOK, datasets=datasets, outputs=[{"url": str(tmp_path / "second")}])
        assert json.loads((tmp_path / "second/seen-0").read_text()) == {"最好 $1": "weights"}
        self.assert_cleaned_up(user)
