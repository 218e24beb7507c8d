"""Runs at the start of every interpreter in a job, whatever its version: it must stay cheap, in old syntax.

`import mslaunch` gives the copy that this file belongs to, even in an interpreter that has another. That copy is
activated only when `mindspore` or `moxing` is asked for. Packages that the interpreter lacks are lent to it, and then
the `sitecustomize` that this one hides is run.
"""

import os
import sys

_ROOT = os.path.abspath(os.path.join(__file__, "../../../../.."))  # The folder that holds the mslaunch package.
_TOO_OLD = sys.version_info < (3, 9)


class _ThisMslaunch:
    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        if name != "mslaunch":
            return None
        if _TOO_OLD:
            raise ImportError("mslaunch needs Python 3.9 or later, and " + sys.executable + " is older.")
        from importlib.machinery import PathFinder

        return PathFinder.find_spec(name, [_ROOT])


class _ActivateOnDemand:
    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        if name not in ("mindspore", "moxing") or _installed():
            return None
        if _TOO_OLD:
            return _on_old_python(name)
        from mslaunch.launcher.compat import install

        return install().find_spec(name, path, target)


def _on_old_python(name):  # type: ignore[no-untyped-def]
    """MindSpore is left as it is, and the agent's interpreter does moxing's work."""
    if os.environ.get("RANK_ID", "0") == "0" and "_MSLAUNCH_SAID_OLD" not in os.environ:
        os.environ["_MSLAUNCH_SAID_OLD"] = "1"
        sys.stderr.write(
            "mslaunch: " + sys.executable + " is older than 3.9, so this script runs on MindSpore's own data engine.\n"
        )
    if name != "moxing" or sys.version_info < (3, 7):
        return None
    from _mslaunch_old_python import moxing_spec

    return moxing_spec()


def _installed():  # type: ignore[no-untyped-def]
    return any(type(finder).__name__ == "CompatFinder" for finder in sys.meta_path)


class _Lender:
    """Finds packages that this Python lacks among the agent's. Other versions get only two that are pure Python."""

    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        from importlib.machinery import PathFinder

        if name == "c2net" and os.environ.get("_MSLAUNCH_C2NET"):
            return PathFinder.find_spec(name, [os.environ["_MSLAUNCH_C2NET"]])
        tag, _, folders = os.environ.get("_MSLAUNCH_LENT", "").partition(os.pathsep)
        if name == "lazy_loader":  # No part of mslaunch can be imported without it.
            return PathFinder.find_spec(name, [_ROOT, _ROOT + "/spare/lazy", *filter(None, folders.split(os.pathsep))])
        if path is None and name != "mindspore" and tag == sys.implementation.cache_tag:
            return PathFinder.find_spec(name, folders.split(os.pathsep))
        return None


class _SchedulerOnDemand:
    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        in_a_job = "MSLAUNCH_JOB_ID" in os.environ and "MS_SCHED_PORT" in os.environ
        if name != "mindspore.communication.management" or not in_a_job:
            return None
        from importlib.machinery import PathFinder

        from _mslaunch_scheduler import adapt

        spec = PathFinder.find_spec(name, path)
        return spec and adapt(spec)


class _DebuggerOnDemand:
    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        if name != "pdb":
            return None
        from importlib.machinery import PathFinder

        from _mslaunch_debugger import adapt

        spec = PathFinder.find_spec(name, path)
        return spec and spec.loader and adapt(spec)


def _allow_debugging():  # type: ignore[no-untyped-def]
    folder = os.environ.get("_MSLAUNCH_DEBUG_NOTES")
    if folder and sys.version_info >= (3, 7):
        from _mslaunch_stacks import listen

        sys.meta_path.insert(3, _DebuggerOnDemand())
        listen(folder)


def _note_exit():  # type: ignore[no-untyped-def]
    # The variable is taken out, because this process answers for the ones that it starts.
    folder = os.environ.pop("_MSLAUNCH_EXIT_NOTES", "")
    if folder:
        from _mslaunch_exit_note import write_note

        write_note(folder)
    call_note = os.environ.pop("_MSLAUNCH_EXIT_CALL", "")
    if call_note:
        from _mslaunch_exit_call import note_at_exit

        note_at_exit(call_note)


def _watch_writes():  # type: ignore[no-untyped-def]
    # Set only where the job has the machine's real /cache, or a dataset that it may write to.
    watcher = os.environ.get("MSLAUNCH_CACHE_WATCHER")
    if watcher and sys.version_info >= (3, 7):
        import runpy

        runpy.run_path(watcher)["watch_this_process"]()


def _start_probe():  # type: ignore[no-untyped-def]
    # Only `mslaunch check --compare` sets this, to the module that stops the script at its first batches.
    probe = os.environ.get("_MSLAUNCH_PROBE")
    if probe and not _TOO_OLD:
        from importlib import import_module

        import_module(probe).install()


def _run_hidden_sitecustomize():  # type: ignore[no-untyped-def]
    from importlib.machinery import PathFinder

    ours = os.path.join("launcher", "compat", "site")
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if not entry.endswith(ours)])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules["_mslaunch_sitecustomize"] = sys.modules[__name__]  # keeps this module's globals alive
        sys.modules["sitecustomize"] = hidden = module_from_spec(spec)
        spec.loader.exec_module(hidden)


if __name__ == "sitecustomize" and sys.version_info >= (3, 5):
    sys.meta_path[:0] = [_ThisMslaunch(), _ActivateOnDemand()]
    sys.meta_path.insert(2, _SchedulerOnDemand())
    sys.meta_path.append(_Lender())
    _note_exit()
    _allow_debugging()
    _watch_writes()
    _start_probe()
    _run_hidden_sitecustomize()
