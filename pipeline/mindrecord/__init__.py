"""MindSpore's `mindrecord` API. Each name is imported when it is first used."""

from importlib import import_module
from typing import Any

from mslaunch.pipeline.mindrecord import errors

_NAMES = {
    "converters": "Cifar100ToMR Cifar10ToMR CsvToMR ImageNetToMR MnistToMR TFRecordToMR",
    "encryption": "set_dec_mode set_enc_key set_enc_mode",
    "errors": " ".join(["FAILED", "MSRStatus", "SUCCESS", *errors.NAMES]),
    "reader": "FileReader MindPage",
    "writer": "FileWriter",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
