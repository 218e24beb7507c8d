"""Each message that the troubleshooting page quotes is one that the code can print."""

import ast
import re

from manual.pages import text_of

from support import ROOT


def strings_in(source):
    """Without docstrings. Each value that an f-string fills in is written as the page writes it."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            yield node.value


def is_printed(message, sources):
    # Parsing every file would take seconds. A message may be split over lines, but not within a word.
    likely = (source for source in sources if all(word in source for word in re.findall(r"\w+", message)))
    return any(message in string for source in likely for string in strings_in(source))


def test_every_quoted_message_is_in_the_source():
    rows = re.findall(r"^\| (?!Message )(.*?) \|", text_of("docs/troubleshooting.md"), re.M)
    files = (file for layer in ("launcher", "pipeline", "storage") for file in (ROOT / layer).rglob("*.py"))
    sources = [file.read_text("utf-8") for file in files]

    assert rows
    assert [row for row in rows if not is_printed(row.strip("`"), sources)] == []
