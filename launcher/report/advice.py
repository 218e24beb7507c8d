"""What to do about each verdict. A remedy is named only if the job's own figures and settings say that it can help."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mslaunch.launcher.records.documents import ScriptError, Status, StoredFile
from mslaunch.launcher.records.failures import KILLED
from mslaunch.launcher.records.text import counted, duration, numbered, printable
from mslaunch.launcher.report.figures import AttemptReport, CacheReport, DataReport, Line, StagingReport, VerdictKind
from mslaunch.launcher.spec import JobSpec
from mslaunch.storage.base.settings import format_size

_WHOLE_MACHINE = ("local", "ssh")  # These back ends set no limit of CPUs or memory, and use no image.
_SMALL_FILE_BYTES = 1_000_000
_MANY_FILES = 100
_DOWNLOADED_AGAIN = 1.2  # A node that downloads this many times its datasets' size has fetched files twice.
_CRASHES = (132, 134, 135, 136, 139)  # SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV on Linux.


@dataclass(frozen=True)
class Facts:
    spec: JobSpec
    status: Status
    attempts: Sequence[AttemptReport]
    seconds: Mapping[str, float]
    staging: StagingReport
    data: DataReport | None
    cache: CacheReport
    outputs: Sequence[StoredFile]
    error: ScriptError | None
    log: Sequence[Line]


def _sentences(*parts: str | bool) -> str:
    return " ".join(part for part in parts if part and isinstance(part, str))


def resuming(facts: Facts) -> str:
    how = "goes on with the stored outputs" if facts.outputs else "starts it again, since no output is stored"
    return f"`mslaunch resume {facts.status.id}` {how}"


def on_failure(facts: Facts) -> str:
    status, retries = facts.status, facts.spec.retries
    if status.cause == "script":
        again = "The job has its own copy of the code, so a fix needs a new `mslaunch submit`; if the cause has passed,"
        return _sentences(_last_words(facts), f"{again} {resuming(facts)}.")
    if status.cause == "timeout":
        return f"{resuming(facts)}. For a new job, raise `timeout`."
    if status.cause in ("preempted", "lost"):
        by_itself = "With `retries` that happens by itself."
        return f"{resuming(facts)}. {f'It had `retries: {retries}` already.' if retries else by_itself}"
    if status.cause == "outputs":
        are_kept = bool(status.unsaved) or " kept " in status.reason
        return "Copy the files from where they are kept before that machine or container goes." if are_kept else ""
    if status.cause == "setup":
        ran = any(span.phase == "running" for node in facts.attempts[-1].nodes for span in node.phases)
        return _sentences(not ran and "The script did not get to run.", "Correct this and submit again.")
    return "The back end did not run the job. `mslaunch submit --dry-run` shows what it was asked."


def _last_words(facts: Facts) -> str:
    """What is known of a script that printed no exception."""
    status = facts.status
    if status.exit_code == KILLED:
        has_limit = facts.spec.resources.memory and facts.spec.backend not in _WHOLE_MACHINE
        remedy = "raise `resources.memory`, or use less" if has_limit else "use less, or a machine with more"
        return f"SIGKILL usually means that memory ran out: {remedy}."
    if facts.error:
        return ""
    if status.exit_code in _CRASHES:
        return "Native code crashed. With `PYTHONFAULTHANDLER: 1` under `env`, the log shows which line called it."
    said = [line.text.strip() for line in facts.log if line.rank == status.rank and line.text.strip()]
    if status.rank is None or not said or (status.exit_code or 0) > 128:
        return ""
    return f"No exception ended it. Its last line was `{printable(said[-1][:200])}`."


def on_data(facts: Facts, kind: VerdictKind, name: str | None) -> str:
    stages = facts.data.stages if facts.data else []
    workers = next((stage.workers for stage in stages if stage.name == name), 1)
    has = f"The stage `{name}` has {counted(workers, 'worker')}."
    is_packed = any(stage.kind == "read" and stage.name.startswith(("Mind", "TFRecord")) for stage in stages)
    has_limit = facts.spec.resources.cpus and facts.spec.backend not in _WHOLE_MACHINE
    more = "Raise `resources.cpus`" if has_limit else "Use a machine with more free CPUs"
    cpus = f"{has} {more}, and raise `num_parallel_workers` if the script sets it."
    if kind == "download":
        return _on_download(facts, is_packed)
    if kind == "read":
        packing = not is_packed and "If they are many and small, `mslaunch convert` packs them."
        return _sentences(has, "If its files are on a network file system, copy them to a local disk.", packing)
    if kind == "decode":
        return f"{cpus} Images that are stored smaller also decode faster."
    if kind == "transform":
        return f"{cpus} Transforms cost less after a crop or resize than before it."
    if kind == "function":
        how = "Pass `num_parallel_workers` and" if workers == 1 else "Raise `num_parallel_workers`, and keep or add"
        return (
            f"{has} {how} `python_multiprocessing=True` where it is applied, "
            "or replace it with built-in transforms, which use every CPU."
        )
    if kind == "generator":
        parallel = "A source with `__getitem__` and `__len__` can also run on several `num_parallel_workers`."
        return _sentences(
            "If it decodes or augments, move that into `map` with built-in transforms.",
            parallel if workers == 1 else f"It has {workers} workers; raise `num_parallel_workers` if CPUs are idle.",
        )
    return (
        "The time may have gone to starting iterators and handing rows over: use larger batches and longer epochs. "
        "Or a stage was stuck, which is not measured: look for a warning in the log."
    )


def _on_download(facts: Facts, is_packed: bool) -> str:
    use, size = facts.cache.running, sum(facts.staging.mounted.values())
    nodes = sum(len(attempt.nodes) for attempt in facts.attempts)
    rows = facts.data.rows if facts.data else 0
    return _sentences(
        f"It downloaded {format_size(use.downloaded)}, and {format_size(use.cached)} came from the cache.",
        0 < _DOWNLOADED_AGAIN * size * nodes < use.downloaded
        and f"Files were downloaded more than once: make MSLAUNCH_CACHE_SIZE hold all {format_size(size)}.",
        not is_packed
        and use.downloaded + use.cached < rows * _SMALL_FILE_BYTES
        and "The rows are small: if each is a file, `mslaunch convert` packs them into a few.",
        "Run in the bucket's region if it does not already. More CPUs will not help.",
    )


def on_queue(facts: Facts) -> str:
    backend, resources = facts.spec.backend, facts.spec.resources
    if backend in (*_WHOLE_MACHINE, "docker"):
        return _sentences(
            bool(resources.npus or resources.gpus) and "It may have waited for free cards: ask for fewer.",
            backend == "docker" and "An image that is not on the machine has to be pulled first.",
            backend == "ssh" and "The first job on a host also sends mslaunch there.",
        )
    asks = bool(resources.model_dump(exclude_defaults=True)) or facts.spec.nodes > 1
    return _sentences(
        "The cluster was busy, or an image was being pulled." if backend != "slurm" else "The cluster was busy.",
        asks and "A job with fewer `nodes` or `resources` starts sooner.",
    )


def on_staging(facts: Facts) -> str:
    steps = facts.staging.seconds
    step = max(steps, key=steps.__getitem__, default="")
    if not step or steps[step] < facts.seconds["staging"] / 3:
        return f"No measured step explains it. `mslaunch logs {facts.status.id} --json` has the time of each note."
    taken = f"Of that, {duration(steps[step])} went to"
    if step == "requirements":
        where = "the job's Python" if facts.spec.backend in _WHOLE_MACHINE else "the image"
        return (
            f"{taken} installing the `requirements`. Install them in {where} instead. "
            "A later job that finds the same MSLAUNCH_HOME reuses what this one installed."
        )
    if step == "restore":
        return f"{taken} putting the stored outputs back. Keep fewer checkpoints."
    if step == "real_cache":
        return (
            f"{taken} waiting for /cache, which another job was using. "
            "`mslaunch doctor` shows how to give each job its own."
        )
    return _sentences(f"{taken} the datasets.", *_on_datasets(facts))


def _on_datasets(facts: Facts) -> list[str | bool]:
    if "copy" not in facts.staging.mounted:
        return ["None was copied from a bucket, so that was listing, unpacking or copying on the machine itself."]
    downloaded = facts.cache.staging.downloaded
    chose_copy = any(item.mode == "copy" for item in facts.spec.inputs)
    return [
        "With `mode: fuse` in place of `mode: copy`, files are fetched as they are read. An archive is always copied."
        if chose_copy
        else "They were copied, because they are archives or FUSE does not work there: see `mslaunch doctor`.",
        downloaded > 0 and f"A MSLAUNCH_CACHE_DIR that outlasts the job saves downloading {format_size(downloaded)}.",
    ]


def on_nodes(facts: Facts) -> str:
    nodes = max(facts.attempts, key=lambda attempt: len(attempt.nodes)).nodes
    if len(nodes) < facts.spec.nodes:
        return f"Only {len(nodes)} of {facts.spec.nodes} nodes started."
    if len(nodes) == 1:
        return "There is one node, so the time went to finding its cards."
    last = max(nodes, key=lambda node: node.phases[0].ended)
    return f"Node {last.node} on {last.host} was the last to finish staging. The timeline shows whether it began late."


def on_uploading(facts: Facts) -> str:
    count, size = len(facts.outputs), sum(file.size for file in facts.outputs)
    stored = f"The job stored {counted(count, 'file')}, {format_size(size)}."
    if count >= _MANY_FILES and size < count * _SMALL_FILE_BYTES:
        return f"{stored} Each file takes a request of its own, so pack small ones into one archive."
    return f"{stored} A file is uploaded while the script runs, once it is closed: save earlier, or less at the end."


def on_copying(facts: Facts) -> str:
    return "List what it downloads under `datasets`, to be mounted and cached, and write results to an output folder."


def on_barriers(facts: Facts) -> str:
    ranks = max((attempt.ranks for attempt in facts.attempts), key=lambda ranks: sum(r.at_barriers for r in ranks))
    longest = max(rank.at_barriers for rank in ranks)
    late = [rank.rank for rank in ranks if rank.at_barriers < longest / 2]
    if not late:
        return "Every rank waited about as long, so no one rank held the others up."
    return f"{numbered('Rank', late)} waited least, so the others were waiting for that work."
