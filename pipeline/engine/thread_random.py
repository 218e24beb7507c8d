"""Gives each thread that calls a user's function its own `random` and `np.random`, seeded as a worker process's are.

The two modules get properties, which hand every other thread the very functions that it had before.
"""

from __future__ import annotations

import os
import random
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

_NUMPY_ALIASES = {"ranf": "random_sample", "sample": "random_sample"}


class _ThisThread(threading.local):
    seeds: dict[type, int] | None = None  # None on any other thread. A seed is taken out when it is first needed.

    def __init__(self) -> None:
        self.generators: dict[type, Any] = {}


_this_thread = _ThisThread()


def _forget() -> None:
    _this_thread.seeds = None


os.register_at_fork(after_in_child=_forget)


def seed_this_thread(python_seed: int, numpy_seed: int) -> None:
    _this_thread.seeds = {random.Random: python_seed, np.random.RandomState: numpy_seed}


class ThreadsOwn:
    """Stands for a function such as `random.choice`, and calls it on the calling thread's generator if it has one."""

    def __init__(self, kind: type, name: str, original: Callable[..., Any]) -> None:
        self._kind, self.__name__, self.__wrapped__ = kind, _NUMPY_ALIASES.get(name, name), original

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        seeds, kind = _this_thread.seeds, self._kind
        if seeds is None:
            return self.__wrapped__(*arguments, **keywords)
        generators = _this_thread.generators
        if kind in seeds:
            if kind not in generators:
                generators[kind] = kind()
            generators[kind].seed(seeds.pop(kind))
        return getattr(generators[kind], self.__name__)(*arguments, **keywords)


def _get(name: str, stand_in: ThreadsOwn, module: ModuleType) -> Any:
    try:
        present = vars(module)[name]
    except KeyError:
        raise AttributeError(name) from None
    if _this_thread.seeds is None or present is not stand_in.__wrapped__:
        return present
    # Numba knows these functions by their identity, and compiles them to use generators of its own.
    is_numba = "numba" in sys.modules and str(sys._getframe(1).f_globals.get("__name__")).startswith("numba.")
    return present if is_numba else stand_in


def _set(name: str, module: ModuleType, value: Any) -> None:
    vars(module)[name] = value


def _delete(name: str, module: ModuleType) -> None:
    del vars(module)[name]


@cache
def _add_properties() -> dict[int, ThreadsOwn]:
    """Returns the stand-ins, by the id of the function that each stands for."""
    stand_ins = {}
    for module, kind in (random, random.Random), (np.random, np.random.RandomState):
        # Picklers such as dill know modules by their exact type.
        properties: dict[str, Any] = {"__reduce__": lambda self: (import_module, (self.__name__,))}
        for name in module.__all__:
            if hasattr(kind, _NUMPY_ALIASES.get(name, name)):
                own = ThreadsOwn(kind, name, getattr(module, name))
                stand_ins[id(own.__wrapped__)] = own
                properties[name] = property(partial(_get, name, own), partial(_set, name), partial(_delete, name))
        module.__class__ = type("module", (type(module),), properties)
    return stand_ins


def install() -> None:
    """Call before the threads start. It also reaches what the script's modules took with `from random import`."""
    stand_ins = _add_properties()
    if "numba" in sys.modules:
        return
    standard_library = os.path.dirname(os.__file__) + os.sep
    for module in list(sys.modules.values()):
        # Asking a lazy module for an attribute would load it.
        names = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        file = str(names.get("__file__"))
        if module is not np.random and "-packages" not in file and not file.startswith(standard_library):
            names.update({name: stand_ins[id(value)] for name, value in names.copy().items() if id(value) in stand_ins})
