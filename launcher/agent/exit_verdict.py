"""Decides what it means for a job that a process which the command did not wait for has failed."""

from __future__ import annotations

import enum
from typing import NamedTuple

from mslaunch.launcher.agent.process_roles import Role


class ExitVerdict(enum.Enum):
    IGNORE = enum.auto()
    STOP_NOW = enum.auto()
    FAIL_AT_END = enum.auto()
    FAIL_UNLESS_RERUN = enum.auto()  # A launch script may try again, as in `python train.py || python train.py`.


class ExitFacts(NamedTuple):
    role: Role
    stopped_on_purpose: bool  # The launch script ended it with `kill`.
    shell_got_code: bool  # A shell waited for it, and so had the chance to act on its exit code.
    shell_checks_code: bool  # The launch script runs it as a condition, or before `||`.
    is_python_script: bool


def judge(facts: ExitFacts) -> ExitVerdict:
    """Failed training must never pass for success, and a failure that the launch script deals with is its own affair.

    role            on purpose  shell got code  shell checks  Python script  verdict
    HELPER, WORKER  -           -               -             -              IGNORE
    -               yes         -               -             -              IGNORE
    TRAINING        no          no              -             -              STOP_NOW
    OTHER           no          no              -             -              FAIL_AT_END
    -               no          yes             yes           -              IGNORE
    TRAINING        no          yes             no            -              FAIL_UNLESS_RERUN
    OTHER           no          yes             no            yes            FAIL_UNLESS_RERUN
    OTHER           no          yes             no            no             IGNORE
    """
    if facts.role in (Role.HELPER, Role.WORKER) or facts.stopped_on_purpose:
        return ExitVerdict.IGNORE
    is_training = facts.role is Role.TRAINING
    if not facts.shell_got_code:
        return ExitVerdict.STOP_NOW if is_training else ExitVerdict.FAIL_AT_END
    if facts.shell_checks_code or not (is_training or facts.is_python_script):
        return ExitVerdict.IGNORE
    return ExitVerdict.FAIL_UNLESS_RERUN
