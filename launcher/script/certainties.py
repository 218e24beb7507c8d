"""What a script is sure to do, whichever way its conditions turn out: the imports it runs, and the device it takes.

The rest of this package finds what a script may do, which is enough for a warning. An error needs more.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from mslaunch.launcher.script.scopes import NOT_KNOWN, evaluate, last_name, module_variables
from mslaunch.launcher.script.sources import Import, Sources, imported_names

_MOST_DEPTH = 4  # of calls within calls
_EXITS = re.compile(r"_?exit|quit|SystemExit|exec[lv]p?e?")
_PIP = re.compile(r"\b(pip3?|conda)\b")
_LOGS = ("print", "debug", "info", "warn", "warning", "error")


class SureImport(NamedTuple):
    name: str  # With its dots.
    file: str
    node: Import
    may_be_added: bool  # Earlier code changes where Python looks, or installs something.

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.node.lineno}"


class Certainties(NamedTuple):
    imports: list[SureImport]
    ascend_place: str  # Where the script selects an Ascend card. Empty unless it surely does.


def find_certainties(sources: Sources, settings: Mapping[str, Any]) -> Certainties:
    """`settings` has the values that the script never changes."""
    walker = _Walker(sources, settings)
    try:
        ascend_place = walker.enter(sources.step.script)
    except RecursionError:
        return Certainties([], "")
    return Certainties(walker.imports, ascend_place)


def device_of(call: ast.Call) -> ast.expr | None:
    """The argument with which a call chooses MindSpore's device, if it does."""
    if last_name(call.func) not in ("set_context", "set_device"):
        return None
    named = [keyword.value for keyword in call.keywords if keyword.arg == "device_target"]
    return next(iter(named or call.args), None)


class _Walker:
    """Follows statements in the order in which they run. Its walking methods return where Ascend is selected."""

    def __init__(self, sources: Sources, settings: Mapping[str, Any]) -> None:
        self.imports: list[SureImport] = []
        self._sources, self._settings = sources, settings
        self._functions: dict[str, dict[str, tuple[str, ast.FunctionDef]]] = {}  # By module, then by name.
        self._called: set[ast.AST] = set()
        self._searched: set[ast.AST] = set()
        self._may_add_packages = self._may_have_ended = False
        self._doubts = 0  # How many undecided `if`s enclose the statement.

    def enter(self, file: str) -> str:
        if file in self._functions or file not in self._sources.modules:
            return ""
        self._functions[file] = {}
        return self._walk(self._sources.modules[file].body, file, module_variables(self._sources, file), depth=0)

    def _walk(self, body: list[ast.stmt], file: str, variables: dict[str, Any], depth: int) -> str:
        place = ""
        for node in body:
            if self._may_have_ended:
                break
            found = self._statement(node, file, variables, depth)
            place = place or found
            if depth and any(isinstance(inner, ast.Return) for inner in _running(node)):
                break
        return place

    def _statement(self, node: ast.stmt, file: str, variables: dict[str, Any], depth: int) -> str:
        if isinstance(node, ast.FunctionDef):
            self._define(file, node.name, (file, node))
            return ""
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            return self._import(node, file)
        if isinstance(node, ast.If):
            return self._branch(node, file, variables, depth)
        self._may_add_packages = self._may_add_packages or self._adds_packages(node, file)
        value = node.value if isinstance(node, (ast.Expr, ast.Assign, ast.Return)) else None
        place = self._call(value, file, variables, depth) if isinstance(value, ast.Call) else ""
        known = evaluate(node.value, self._settings, variables) if isinstance(node, ast.Assign) else NOT_KNOWN
        _forget(node, variables)
        if depth and isinstance(node, ast.Assign):  # Any function could change a module's variable.
            variables.update({target.id: known for target in node.targets if isinstance(target, ast.Name)})
        for inner in _running(node):
            self._may_have_ended |= bool(_EXITS.fullmatch(last_name(inner)))
            if isinstance(inner, (ast.Import, ast.ImportFrom)):  # It is in a `try` or a loop.
                self._doubts += 1
                self._import(inner, file)
                self._doubts -= 1
        return place

    def _branch(self, node: ast.If, file: str, variables: dict[str, Any], depth: int) -> str:
        test = evaluate(node.test, self._settings, variables)
        if test is not NOT_KNOWN:
            return self._walk(node.body if test else node.orelse, file, variables, depth)
        self._doubts += 1
        places, may_end = [], False
        for body in (node.body, node.orelse):
            self._may_have_ended = False
            places.append(self._walk(body, file, dict(variables), depth))
            may_end |= self._may_have_ended
        self._doubts -= 1
        self._may_have_ended = may_end
        _forget(node, variables)
        return places[-1] if all(places) else ""

    def _import(self, node: Import, file: str) -> str:
        if not self._doubts:
            self.imports += [SureImport(name, file, node, self._may_add_packages) for name in imported_names(node)]
        files = self._sources.files_of(file, node)
        places = [self.enter(other) for other in files]
        for alias in node.names if isinstance(node, ast.ImportFrom) else ():
            for other in files:
                if alias.name in self._functions.get(other, ()):
                    self._define(file, alias.asname or alias.name, self._functions[other][alias.name])
        return next(filter(None, places), "")

    def _define(self, file: str, name: str, function: tuple[str, ast.FunctionDef]) -> None:
        if self._doubts:  # The name may stand for either of two functions.
            self._may_add_packages = self._may_add_packages or self._adds_packages(function[1], function[0])
            self._functions[file].pop(name, None)
        else:
            self._functions[file][name] = function

    def _call(self, call: ast.Call, file: str, variables: dict[str, Any], depth: int) -> str:
        device = device_of(call)
        if device and evaluate(device, self._settings, variables) == "Ascend":
            return f"{file}, line {call.lineno}"
        if not isinstance(call.func, ast.Name) or call.func.id not in self._functions[file] or depth >= _MOST_DEPTH:
            return ""
        home, function = self._functions[file][call.func.id]
        if function in self._called:
            return ""
        self._called.add(function)
        return self._walk(function.body, home, {}, depth + 1)

    def _adds_packages(self, statement: ast.AST, file: str) -> bool:
        """Whether it, or a function that it calls, changes where Python looks for packages or runs an installer."""
        self._searched.add(statement)
        for node in _running(statement):
            is_on_sys = isinstance(node, ast.Attribute) and last_name(node.value) == "sys"
            if (is_on_sys and last_name(node) in ("path", "modules", "meta_path")) or last_name(node) == "addsitedir":
                return True
            if _PIP.search(str(node.value) if isinstance(node, ast.Constant) else last_name(node)):
                return True
            home, function = self._functions[file].get(last_name(node), ("", None))
            if function and function not in self._searched and self._adds_packages(function, home):
                return True
        return False


def _running(statement: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a statement, without the functions that it only defines and the messages that it only logs."""
    queue = [statement]
    for node in queue:
        yield node
        if not (isinstance(node, ast.Call) and last_name(node.func) in _LOGS):
            queue += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.FunctionDef)]


def _forget(statement: ast.AST, variables: dict[str, Any]) -> None:
    for node in _running(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            variables.pop(node.id, None)
