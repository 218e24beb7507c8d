"""MindSpore's PyTorch-style `dataset.dataloader` is a second API, which mslaunch does not offer."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    raise NotImplementedError(
        f"mindspore.dataset.dataloader.{name} is not part of mslaunch. Wrap your dataset object in GeneratorDataset, "
        "or install MindSpore, whose own dataloader keeps working inside a job."
    )
