import re

from support import ROOT


def test_all_has_every_extra_that_the_pipeline_asks_for():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "pipeline").rglob("*.py"))
    asked = re.findall(r'\brequire\(f?"[^"]+", "(\w+)"\)', source)
    (listed,) = re.findall(
        r'^all = \["mslaunch\[(.*)\]"\]$', (ROOT / "pyproject.toml").read_text("utf-8"), re.MULTILINE
    )
    # `all` must not bring a second flavour of OpenCV into an image that has one.
    assert set(asked) - {"opencv"} == set(listed.split(","))
