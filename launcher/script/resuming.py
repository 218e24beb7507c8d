"""How a script can go on from a checkpoint: by itself, or through arguments."""

from __future__ import annotations

import ast
import re
import shlex
from collections.abc import Mapping

from mslaunch.launcher.script.analysis import ScriptAnalysis, analyse_script
from mslaunch.launcher.script.options import Option
from mslaunch.launcher.script.scopes import last_name, literal
from mslaunch.launcher.script.sources import Sources
from mslaunch.storage.base.urls import within

CHECKPOINT = "{checkpoint}"
# Options with these names resume. Those with the other names may just as well say where checkpoints are saved.
_RESUMES = re.compile(r"resume(_from)?(_(ckpt|checkpoint|model))?(_(path|file))?|load_(checkpoint|ckpt)")
_MAY_LOAD = re.compile(r"(ckpt|checkpoint|weights?|pre_?trained(_ckpt|_model)?)(_(path|file))?")
_SWITCHES = ("resume", "resume_opt", "resume_training", "auto_resume")
_OVERRIDES = ("--opt", "--opts", "--options")
_TRIAL = "/cache/given"  # Each option is tried with a file in this folder, to see whether the script loads it.
_LOADERS = {"load_checkpoint", "load_state_dict", "load_param_into_net"}
_SEARCHES = {"exists", "isfile", "is_file", "glob", "rglob", "listdir", "iterdir", "walk", "scandir"}


def resume_words(sources: Sources, analysis: ScriptAnalysis, words: list[str], env: Mapping[str, str]) -> list[str]:
    """Guess the `resume_args` of a script that is started with `words`. Empty if it seems to take none."""
    options = [option for option in analysis.parser.options.values() if option.flags[-1].startswith("--")]
    switches = [option for option in options if option.name in _SWITCHES and _is_boolean(option)]
    turned_on = [word for option in switches for word in _turned_on(option)]
    takers = [option for option in options if not _is_boolean(option) and option.type in ("", "str", "Path", "?")]
    found = [option for option in takers if _RESUMES.fullmatch(option.name)]
    doubtful = [option for option in takers if _MAY_LOAD.fullmatch(option.name)]
    if doubtful and not found:
        given = [f"{option.flags[-1]}={_TRIAL}/{option.name}.ckpt" for option in doubtful]
        trial = analyse_script(sources, [*words, *turned_on, *given], env)
        loaded = {use.path for use in trial.uses if use.verb == "reads"}
        found = [option for option in doubtful if f"{_TRIAL}/{option.name}.ckpt" in loaded]
    if found:
        return [found[0].flags[-1], CHECKPOINT, *turned_on]
    return turned_on or _through_config(analysis, words)


def as_line(words: list[str]) -> str:
    """Join words as a shell would split them. The placeholder's braces need no quotes."""
    return " ".join(word if CHECKPOINT in word else shlex.quote(word) for word in words)


def resumes_by_itself(analysis: ScriptAnalysis, outputs: list[str]) -> bool:
    """Whether the script looks for what an earlier attempt left in the folders `outputs`, or is told to."""
    if any(use.verb == "reads" and within(use.path, path) for use in analysis.uses for path in outputs):
        return True
    if any(setting.name in _SWITCHES and setting.value in (True, "True") for setting in analysis.settings):
        return True
    asked = {literal(call.args[0]) for scope in analysis.scopes for call in scope.calls if _reads_variable(call)}
    # The attempt's number may only be printed, or name a file, so it counts only in a script that loads something.
    if "MSLAUNCH_ATTEMPT" in asked | analysis.mentions and analysis.mentions & {*_LOADERS, "load"}:
        return True
    # The paths that it searches are not always known, so a function that both searches and loads counts too.
    names = [option.name for option in analysis.parser.options.values()]
    takes_a_file = any(_RESUMES.fullmatch(name) or _MAY_LOAD.fullmatch(name) for name in names)
    finds_one = any(scope.mentions & _LOADERS and scope.mentions & _SEARCHES for scope in analysis.scopes)
    return finds_one and not takes_a_file and not analysis.config.file


def _reads_variable(call: ast.Call) -> bool:
    return last_name(call.func) in ("get", "getenv") and bool(call.args) and isinstance(call.args[0], ast.Constant)


def _is_boolean(option: Option) -> bool:
    return option.is_switch or "bool" in option.type or isinstance(option.default, bool)


def _turned_on(option: Option) -> list[str]:
    return [option.flags[-1]] if option.is_switch else [option.flags[-1], "True"]


def _through_config(analysis: ScriptAnalysis, words: list[str]) -> list[str]:
    """Set a key in a section of the config, as in MindOCR's `--opt model.resume=FILE`."""
    keys = [setting.key for setting in analysis.config.nested if _RESUMES.fullmatch(setting.name)]
    option = next(filter(None, map(analysis.parser.option, _OVERRIDES)), None)
    if not keys or not option:
        return []
    # The option's last use replaces its earlier ones, so the command's own overrides are repeated.
    earlier = [word for word in words if re.match(r"\w+\.[\w.]+=", word)]
    return [option.flags[-1], *earlier, f"{keys[0]}={CHECKPOINT}"]
