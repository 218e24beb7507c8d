"""What stopping a script tells about its files. `checkpoints.is_whole` then decides for each file."""

from __future__ import annotations

import signal
from collections.abc import Mapping
from dataclasses import dataclass, field

from mslaunch.launcher.agent.ranks import OpenFile
from mslaunch.launcher.agent.receipt import Key
from mslaunch.storage.status.journal import Stamp

# After its SIGTERM handler, a script exits with 0, exits as a shell would, or passes the signal on.
_CODES_AFTER_A_HANDLER = {0, 128 + signal.SIGTERM, -signal.SIGTERM}


@dataclass(frozen=True)
class Interruption:
    """What is known of the files of a script that did not end by itself and with success."""

    open_when_killed: set[OpenFile] = field(default_factory=set)
    open_when_stopped: set[OpenFile] = field(default_factory=set)
    files_before_stop: Mapping[Key, Stamp] = field(default_factory=dict)  # empty if the script had failed by then
    crashed: bool = False


@dataclass(frozen=True)
class StopFacts:
    failed_first: bool  # A rank had failed before the agent sent SIGTERM.
    needed_sigkill: bool  # Something outlasted the grace period.
    died_of_a_signal: bool
    script_codes: set[int | None]  # of the scripts that got SIGTERM, and not of the shells around them
    files_at_sigterm: Mapping[Key, Stamp]
    open_at_sigterm: set[OpenFile]
    open_when_last_seen: set[OpenFile]


def judge_stop(facts: StopFacts) -> Interruption:
    """Which files may be half-written, given how the script ended. The first row that fits decides.

    | How it ended | Crashed | Files that were open when it was killed |
    |---|---|---|
    | It outlasted the grace period | Yes | All that were open when it was last seen |
    | It got SIGTERM, and exited with 0 | No | None |
    | It exited with an error, and so closed its files | Yes | None |
    | It got SIGTERM, and exited with 143 or of that signal | Yes | Those that were open at SIGTERM too |
    | It died of a signal in any other way | Yes | All that were open when it was last seen |

    In the fourth row, a file that was opened after SIGTERM is the handler's own save, which it finished.
    """
    if facts.needed_sigkill:
        crashed, cut_off = True, facts.open_when_last_seen
    elif not facts.failed_first and facts.script_codes <= {0}:
        crashed, cut_off = False, set()
    elif not facts.died_of_a_signal:
        crashed, cut_off = True, set()
    elif not facts.failed_first and facts.script_codes <= _CODES_AFTER_A_HANDLER:
        crashed, cut_off = True, facts.open_when_last_seen & facts.open_at_sigterm
    else:
        crashed, cut_off = True, facts.open_when_last_seen
    return Interruption(cut_off, facts.open_at_sigterm, {} if facts.failed_first else facts.files_at_sigterm, crashed)
