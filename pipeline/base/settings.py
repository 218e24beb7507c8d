"""The process-wide settings behind `mslaunch.pipeline.config`. An iterator copies them when it is created."""

from __future__ import annotations

import sys
from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any


class ErrorSamplesMode(IntEnum):
    """What `map` does with a row that it cannot process."""

    RETURN = 0
    REPLACE = 1
    SKIP = 2


@dataclass
class Settings:
    seed: int | None = None
    # For each function on threads, how many iterators have run it since the seed was set.
    iterators_since_seed: Counter[int] = field(default_factory=Counter)
    num_parallel_workers: int | None = None
    prefetch_size: int = 16
    callback_timeout: int = 60
    error_samples_mode: ErrorSamplesMode = ErrorSamplesMode.RETURN
    enable_shared_mem: bool = True
    enable_watchdog: bool = True
    multiprocessing_timeout_interval: int = 300
    multiprocessing_start_method: str = "fork"
    debug_mode: bool = False
    debug_hooks: tuple[Any, ...] = ()
    fusing: bool = True
    worker_scaling: bool = True
    video_backend: str = "CPU"
    auto_num_workers: bool = False
    enable_autotune: bool = False
    autotune_prefix: str | None = None
    autotune_interval: int = 0
    do_copy: bool = False
    sending_batches: int = 0
    # These have nothing to act on, and are kept for their getters.
    auto_offload: bool = False
    dynamic_shape: bool = False
    fast_recovery: bool = True
    monitor_sampling_interval: int = 1000
    numa_enable: bool = False
    parallel_convert: bool = False


settings = Settings()


def loaded_mindspore() -> Any:
    """The real MindSpore if the program has imported it, else None."""
    module = sys.modules.get("mindspore")
    return module if module is not None and "Tensor" in vars(module) else None


def current_seed() -> int | None:
    """`config.set_seed` comes before `mindspore.set_seed`, as it does in MindSpore."""
    mindspore = loaded_mindspore()
    return mindspore.get_seed() if settings.seed is None and mindspore else settings.seed
