"""`requirements` that break a package of the image stop the job before its script."""

import os
import zipfile

import pytest

from mslaunch.launcher.agent.requirement_conflicts import needed_modules
from support.jobs import bare_environment


def package_files(name, version, text, needs=""):
    info = f"{name}-{version}.dist-info"
    return {
        f"{name}/__init__.py": text,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        f"{info}/RECORD": f"{name}/__init__.py,,",
    }


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.slow
def test_a_pin_stops_the_job_only_if_it_breaks_what_the_script_imports(project, tmp_path, monkeypatch):
    pip = pytest.importorskip("pip")
    python = bare_environment(tmp_path / "image")
    image = next((tmp_path / "image").glob("lib/*/site-packages"))
    (image / "pip").symlink_to(pip.__path__[0])
    write_files(image, package_files("arrays", "2.0", "NEW = 1"))
    write_files(image, package_files("strict", "3.0", "from arrays import NEW", "Requires-Dist: arrays>=2"))
    write_files(image, package_files("lenient", "1.0", "import arrays", "Requires-Dist: arrays>=2"))
    write_files(image, package_files("framework", "1.0", "import strict", "Requires-Dist: strict"))
    with zipfile.ZipFile(project.code / "arrays-1.0-py3-none-any.whl", "w") as wheel:
        for name, text in package_files("arrays", "1.0", "").items():
            wheel.writestr(name, text)
    (project.code / "convert.py").write_text("import strict")
    monkeypatch.setenv("PATH", f"{os.path.dirname(python)}:{os.environ['PATH']}")
    keys = {"requirements": ["./arrays-1.0-py3-none-any.whl"], "env": {"PIP_NO_INDEX": "1"}}

    assert "Warning: the installed lenient 1.0 needs arrays>=2" in project.succeed("import lenient", **keys)
    status, _ = project.run("(SIGNALS / 'started').touch()\nimport framework", **keys)
    assert (status.state, status.cause) == ("failed", "setup") and not (project.signals / "started").exists()
    assert "strict 3.0 needs arrays>=2, but `requirements` bring arrays 1.0" in status.reason
    assert "`import framework` fails" in status.reason and "lenient" not in status.reason


def test_only_imports_that_the_command_is_sure_to_reach_count(tmp_path):
    files = {
        "scripts/run.sh": "# python convert.py\ncd work; python -u ../train.py &\npython -m tool.cli",
        "train.py": "from src import net\ntry:\n import optional\nexcept ImportError: pass\ndef main():\n import late",
        "src/__init__.py": "",
        "src/net.py": "from .ops import *\ndef export():\n import onnx",
        "src/ops.py": "import mindspore.nn as nn",
        "convert.py": "import torch",
    }
    write_files(tmp_path, files)
    assert needed_modules("bash scripts/run.sh", tmp_path) == {"mindspore", "late", "tool"}
