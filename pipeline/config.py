"""MindSpore's `dataset.config`: process-wide settings, which an iterator reads when it starts."""

import json
import os
import random
from pathlib import Path
from typing import Any

import numpy as np

from mslaunch.pipeline.checks import check_choice, check_int, check_type
from mslaunch.pipeline.engine.cpus import fit_to_cpus, usable_cpus
from mslaunch.pipeline.engine.randomness import restart_eager_draws
from mslaunch.pipeline.engine.run import DEFAULT_SEED
from mslaunch.pipeline.engine.settings import ErrorSamplesMode, current_seed, settings

__all__ = [
    "ErrorSamplesMode",
    "get_auto_num_workers",
    "get_auto_offload",
    "get_autotune_interval",
    "get_callback_timeout",
    "get_debug_mode",
    "get_dynamic_shape",
    "get_enable_autotune",
    "get_enable_shared_mem",
    "get_enable_watchdog",
    "get_error_samples_mode",
    "get_fast_recovery",
    "get_fusing",
    "get_iterator_mode",
    "get_monitor_sampling_interval",
    "get_multiprocessing_start_method",
    "get_multiprocessing_timeout_interval",
    "get_num_parallel_workers",
    "get_numa_enable",
    "get_prefetch_size",
    "get_seed",
    "get_video_backend",
    "load",
    "set_auto_num_workers",
    "set_auto_offload",
    "set_autotune_interval",
    "set_callback_timeout",
    "set_debug_mode",
    "set_dynamic_shape",
    "set_enable_autotune",
    "set_enable_shared_mem",
    "set_enable_watchdog",
    "set_error_samples_mode",
    "set_fast_recovery",
    "set_fusing",
    "set_iterator_mode",
    "set_monitor_sampling_interval",
    "set_multiprocessing_start_method",
    "set_multiprocessing_timeout_interval",
    "set_num_parallel_workers",
    "set_numa_enable",
    "set_prefetch_size",
    "set_seed",
    "set_sending_batches",
    "set_video_backend",
]


def _set_flag(name: str, value: bool) -> None:
    check_type(f"set_{name}: its argument", value, bool)
    setattr(settings, name, value)


def _set_number(name: str, value: int, low: int) -> None:
    check_int(f"set_{name}: its argument", value, low)
    setattr(settings, name, int(value))


def set_seed(seed: int) -> None:
    """Make shuffles and augmentation repeat. As in MindSpore, this seeds `random` and NumPy too."""
    check_int("set_seed: seed", seed, 0, 2**32 - 1)
    settings.seed = int(seed)
    restart_eager_draws()
    random.seed(int(seed))
    np.random.seed(seed)


def get_seed() -> int:
    seed = current_seed()
    return DEFAULT_SEED if seed is None else seed


def set_num_parallel_workers(num: int) -> None:
    _set_number("num_parallel_workers", num, 1)
    settings.num_parallel_workers = fit_to_cpus(int(num))


def get_num_parallel_workers() -> int:
    return settings.num_parallel_workers or usable_cpus()


def set_error_samples_mode(error_samples_mode: ErrorSamplesMode) -> None:
    check_type("set_error_samples_mode: error_samples_mode", error_samples_mode, ErrorSamplesMode)
    settings.error_samples_mode = error_samples_mode


def set_debug_mode(debug_mode_flag: bool, debug_hook_list: list | None = None) -> None:
    """Run every `map` row by row on one thread, with the hooks called around each operation."""
    from mslaunch.pipeline.debug import DebugHook, PrintMetaDataHook

    check_type("set_debug_mode: debug_hook_list", debug_hook_list or [], list)
    for hook in debug_hook_list or []:
        check_type("set_debug_mode: each hook", hook, DebugHook)
    _set_flag("debug_mode", debug_mode_flag)
    settings.debug_hooks = tuple(debug_hook_list or [PrintMetaDataHook()])
    if debug_mode_flag and current_seed() is None:
        set_seed(1)


def set_enable_autotune(enable: bool, filepath_prefix: str | None = None) -> None:
    """Give the bottleneck more workers while running, and write the tuned pipeline to `<prefix>_<rank>.json`."""
    if filepath_prefix is not None:
        check_type("set_enable_autotune: filepath_prefix", filepath_prefix, str)
        if not os.path.basename(filepath_prefix) or not Path(filepath_prefix).parent.is_dir():
            raise ValueError(f"set_enable_autotune: {filepath_prefix!r} must be a file name in a folder that exists")
    _set_flag("enable_autotune", enable)
    settings.autotune_prefix = filepath_prefix and os.path.abspath(filepath_prefix)


def set_iterator_mode(do_copy: bool = False, parallel_convert: bool = False) -> None:
    _set_flag("do_copy", do_copy)
    _set_flag("parallel_convert", parallel_convert)


def get_iterator_mode() -> dict[str, bool]:
    return {"do_copy": settings.do_copy, "parallel_convert": settings.parallel_convert}


def set_multiprocessing_start_method(start_method: str = "fork") -> None:
    check_choice("set_multiprocessing_start_method: start_method", start_method, ("fork", "spawn"))
    settings.multiprocessing_start_method = start_method


def set_video_backend(backend: str) -> None:
    check_choice("set_video_backend: backend", backend, ("CPU",))
    settings.video_backend = backend


def load(file: str) -> None:
    """Apply a JSON file of MindSpore's. `logFilePath` and its other keys have nothing to act on."""
    values: dict[str, Any] = json.loads(Path(file).read_bytes())
    check_type(f"{file}: its content", values, dict)
    setters = {
        "numParallelWorkers": set_num_parallel_workers,
        "opConnectorSize": set_prefetch_size,
        "seed": set_seed,
        "monitorSamplingInterval": set_monitor_sampling_interval,
    }
    for key in values.keys() & setters.keys():
        setters[key](values[key])


def set_auto_num_workers(enable: bool) -> None:
    _set_flag("auto_num_workers", enable)


def set_auto_offload(offload: bool) -> None:
    _set_flag("auto_offload", offload)


def set_dynamic_shape(is_dynamic: bool) -> None:
    _set_flag("dynamic_shape", is_dynamic)


def set_enable_shared_mem(enable: bool) -> None:
    _set_flag("enable_shared_mem", enable)


def set_enable_watchdog(enable: bool) -> None:
    _set_flag("enable_watchdog", enable)


def set_fast_recovery(fast_recovery: bool) -> None:
    _set_flag("fast_recovery", fast_recovery)


def set_numa_enable(numa_enable: bool) -> None:
    _set_flag("numa_enable", numa_enable)


def set_fusing(enable: bool) -> None:
    """Off, every transform runs by itself. Results are the same, and slower."""
    _set_flag("fusing", enable)


def set_autotune_interval(interval: int) -> None:
    _set_number("autotune_interval", interval, 0)


def set_callback_timeout(timeout: int) -> None:
    _set_number("callback_timeout", timeout, 1)


def set_monitor_sampling_interval(interval: int) -> None:
    _set_number("monitor_sampling_interval", interval, 1)


def set_multiprocessing_timeout_interval(interval: int) -> None:
    _set_number("multiprocessing_timeout_interval", interval, 1)


def set_prefetch_size(size: int) -> None:
    _set_number("prefetch_size", size, 1)


def set_sending_batches(batch_num: int) -> None:
    _set_number("sending_batches", batch_num, 0)


def get_auto_num_workers() -> bool:
    return settings.auto_num_workers


def get_auto_offload() -> bool:
    return settings.auto_offload


def get_dynamic_shape() -> bool:
    return settings.dynamic_shape


def get_enable_shared_mem() -> bool:
    return settings.enable_shared_mem


def get_enable_watchdog() -> bool:
    return settings.enable_watchdog


def get_fast_recovery() -> bool:
    return settings.fast_recovery


def get_numa_enable() -> bool:
    return settings.numa_enable


def get_fusing() -> bool:
    return settings.fusing


def get_autotune_interval() -> int:
    return settings.autotune_interval


def get_callback_timeout() -> int:
    return settings.callback_timeout


def get_monitor_sampling_interval() -> int:
    return settings.monitor_sampling_interval


def get_multiprocessing_timeout_interval() -> int:
    return settings.multiprocessing_timeout_interval


def get_prefetch_size() -> int:
    return settings.prefetch_size


def get_debug_mode() -> bool:
    return settings.debug_mode


def get_enable_autotune() -> bool:
    return settings.enable_autotune


def get_error_samples_mode() -> ErrorSamplesMode:
    return settings.error_samples_mode


def get_multiprocessing_start_method() -> str:
    return settings.multiprocessing_start_method


def get_video_backend() -> str:
    return settings.video_backend
