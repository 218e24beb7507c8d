import runpy

import pytest

from support import ROOT


@pytest.fixture(scope="module")
def pages():
    return runpy.run_path(str(ROOT / "docs/write_api.py"))["pages"]()


def test_the_reference_is_current(pages):
    outdated = [file.name for file, text in pages.items() if text != file.read_text("utf-8")]

    assert outdated == [], "Run `python docs/write_api.py`."


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("api.md", "- `submit(job, "),
        ("datasets.md", "- `load_state_dict(state)`: "),
        ("transforms.md", "### RandomResizedCrop\n\n`RandomResizedCrop(size, "),
        ("records.md", "`.item()` drops trailing NULs"),  # from a later paragraph of a class's docstring
        ("loaders.md", "`Thumbs.db`"),  # from a package's docstring
    ],
)
def test_a_name_is_described_once_and_on_its_own_page(pages, page, words):
    assert [file.name for file, text in pages.items() if words in text] == [page]
