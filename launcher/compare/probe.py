"""Runs inside a trial job's Python processes: samples the dataset that the script asks for rows, and stops it there.

Rows leave either engine through three methods of `Dataset`. `Model.train` and data sinking call the same three.
"""

from __future__ import annotations

import json
import os
import random
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

MODULE_VARIABLE = "_MSLAUNCH_PROBE"  # Our `sitecustomize` imports the module that this names, and calls `install`.
FOLDER_VARIABLE = "_MSLAUNCH_PROBE_FOLDER"
SEED_VARIABLE = "_MSLAUNCH_PROBE_SEED"
OUTPUTS_VARIABLE = "_MSLAUNCH_PROBE_OUTPUTS"  # In JSON, the scratch folder for each real output's URL.
FINAL_FILE = "final.json"
BUSY_FILE = "busy"  # It exists while a sample is being taken.
_MOST_EARLY_SAMPLES = 4
_WAIT_SECONDS = 3600
_DATASET_MODULES = {"mindspore": "mindspore.dataset.engine.datasets", "mslaunch": "mslaunch.pipeline.datasets.dataset"}
_METHODS = ("create_tuple_iterator", "create_dict_iterator", "device_que")
_ENGINE_CODE = ("mindspore.dataset", "mslaunch.")


def install() -> None:
    # With equal seeds, a script that splits its files at random makes the same split under both engines.
    seed = int(os.environ[SEED_VARIABLE])
    random.seed(seed)
    probe = _Probe(Path(os.environ[FOLDER_VARIABLE]), seed)
    actions: dict[str, Callable[[ModuleType], None]] = {"numpy.random": lambda module: module.seed(seed)}
    actions |= {name: partial(probe.watch, engine) for engine, name in _DATASET_MODULES.items()}
    actions["mslaunch.storage.base.urls"] = _redirect_outputs
    sys.meta_path.insert(0, _AfterImport(actions))


def _redirect_outputs(urls: Any) -> None:
    """A script may upload to an output's URL by itself. `moxing` and `storage` pass every URL through `normalise`."""
    normalise, scratch = urls.normalise, json.loads(os.environ[OUTPUTS_VARIABLE])

    def redirected(location: Any) -> str:
        url = normalise(location)
        for real, folder in scratch.items():
            if urls.within(url, real):
                return folder + url.removeprefix(real)
        return url

    urls.normalise = redirected


class _AfterImport:
    """Calls a function with each of some modules, once it has loaded."""

    def __init__(self, actions: dict[str, Callable[[ModuleType], None]]) -> None:
        self._actions = actions

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._actions else None
        if spec is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            self._actions[name](module)

        loader.exec_module = execute_and_act
        return spec


class _Probe:
    def __init__(self, folder: Path, seed: int) -> None:
        self._folder, self._seed = folder, seed
        self._is_sampling = False
        self._places: set[str] = set()

    def watch(self, engine: str, module: ModuleType) -> None:
        dataset_class = vars(module)["Dataset"]
        for name in _METHODS:
            setattr(dataset_class, name, self._watched(engine, getattr(dataset_class, name)))

    def _watched(self, engine: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def watched(dataset: Any, *args: Any, **options: Any) -> Any:
            caller = sys._getframe(1)
            if caller.f_code.co_name == "__iter__" and _module(caller).startswith(_ENGINE_CODE):
                caller = caller.f_back or caller
            # Engines iterate for themselves too, such as to build a vocabulary, and so may a generator on a worker.
            is_script = threading.current_thread() is threading.main_thread()
            if is_script and not self._is_sampling and not _module(caller).startswith(_ENGINE_CODE):
                self._meet(engine, dataset, caller)
            return method(dataset, *args, **options)

        return watched

    def _meet(self, engine: str, dataset: Any, caller: FrameType) -> None:
        """Stop at a dataset that is batched or goes to `Model`. Any other may only be a first look at the data."""
        from mslaunch.launcher.compare import sampling  # It loads NumPy, which most processes never need.

        place = _place_in_script(caller)
        is_final = _module(caller).startswith("mindspore.") or sampling.is_batched(dataset)
        is_new = place not in self._places and len(self._places) < _MOST_EARLY_SAMPLES
        rank = os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("RANK_ID", "0")
        if rank == "0" and (is_final or is_new):
            self._places.add(place)
            self._is_sampling = True
            (self._folder / BUSY_FILE).touch()
            try:
                sample = sampling.take_sample(dataset, engine, place, self._seed)
            except Exception as error:
                traceback.print_exc()
                sample = sampling.Sample(engine, place, error=f"{type(error).__name__}: {error}")
            finally:
                self._is_sampling = False
            sample.save(self._folder / (FINAL_FILE if is_final else f"early-{time.time_ns()}.json"))
            (self._folder / BUSY_FILE).unlink(missing_ok=True)
        if is_final:
            # The job is cancelled now. Exiting would start whatever follows the script on the command line.
            time.sleep(_WAIT_SECONDS)
            os._exit(1)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _place_in_script(frame: FrameType) -> str:
    while frame.f_back and _module(frame).startswith(("mindspore.", "mslaunch.")):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}, line {frame.f_lineno}"
