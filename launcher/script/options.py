"""A script's argparse parser, rebuilt from its `add_argument` calls, and what it would make of a command line."""

from __future__ import annotations

import argparse
import ast
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, NoReturn

from mslaunch.launcher.script.command import UNKNOWN
from mslaunch.launcher.script.config_files import Config, load_config
from mslaunch.launcher.script.scopes import NOT_KNOWN, Scope, last_name, literal
from mslaunch.launcher.script.sources import Sources

_SWITCHES = ("store_true", "store_false", "store_const", "append_const", "count", "version", "help")
_TYPES: dict[str, Any] = {
    "": str,
    "str": str,
    "int": int,
    "float": float,
    "bool": bool,
    "literal_eval": ast.literal_eval,
}
_UNSUPPORTED = {"add_subparsers", "fromfile_prefix_chars", "prefix_chars", "REMAINDER"}


@dataclass(frozen=True)
class Option:
    flags: tuple[str, ...]
    name: str
    type: str = ""
    action: str = "store"
    nargs: Any = None
    default: Any = None
    choices: Any = None
    required: bool = False

    @property
    def is_switch(self) -> bool:
        return self.action in _SWITCHES


@dataclass
class Parser:
    """The options of all of a script's parsers, and how far they can be trusted."""

    options: dict[str, Option] = field(default_factory=dict)  # By first flag.
    config: Config = field(default_factory=Config)
    presets: dict[str, Any] = field(default_factory=dict)  # Defaults from the script's YAML file.
    complete: bool = True  # Every option was found, so any other flag is unknown to the script too.
    strict: bool = False  # The script calls `parse_args`, which refuses unknown flags.
    alone: bool = True  # There is one parser. With several, an option's type or `required` may not apply.

    def option(self, flag: str) -> Option | None:
        return next((option for option in self.options.values() if flag in option.flags), None)


class _Rejected(Exception):
    pass


class _RaisingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _Rejected(message)


def find_parser(sources: Sources, scopes: list[Scope]) -> Parser:
    """Rebuild the script's parser from the calls in `scopes`."""
    constructors = _calls_to("ArgumentParser", scopes)
    own_functions = {scope.function.name for scope in scopes if scope.function}
    parser = Parser(complete=sources.whole and bool(constructors), alone=len(constructors) == 1)
    parser.config = load_config(sources, _default_texts(scopes))
    parser.presets = dict(parser.config.top)
    for scope in scopes:
        for call in _calls_to("add_argument", [scope]):
            _add_option(parser, call, is_conditional=any(call.lineno in lines for lines in scope.conditional))
    for call in _calls_to("set_defaults", scopes):
        parser.presets |= {keyword.arg: NOT_KNOWN for keyword in call.keywords if keyword.arg}
    if any(_may_add_options(call, own_functions, scopes) for scope in scopes for call in scope.calls):
        parser.complete = False
    parses = [call for call in _calls_to("parse_args", scopes) if isinstance(call.func, ast.Attribute)]
    if "parse_args" in own_functions:  # Calls of the script's own function of that name do not count.
        parses = [call for call in parses if _is_parser(getattr(call.func, "value", None), scopes)]
    parser.strict = bool(parses)
    features = {keyword.arg for call in constructors for keyword in call.keywords}
    features.update(*(scope.mentions for scope in scopes))
    parses_other_words = "argv" in features or any(call.args or call.keywords for call in parses)
    if parses_other_words or features & _UNSUPPORTED:
        parser.complete = parser.alone = False
    return parser


def _calls_to(name: str, scopes: list[Scope]) -> list[ast.Call]:
    return [call for scope in scopes for call in scope.calls if last_name(call.func) == name]


def _default_texts(scopes: list[Scope]) -> list[tuple[str, str]]:
    """Each string in an `add_argument` call, with its module. One of them may be the default config file."""
    calls = [(scope.file, call) for scope in scopes for call in _calls_to("add_argument", [scope])]
    nodes: list[tuple[str, Any]] = [(file, node) for file, call in calls for node in ast.walk(call)]
    return [(file, node.value) for file, node in nodes if _is_text(node)]


def _add_option(parser: Parser, call: ast.Call, is_conditional: bool) -> None:
    option = _option(call)
    if option:
        if is_conditional:
            option = replace(option, required=False)
        if parser.options.get(option.flags[0], option) != option:
            # Two parsers mean different things by this flag, so it accepts anything.
            option = Option(option.flags, option.name, "?", nargs="*", default=NOT_KNOWN)
        parser.options[option.flags[0]] = option
    elif parser.presets and call.args and isinstance(call.args[0], ast.BinOp) and literal(call.args[0].left) == "--":
        # Model zoo scripts call `add_argument("--" + key)` for each plain value of their YAML file.
        for key, value in parser.presets.items():
            if not isinstance(value, (list, dict)):
                kind = {bool: "literal_eval", int: "int", float: "float", str: "str"}.get(type(value), "?")
                parser.options.setdefault(f"--{key}", Option((f"--{key}",), key, kind, default=value))
    else:
        parser.complete = False


def _may_add_options(call: ast.Call, own_functions: set[str], scopes: list[Scope]) -> bool:
    """Whether the call passes a parser to code that we have not read, or inherits from a parser made there."""
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    is_known = last_name(call.func) in own_functions or last_name(call.func) == "print"
    if not is_known and any(last_name(argument).endswith("parser") for argument in arguments):
        return True
    parent_lists = [getattr(keyword.value, "elts", [None]) for keyword in call.keywords if keyword.arg == "parents"]
    return not all(_is_parser(parent, scopes) for parents in parent_lists for parent in parents)


def _is_text(node: Any) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _is_parser(node: Any, scopes: list[Scope]) -> bool:
    """Whether something of this name gets options in the code that we read."""
    owners = {last_name(getattr(call.func, "value", None)) for call in _calls_to("add_argument", scopes)}
    return last_name(node) in owners - {""}


def _option(call: ast.Call) -> Option | None:
    """Read an `add_argument` call. Returns None if only the running script knows the option's flags or form."""
    given = {keyword.arg: keyword.value for keyword in call.keywords}
    values = {key: literal(node) for key, node in given.items()}
    action, nargs = values.get("action", "store"), values.get("nargs")
    flags = tuple(map(literal, call.args))
    if not flags or not all(map(_is_text, call.args)) or None in given or NOT_KNOWN in (action, nargs):
        return None
    name = values.get("dest") or max(flags, key=lambda flag: flag.startswith("--")).lstrip("-").replace("-", "_")
    kind = (last_name(given["type"]) or "?") if "type" in given else ""
    default = values.get("default", {"store_true": False, "store_false": True}.get(str(action)))
    choices = values.get("choices") if isinstance(values.get("choices"), (list, tuple, set)) else None
    return Option(flags, str(name), kind, str(action), nargs, default, choices, values.get("required") is True)


def try_words(parser: Parser, words: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Parse a command line. Returns the settings whose values are known, and what the script would reject."""
    for previous, word in zip(["", *words], words):
        is_value = previous.startswith("-") and "=" not in previous
        if word.startswith(UNKNOWN) and not is_value:  # It could expand to any flags.
            return {}, []
    # argparse only assigns words to options here. Values are checked below, so that one mistake hides no other.
    trial = _RaisingParser(add_help=False, conflict_handler="resolve", argument_default=argparse.SUPPRESS)
    trial.add_argument("-h", "--help", action="store_true")
    options = [option for option in parser.options.values() if parser.alone or option.flags[0].startswith("-")]
    try:
        for option in options:
            form: dict[str, Any] = {"action": "store_true"} if option.is_switch else {"nargs": option.nargs}
            if option.flags[0].startswith("-"):
                form["dest"] = option.flags[0]
            trial.add_argument(*option.flags, **form)
        parsed, left = trial.parse_known_args(words)
    except _Rejected as error:
        return {}, [f"{error}."] if parser.complete and parser.alone else []
    except (ValueError, TypeError, IndexError):  # No parser could be built from these calls.
        return {}, []
    settings = {option.name: _default(option) for option in options} | parser.presets
    problems = []
    for option in options:
        if option.flags[0] in parsed:
            settings[option.name], problem = _converted(option, getattr(parsed, option.flags[0]))
            if problem and (parser.alone or option.name in parser.presets):
                problems.append(problem)
        elif option.required and parser.alone and "help" not in parsed:
            problems.append(f"{option.flags[-1]} is required.")
    if parser.complete and parser.strict:
        unknown = [word.partition("=")[0] for word in left if word.startswith("-")]
        if not unknown and parser.alone:
            unknown = left
        problems += [_unknown(word, parser) for word in unknown if UNKNOWN not in word]
    return {name: value for name, value in settings.items() if value is not NOT_KNOWN}, problems


def _default(option: Option) -> Any:
    """argparse converts a default that is text, too."""
    return _converted(option, option.default)[0] if isinstance(option.default, str) else option.default


def _converted(option: Option, given: Any) -> tuple[Any, str]:
    """Return the option's value, or NOT_KNOWN, and the reason why the script would refuse it, if any."""
    if option.is_switch:
        return {"store_true": True, "store_false": False}.get(option.action, NOT_KNOWN), ""
    if "bool" in option.type and option.type != "bool" and given in ("True", "False"):  # as with `str2bool`
        return given == "True", ""
    if option.type not in _TYPES:
        return (given if str(given).startswith("/") else NOT_KNOWN), ""
    value = NOT_KNOWN
    for text in given if isinstance(given, list) else [given]:
        if UNKNOWN in text:
            return NOT_KNOWN, ""
        try:
            value = _TYPES[option.type](text)
        except (ValueError, SyntaxError, TypeError):
            wanted = {"int": "a whole number", "float": "a number"}.get(option.type, "a Python value such as True")
            return NOT_KNOWN, f"{option.flags[-1]} takes {wanted}, not {text!r}."
        if option.choices and value not in list(option.choices):
            return NOT_KNOWN, f"{option.flags[-1]} takes one of {', '.join(map(str, option.choices))}, not {text!r}."
    return (value if option.action == "store" and not isinstance(given, list) else NOT_KNOWN), ""


def _unknown(word: str, parser: Parser) -> str:
    flags = [flag for option in parser.options.values() for flag in option.flags]
    nearest = get_close_matches(word, flags, n=1, cutoff=0.8)
    return f"it has no {word}." + (f" Did you mean {nearest[0]}?" if nearest else "")
