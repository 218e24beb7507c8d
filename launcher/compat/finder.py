"""The import hook behind `moxing` and `mindspore`."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from mslaunch.launcher.compat import aliases
from mslaunch.launcher.compat.forwarding import AliasLoader, forward_copies, rebind


def needs_mindspore(name: str) -> str:
    return (
        f"{name} needs MindSpore, which is not installed for {sys.executable}. Without it, mslaunch offers only "
        "mindspore.dataset, mindspore.mindrecord, the data types and set_seed. Run `pip install mindspore`."
    )


class CompatFinder:
    def __init__(self, own_engine: bool) -> None:
        self._own_engine = own_engine
        self._aliases: dict[str, str] = {}
        self._loader = AliasLoader(self._aliases)
        self._searching = False

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if self._searching or name.partition(".")[0] not in ("moxing", "mindspore"):
            return None
        if name == "moxing" and not _is_platform_moxing(self._installed(name)):
            self._aliases.update(aliases.MOXING)
        if name == "mindspore":
            real = self._installed(name)
            if real:
                return self._adapt_once_loaded(real)
            if self._own_engine:
                self._aliases.update(aliases.WITHOUT_MINDSPORE)
        if name in self._aliases:
            older_release_has_it = not self._own_engine and path and PathFinder.find_spec(name, path)
            return None if older_release_has_it else self._loader.spec(name)
        if name.startswith("mindspore.") and "mindspore" in self._aliases:
            raise ModuleNotFoundError(needs_mindspore(name), name="mindspore")
        return None

    def adapt_mindspore(self) -> None:
        """Redirect MindSpore's data modules. Doing so before the real package has loaded crashes the interpreter."""
        if not self._own_engine:
            from mslaunch.launcher.compat.old_spellings import restore_keywords  # It imports MindSpore.

            self._aliases.update(aliases.OLD_MODULES)
            restore_keywords()
            return
        self._aliases.update(aliases.DATA)
        for name, target in aliases.DATA.items():
            if name in sys.modules:
                rebind(sys.modules[name], aliases.DATA, target)
        # Otherwise a key that is set through one `set_enc_key` would not reach the other `FileWriter`.
        if "mindspore.mindrecord" in sys.modules:
            forward_copies(sys.modules["mindspore"], sys.modules["mindspore.mindrecord"])

    def _installed(self, name: str) -> ModuleSpec | None:
        """Ask the other finders for a package. A bare folder of that name, which has no origin, does not count."""
        self._searching = True
        try:
            specs = (finder.find_spec(name, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            return next((spec for spec in specs if spec and spec.origin), None)
        finally:
            self._searching = False

    def _adapt_once_loaded(self, spec: ModuleSpec) -> ModuleSpec:
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_adapt(module: ModuleType) -> None:
            execute(module)
            self.adapt_mindspore()

        loader.exec_module = execute_and_adapt
        return spec


def _is_platform_moxing(spec: ModuleSpec | None) -> bool:
    """An unrelated package has the same name. The platform's has a `framework` inside."""
    folders = spec.submodule_search_locations if spec else None
    return any(os.path.isdir(os.path.join(folder, "framework")) for folder in folders or ())
