"""Every public name of MindSpore's data API is here, and takes the arguments that it takes there."""

import inspect
from enum import Enum
from importlib import import_module
from pathlib import Path

import pytest

# The inventory of MindSpore 2.10: a paragraph for each module, which starts with its name.
PARAGRAPHS = Path(__file__).with_name("public_names.txt").read_text().split("\n\n")
INVENTORY = {module: names for module, *names in map(str.split, PARAGRAPHS)}

# What MindSpore's Python layer says to its C++ layer, which scripts do not call.
INTERNAL = {"copy_batch_size", "create_ir_tree", "create_runtime_obj", "iterator_bootstrap", "prepare_multiprocessing"}
INTERNAL |= {"post_parse", "pre_parse", "pre_process", "from_json", "to_json", "parse_tree"}
INTERNAL |= {"decompose", "reduce", "release_resource", "error_code", "transform_error_code", "init_append"}
INTERNAL |= {"check_worker_status", "check_all_worker_status"}
NOT_CONSTRUCTED = ("Error", "Exception")
BASES = ("Dataset", "MappableDataset", "SourceDataset")  # for isinstance


def counterpart(module):
    return import_module(module.replace("mindspore.dataset", "mindspore").replace("mindspore", "mslaunch.pipeline"))


def arguments(function):
    def plain(default):
        return (
            default.name if isinstance(default, Enum) else "a type" if "mindspore" in repr(type(default)) else default
        )

    return [
        (p.name, plain(p.default))
        for p in inspect.signature(function).parameters.values()
        if p.kind is not p.VAR_KEYWORD
    ]


def takes_their_arguments(ours, theirs):
    """Ours may take more after them, and may have a default where they need a value."""
    try:
        wanted = arguments(theirs)
    except ValueError:  # written in C++, with no signature to compare
        return True
    own = arguments(ours)
    return len(own) >= len(wanted) and all(
        name == own_name and (default in (inspect.Parameter.empty, "a type") or default == own_default)
        for (name, default), (own_name, own_default) in zip(wanted, own)
    )


def faults(name, own, real):
    if inspect.isclass(real) and hasattr(real, "__members__"):  # an enum, of Python or of C++
        yield from (f"{name}.{member} is missing" for member in real.__members__ if member not in own.__members__)
        return
    if not callable(real) or name.endswith(NOT_CONSTRUCTED):
        return
    if name not in BASES and not takes_their_arguments(own, real):
        yield f"{name}{inspect.signature(own)}"
    for method, theirs in inspect.getmembers(real, inspect.isroutine) if inspect.isclass(real) else ():
        if method in INTERNAL or method.startswith(("_", "parse")):
            continue
        if not hasattr(own, method):
            yield f"{name}.{method} is missing"
        elif not takes_their_arguments(getattr(own, method), theirs):
            yield f"{name}.{method}{inspect.signature(getattr(own, method))}"


@pytest.mark.parametrize("module", INVENTORY)
def test_every_name_and_method_of_the_inventory_has_mindspores_signature_and_defaults(ms, module):
    theirs = ms.dataset.config if module.endswith("config") else import_module(module)
    ours, names = counterpart(module), [name for name in INVENTORY[module] if name != "Plugin"]

    assert [name for name in names if name not in ours.__all__] == []
    assert [fault for name in names for fault in faults(name, getattr(ours, name), getattr(theirs, name))] == []


def test_the_second_api_is_refused_with_the_way_out():
    with pytest.raises(NotImplementedError, match="GeneratorDataset"):
        from mslaunch.pipeline.dataloader import DataLoader  # noqa: F401
