"""A Chinese page has the commands, figures and links of its English one."""

import re

import pytest
from manual.pages import TRANSLATIONS, blocks_of, links_of, prose_of, quoted_in

from support import ROOT

every_pair = pytest.mark.parametrize("pair", TRANSLATIONS.items(), ids=list(TRANSLATIONS))


def figures_by_paragraph(page):
    """Each row of a table counts as a paragraph, so figures cannot change places between rows."""
    paragraphs = re.split(r"\n\n+|\n(?=\|)", prose_of(page))
    return [re.findall(r"[0-9]+(?:\.[0-9]+)*", paragraph) for paragraph in paragraphs]


@every_pair
def test_the_commands_are_the_same(pair):
    english, chinese = ([(block.language, block.lines) for block in blocks_of(page)] for page in pair)

    assert english
    assert chinese == english
    assert sorted(quoted_in(pair[1])) == sorted(quoted_in(pair[0]))


@every_pair
def test_the_figures_are_the_same(pair):
    english, chinese = ([figures for figures in figures_by_paragraph(page) if figures] for page in pair)

    assert english
    assert chinese == english


@every_pair
def test_the_links_are_the_same_but_for_their_language(pair):
    translated = {ROOT / english: ROOT / chinese for english, chinese in TRANSLATIONS.items()}
    english, chinese = ([(translated.get(path, path), anchor) for path, anchor in links_of(page)] for page in pair)

    assert chinese == english
