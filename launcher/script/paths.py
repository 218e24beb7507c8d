"""Follows the paths that a script names through its variables and functions, to find what it does with them.

An expression evaluates to a small set of possible strings, with UNKNOWN in place of each part that cannot be told.
The order of statements is ignored, so a variable has every value that is ever assigned to it.
"""

import ast
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, product
from typing import Any, Literal, NamedTuple

from mslaunch.launcher.script.command import UNKNOWN
from mslaunch.launcher.script.config_files import Setting
from mslaunch.launcher.script.scopes import Scope, last_name, setting_name

# Placeholders for c2net's folders, which hold each input under its name.
C2NET = {"datasets": "/c2net/datasets", "models": "/c2net/models"}
_C2NET_ATTRIBUTES = {"dataset_path": C2NET["datasets"], "pretrain_model_path": C2NET["models"]}
_MOST_VALUES, _MOST_VISITS, _MOST_CHARACTERS = 8, 2000, 500

# A copy "fills" its target and "sends" its source. "passes" gives the path to a function that we know nothing about.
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
    place: str  # Such as "train.py, line 7".
    other: Values = frozenset()  # The other end of a copy.
    only_printed: bool = False  # as in `print(os.listdir(path))`


class LocalFolder(NamedTuple):
    """A folder in or beside the working folder that the script makes or saves to."""

    path: str
    place: str
    must_be_new: bool = False  # It is made without `exist_ok`.


class _Frame(NamedTuple):
    scope: Scope
    known: dict[str, Values]  # The arguments of one call, and each variable that has been evaluated since.


def path_uses(
    scopes: list[Scope], settings: Mapping[str, Any], in_use: list[Setting], env: Mapping[str, str], c2net: bool
) -> tuple[list[Use], list[LocalFolder]]:
    """Find what the code does with paths under /cache or from c2net, and which relative folders it saves to."""
    tracer = _Tracer(scopes, settings, env, c2net)
    for scope in scopes:
        tracer.visit(tracer.frames[scope])
    for setting in in_use:
        if isinstance(setting.value, str) and _SAVE_SETTING.fullmatch(setting.name):
            is_folder = not posixpath.splitext(setting.value)[1]
            tracer.note_local(frozenset({setting.value}), f"The setting {setting.key}", is_folder)
    return list(dict.fromkeys(tracer.uses)), tracer.local_folders


def uses_by_child(uses: list[Use], folder: str) -> dict[str, Use]:
    """Map each name directly inside `folder` to the first use of a path at or below it."""
    inside = [use for use in reversed(uses) if use.path.startswith(f"{folder}/")]
    return {use.path.removeprefix(f"{folder}/").partition("/")[0]: use for use in inside}


def setting_uses(settings: list[Setting], verb: Verb) -> list[Use]:
    """Take settings at their word, for toolkits that hand whole sections of a config to code that is chosen by name."""
    paths = {setting.key: _known_part(setting.value) for setting in settings}
    return [Use(path, verb, f"The setting {key}") for key, path in paths.items() if path]


def paths_in(text: str) -> list[str]:
    """Find the paths under /cache in a shell line."""
    return list(filter(None, map(_known_part, re.findall(r"(?<![\w./])/cache/[^\s\"';,]*", text))))


def _known_part(value: str) -> str:
    """Cut a path before its first component with an unknown part or a pattern. Empty outside /cache and /c2net."""
    known, *rest = re.split(f"[{UNKNOWN}*?%{{]", value, maxsplit=1)
    path = posixpath.normpath(known.rpartition("/")[0] if rest else known)
    return path if path.startswith(("/cache/", "/c2net/")) and not re.search(r"\s", path) else ""


class _Tracer:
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
        printed = {value for call in frame.scope.calls if last_name(call.func) == "print" for value in call.args}
        for call in frame.scope.calls:
            self._call(call, frame, f"{frame.scope.file}, line {call.lineno}", call in printed)
        # Building a path below one of c2net's folders already shows which input the script expects.
        assigned = [node for nodes in frame.scope.names.values() for node in nodes] if self._c2net else []
        for node in assigned:
            named = (path for path in map(_known_part, self._values(node, frame)) if path.startswith("/c2net/"))
            self.uses += [Use(path, "passes", f"{frame.scope.file}, line {node.lineno}") for path in sorted(named)]

    def _call(self, call: ast.Call, frame: _Frame, place: str, is_printed: bool) -> None:
        name = last_name(call.func)
        if name in _SAME_PATH or _HARMLESS.fullmatch(name):
            return
        nodes = [*call.args, *(keyword.value for keyword in call.keywords)]
        owner = getattr(call.func, "value", None)
        if owner and _ON_A_PATH.fullmatch(name) and self._values(owner, frame) != _ANYTHING:
            nodes.insert(0, owner)  # Treat `path.mkdir()` as `mkdir(path)`.
        values = [self._values(node, frame) for node in nodes]
        self._note_local_call(call, name, values, place)
        if not any("/cache/" in text or "/c2net/" in text for texts in values for text in texts):
            return

        def note(texts: Values, verb: Verb, other: Values = frozenset()) -> None:
            paths = filter(None, map(_known_part, sorted(texts)))
            self.uses += [Use(path, verb, place, other, is_printed) for path in paths]

        if _COPIES.fullmatch(name) and len(values) > 1:
            source, target = values[:2]
            if not call.args and call.keywords and (call.keywords[0].arg or "").startswith("dst"):
                source, target = target, source
            note(source, "sends", target)
            note(target, "fills", source)
        elif name in ("system", "run", "call", "check_call", "Popen", "popen", "getoutput"):
            # A shell command could do anything, so assume what gives the fewest warnings.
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
        keywords = dict(zip((word.arg for word in call.keywords), values[-len(call.keywords) :]))
        if name in ("makedirs", "mkdir", "make_dirs") and values:
            self.note_local(values[0], place, is_folder=True, must_be_new="exist_ok" not in keywords)
        elif name == "ModelCheckpoint" and "directory" in keywords:
            self.note_local(keywords["directory"], place, is_folder=True)
        elif _VERBS["saves"].fullmatch(name):
            self.note_local(frozenset().union(*values), place, is_folder=False)

    def note_local(self, texts: Values, place: str, is_folder: bool, must_be_new: bool = False) -> None:
        """Note the top folder of each relative path, such as `runs` for "./runs/a.ckpt"."""
        for text in sorted(texts):
            known, *rest = re.split(f"[{UNKNOWN}*?%{{$]", text, maxsplit=1)
            folder = posixpath.normpath(known if is_folder and not rest else posixpath.dirname(known))
            top = re.match(r"(\.\./)?\w[^/:\s]*(?=/|$)", folder)
            if top:
                self.local_folders.append(LocalFolder(top[0], place, must_be_new and top[0] == folder and not rest))

    def _follow(self, call: ast.Call, values: list[Values], functions: list[Scope]) -> bool:
        """Visit the script's own functions of this name with the call's arguments. Returns whether that found a use."""
        before, seen = len(self.uses), False
        for scope in functions:
            assert scope.function
            names = [parameter.arg for parameter in scope.function.args.args if parameter.arg not in ("self", "cls")]
            positional = [names[index] if index < len(names) else "" for index in range(len(call.args))]
            bound = dict(zip(positional + [word.arg or "" for word in call.keywords], values))
            key = (scope, frozenset(bound.items()))
            seen |= key in self._visited
            if key not in self._visited and len(self._visited) < _MOST_VISITS:
                self._visited.add(key)
                self.visit(_Frame(scope, bound))
        return seen or len(self.uses) > before

    def _values(self, node: ast.AST, frame: _Frame) -> Values:
        """Evaluate an expression to the strings that it may be."""
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return frozenset({node.value[:_MOST_CHARACTERS]})
        if isinstance(node, ast.Name):
            return self._name(node.id, frame)
        if isinstance(node, (ast.Attribute, ast.Subscript)) and setting_name(node):
            if isinstance(node, ast.Subscript) and last_name(node.value) == "environ":
                return frozenset({self._env.get(setting_name(node), UNKNOWN)})
            return self._attribute(setting_name(node), last_name(node.value))
        if isinstance(node, ast.FormattedValue):
            return self._values(node.value, frame)
        if isinstance(node, ast.JoinedStr):
            return self._joined(node.values, frame, as_path=False)
        if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Div)):
            return self._joined([node.left, node.right], frame, as_path=isinstance(node.op, ast.Div))
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
            return self._values(node.left, frame)
        if isinstance(node, ast.IfExp):
            return self._values(node.body, frame) | self._values(node.orelse, frame)
        if isinstance(node, ast.BoolOp) and len(node.values) == 2:
            return self._values(node.values[0], frame) | self._values(node.values[1], frame)
        if isinstance(node, (ast.List, ast.Tuple)):
            return _bounded(text for item in node.elts for text in self._values(item, frame))
        return self._result(node, frame) if isinstance(node, ast.Call) and node.args else _ANYTHING

    def _result(self, call: ast.Call, frame: _Frame) -> Values:
        """Evaluate a call that builds a path, reads a variable or formats a string."""
        name, owner = last_name(call.func), getattr(call.func, "value", None)
        if name in _SAME_PATH or name == "Path" or (name == "join" and last_name(owner) in ("path", "osp", "")):
            return _ANYTHING if isinstance(owner, ast.Constant) else self._joined(call.args, frame, as_path=True)
        if name == "getenv" or (name == "get" and last_name(owner) == "environ"):
            variable = min(self._values(call.args[0], frame))
            if variable in self._env:
                return frozenset({self._env[variable]})
            return self._values(call.args[1], frame) if call.args[1:] else _ANYTHING
        if name == "format" and isinstance(owner, ast.Constant) and isinstance(owner.value, str):
            first, *rest = map(ast.Constant, re.split(r"\{\d?\}", owner.value))
            parts = [first, *(part for pair in zip(call.args, rest) for part in pair)]
            if len(rest) > len(call.args):
                parts.append(ast.Constant(UNKNOWN))
            return self._joined(parts, frame, as_path=False)
        return _ANYTHING

    def _joined(self, parts: Sequence[ast.expr], frame: _Frame, as_path: bool) -> Values:
        choices = islice(product(*(sorted(self._values(part, frame)) for part in parts)), 8 * _MOST_VALUES)
        return _bounded((posixpath.join(*texts) if as_path else "".join(texts))[:_MOST_CHARACTERS] for texts in choices)

    def _name(self, name: str, frame: _Frame) -> Values:
        """Look a variable up in its own scope, then in the enclosing ones, and then in the other modules."""
        if name not in frame.known:
            frame.known[name] = _ANYTHING  # This ends the recursion in `path = path + "/x"`.
            scope = frame.scope
            is_parameter = scope.function and any(parameter.arg == name for parameter in scope.function.args.args)
            outer = scope.parent or next((module for module in self._modules if name in module.names), None)
            if name in scope.names:
                frame.known[name] = _bounded(text for node in scope.names[name] for text in self._values(node, frame))
            elif outer and not is_parameter:
                frame.known[name] = self._name(name, self.frames[outer])
        return frame.known[name]

    def _attribute(self, name: str, owner: str) -> Values:
        """Evaluate `owner.name`: the setting of that name, or anything assigned to that attribute of any object."""
        if self._c2net and re.search("c2net|context|ctx", owner, re.IGNORECASE):
            folders = _C2NET_ATTRIBUTES | {"output_path": self._env.get("MSLAUNCH_OUTPUT", "/cache/output")}
            return frozenset({folders.get(name, UNKNOWN)})
        if name not in self._attributes:
            setting = self._settings.get(name)
            texts = [setting if isinstance(setting, str) else UNKNOWN]
            self._attributes[name] = frozenset(texts)  # An assignment may refer to the attribute itself.
            for scope, frame in self.frames.items():
                texts += [text for node in scope.attributes.get(name, ()) for text in self._values(node, frame)]
            self._attributes[name] = _bounded(texts)
        return self._attributes[name]


def _bounded(texts: Iterable[str]) -> Values:
    """Keep a few of the values, preferring paths under /cache, so that their combinations stay few too."""
    found = {re.sub(f"{UNKNOWN}+", UNKNOWN, text) for text in texts}
    return frozenset(sorted(found, key=lambda text: ("/cache" not in text, text))[:_MOST_VALUES]) or _ANYTHING
