"""The parts of a script that may run: the functions that something names, less the branches that settings rule out."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mslaunch.launcher.script.sources import Sources

Function = ast.FunctionDef | ast.AsyncFunctionDef
NOT_KNOWN: Any = object()


@dataclass(eq=False)
class Scope:
    """A module or a function, with the nodes that are directly in it."""

    file: str
    function: Function | None = None
    parent: "Scope | None" = None
    calls: list[ast.Call] = field(default_factory=list)
    names: dict[str, list[ast.expr]] = field(default_factory=dict)  # what is assigned to each
    attributes: dict[str, list[ast.expr]] = field(default_factory=dict)  # likewise, whatever the object
    mentions: set[str] = field(default_factory=set)
    doubtful: list[range] = field(default_factory=list)  # the lines of each `if` that could go either way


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
    scopes: list[Scope] = []
    waiting: dict[str, list[tuple[Scope, Function | ast.ClassDef]]] = {}
    mentioned: set[str] = set()

    def enter(scope: Scope, body: list[ast.stmt]) -> None:
        scopes.append(scope)
        name = "__main__" if scope.file == sources.step.script else scope.file
        for definition in _fill(scope, body, {**settings, "__name__": name}):
            waiting.setdefault(definition.name, []).append((scope, definition))
        mentioned.update(scope.mentions)

    for file, tree in sources.modules.items():
        enter(Scope(file), tree.body)
    while ready := sorted(mentioned & waiting.keys()):
        for parent, definition in (found for name in ready for found in waiting.pop(name)):
            if isinstance(definition, ast.ClassDef):
                enter(Scope(parent.file, None, parent), definition.body)
                mentioned.update(node.name for node in definition.body if isinstance(node, Function))
            else:
                enter(Scope(parent.file, definition, parent), definition.body)
    return scopes


def _fill(scope: Scope, body: list[ast.stmt], settings: Mapping[str, Any]) -> list[Function | ast.ClassDef]:
    definitions: list[Function | ast.ClassDef] = []
    pending: list[ast.AST] = [*reversed(body)]
    while pending:
        node = pending.pop()
        if isinstance(node, Function | ast.ClassDef):
            definitions.append(node)
            pending += [*node.decorator_list, *getattr(node, "bases", ())]
            continue
        if isinstance(node, ast.If) and (test := _value(node.test, settings)) is not NOT_KNOWN:
            pending += reversed(node.body if test else node.orelse)
            continue
        if isinstance(node, ast.If):
            scope.doubtful.append(range(node.lineno, (node.end_lineno or node.lineno) + 1))
        elif isinstance(node, ast.Call):
            scope.calls.append(node)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                _assign(scope, target, node.value)
        elif isinstance(node, ast.alias) and node.asname:
            scope.mentions.add(node.name)
        elif name := last_name(node) or setting_name(node):
            scope.mentions.add(name)
        if not isinstance(node, ast.Name | ast.Constant):
            pending += reversed(list(ast.iter_child_nodes(node)))
    return definitions


def _assign(scope: Scope, target: ast.expr, value: ast.expr) -> None:
    if isinstance(target, ast.Name):
        scope.names.setdefault(target.id, []).append(value)
    elif name := setting_name(target):
        scope.attributes.setdefault(name, []).append(value)
    elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        for one, its_value in zip(target.elts, value.elts, strict=False):
            _assign(scope, one, its_value)


def _value(node: ast.expr, settings: Mapping[str, Any]) -> Any:
    """Of a condition as simple as `not args.cloud` or `config.device == "CPU"`."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name("__name__"):
            return settings["__name__"]
        case ast.UnaryOp(ast.Not(), operand):
            return NOT_KNOWN if (inner := _value(operand, settings)) is NOT_KNOWN else not inner
        case ast.Compare(left, [ast.Eq() | ast.NotEq() | ast.Is() | ast.IsNot() as operator], [right]):
            first, second = _value(left, settings), _value(right, settings)
            if first is NOT_KNOWN or second is NOT_KNOWN:
                return NOT_KNOWN
            return (first == second) == isinstance(operator, ast.Eq | ast.Is)
        case ast.BoolOp(operator, operands):
            values, decisive = [_value(operand, settings) for operand in operands], isinstance(operator, ast.Or)
            if any(value is not NOT_KNOWN and bool(value) == decisive for value in values):
                return decisive
            return NOT_KNOWN if NOT_KNOWN in values else not decisive
    return settings.get(setting_name(node), NOT_KNOWN)
