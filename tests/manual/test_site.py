"""The manual builds as a site. MkDocs' strict mode fails on a broken link, a missing heading or an unlisted page."""

import json
import subprocess
import sys

import pytest

from support import ROOT


@pytest.mark.slow
def test_the_site_builds_strictly_and_indexes_both_languages(tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    index = json.loads((tmp_path / "search/search_index.json").read_text("utf-8"))
    texts = {entry["location"]: entry["text"] for entry in index["docs"]}
    assert "No keys were found" in texts["troubleshooting.html#the-store"]
    assert "任务" in texts["zh/index.html"].split("\u200b")  # Chinese is cut into words, so that they can be found.
    assert 'src="../report.png"' in (tmp_path / "zh/index.html").read_text("utf-8")
