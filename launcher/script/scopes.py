"""Finds the parts of a script that may run, leaving out unused functions and branches that its settings rule out."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Union

from mslaunch.launcher.script.sources import Sources

Function = Union[ast.FunctionDef, ast.AsyncFunctionDef]
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
NOT_KNOWN: Any = object()  # The value of an expression that cannot be worked out without running the script.
_EQUAL, _UNEQUAL = (ast.Eq, ast.Is), (ast.NotEq, ast.IsNot)


@dataclass(eq=False)
class Scope:
    """A module, class or function, with what its own body does. Nested definitions are scopes of their own."""

    file: str
    function: Function | None = None
    parent: Scope | None = None
    calls: list[ast.Call] = field(default_factory=list)
    names: dict[str, list[ast.expr]] = field(default_factory=dict)  # The values assigned to each variable.
    attributes: dict[str, list[ast.expr]] = field(default_factory=dict)  # The values assigned to `anything.name`.
    changed_settings: set[str] = field(default_factory=set)  # Those of `attributes` that are not on `self`.
    mentions: set[str] = field(default_factory=set)  # Every name and attribute that appears.
    conditional: list[range] = field(default_factory=list)  # The lines of each `if` that could go either way.


def last_name(node: ast.AST | None) -> str:
    """`copy` for `copy` and for `mox.file.copy`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def literal(node: ast.expr | str) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError, SyntaxError):
        return NOT_KNOWN


def setting_name(node: ast.AST) -> str:
    """`x` for `args.x` and `config["x"]`."""
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        return str(node.slice.value)
    return node.attr if isinstance(node, ast.Attribute) and last_name(node.value) not in ("os", "sys") else ""


def live_scopes(sources: Sources, settings: Mapping[str, Any]) -> list[Scope]:
    """Start from the modules' top levels, and add each function or class once code that may run mentions its name."""
    scopes: list[Scope] = []
    waiting: dict[str, list[tuple[Scope, Function | ast.ClassDef]]] = {}
    mentioned: set[str] = set()

    def enter(scope: Scope, body: list[ast.stmt]) -> None:
        scopes.append(scope)
        for definition in _fill(scope, body, settings, module_variables(sources, scope.file)):
            waiting.setdefault(definition.name, []).append((scope, definition))
        mentioned.update(scope.mentions)

    for file, tree in sources.modules.items():
        enter(Scope(file), tree.body)
    while ready := sorted(mentioned & waiting.keys()):  # Entering a scope can mention further names.
        for parent, definition in (found for name in ready for found in waiting.pop(name)):
            if isinstance(definition, ast.ClassDef):
                enter(Scope(parent.file, None, parent), definition.body)
                mentioned.update(node.name for node in definition.body if isinstance(node, _FUNCTIONS))
            else:
                enter(Scope(parent.file, definition, parent), definition.body)
    return scopes


def module_variables(sources: Sources, file: str) -> dict[str, Any]:
    return {"__name__": "__main__" if file == sources.step.script else file}


def _fill(
    scope: Scope, body: list[ast.stmt], settings: Mapping[str, Any], variables: Mapping[str, Any]
) -> list[Function | ast.ClassDef]:
    """Record in `scope` what `body` does, and return the functions and classes that it defines."""
    definitions: list[Function | ast.ClassDef] = []
    pending: list[ast.AST] = [*reversed(body)]
    while pending:
        node = pending.pop()
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            definitions.append(node)
            pending += [*node.decorator_list, *getattr(node, "bases", ())]
            continue
        if isinstance(node, ast.If):
            test = evaluate(node.test, settings, variables)
            if test is not NOT_KNOWN:
                pending += reversed([node.test, *(node.body if test else node.orelse)])
                continue
            scope.conditional.append(range(node.lineno, (node.end_lineno or node.lineno) + 1))
        elif isinstance(node, ast.Call):
            scope.calls.append(node)
        elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                _assign(scope, target, node.value)
        elif isinstance(node, ast.alias) and node.asname:
            scope.mentions.add(node.name)
        elif last_name(node) or setting_name(node):
            scope.mentions.add(last_name(node) or setting_name(node))
        if not isinstance(node, (ast.Name, ast.Constant)):
            pending += reversed(list(ast.iter_child_nodes(node)))
    return definitions


def _assign(scope: Scope, target: ast.expr, value: ast.expr) -> None:
    if isinstance(target, ast.Name):
        scope.names.setdefault(target.id, []).append(value)
    elif setting_name(target):
        scope.attributes.setdefault(setting_name(target), []).append(value)
        if last_name(getattr(target, "value", None)) != "self":
            scope.changed_settings.add(setting_name(target))
    elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        for one, its_value in zip(target.elts, value.elts):
            _assign(scope, one, its_value)


def evaluate(node: ast.expr, settings: Mapping[str, Any], variables: Mapping[str, Any]) -> Any:
    """Evaluate a condition as simple as `not args.cloud` or `config.device == "CPU"`. Others give NOT_KNOWN."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return variables.get(node.id, NOT_KNOWN)
    if isinstance(node, ast.Call) and last_name(node.func) == "hasattr" and len(node.args) == 2:
        return True if str(literal(node.args[1])) in settings else NOT_KNOWN
    if isinstance(node, ast.Compare) and len(node.ops) == 1 and isinstance(node.ops[0], (ast.In, ast.NotIn)):
        item, among = evaluate(node.left, settings, variables), literal(node.comparators[0])
        if item is NOT_KNOWN or not isinstance(among, (list, tuple)):
            return NOT_KNOWN
        return (item in among) == isinstance(node.ops[0], ast.In)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        operand = evaluate(node.operand, settings, variables)
        return NOT_KNOWN if operand is NOT_KNOWN else not operand
    if isinstance(node, ast.Compare) and len(node.ops) == 1 and isinstance(node.ops[0], _EQUAL + _UNEQUAL):
        left, right = (evaluate(side, settings, variables) for side in (node.left, node.comparators[0]))
        if left is NOT_KNOWN or right is NOT_KNOWN:
            return NOT_KNOWN
        return left == right if isinstance(node.ops[0], _EQUAL) else left != right
    if isinstance(node, ast.BoolOp):
        values = [evaluate(operand, settings, variables) for operand in node.values]
        decisive = isinstance(node.op, ast.Or)  # One true operand decides an `or`, and one false operand an `and`.
        if any(value is not NOT_KNOWN and bool(value) == decisive for value in values):
            return decisive
        return NOT_KNOWN if NOT_KNOWN in values else not decisive
    if last_name(getattr(node, "value", None)) == "self":  # An object's own attribute may only share a setting's name.
        return NOT_KNOWN
    return settings.get(setting_name(node), NOT_KNOWN)
