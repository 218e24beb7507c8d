"""The process-wide settings behind `mslaunch.pipeline.config`. An iterator copies them when it is created."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any


class ErrorSamplesMode(IntEnum):
    """What `map` does with a row that it cannot process."""

    RETURN = 1
    REPLACE = 2
    SKIP = 3


@dataclass
class Settings:
    seed: int | None = None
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
    video_backend: str = "CPU"


settings = Settings()
