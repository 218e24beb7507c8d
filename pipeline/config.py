"""MindSpore's `dataset.config`: process-wide settings, which an iterator reads when it starts."""

from __future__ import annotations

import json
import os
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mslaunch.pipeline.base.checks import check_choice, check_int, check_type
from mslaunch.pipeline.base.cpus import fit_to_cpus, usable_cpus
from mslaunch.pipeline.base.settings import ErrorSamplesMode, current_seed, settings
from mslaunch.pipeline.debug import DebugHook, PrintMetaDataHook
from mslaunch.pipeline.engine.randomness import restart_eager_draws
from mslaunch.pipeline.engine.run import DEFAULT_SEED


def _set_flag(name: str, value: bool) -> None:
    check_type(f"set_{name}: its argument", value, bool)
    setattr(settings, name, value)


def _set_number(name: str, value: int, low: int) -> None:
    check_int(f"set_{name}: its argument", value, low)
    setattr(settings, name, int(value))


def set_seed(seed: int) -> None:
    """Make shuffles and augmentation repeat. As in MindSpore, this seeds `random` and NumPy too.

    On threads, each new iterator gives your functions other random numbers, as in MindSpore. That series repeats too.
    """
    check_int("set_seed: seed", seed, 0, 2**32 - 1)
    settings.seed = int(seed)
    settings.iterators_since_seed.clear()
    restart_eager_draws()
    random.seed(int(seed))
    np.random.seed(seed)


def get_seed() -> int:
    """The seed of `set_seed`, else that of `mindspore.set_seed`, else a fixed number that means no seed."""
    seed = current_seed()
    return DEFAULT_SEED if seed is None else seed


def set_num_parallel_workers(num: int) -> None:
    """The default for operations that give none. More than there are CPUs is reduced.

    Built-in transforms share one pool of threads. Its size is the number of CPUs that the process may use, divided by
    the ranks on the node, and at most 64. If every such `map` gives `num_parallel_workers`, it is their sum. Text
    transforms, `Unique` and `Vad` use one thread at a time, because the GIL makes them slower on several.

    In workers, OpenCV uses one thread. So do OpenBLAS and PyTorch, unless you set `OMP_NUM_THREADS` or
    `OPENBLAS_NUM_THREADS`. Once a function of yours runs, glibc keeps up to 256 MB of freed memory in each heap for
    reuse, unless you have set `MALLOC_` variables.
    """
    _set_number("num_parallel_workers", num, 1)
    settings.num_parallel_workers = fit_to_cpus(int(num))


def get_num_parallel_workers() -> int:
    """Until it is set, the number of CPUs that this process may use."""
    return settings.num_parallel_workers or usable_cpus()


def set_error_samples_mode(error_samples_mode: ErrorSamplesMode) -> None:
    """Whether a row that a `map` fails on is an error, is skipped, or is replaced by another.

    Each such row gives a warning and is counted in `timings()`. A store that is down is always an error.
    """
    check_type("set_error_samples_mode: error_samples_mode", error_samples_mode, ErrorSamplesMode)
    settings.error_samples_mode = error_samples_mode


def set_debug_mode(debug_mode_flag: bool, debug_hook_list: Sequence[DebugHook] | None = None) -> None:
    """Run every `map` row by row on one thread, with the hooks called around each operation."""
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
    settings.autotune_prefix = os.path.abspath(filepath_prefix) if filepath_prefix else None


def set_iterator_mode(do_copy: bool = False, parallel_convert: bool = False) -> None:
    """`do_copy` turns on that argument for every iterator. `parallel_convert` is only remembered."""
    _set_flag("do_copy", do_copy)
    _set_flag("parallel_convert", parallel_convert)


def get_iterator_mode() -> dict[str, bool]:
    """`do_copy` and `parallel_convert` in a dict. Both are False by default."""
    return {"do_copy": settings.do_copy, "parallel_convert": settings.parallel_convert}


def set_multiprocessing_start_method(start_method: str = "fork") -> None:
    """Either "fork", or "spawn", for which your functions must be picklable."""
    check_choice("set_multiprocessing_start_method: start_method", start_method, ("fork", "spawn"))
    settings.multiprocessing_start_method = start_method


def set_video_backend(backend: str) -> None:
    """Only "CPU" is accepted."""
    check_choice("set_video_backend: backend", backend, ("CPU",))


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
    """On, the pool of threads takes every CPU, whatever each `map` asked for."""
    _set_flag("auto_num_workers", enable)


def set_auto_offload(offload: bool) -> None:
    """Only remembered: no transform moves to a device."""
    _set_flag("auto_offload", offload)


def set_dynamic_shape(is_dynamic: bool) -> None:
    """Only remembered: rows may always differ in shape."""
    _set_flag("dynamic_shape", is_dynamic)


def set_enable_shared_mem(enable: bool) -> None:
    """Off, arrays come from worker processes through a pipe, whatever their size.

    On, large arrays come through shared memory, which does not need `/dev/shm`. A process that you fork while you hold
    such a batch shares it with you.
    """
    _set_flag("enable_shared_mem", enable)


def set_enable_watchdog(enable: bool) -> None:
    """On, a long wait for data gives a warning that shows where each thread is."""
    _set_flag("enable_watchdog", enable)


def set_fast_recovery(fast_recovery: bool) -> None:
    """Only remembered: resuming always repeats the same augmentation."""
    _set_flag("fast_recovery", fast_recovery)


def set_numa_enable(numa_enable: bool) -> None:
    """Only remembered: in a job, each rank keeps to its own NUMA node anyway."""
    _set_flag("numa_enable", numa_enable)


def set_fusing(enable: bool) -> None:
    """Off, every transform runs by itself. Results are the same, and slower.

    On, a series on one column runs as one native call if it ends with an array and, after `Decode`, has a fixed size.
    It may hold these stages in this order, each optional:

    - `Decode` or `RandomCropDecodeResize`. Otherwise the rows are (H, W, 3) uint8 arrays or RGB PIL images.
    - `Pad`, or `RandomCrop`'s own padding.
    - `CenterCrop`, `RandomCrop`, the flips, and one `Resize`, `RandomResize` or `RandomResizedCrop`.
    - `RandomColorAdjust` on an array; on Arm, without a hue.
    - `AutoAugment`, `RandAugment` or `TrivialAugmentWide`, with their default `Inter.NEAREST`.
    - `Normalize`, `Rescale`, `TypeCast`, `ToType`, `ToTensor` and `HWC2CHW`. `ToPIL` and `ToNumpy` may come before.
    - `RandomErasing`.

    An array may be resized by `NEAREST`, `LINEAR`, `CUBIC`, `PILCUBIC` or, if a side grows, `AREA`. A PIL image may be
    resized by `LINEAR` or `CUBIC`, unless it loses over twice as many rows as columns. Rounding depends on a library's
    build, so each process first checks colours, policies and most filters on a test image. Any row that the native code
    cannot take, such as a PNG file, goes through the plain transforms.

    Transforms in one `map` with a function, or on rows of many sizes, fuse row by row, and `timings()` does not mark
    them. So does a `Compose` that the script calls, except for policies and erasing.
    """
    _set_flag("fusing", enable)


def set_worker_scaling(enable: bool) -> None:
    """Off, a function keeps the number and the kind of workers that it was given.

    On, busy workers are doubled up to the rank's CPUs, while the added ones take at most a quarter of its free memory.
    The limit is 64 threads, or 32 processes and one for every 64 files that `ulimit -n` allows. Spare processes are
    forked with the first ones, so all see the script as it was then. With "spawn" there are no spares.

    Threads that wait for the GIL move to processes only if the function can reach nothing but plain Python data, of at
    most 5,000 values and 1 MB of arrays. It may call only NumPy, OpenCV, Pillow, SciPy, transforms and pure parts of
    the standard library. So a lock, a file, its own random generator, `print`, `getattr` or an `import` keeps it on
    threads, and so does "spawn". If that data changes, or a row fails or holds a dict, it returns to threads for good,
    and the affected rows are computed again.
    """
    _set_flag("worker_scaling", enable)


def set_autotune_interval(interval: int) -> None:
    """Steps between autotune's adjustments; 0 is once an epoch."""
    _set_number("autotune_interval", interval, 0)


def set_callback_timeout(timeout: int) -> None:
    """Seconds after which a `sync_wait` warns and lets rows pass, and a `WaitedDSCallback` raises an error.

    At a `sync_wait`, only the time that your loop waits for a row counts, and a long step does not.
    """
    _set_number("callback_timeout", timeout, 1)


def set_monitor_sampling_interval(interval: int) -> None:
    """Only remembered: an iterator's `timings()` needs no sampling."""
    _set_number("monitor_sampling_interval", interval, 1)


def set_multiprocessing_timeout_interval(interval: int) -> None:
    """Seconds without data after which the watchdog warns."""
    _set_number("multiprocessing_timeout_interval", interval, 1)


def set_prefetch_size(size: int) -> None:
    """How many finished pieces of work may wait, beyond those that keep the pool busy.

    They may take up to 24 MB. When sinking, this is also how many batches wait in MindSpore's queue. Apart from this,
    downloads run up to 512 objects or 128 MB ahead of the reader.
    """
    _set_number("prefetch_size", size, 1)


def set_sending_batches(batch_num: int) -> None:
    """When sinking to a device, stop after this many batches; 0 is no limit."""
    _set_number("sending_batches", batch_num, 0)


def _getter(name: str, doc: str) -> Callable[[], Any]:
    def get() -> Any:
        return getattr(settings, name)

    get.__name__ = get.__qualname__ = f"get_{name}"
    get.__doc__ = doc
    return get


get_auto_num_workers: Callable[[], bool] = _getter("auto_num_workers", "False by default.")
get_auto_offload: Callable[[], bool] = _getter("auto_offload", "False by default, and of no effect.")
get_autotune_interval: Callable[[], int] = _getter("autotune_interval", "In steps; 0 by default.")
get_callback_timeout: Callable[[], int] = _getter("callback_timeout", "In seconds; 60 by default.")
get_debug_mode: Callable[[], bool] = _getter("debug_mode", "False by default.")
get_dynamic_shape: Callable[[], bool] = _getter("dynamic_shape", "False by default, and of no effect.")
get_enable_autotune: Callable[[], bool] = _getter("enable_autotune", "False by default.")
get_enable_shared_mem: Callable[[], bool] = _getter("enable_shared_mem", "True by default.")
get_enable_watchdog: Callable[[], bool] = _getter("enable_watchdog", "True by default.")
get_error_samples_mode: Callable[[], ErrorSamplesMode] = _getter("error_samples_mode", "`RETURN` by default.")
get_fast_recovery: Callable[[], bool] = _getter("fast_recovery", "True by default, and of no effect.")
get_fusing: Callable[[], bool] = _getter("fusing", "Whether transforms are fused; True by default.")
get_monitor_sampling_interval: Callable[[], int] = _getter("monitor_sampling_interval", "1000 by default.")
get_multiprocessing_start_method: Callable[[], str] = _getter("multiprocessing_start_method", "`fork` by default.")
get_multiprocessing_timeout_interval: Callable[[], int] = _getter("multiprocessing_timeout_interval", "Default 300.")
get_numa_enable: Callable[[], bool] = _getter("numa_enable", "False by default, and of no effect.")
get_prefetch_size: Callable[[], int] = _getter("prefetch_size", "In pieces of work; 16 by default.")
get_video_backend: Callable[[], str] = _getter("video_backend", 'Always "CPU".')

__all__ = sorted(["ErrorSamplesMode", "load", *(name for name in dir() if name.startswith(("get_", "set_")))])
