"""Which model folders are tried, and which function of each. Nothing here knows what passes."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

FIELDS = {"cv": "vision", "nlp": "text", "audio": "audio", "recommend": "recommendation"}
SOURCE = re.compile(
    "(ImageFolder|Cifar10|Cifar100|Mnist|Mind|TFRecord|Generator|VOC|Coco|TextFile|CSV|CLUE|NumpySlices|CelebA|Manifest)"
    "Dataset"
)
NOT_FOR_TRAINING = re.compile("infer|modelart|onnx|preprocess|postprocess|export|eval|test|val|predict")


@dataclass(frozen=True)
class Function:
    """A top-level function that makes one of MindSpore's datasets and returns something."""

    folder: str
    file: str
    name: str
    sources: frozenset[str]
    code: str

    @property
    def field(self) -> str:
        return FIELDS[self.folder.split("/")[1]]

    @property
    def root(self) -> str:
        """Where the model's train.py is. Some folders hold several models."""
        above, src, _ = self.file.partition("src/")
        return f"{self.folder}/{above if src else ''}"

    @property
    def module(self) -> str:
        return f"{self.folder}/{self.file}".removeprefix(self.root).removesuffix(".py").replace("/", ".")


def model_folders(zoo: Path) -> list[Path]:
    parents = [zoo / part / field for field in FIELDS for part in ("official", "research")]
    return [folder for parent in parents for folder in sorted(parent.iterdir()) if folder.is_dir()]


def chosen(zoo: Path) -> list[Function]:
    """Every folder that has a dataset function, but for research/cv, which is so large that it is sampled by name."""
    found = [min(functions(zoo, folder), key=rank, default=None) for folder in model_folders(zoo)]
    best = [function for function in found if function]
    sampled = [function for function in best if function.folder.startswith("research/cv/")]
    built_in = [function for function in sampled if "Generator" not in function.sources]
    # Each of these reads a layout of its own, which needs a miniature of its own.
    own_readers = [function for function in sampled if "Generator" in function.sources]
    return [function for function in best if function not in sampled] + built_in[::3] + own_readers[::20]


def rank(function: Function) -> tuple:
    """The function that training most likely calls sorts first. HDF5 is the zoo's second choice of format."""
    return (
        bool(NOT_FOR_TRAINING.search(f"{function.file} {function.name}".lower())),
        "dataset" not in function.file.lower(),
        not function.name.startswith("create"),
        "h5" in function.name,
        function.file.count("/"),
    )


def functions(zoo: Path, folder: Path) -> Iterator[Function]:
    for file in sorted(folder.rglob("*.py")):
        text = file.read_text(errors="replace")
        if "mindspore" not in text or not SOURCE.search(text):
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
        for node in tree.body:
            if not isinstance(node, ast.FunctionDef):
                continue
            inner = list(ast.walk(node))
            calls = [ast.unparse(call.func).rpartition(".")[2] for call in inner if isinstance(call, ast.Call)]
            sources = frozenset(match[1] for match in map(SOURCE.fullmatch, calls) if match)
            if sources and any(isinstance(line, ast.Return) and line.value for line in inner):
                place = str(folder.relative_to(zoo)), str(file.relative_to(folder))
                yield Function(*place, node.name, sources, ast.unparse(node))
