"""All that is known of one script, started with one command line."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from mslaunch.launcher.script.config_files import Config, Setting, result_folders, training_data
from mslaunch.launcher.script.options import Parser, find_parser, try_words
from mslaunch.launcher.script.paths import LocalFolder, Use, path_uses, setting_uses
from mslaunch.launcher.script.scopes import Scope, live_scopes
from mslaunch.launcher.script.sources import Sources
from mslaunch.storage.base.urls import overlap, within

_PLATFORM = ("/cache/user-job-dir", "/cache/ascend", "/cache/ma-user")  # Every job has these folders.
_INPUT = re.compile(r"data|imagenet|cifar|coco|mnist|pretrain|/sfs/", re.IGNORECASE)
_RESULT = re.compile(r"/cache/(\w*out\w*|train|results?|save\w*)(/|$)", re.IGNORECASE)


class ScriptAnalysis(NamedTuple):
    parser: Parser
    rejections: list[str]  # What the script's parser would say against the command line.
    uses: list[Use]
    mentions: set[str]  # The names in the code that may run.
    local_folders: list[LocalFolder]
    settings: list[Setting]  # Those that the code may read, and never changes.
    scopes: list[Scope]

    @property
    def config(self) -> Config:
        return self.parser.config


def analyse_script(sources: Sources, words: list[str], env: Mapping[str, str]) -> ScriptAnalysis:
    """Work out what the script does when it is started with the arguments `words` and the variables `env`."""
    try:
        scopes = live_scopes(sources, {})
        parser = find_parser(sources, scopes)
        settings, rejections = try_words(parser, words)
        # Settings that the script never reassigns decide its `if`s, so a second pass can leave out dead branches.
        constant = _unchanged(settings, scopes)
        if constant:
            scopes = live_scopes(sources, constant)
        mentions = {name for scope in scopes for name in scope.mentions}
        in_use = [Setting(name, value) for name, value in settings.items() if name in mentions] + parser.config.nested
        uses, local_folders = path_uses(scopes, settings, in_use, env, c2net="c2net" in sources.packages)
    except RecursionError:  # An expression is hundreds of levels deep, and half an analysis would mislead.
        return ScriptAnalysis(Parser(), [], [], set(), [], [], [])
    unchanged = _unchanged(settings, scopes)
    as_given = [setting for setting in in_use if setting.is_nested or setting.key in unchanged]
    if parser.config.file:
        data = setting_uses(training_data(as_given), "reads")
        traced = [use.path for use in uses if _is_input(use)]
        untraced = [use for use in data if not any(within(path, use.path) for path in traced)]
        uses += untraced + setting_uses(result_folders(in_use), "saves")
    return ScriptAnalysis(parser, rejections, uses, mentions, local_folders, as_given, scopes)


def _unchanged(settings: Mapping[str, Any], scopes: list[Scope]) -> dict[str, Any]:
    changed = {name for scope in scopes for name in scope.changed_settings}
    return {name: value for name, value in settings.items() if name not in changed}


def needed(uses: list[Use]) -> list[Use]:
    """Select the paths under /cache that the script reads and does not create itself."""
    own = {use.path for use in uses if use.verb in ("fills", "saves", "makes")}.union(_PLATFORM)
    return [use for use in uses if _is_input(use) and not any(overlap(use.path, path) for path in own)]


def results(uses: list[Use]) -> list[Use]:
    """Select the paths under /cache that look worth keeping, those with a saved file first. Fetched data is not."""
    fetched = {use.path for use in uses if use.verb == "fills" and not _RESULT.match(use.path)}.union(_PLATFORM)
    written = [use for use in uses if _is_result(use) and not any(within(use.path, path) for path in fetched)]
    return sorted(written, key=lambda use: use.verb != "saves")


def _is_input(use: Use) -> bool:
    if not use.path.startswith("/cache/") or _is_result(use):
        return False
    return use.verb == "reads" or (use.verb == "passes" and bool(_INPUT.search(use.path)))


def _is_result(use: Use) -> bool:
    if use.verb == "saves":  # A file such as /cache/done.txt only tells the other ranks to go on.
        return use.path.startswith("/cache/") and not re.fullmatch(r"/cache/[^/]*\.(txt|lock)", use.path)
    if use.verb == "reads":  # A script that reads in an output folder is resuming from what it wrote there.
        return use.path.startswith("/cache/output")
    return use.verb in ("makes", "passes") and use.path.startswith("/cache/") and bool(_RESULT.match(use.path))
