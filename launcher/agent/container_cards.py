"""Runs on the host of a container that needs cards: it waits for them, and then starts the container with them."""

from __future__ import annotations

import argparse
import subprocess
import sys

from mslaunch.launcher.agent.card_queue import take_cards
from mslaunch.launcher.backends.common import run_tool
from mslaunch.launcher.backends.docker import PULL_SECONDS, card_flags
from mslaunch.launcher.base.accelerators import VISIBLE
from mslaunch.launcher.base.processes import EXIT_MARKER
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.records import retries
from mslaunch.launcher.records.documents import Stop
from mslaunch.launcher.records.record import Record


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", help="the URL of the job's record")
    parser.add_argument("attempt", type=int)
    parser.add_argument("node", type=int)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="`docker run --detach ...`, without the devices")
    options = parser.parse_args()
    attempt = Record(options.record).attempt(options.attempt)
    held = take_cards(attempt, options.node, own_host=False)
    if held is None:
        return 1
    program, verb, *rest = options.command
    gpus = [str(card.index) for card in held.cards.get("gpus", [])]
    npus = [card.device for card in held.cards.get("npus", [])]
    flags = card_flags(program, gpus, npus)
    # A container has only its own cards, and numbers them from 0.
    flags += [f"--env={VISIBLE[kind]}={','.join(map(str, range(len(own))))}" for kind, own in held.cards.items()]
    try:
        container = run_tool([program, verb, *flags, *rest], seconds=PULL_SECONDS).split()[-1]
    except LaunchError as error:
        retries.close(attempt, Stop(cause="engine", reason=str(error)))
        print(EXIT_MARKER, error, flush=True)
        return 1
    # The container's agent locks the cards too, so they stay the job's if this process is killed from now on.
    return subprocess.run([program, "wait", container], stdout=subprocess.DEVNULL).returncode


if __name__ == "__main__":
    sys.exit(main())
