"""Calls one model's dataset function under one engine. It changes the whole process, so it runs in a fork."""

from __future__ import annotations

import inspect
import multiprocessing
import os
import pickle
import random
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from comparison import MOST_BATCHES, Reading, read
from recipes import ARGUMENTS, DATA, PATH, SETTINGS, TRAINING, Recipe
from selection import Function

import mslaunch

MINDSPORE, OLD_SPELLINGS, OURS = "mindspore", "mindspore with 1.x spellings", "mslaunch"
CONFIG_PARAMETERS = ("config", "cfg", "args", "default_config")
CONFIG_MODULES = ("src.model_utils.config", "model_utils.config", "src.args", "src.config")
SEEDS = (1, 2)
# For each mode, two readings or else the error.
Outcome = dict[str, "list[Reading] | str"]


def attempt(function: Function, recipe: Recipe, engine: str, model: Path) -> Outcome:
    imitate_training_server()
    choose_engine(engine)
    try:
        create = load(function, recipe, model)
    except (Exception, SystemExit) as error:
        return {"import": described(error)}
    parameters = inspect.signature(create).parameters
    switches = [name for name in parameters if TRAINING.fullmatch(name)]
    modes = {"train": {}}
    if switches and switches[0] not in recipe.arguments:
        in_order = {"shuffle": False} if "shuffle" in parameters else {}
        modes = {"train": {switches[0]: True}, "eval": {switches[0]: False, **in_order}}
    outcome: Outcome = {}
    for mode, switch in modes.items():
        try:
            outcome[mode] = [reading(create, arguments(create, recipe) | switch, seed) for seed in SEEDS]
        except (Exception, SystemExit) as error:
            outcome[mode] = described(error)
    return outcome


def imitate_training_server() -> None:
    """The models expect one card, many cores and the libraries of their time. Every engine gets the same."""
    import mindspore

    mindspore.set_context = mindspore.context.set_context = lambda **options: None
    sys.modules["pickle5"] = pickle
    os.environ.update(RANK_SIZE="1", DEVICE_NUM="1", RANK_ID="0", DEVICE_ID="0")
    multiprocessing.cpu_count = lambda: 8
    vars(np).update(bool=bool, int=int, float=float, object=object, str=str)


def choose_engine(engine: str) -> None:
    if engine != OURS:
        # MindSpore refuses more workers than cores, which would fail most models on a small machine.
        from mindspore.dataset import Dataset, config
        from mindspore.dataset.core import validator_helpers
        from mindspore.dataset.engine import validators

        validators.check_num_parallel_workers = validator_helpers.check_num_parallel_workers = lambda workers: None
        Dataset.num_parallel_workers = property(lambda self: 1, lambda self, workers: None)
        config.set_num_parallel_workers = lambda workers: None
    if engine != MINDSPORE:
        os.environ["MSLAUNCH_ENGINE"] = "mslaunch" if engine == OURS else "mindspore"
        mslaunch.activate()


def load(function: Function, recipe: Recipe, model: Path) -> Callable:
    """Import as the model's train.py would."""
    os.chdir(model)
    sys.path.insert(0, str(model))
    sys.argv = [str(model / "train.py"), *recipe.command_line.split()]
    module = import_module(function.module)
    vars(module).update(recipe.variables)
    for name, value in vars(module).items():
        if re.search("config|cfg|^hps$", name) and not inspect.ismodule(value):
            configured(value, recipe)
    return getattr(module, function.name)


def configured(config: Any, recipe: Recipe) -> Any:
    for key, value in (SETTINGS | recipe.settings).items():
        parent, _, name = key.rpartition(".")
        with suppress(AttributeError):
            setattr(attrgetter(parent)(config) if parent else config, name, value)
    return config


def own_config() -> Any:
    name = next(name for name in CONFIG_MODULES if Path(name.replace(".", "/") + ".py").exists())
    module = import_module(name)
    return next(getattr(module, name) for name in CONFIG_PARAMETERS if hasattr(module, name))


def arguments(create: Callable, recipe: Recipe) -> dict[str, Any]:
    filled = {}
    for name in inspect.signature(create).parameters:
        by_name = [value for pattern, value in ARGUMENTS.items() if re.fullmatch(pattern, name, re.IGNORECASE)]
        if name in recipe.arguments:
            given = recipe.arguments[name]
            filled[name] = given() if callable(given) else given
        elif by_name:
            filled[name] = by_name[0]
        elif name in CONFIG_PARAMETERS:
            filled[name] = configured(own_config(), recipe)
        elif re.fullmatch(f".*({PATH})", name, re.IGNORECASE):
            filled[name] = f"{DATA}/{recipe.path}"
    return filled


def reading(create: Callable, filled: dict[str, Any], seed: int) -> Reading:
    from mindspore import dataset as ds

    set_seed = ds.config.set_seed
    config = sys.modules[set_seed.__module__]
    set_seed(seed)
    random.seed(seed)
    np.random.seed(seed)
    # A model that sets its own seed would make its random columns look deterministic.
    config.set_seed = lambda fixed: set_seed(fixed + seed)
    try:
        made = create(**filled)
    finally:
        config.set_seed = set_seed
    dataset = next(part for part in made if isinstance(part, ds.Dataset)) if isinstance(made, tuple) else made
    size = dataset.get_dataset_size()
    # A model's own sampler shuffles by how often it was started, whatever the seed. A second epoch shows that.
    skips_an_epoch = seed == SEEDS[1] and "sampler=" in inspect.getsource(create) and size <= MOST_BATCHES
    batches = dataset.create_dict_iterator(num_epochs=2 if skips_an_epoch else 1, output_numpy=True)
    if skips_an_epoch:
        list(batches)
    result = read(size, batches)
    if not result.batches:
        raise ValueError("the dataset has no rows")
    return result


def described(error: BaseException) -> str:
    """One line for the table. The whole traceback goes to the log."""
    traceback.print_exception(type(error), error, error.__traceback__)
    lines = [line for line in str(error).splitlines() if not re.match(r"-|\s|$|Exception thrown|Traceback", line)]
    text = re.sub(r"(?<![\w.])/[\w./+-]*/", "", lines[0] if lines else "")
    return f"{type(error).__name__}: {text}"[:200]
