"""All the state that a user's function can reach, to tell whether it may move from threads to worker processes.

It may move only if all of that state is understood and small. The state is then compared around every task, in the
parent and in the worker, and the function returns to threads as soon as either side has changed it.
"""

from __future__ import annotations

import dis
import operator
import random
import re
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from mslaunch.pipeline.engine.thread_random import ThreadsOwn
from mslaunch.pipeline.engine.transform import Transform

MOST_VALUES = 5000
MOST_ARRAY_BYTES = 1 << 20

# Their functions keep nothing between calls that a script looks at, and so are not followed.
_LIBRARIES = re.compile(
    r"(numpy|cv2|PIL|scipy|math|random|copy|itertools|_?functools|_?operator|_?collections|posixpath|genericpath|re"
    r"|numbers|typing|abc|enum|builtins|mslaunch\.pipeline\.(vision|transforms|text|audio))(\.|$)"
)
# These reach state by a name that is known only when they run, or act on what only the parent has.
_REFUSED = {"globals", "vars", "getattr", "eval", "exec", "__import__", "open", "print", "input", "breakpoint"}
_CONSTANTS = (type(None), int, float, complex, str, bytes, range, slice, type(...), Enum, PurePath, re.Pattern)
_HARMLESS = (np.number, np.bool_, np.dtype, np.ufunc, ThreadsOwn, GetSetDescriptorType)
_PLAIN_CLASSES = (object, dict, list, tuple, SimpleNamespace)
_NEVER_CALLED = {"__init__", "__repr__", "__builtins__", "__loader__", "__spec__", "__annotations__", "__path__"}
_MISSING = object()


class _NotUnderstood(Exception):
    pass


class FunctionState:
    """Made by `state_of`."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._watched: list[tuple[Callable[[], Iterable[Any]], list[Any]]] = []
        self._arrays: list[tuple[np.ndarray, bytes]] = []
        self._waiting, self._values = list(roots), 0
        self._attributes: set[str] = set()  # that any code which was met asks anything for
        self._namespaces: dict[Any, set[str]] = {}  # modules and classes, each with the names followed so far
        met = {}
        while self._waiting:
            value = self._waiting.pop()
            if id(value) not in met:
                met[id(value)] = value
                self._follow(value)
            if not self._waiting:
                self._follow_attributes()

    def has_changed(self) -> bool:
        for read, before in self._watched:
            now = list(read())
            if len(now) != len(before) or not all(map(operator.is_, now, before)):
                return True
        return any(array.tobytes() != before for array, before in self._arrays)

    def _watch(self, read: Callable[[], Iterable[Any]], size: int = 1) -> None:
        self._values += size
        if self._values > MOST_VALUES:
            raise _NotUnderstood
        self._watched.append((read, list(read())))
        self._waiting += self._watched[-1][1]

    def _watch_names(self, namespace: Any, names: Iterable[str]) -> None:
        listed = list(names)
        self._watch(lambda: [namespace.get(name, _MISSING) for name in listed], len(listed))

    def _follow(self, value: Any) -> None:
        if value is _MISSING or isinstance(value, _CONSTANTS + _HARMLESS):
            return
        if type(value) is np.ndarray:
            if value.dtype.hasobject or value.nbytes + sum(len(held) for _, held in self._arrays) > MOST_ARRAY_BYTES:
                raise _NotUnderstood
            self._arrays.append((value, value.tobytes()))
        elif isinstance(value, ModuleType):
            if not _LIBRARIES.match(value.__name__):
                self._namespaces.setdefault(value, set())
        elif isinstance(value, type):
            self._follow_class(value)
            self._waiting += [vars(kind).get("__init__") for kind in value.__mro__ if kind in self._namespaces]
        elif callable(value) and _is_from_a_library(value):
            return
        elif isinstance(value, FunctionType):
            self._follow_function(value)
        elif isinstance(value, MethodType):
            self._waiting += [value.__func__, value.__self__]
        elif isinstance(value, (staticmethod, classmethod)):
            self._waiting.append(value.__func__)
        elif type(value) is property:
            self._waiting += [value.fget, value.fset, value.fdel]
        elif type(value) is partial:
            self._waiting += [value.func, value.args, value.keywords]
        else:
            self._follow_object(value)

    def _follow_class(self, value: type) -> None:
        for kind in value.__mro__:
            if not _LIBRARIES.match(kind.__module__) and not kind.__module__.startswith("mslaunch."):
                self._namespaces.setdefault(kind, set())

    def _follow_object(self, value: Any) -> None:
        kind = type(value)
        if isinstance(value, dict):
            self._watch(lambda: [part for pair in dict.copy(value).items() for part in pair], len(value))
        elif isinstance(value, (list, tuple, set, frozenset)):
            self._watch(lambda: value, len(value))
        if kind in (dict, list, tuple, set, frozenset):
            return
        # Any other `__new__` or a slot may hide state, as in a lock, a file or a random generator.
        is_plain = any(kind.__new__ is plain.__new__ for plain in _PLAIN_CLASSES)
        if not is_plain or not hasattr(value, "__dict__") or any(vars(each).get("__slots__") for each in kind.__mro__):
            raise _NotUnderstood
        self._follow_class(kind)
        if isinstance(value, Transform) and kind not in self._namespaces:
            # The rest of a built-in transform is derived from its arguments.
            self._watch_names(vars(value), [*getattr(value, "__dataclass_fields__", vars(value)), "implementation"])
        elif kind.__module__.startswith("mslaunch.") or _LIBRARIES.match(kind.__module__):
            raise _NotUnderstood
        else:
            self._waiting.append(vars(value))

    def _follow_function(self, function: FunctionType) -> None:
        names = set()
        for instruction in _instructions(function.__code__):
            if instruction.opname == "IMPORT_NAME":
                raise _NotUnderstood
            if instruction.opname.endswith("_GLOBAL"):
                names.add(instruction.argval)
            elif instruction.opcode in dis.hasname:
                self._attributes.add(instruction.argval)
        if names & _REFUSED or self._attributes & {"__dict__", "__globals__"}:
            raise _NotUnderstood
        self._watch_names(function.__globals__, names)
        self._watch(lambda: [cell.cell_contents for cell in function.__closure__ or ()])
        self._watch(lambda: [function.__defaults__, function.__kwdefaults__])
        self._waiting.append(vars(function))

    def _follow_attributes(self) -> None:
        """Of a module or a class, only what some code asks for matters, and the special methods."""
        for owner, followed in self._namespaces.items():
            special = {name for name, value in vars(owner).items() if name.startswith("__") and _is_method(value)}
            names = (self._attributes | (special - _NEVER_CALLED)) - followed
            followed |= names
            if names:
                self._watch_names(vars(owner), names)


def _is_method(value: Any) -> bool:
    return isinstance(value, (FunctionType, staticmethod, classmethod))


def _is_from_a_library(function: Any) -> bool:
    """True for a library's plain function, and for those of `random` and `np.random`, which are seeded for each row."""
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, ModuleType):
        return owner is vars(random)["_inst"] or owner is vars(np.random.mtrand)["_rand"]
    if isinstance(function, FunctionType):
        return bool(_LIBRARIES.match(str(function.__globals__.get("__name__")))) and not function.__closure__
    is_compiled = isinstance(function, BuiltinFunctionType) or type(function) is type(np.concatenate)
    return is_compiled and function.__name__ not in _REFUSED and bool(_LIBRARIES.match(str(function.__module__)))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def state_of(functions: Iterable[Any]) -> FunctionState | None:
    """None if they can reach anything that cannot be compared later."""
    try:
        return FunctionState(functions)
    except Exception:  # a user's object may raise anything when it is looked at
        return None
