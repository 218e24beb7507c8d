"""What the pages refer to exists: links, commands, options, modules and the tests that cover their blocks."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from manual.elsewhere import ELSEWHERE
from manual.pages import PAGES, blocks_of, links_of, prose_of, quoted_in, text_of

from mslaunch.launcher.cli.main import main
from support import ROOT

ONLY_PARSE = """
import argparse, os, runpy, sys

parse = argparse.ArgumentParser.parse_args
argparse.ArgumentParser.parse_args = lambda parser: sys.exit(print("parsed", parse(parser)))
sys.argv, sys.path[0] = sys.argv[1:], os.path.dirname(sys.argv[1])
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def benchmark_commands():
    fenced = [line for page in PAGES for block in blocks_of(page) if block.is_benchmark for line in block.lines]
    quoted = [code for page in PAGES for code in quoted_in(page) if code.startswith("python benchmarks/")]
    return sorted({*fenced, *quoted})


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    links = links_of(page)

    assert [path for path, _ in links if not path.exists()] == []
    assert [anchor for path, anchor in links if anchor and anchor not in anchors_of(path)] == []


def test_every_page_is_linked_from_a_readme():
    """Without the site's menu, that is how a reader of the plain files finds it."""
    linked = {path for page in PAGES if "README" in page for path, _ in links_of(page)}

    assert [page for page in PAGES if ROOT / page not in linked] == []


def test_the_reference_of_the_job_file_and_the_commands_is_current():
    pages = runpy.run_path(str(ROOT / "docs/write_launcher_reference.py"))["pages"]()

    assert [path.name for path in pages] == ["job-file.md", "commands.md"]
    for path, text in pages.items():
        assert text == path.read_text("utf-8"), "Run `python docs/write_launcher_reference.py`."


def test_no_fence_is_left_open():
    assert [page for page in PAGES if re.search("```|~~~", prose_of(page))] == []


@pytest.mark.parametrize(("page", "start"), ELSEWHERE)
def test_a_block_that_is_left_to_another_test_has_one(page, start):
    file, _, name = ELSEWHERE[page, start].partition("::")

    assert sum(block.text.startswith(start) for block in blocks_of(page)) == 1
    assert (f"def {name}(" if file.endswith(".py") else name) in text_of(file)


def test_commands_named_in_sentences_have_their_options():
    quoted = [code for page in PAGES for code in quoted_in(page) if re.match("mslaunch [a-z]", code)]

    assert quoted
    for code in quoted:
        command = main.get_command(click.Context(main), code.split()[1])
        assert command, code
        options = {name for parameter in command.params for name in parameter.opts}
        for inner in getattr(command, "commands", {}).values():
            options |= {name for parameter in inner.params for name in parameter.opts}
        assert set(re.findall(r"(?<=[ \[])--?[a-z][a-z-]*", code.partition(" -- ")[0])) <= options | {"--help"}, code


@pytest.mark.parametrize("layer", ["storage", "pipeline", "launcher"])
def test_the_architecture_page_names_real_parts_and_every_folder(layer):
    section = text_of("docs/development/architecture.md").split(f"\n## {layer}:")[1].split("\n## ")[0]
    parts = set(re.findall(r"`(.*?)`", "".join(re.findall(r"^\|[^|]*", section, re.M))))
    folders = {f"{file.parent.name}/" for file in (ROOT / layer).glob("*/__init__.py")}

    assert parts - {file.stem for file in (ROOT / layer).glob("*.py")} == folders


@pytest.mark.slow
@pytest.mark.parametrize("command", benchmark_commands())
def test_a_benchmark_takes_the_arguments_that_the_manual_gives(command):
    _, script, *arguments = shlex.split(re.sub(r"\[.*?\]", "", command))
    assert Path(ROOT, script).is_file()
    if "parse_args()" in text_of(script):  # any other script would start measuring
        parsing = [sys.executable, "-c", ONLY_PARSE, script, *arguments]
        done = subprocess.run(parsing, cwd=ROOT, capture_output=True, text=True, timeout=60)
        assert done.stdout.startswith("parsed"), done.stderr
