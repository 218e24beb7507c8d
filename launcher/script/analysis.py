"""All that is known of one script, started with one command line."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mslaunch.launcher.base.paths import overlap, within
from mslaunch.launcher.script.options import Parser, find_parser, try_words
from mslaunch.launcher.script.paths import LocalFolder, Use, path_uses
from mslaunch.launcher.script.scopes import live_scopes
from mslaunch.launcher.script.sources import Sources

_PLATFORM = ("/cache/user-job-dir", "/cache/ascend", "/cache/ma-user")  # every job has these
_INPUT = re.compile(r"data|imagenet|cifar|coco|mnist|pretrain|/sfs/", re.IGNORECASE)
_RESULT = re.compile(r"/cache/(\w*out\w*|train|results?|save\w*)(/|$)", re.IGNORECASE)


class Reading(NamedTuple):
    parser: Parser
    rejections: list[str]
    uses: list[Use]
    mentions: set[str]  # the names in the code that may run
    local_folders: list[LocalFolder]


def read_script(sources: Sources, words: list[str], env: Mapping[str, str]) -> Reading:
    try:
        return _read(sources, words, env)
    except RecursionError:  # an expression hundreds of levels deep; half a reading would mislead
        return Reading(Parser(), [], [], set(), [])


def _read(sources: Sources, words: list[str], env: Mapping[str, str]) -> Reading:
    scopes = live_scopes(sources, {})
    parser = find_parser(sources, scopes)
    settings, rejections = try_words(parser, words)
    changed = {name for scope in scopes for name in scope.attributes}
    if steady := {name: value for name, value in settings.items() if name not in changed}:
        scopes = live_scopes(sources, steady)
    uses, local_folders = path_uses(scopes, settings, env, c2net="c2net" in sources.packages)
    return Reading(parser, rejections, uses, set().union(*(scope.mentions for scope in scopes)), local_folders)


def _resumes(use: Use) -> bool:
    """A script that reads in an output folder has written there."""
    return use.verb == "reads" and use.path.startswith("/cache/output")


def needed(uses: list[Use]) -> list[Use]:
    """What the script reads and does not put there itself."""
    own = {use.path for use in uses if use.verb in ("fills", "saves", "makes")}.union(_PLATFORM)
    reads = [
        use
        for use in uses
        if (use.verb == "reads" and not _resumes(use))
        or (use.verb == "passes" and _INPUT.search(use.path) and not _RESULT.match(use.path))
    ]
    return [use for use in reads if use.path.startswith("/cache/") and not any(overlap(use.path, path) for path in own)]


def results(uses: list[Use]) -> list[Use]:
    """What the script writes that looks worth keeping: not its lock files, nor the data that it fetches."""
    other = {use.path for use in uses if use.verb == "fills" and not _RESULT.match(use.path)}.union(_PLATFORM)
    written = [
        use
        for use in uses
        if (use.verb == "saves" and (use.path.count("/") > 2 or not re.search(r"\.(txt|lock)$", use.path)))
        or (use.verb in ("makes", "passes") and _RESULT.match(use.path))
        or _resumes(use)
    ]
    written.sort(key=lambda use: use.verb != "saves")
    return [use for use in written if use.path.startswith("/cache/") and not any(within(use.path, p) for p in other)]
