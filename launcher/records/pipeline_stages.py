"""A pipeline's stages over many processes, and which of them is to blame for waiting."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from mslaunch.launcher.records.documents import PipelineStage

MOST_STAGES = 32
_LEAST_EXPLAINED = 0.25  # A stage that worked for less than this share of the waiting did not cause it.
_ON_THE_POOL = ("read", "decode", "transform")


def summed(stages: Iterable[PipelineStage]) -> list[PipelineStage]:
    totals: dict[str, PipelineStage] = {}
    for stage in stages:
        if stage.name in totals:
            was = totals[stage.name]
            stage = stage.model_copy(update={"seconds": was.seconds + stage.seconds, "rows": was.rows + stage.rows})
        totals[stage.name] = stage
    return sorted(totals.values(), key=load, reverse=True)[:MOST_STAGES]


def load(stage: PipelineStage) -> float:
    return stage.seconds / stage.workers


def to_blame(stages: Sequence[PipelineStage], waited: float) -> PipelineStage | None:
    """Find the stage that best explains `waited` seconds of waiting for data, if any does.

    The seconds of the download stage are time spent waiting, so it is to blame if it has over half of them. Otherwise
    the stage with the most work for each worker is. Built-in stages share one thread pool, so their work counts as one.
    """
    download = next((stage for stage in stages if stage.kind == "download"), None)
    if download and download.seconds > waited / 2:
        return download
    pool = sum(load(stage) for stage in stages if stage.kind in _ON_THE_POOL)

    def weight(stage: PipelineStage) -> float:
        return pool if stage.kind in _ON_THE_POOL else load(stage)

    suspects = [stage for stage in stages if stage is not download and weight(stage) > _LEAST_EXPLAINED * waited]
    return max(suspects, key=lambda stage: (weight(stage), load(stage)), default=None)
