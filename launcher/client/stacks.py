"""Asks a running job where its ranks are, through its record."""

from __future__ import annotations

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from mslaunch.launcher.client.job import Job
from mslaunch.launcher.client.lookup import get_job
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.records import stacks
from mslaunch.launcher.records.stacks import JobStacks, NodeStacks, Unanswered


def get_stacks(job: Job | str, rank: int | None = None, timeout: float = 30) -> JobStacks:
    """Where each rank of a running job is, or only `rank`. Ranks that are at the same place form a group.

    `job` is a job or its id. The ranks of nodes that are silent for `timeout` seconds are listed as `unanswered`.
    Raises LaunchError if the job is not running.
    """
    job = get_job(job) if isinstance(job, str) else job
    status, spec = job.status(), job._job.spec
    if status.state != "running":
        remedy = f"See `mslaunch {'logs' if status.done else 'status'} {job.id}`."
        raise LaunchError(f"Job {job.id} has no running ranks, and so no stacks: its state is {status.state}. {remedy}")
    answers, why_silent = _ask(job, status.attempt, timeout)
    processes = [process for node in answers.values() for process in node.processes]
    unanswered = [each for node in answers.values() for each in node.unanswered]
    silent = (each for each in range(spec.world_size) if each // spec.procs_per_node not in answers)
    unanswered += [Unanswered(rank=each, reason=why_silent) for each in silent]
    ended = {each: code for node in answers.values() for each, code in node.ended.items()}
    if rank is not None:
        processes = [process for process in processes if process.rank == rank]
        unanswered = [each for each in unanswered if each.rank == rank]
        ended = {rank: ended[rank]} if rank in ended else {}
        if not (processes or unanswered or ended):
            raise LaunchError(f"Job {job.id} has no rank {rank}. Leave the rank out to see all that it has.")
    unanswered.sort(key=lambda each: each.rank)
    groups = stacks.grouped(processes)
    return JobStacks(id=job.id, attempt=status.attempt, groups=groups, unanswered=unanswered, ended=ended)


def _ask(job: Job, number: int, timeout: float) -> tuple[dict[int, NodeStacks], str]:
    """The answers by node, and why any others are missing."""
    attempt, token = job._record.attempt(number), os.urandom(8).hex()
    deadline, nodes = time.monotonic() + timeout, job._job.spec.nodes
    stacks.put_question(attempt, token)
    accepted: set[str | None] = {token}
    answers: dict[int, NodeStacks] = {}
    with ThreadPoolExecutor(16) as pool:
        while True:
            # This also carries the question to an ssh host that has no bucket, and the answer back.
            status = job.status()
            accepted.add(stacks.question(attempt))  # Someone else's later question serves as well.
            missing = [node for node in range(nodes) if node not in answers]
            for node, found in zip(missing, pool.map(partial(stacks.answer, attempt), missing)):
                if found and found.question in accepted:
                    answers[node] = found
            if len(answers) == nodes or time.monotonic() > deadline:
                return answers, f"the node's agent did not reply within {timeout:g}s"
            if status.done or status.attempt != number:
                return answers, "the attempt ended meanwhile"
            time.sleep(0.5 if job._record.in_bucket else 0.1)
