"""Tables in the docs that are made from test cases. With UPDATE_DOCS=1 the tests rewrite them."""

import os
import re

from support import ROOT


def as_code(names):
    return ", ".join(f"`{name}`" for name in names)


def assert_table_is_current(page, titles, rows):
    path = ROOT / "docs/reference" / page
    header = f"| {' | '.join(titles)} |\n|{'---|' * len(titles)}\n"
    before, found, rest = path.read_text("utf-8").partition(header)
    assert found, f"{page} has no table of {titles}"
    expected = before + header + "".join(f"| {' | '.join(row)} |\n" for row in rows) + re.sub(r"\A(\|.*\n)*", "", rest)
    if os.environ.get("UPDATE_DOCS"):
        path.write_text(expected, "utf-8")
    assert path.read_text("utf-8") == expected


def assert_coverage_is_current(page, names_by_check, release="2.10"):
    rows = [(check, as_code(sorted(names))) for check, names in names_by_check.items()]
    assert_table_is_current(page, (f"Compared with MindSpore {release}", "Names"), rows)
