"""Modules that answer with another module's names, loading it on first use."""

import sys
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


@cache
def _load(target: str) -> Any:
    name, _, builder = target.partition(":")
    module = import_module(name)
    return getattr(module, builder)() if builder else module


class AliasLoader:
    """Makes an empty package that forwards to its row of `aliases`. The target itself is never changed."""

    def __init__(self, aliases: Mapping[str, str]) -> None:
        self._aliases = aliases

    def spec(self, name: str) -> ModuleSpec:
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        target = self._aliases[module.__name__]

        def forward(name: str) -> Any:
            if f"{module.__name__}.{name}" in self._aliases:
                return import_module(f"{module.__name__}.{name}")
            if name.startswith("__") and name not in ("__all__", "__version__"):
                raise AttributeError(name)
            value = getattr(_load(target), name)
            # Importing a private module such as `pipeline.datasets` makes it an attribute of its package.
            is_ours = isinstance(value, ModuleType) and value.__name__.startswith("mslaunch.")
            if is_ours and name not in getattr(_load(target), "__all__", ()):
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return value

        vars(module).update(__getattr__=forward, __dir__=lambda: dir(_load(target)))


def rebind(module: ModuleType, aliases: Mapping[str, str], target: str) -> None:
    """Make `module` show the public names of `target` to its importers. Its own code still sees its own globals."""
    originals = dict(vars(module))
    assigned: set[str] = set()

    class Rebound(ModuleType):
        def __setattr__(self, name: str, value: Any) -> None:
            super().__setattr__(name, value)
            if not isinstance(value, ModuleType):  # importing a submodule assigns it to its package
                assigned.add(name)

        def __getattribute__(self, name: str) -> Any:
            if name == "__all__":
                return sorted({*vars(self).get("__all__", ()), *_public_names(target)})
            # MindSpore's own engine reaches its transforms through these modules too.
            caller = sys._getframe().f_back  # None when its C++ asks, as it does at exit
            is_own = caller is None or caller.f_globals.get("__name__", "").startswith("mindspore.dataset.")
            if not name.startswith("_") and not is_own:
                child = f"{self.__name__}.{name}"
                if child in aliases:
                    return vars(self).get(name) or sys.modules.get(child) or import_module(child)
                # A script's own value wins. `mock.patch` ends by putting back MindSpore's, which it found in `vars`.
                original = originals.get(name)
                is_replaced = name in assigned and vars(self).get(name, original) is not original
                if name in _public_names(target) and not is_replaced:
                    return getattr(_load(target), name)
            return super().__getattribute__(name)

    module.__class__ = Rebound


def forward_copies(package: ModuleType, inner: ModuleType) -> None:
    """Have the names that `package` copied from `inner` with `import *` follow `inner`, which has been rebound."""
    names = {name for name in vars(inner).get("__all__", ()) if vars(package).pop(name, None) is not None}
    own_getattr = vars(package).get("__getattr__")

    def forward(name: str) -> Any:
        if name in names:
            return getattr(inner, name)
        if own_getattr:
            return own_getattr(name)
        raise AttributeError(f"module {package.__name__!r} has no attribute {name!r}")

    vars(package)["__getattr__"] = forward


@cache
def _public_names(target: str) -> frozenset[str]:
    return frozenset(_load(target).__all__)
