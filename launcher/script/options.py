"""A script's argparse parser, rebuilt from its `add_argument` calls, and what it would make of a command line."""

import argparse
import ast
import re
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, NoReturn, TypeGuard

from mslaunch.launcher.script.command import UNKNOWN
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
_UNREAD_FEATURES = {"add_subparsers", "fromfile_prefix_chars", "prefix_chars", "REMAINDER"}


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
    """All of a script's parsers as one."""

    options: dict[str, Option] = field(default_factory=dict)  # by first flag
    presets: dict[str, Any] = field(default_factory=dict)  # from the YAML file
    complete: bool = True  # no option can have escaped us
    strict: bool = False  # it refuses what it does not know
    alone: bool = True  # with several, an option's demands may not apply

    def option(self, flag: str) -> Option | None:
        return next((option for option in self.options.values() if flag in option.flags), None)


class _Rejected(Exception):
    pass


class _Trial(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _Rejected(message)


def find_parser(sources: Sources, scopes: list[Scope]) -> Parser:
    calls = [(scope, call, last_name(call.func)) for scope in scopes for call in scope.calls]
    made = [call for _, call, name in calls if name == "ArgumentParser"]
    added = [(scope, call) for scope, call, name in calls if name == "add_argument"]
    parser = Parser(complete=sources.whole and bool(made), alone=len(made) == 1)
    texts = [(scope.file, node.value) for scope, call in added for node in ast.walk(call) if _is_text(node)]
    given = [("", word.rpartition("=")[2]) for word in sources.step.words if word.endswith((".yaml", ".yml"))]
    is_elsewhere = re.search(rf"-(config|cfg|yaml)\w*[= ]\S*{UNKNOWN}", " ".join(sources.step.words))
    presets = None if is_elsewhere else sources.settings_file(given or texts)
    parser.presets = presets or {}
    for scope, call in added:
        if option := _option(call):
            if any(call.lineno in lines for lines in scope.doubtful):
                option = replace(option, required=False)
            # Two parsers may mean different things by one flag.
            loose = Option(option.flags, option.name, "?", nargs="*", default=NOT_KNOWN)
            parser.options[option.flags[0]] = option if parser.options.get(option.flags[0], option) == option else loose
        elif presets and call.args and isinstance(first := call.args[0], ast.BinOp) and literal(first.left) == "--":
            # The model zoo's habit: an option for each plain value of the YAML file.
            for key, value in presets.items():
                if not isinstance(value, list | dict):
                    kind = {bool: "literal_eval", int: "int", float: "float", str: "str"}.get(type(value), "?")
                    parser.options.setdefault(f"--{key}", Option((f"--{key}",), key, kind, default=value))
        else:
            parser.complete = False
    parses = [call for _, call, name in calls if name == "parse_args" and isinstance(call.func, ast.Attribute)]
    own = {scope.function.name for scope in scopes if scope.function}
    parses = [call for call in parses if "parse_args" not in own or _is_parser(call.func.value, scopes)]  # type: ignore[attr-defined]
    parser.strict = bool(parses)
    for _, call, name in calls:
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        if name == "set_defaults":
            parser.presets |= {keyword.arg or "": NOT_KNOWN for keyword in call.keywords}
        lent = name not in own and name != "print" and any(last_name(node).endswith("parser") for node in arguments)
        parents = [item for word in call.keywords if word.arg == "parents" for item in getattr(word.value, "elts", [0])]
        if lent or not all(_is_parser(parent, scopes) for parent in parents):
            parser.complete = False
    features = {keyword.arg for call in made for keyword in call.keywords}.union(*(scope.mentions for scope in scopes))
    other_words = any(call.args or call.keywords for call in parses) or "argv" in features
    if other_words or features & _UNREAD_FEATURES:
        parser.complete = parser.alone = False
    return parser


def _is_text(node: Any) -> TypeGuard[Any]:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _is_parser(node: Any, scopes: list[Scope]) -> bool:
    """Whether something of this name gets options in the code that we read."""
    adding = (call.func for scope in scopes for call in scope.calls if last_name(call.func) == "add_argument")
    return bool(last_name(node)) and any(last_name(getattr(add, "value", None)) == last_name(node) for add in adding)


def _option(call: ast.Call) -> Option | None:
    """None for one whose flags or form only the running script knows."""
    given = {keyword.arg: keyword.value for keyword in call.keywords}
    values = {key: literal(node) for key, node in given.items()}
    action, nargs = values.get("action", "store"), values.get("nargs")
    flags = tuple(map(literal, call.args))
    if not flags or not all(map(_is_text, call.args)) or None in given or NOT_KNOWN in (action, nargs):
        return None
    name = values.get("dest") or max(flags, key=lambda flag: flag.startswith("--")).lstrip("-").replace("-", "_")
    kind = (last_name(given["type"]) or "?") if "type" in given else ""
    default = values.get("default", {"store_true": False, "store_false": True}.get(str(action)))
    choices = values.get("choices") if isinstance(values.get("choices"), list | tuple | set) else None
    return Option(flags, str(name), kind, str(action), nargs, default, choices, values.get("required") is True)


def try_words(parser: Parser, words: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The settings that the script would end up with, as far as they are known, and what it would reject."""
    after_flag = [False, *(word.startswith("-") and "=" not in word for word in words)]
    if any(word.startswith(UNKNOWN) and not is_value for word, is_value in zip(words, after_flag, strict=False)):
        return {}, []
    trial = _Trial(add_help=False, conflict_handler="resolve", argument_default=argparse.SUPPRESS)
    trial.add_argument("-h", "--help", action="store_true")
    options = [option for option in parser.options.values() if parser.alone or option.flags[0].startswith("-")]
    try:
        for option in options:
            form: dict[str, Any] = {"action": "store_true"} if option.is_switch else {"nargs": option.nargs}
            form |= {"dest": option.flags[0]} if option.flags[0].startswith("-") else {}
            trial.add_argument(*option.flags, **form)
        parsed, left = trial.parse_known_args(words)
    except _Rejected as error:
        return {}, [f"{error}."] if parser.complete and parser.alone else []
    except (ValueError, TypeError, IndexError):  # no parser could be built from these calls
        return {}, []
    settings = {option.name: _default(option) for option in options} | parser.presets
    problems = []
    for option in options:
        if option.flags[0] in parsed:
            settings[option.name], problem = _converted(option, getattr(parsed, option.flags[0]))
            problems += [problem] if problem and (parser.alone or option.name in parser.presets) else []
        elif option.required and parser.alone and "help" not in parsed:
            problems.append(f"{option.flags[-1]} is required.")
    if parser.complete and parser.strict:
        unknown = [word.partition("=")[0] for word in left if word.startswith("-")] or left * parser.alone
        problems += [_unknown(word, parser) for word in unknown if UNKNOWN not in word]
    return {name: value for name, value in settings.items() if value is not NOT_KNOWN}, problems


def _default(option: Option) -> Any:
    """argparse converts a default that is text, too."""
    return _converted(option, option.default)[0] if isinstance(option.default, str) else option.default


def _converted(option: Option, given: Any) -> tuple[Any, str]:
    if option.is_switch:
        return {"store_true": True, "store_false": False}.get(option.action, NOT_KNOWN), ""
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
