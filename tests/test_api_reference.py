import runpy

from support import ROOT


def test_the_reference_is_current():
    written = runpy.run_path(str(ROOT / "docs/write_api.py"))["page"]()

    assert "  - `load_state_dict(state)`: " in written and "- `RandomResizedCrop(size, " in written
    assert written == (ROOT / "docs/reference/api.md").read_text("utf-8"), "Run `python docs/write_api.py`."
