"""MindSpore shows an operation's arguments as attributes of its dataset, and acts on what scripts assign to them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar, cast

from mslaunch.pipeline.datasets.handle import Handle

MethodT = TypeVar("MethodT", bound=Callable[..., Any])

_LISTS = {"operations", "callbacks", "input_columns", "output_columns", "columns", "column_names"}
_OLD_SPELLINGS = {"column_order", "columns_order"}  # MindSpore has no such attributes, so scripts may use the names
_RENAMED = {("rename", "input_columns"): "input_column_names", ("rename", "output_columns"): "output_column_names"}


class FixedList(list):
    """A list that an attribute shows. The plan would never see a change to it, so changes are refused."""

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise TypeError("This list of a dataset cannot be changed in place. Assign a new list to the attribute.")

    append = extend = insert = remove = pop = clear = sort = reverse = __setitem__ = __delitem__ = _refuse

    def __iadd__(self, others: Any) -> Any:  # type: ignore[misc]
        return [*self, *others]  # `+=` goes on to assign it

    def __reduce__(self) -> tuple[Any, ...]:
        return FixedList, (list(self),)


class Operation(Handle):
    """The result of an operation. Assigning to one of its arguments does the operation again with the new value."""

    num_parallel_workers: int | None = None
    _build: Callable[..., Any]
    _column_names: tuple[str, ...]
    _method = ""  # the method of `Dataset` that made it
    _arguments: Mapping[str, Any] = {}
    _parameters: Mapping[str, str] = {}  # for each attribute, the argument that it shows

    def _record(self, method: str, arguments: Mapping[str, Any]) -> None:
        self._method, self._arguments = method, arguments
        self._parameters = {_RENAMED.get((method, key), key): key for key in arguments if key not in _OLD_SPELLINGS}
        vars(self).update({name: _shown(key, arguments) for name, key in self._parameters.items()})

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._parameters:
            self._redo(name, value)
        elif name == "children" and name in vars(self):
            self._replace_children(value)
        else:
            super().__setattr__(name, value)

    def _redo(self, name: str, value: Any) -> None:
        is_empty = isinstance(value, list) and not value
        arguments = {**self._arguments, self._parameters[name]: None if is_empty else value}
        again = getattr(self.children[0], self._method)(**arguments)
        self._check_columns(name, self._column_names, again._column_names)
        self._build = again._build
        self._record(self._method, arguments)
        self._edits += 1

    def _replace_children(self, children: Any) -> None:
        old, new = ([child.get_col_names() for child in each] for each in (self.children, children))
        self._check_columns("children", old, new)
        vars(self)["children"] = list(children)
        self._edits += 1

    def _check_columns(self, name: str, old: Any, new: Any) -> None:
        if old != new:
            raise AttributeError(
                f"{type(self).__name__}.{name} cannot be given this value: it would change the columns from "
                f"{list(old)} to {list(new)}, and later operations rely on them. Build the pipeline again."
            )


def _shown(key: str, arguments: Mapping[str, Any]) -> Any:
    """An argument in the form that MindSpore keeps it in."""
    value = arguments[key]
    if value is None and key == "output_columns":
        value = arguments["input_columns"]
    if value is None and key == "count":
        return -1
    if key in _LISTS and not isinstance(value, (list, tuple)):
        return FixedList([] if value is None else [value])
    return FixedList(value) if isinstance(value, list) or key in _LISTS else value


def showing_arguments(method: MethodT) -> MethodT:
    """For a method of `Dataset` that returns a new `Operation`: its arguments become that dataset's attributes."""
    _, *parameters = inspect.signature(method).parameters.values()
    defaults = {parameter.name: parameter.default for parameter in parameters}

    @functools.wraps(method)
    def call_and_record(self: Handle, *args: Any, **kwargs: Any) -> Operation:
        made = method(self, *args, **kwargs)
        given = defaults | dict(zip(defaults, args)) | kwargs
        # Scripts go on appending to a list of transforms that they have passed already.
        made._record(method.__name__, {key: list(v) if isinstance(v, list) else v for key, v in given.items()})
        return made

    return cast(MethodT, call_and_record)
