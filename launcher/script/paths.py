"""The paths that a script names, followed through its variables and functions to what it does with them."""

import ast
import posixpath
import re
from collections.abc import Iterator, Mapping
from itertools import islice, product
from typing import Any, Literal, NamedTuple

from mslaunch.launcher.script.command import UNKNOWN
from mslaunch.launcher.script.scopes import Scope, last_name, setting_name

# Stand-ins for c2net's folders, which hold each input under its name.
C2NET = {"datasets": "/c2net/datasets", "models": "/c2net/models"}
_C2NET_ATTRIBUTES = {"dataset_path": C2NET["datasets"], "pretrain_model_path": C2NET["models"]}
_MOST_VALUES, _MOST_VISITS = 8, 2000

# "fills" and "sends" are the two ends of a copy. "passes" hands the path to a function that we know nothing about.
Verb = Literal["reads", "saves", "makes", "fills", "sends", "passes"]
_COPIES = re.compile(r"copy(_parallel|tree|file|2)?|move|rename|symlink|unpack_archive")
_VERBS: dict[Verb, re.Pattern[str]] = {
    "makes": re.compile(r"makedirs|mkdir|make_dirs|mk_dir|mknod|touch"),
    "fills": re.compile(r"extract(all)?|FileWriter|.*download.*"),
    "sends": re.compile(r".*upload.*"),
    "saves": re.compile(r"save.*|.*_save|to_(json|csv)|write_(text|bytes)|imwrite|export|ModelCheckpoint|Summary\w+"),
    "reads": re.compile(r"\w+Dataset|ImageFolder|listdir|scandir|iterdir|walk|r?glob|load.*|(im)?read.*|ZipFile"),
}
_ON_A_PATH = re.compile(r"mkdir|touch|open|iterdir|r?glob|(read|write)_(text|bytes)")
_SAME_PATH = ("str", "fspath", "abspath", "realpath", "normpath", "expanduser")
_HARMLESS = re.compile(
    r"add_argument|print|format|join|Path|get|getenv|exists|is_?(dir|file)|(base|dir)name|split\w*|len|isinstance"
    r"|info|debug|warn(ing)?|error|log|remove|rmtree|replace|append|insert|(start|end)swith|set_context|\w*(Error|Exception)"
)
_SAVE_SETTING = re.compile(r"(\w+_)?(save|out|outputs?|results?)(_\w+)?_(dir|path|folder)|(ckpt|checkpoint|work)_dir")
Values = frozenset[str]
_ANYTHING = frozenset({UNKNOWN})


class Use(NamedTuple):
    path: str
    verb: Verb
    place: str
    other: Values = frozenset()  # the other end of a copy


class LocalFolder(NamedTuple):
    """One in or beside the working folder that the script makes or saves to."""

    path: str
    place: str
    must_be_new: bool = False  # It is made without `exist_ok`.


class _Frame(NamedTuple):
    scope: Scope
    known: dict[str, Values]  # the arguments of one call, then each name that has been worked out


def path_uses(
    scopes: list[Scope], settings: Mapping[str, Any], env: Mapping[str, str], c2net: bool
) -> tuple[list[Use], list[LocalFolder]]:
    tracer = _Tracer(scopes, settings, env, c2net)
    for scope in scopes:
        tracer.visit(tracer.frames[scope])
    for name, value in settings.items():
        if isinstance(value, str) and _SAVE_SETTING.fullmatch(name):
            tracer.note_local(frozenset({value}), f"The setting {name}", is_folder=not posixpath.splitext(value)[1])
    return list(dict.fromkeys(tracer.uses)), tracer.local_folders


def paths_in(text: str) -> list[str]:
    """Those in a shell line."""
    return [path for word in re.findall(r"(?<![\w./])/cache/[^\s\"';,]*", text) if (path := _known_part(word))]


def _known_part(value: str) -> str:
    """Of a path that is ours to judge: its whole components, up to the first unknown one or pattern."""
    known, *rest = re.split(f"[{UNKNOWN}*?%{{]", value, maxsplit=1)
    path = posixpath.normpath(known.rpartition("/")[0] if rest else known)
    return path if path.startswith(("/cache/", "/c2net/")) and not re.search(r"\s", path) else ""


class _Tracer:
    """Order is ignored: a name stands for everything that is ever assigned to it."""

    def __init__(self, scopes: list[Scope], settings: Mapping[str, Any], env: Mapping[str, str], c2net: bool) -> None:
        self.frames = {scope: _Frame(scope, {}) for scope in scopes}
        self.uses: list[Use] = []
        self.local_folders: list[LocalFolder] = []
        self._settings, self._env, self._c2net = settings, env, c2net
        self._attributes: dict[str, Values] = {}
        self._visited: set[Any] = set()
        self._functions: dict[str, list[Scope]] = {}
        self._modules = [scope for scope in scopes if not scope.parent]
        for scope in scopes:
            if scope.function:
                self._functions.setdefault(scope.function.name, []).append(scope)

    def visit(self, frame: _Frame) -> None:
        for call in frame.scope.calls:
            self._call(call, frame, f"{frame.scope.file}, line {call.lineno}")
        for node in (node for nodes in frame.scope.names.values() for node in nodes if self._c2net):
            named = (path for path in map(_known_part, self._values(node, frame)) if path.startswith("/c2net/"))
            self.uses += [Use(path, "passes", f"{frame.scope.file}, line {node.lineno}") for path in sorted(named)]

    def _call(self, call: ast.Call, frame: _Frame, place: str) -> None:
        name = last_name(call.func)
        if name in _SAME_PATH or _HARMLESS.fullmatch(name):
            return
        nodes = [*call.args, *(keyword.value for keyword in call.keywords)]
        if isinstance(call.func, ast.Attribute) and _ON_A_PATH.fullmatch(name):
            nodes = [call.func.value, *nodes] if self._values(call.func.value, frame) != _ANYTHING else nodes
        values = [self._values(node, frame) for node in nodes]
        self._note_local_call(call, name, values, place)
        if not any("/cache/" in text or "/c2net/" in text for texts in values for text in texts):
            return

        def note(texts: Values, verb: Verb, other: Values = frozenset()) -> None:
            self.uses += [Use(path, verb, place, other) for path in map(_known_part, sorted(texts)) if path]

        if _COPIES.fullmatch(name) and len(values) > 1:
            source, target = values[1::-1] if call.keywords and not call.args and _is_target(call) else values[:2]
            note(source, "sends", target)
            note(target, "fills", source)
        elif name in ("system", "run", "call", "check_call", "Popen", "popen", "getoutput"):
            named = frozenset(path for text in values[0] for path in paths_in(text))
            note(named, "fills")
            note(named, "sends")
        elif name in ("open", "File"):
            writes = any(re.fullmatch(r"[bt]?[wax][bt+]*", mode) for modes in values[1:] for mode in modes)
            note(values[0], "saves" if writes else "reads")
        elif not (name in self._functions and self._follow(call, values, self._functions[name])):
            fitting = [verb for verb, pattern in _VERBS.items() if pattern.fullmatch(name)]
            note(frozenset().union(*values), fitting[0] if fitting else "passes")

    def _note_local_call(self, call: ast.Call, name: str, values: list[Values], place: str) -> None:
        keywords = dict(zip(reversed([word.arg for word in call.keywords]), reversed(values), strict=False))
        if name in ("makedirs", "mkdir", "make_dirs") and values:
            self.note_local(values[0], place, is_folder=True, must_be_new="exist_ok" not in keywords)
        elif name == "ModelCheckpoint" and "directory" in keywords:
            self.note_local(keywords["directory"], place, is_folder=True)
        elif _VERBS["saves"].fullmatch(name):
            self.note_local(frozenset().union(*values), place, is_folder=False)

    def note_local(self, texts: Values, place: str, is_folder: bool, must_be_new: bool = False) -> None:
        for text in sorted(texts):
            known, *rest = re.split(f"[{UNKNOWN}*?%{{$]", text, maxsplit=1)
            folder = posixpath.normpath(known if is_folder and not rest else posixpath.dirname(known))
            top = re.match(r"(\.\./)?\w[^/:\s]*(?=/|$)", folder)
            if top:
                self.local_folders.append(LocalFolder(top[0], place, must_be_new and top[0] == folder and not rest))

    def _follow(self, call: ast.Call, values: list[Values], functions: list[Scope]) -> bool:
        """Look into the script's own function, with this call's arguments. Whether that showed a use."""
        before, seen = len(self.uses), False
        for scope in functions:
            assert scope.function
            names = [parameter.arg for parameter in scope.function.args.args if parameter.arg not in ("self", "cls")]
            named = [*names, *[""] * len(call.args)][: len(call.args)] + [word.arg or "" for word in call.keywords]
            bound = dict(zip(named, values, strict=False))
            key = (scope, frozenset(bound.items()))
            seen |= key in self._visited
            if key not in self._visited and len(self._visited) < _MOST_VISITS:
                self._visited.add(key)
                self.visit(_Frame(scope, bound))
        return seen or len(self.uses) > before

    def _values(self, node: ast.AST, frame: _Frame) -> Values:
        match node:
            case ast.Constant(str(text)):
                return frozenset({text[:500]})
            case ast.Name(name):
                return self._name(name, frame)
            case ast.Subscript(holder, ast.Constant(str(name))) if last_name(holder) == "environ":
                return frozenset({self._env.get(name, UNKNOWN)})
            case ast.Attribute() | ast.Subscript() if name := setting_name(node):
                return self._attribute(name, last_name(node.value))
            case ast.FormattedValue(inner):
                return self._values(inner, frame)
            case ast.JoinedStr(parts):
                return self._joined(parts, "", frame)
            case ast.BinOp(left, ast.Add() | ast.Div() as operator, right):
                return self._joined([left, right], "/" * isinstance(operator, ast.Div), frame)
            case ast.BinOp(left, ast.Mod(), _):
                return self._values(left, frame)
            case ast.IfExp(_, first, second) | ast.BoolOp(_, [first, second]):
                return self._values(first, frame) | self._values(second, frame)
            case ast.List(items) | ast.Tuple(items):
                return _some(text for item in items for text in self._values(item, frame))
            case ast.Call():
                return self._result(node, frame)
        return _ANYTHING

    def _result(self, call: ast.Call, frame: _Frame) -> Values:
        name, holder = last_name(call.func), getattr(call.func, "value", None)
        if not call.args:
            return _ANYTHING
        if name in _SAME_PATH or name == "Path" or (name == "join" and last_name(holder) in ("path", "osp", "")):
            return _ANYTHING if isinstance(holder, ast.Constant) else self._joined(call.args, "/", frame)
        if name == "getenv" or (name == "get" and last_name(holder) == "environ"):
            variable = min(self._values(call.args[0], frame))
            if variable in self._env:
                return frozenset({self._env[variable]})
            return self._values(call.args[1], frame) if call.args[1:] else _ANYTHING
        if name == "format" and isinstance(holder, ast.Constant) and isinstance(holder.value, str):
            first, *rest = map(ast.Constant, re.split(r"\{\d?\}", holder.value))
            parts = [part for pair in zip(call.args, rest, strict=False) for part in pair]
            return self._joined([first, *parts, *[ast.Constant(UNKNOWN)] * (len(rest) > len(call.args))], "", frame)
        return _ANYTHING

    def _joined(self, parts: list[Any], separator: str, frame: _Frame) -> Values:
        choices = islice(product(*(sorted(self._values(part, frame)) for part in parts)), 8 * _MOST_VALUES)
        return _some((posixpath.join(*texts) if separator else "".join(texts))[:500] for texts in choices)

    def _name(self, name: str, frame: _Frame) -> Values:
        if name not in frame.known:
            frame.known[name] = _ANYTHING  # for a name that is made from itself
            scope = frame.scope
            if name in scope.names:
                frame.known[name] = _some(text for node in scope.names[name] for text in self._values(node, frame))
            elif scope.function and any(parameter.arg == name for parameter in scope.function.args.args):
                pass
            elif home := scope.parent or next((module for module in self._modules if name in module.names), None):
                frame.known[name] = self._name(name, self.frames[home])
        return frame.known[name]

    def _attribute(self, name: str, holder: str) -> Values:
        if self._c2net and re.search("c2net|context|ctx", holder, re.IGNORECASE):
            folders = _C2NET_ATTRIBUTES | {"output_path": self._env.get("MSLAUNCH_OUTPUT", "/cache/output")}
            return frozenset({folders.get(name, UNKNOWN)})
        if name not in self._attributes:
            setting = self._settings.get(name)
            self._attributes[name] = given = frozenset({setting}) if isinstance(setting, str) else _ANYTHING
            assigned = [
                text
                for scope, frame in self.frames.items()
                for node in scope.attributes.get(name, ())
                for text in self._values(node, frame)
            ]
            self._attributes[name] = _some([*given, *assigned])
        return self._attributes[name]


def _is_target(call: ast.Call) -> bool:
    return (call.keywords[0].arg or "").startswith("dst")


def _some(texts: Iterator[str] | list[str]) -> Values:
    """A bounded choice that keeps the paths."""
    found = {re.sub(f"{UNKNOWN}+", UNKNOWN, text) for text in texts}
    return frozenset(sorted(found, key=lambda text: ("/cache" not in text, text))[:_MOST_VALUES]) or _ANYTHING
