"""Every public name of MindSpore's data API is here, and takes the arguments that it takes there."""

import inspect
import json
from enum import Enum
from importlib import import_module

import pytest

from support import ROOT

INVENTORY = ROOT.parent / "shared/notes/api-inventory.json"
pytestmark = pytest.mark.skipif(not INVENTORY.exists(), reason="needs ../shared/notes beside the checkout")

# What MindSpore's Python layer says to its C++ layer, which scripts do not call.
INTERNAL = {"copy_batch_size", "create_ir_tree", "create_runtime_obj", "iterator_bootstrap", "prepare_multiprocessing"}
INTERNAL |= {"post_parse", "pre_parse", "pre_process", "from_json", "to_json", "parse_tree", "__getitem__"}
INTERNAL |= {"decompose", "reduce", "release_resource", "error_code", "transform_error_code", "init_append"}
INTERNAL |= {"check_worker_status", "check_all_worker_status"}
NOT_CONSTRUCTED = ("Error", "Exception")
BASES = ("Dataset", "MappableDataset", "SourceDataset")  # for isinstance


def public_names():
    modules = json.loads(INVENTORY.read_text())["modules"] if INVENTORY.exists() else {}
    modules.pop("mindspore.dataset.dataloader", None)
    return modules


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
    own = arguments(ours)
    return len(own) >= len(arguments(theirs)) and all(
        name == own_name and (default in (inspect.Parameter.empty, "a type") or default == own_default)
        for (name, default), (own_name, own_default) in zip(arguments(theirs), own, strict=False)
    )


@pytest.mark.parametrize("module", public_names())
def test_every_name_of_the_inventory_has_mindspores_signature_and_defaults(ms, module):
    theirs = ms.dataset.config if module.endswith("config") else import_module(module)
    ours, wrong = counterpart(module), []
    for name, entry in public_names()[module].items():
        if not entry["intended_public"] or name == "Plugin":
            continue
        if name not in ours.__all__:
            wrong.append(f"{name} is missing")
            continue
        own, real = getattr(ours, name), getattr(theirs, name)
        if entry["kind"] == "enum":
            wrong += [f"{name}.{member}" for member in real.__members__ if member not in own.__members__]
        elif (
            entry.get("signature")
            and name not in BASES
            and not name.endswith(NOT_CONSTRUCTED)
            and not takes_their_arguments(own, real)
        ):
            wrong.append(f"{name}{inspect.signature(own)}")
        methods = [m for m in entry.get("methods", ()) if m not in INTERNAL and not m.startswith("parse")]
        wrong += [f"{name}.{method} is missing" for method in methods if not hasattr(own, method)]

    assert not wrong, "\n".join(wrong)


def test_the_second_api_is_refused_with_the_way_out():
    with pytest.raises(NotImplementedError, match="GeneratorDataset"):
        from mslaunch.pipeline.dataloader import DataLoader  # noqa: F401
