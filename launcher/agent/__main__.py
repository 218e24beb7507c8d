"""Runs one node of a job. Everything else that it needs is in the job's record."""

from __future__ import annotations

import argparse
import logging
import os
import socket
import sys
import threading

import psutil

from mslaunch.launcher.base.garbage import collect_seldom
from mslaunch.launcher.base.processes import EXIT_MARKER, on_stop_signals
from mslaunch.launcher.records.record import STORE_ERRORS, Attempt, Record
from mslaunch.storage.base.settings import PATIENCE_SECONDS


def own_address() -> str:
    """The host name's address if other machines can use it, else that of the first network interface."""
    own = [
        address.address
        for addresses in psutil.net_if_addrs().values()
        for address in addresses
        if address.family == socket.AF_INET and not address.address.startswith("127.")
    ]
    if len(own) > 1:
        try:
            named = socket.gethostbyname(socket.gethostname())
            return named if named in own else own[0]
        except OSError:
            pass
    return own[0] if own else "127.0.0.1"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m mslaunch.launcher.agent", description=__doc__)
    parser.add_argument("record", help="the URL of the job's record")
    parser.add_argument("--node", type=int, required=True, help="this node's index, from 0")
    parser.add_argument("--attempt", type=int, default=1, help="from 1; an engine that requeues must raise it")
    parser.add_argument("--address", help="where other nodes reach this one; default: its own IP address")
    parser.add_argument(
        "--view",
        choices=["private", "container", "none"],
        default="private",
        help="private: make a /cache and /tmp if namespaces allow; container: use the real ones; none: variables only",
    )
    parser.add_argument("--retries", type=int, default=0, help="how many further attempts may follow a failure")
    parser.add_argument("--restarts", choices=["node", "job"], help="what the engine starts again after a fault")
    parser.add_argument(
        "--cards",
        choices=["shared-host", "own-host", "held"],
        help="wait for free cards, on a machine that all the job's nodes share or that this one has; or join a holder",
    )
    # A keeper passes these two to the agent of each attempt.
    parser.add_argument("--kept", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--card-lock", type=int, action="append", default=[], help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> int:
    """Each part is imported when its turn comes, so that a long queue of waiting jobs takes little memory."""
    collect_seldom()
    options = parse_arguments()
    if options.kept:
        threading.Thread(target=_end_with_the_keeper, daemon=True).start()
    if options.view == "container" and os.access("/cache", os.W_OK):
        os.environ.setdefault("MSLAUNCH_HOME", "/cache/.mslaunch/home")
        os.environ.setdefault("MSLAUNCH_CACHE_DIR", "/cache/.mslaunch/cache")
    os.environ.setdefault("MSLAUNCH_STORAGE_PATIENCE", str(PATIENCE_SECONDS))  # the endpoint is known to be right
    try:
        options.address = options.address or os.environ.get("MA_CURRENT_IP") or own_address()
        attempt = Record(options.record).attempt(options.attempt)
        locks = _card_locks(attempt, options)
        if locks is None:
            return 1
        code, last_words = (_keep if options.retries else _run_attempt)(attempt, options, locks)
    except STORE_ERRORS as error:
        print(f"Node {options.node} cannot start: {error}", flush=True)
        return 2
    print(EXIT_MARKER, last_words.strip(), flush=True)
    return code


def _card_locks(attempt: Attempt, options: argparse.Namespace) -> list[int] | None:
    """None if the attempt has ended without getting its cards."""
    if not options.cards:
        return list(options.card_lock)
    if options.cards == "held":
        from mslaunch.launcher.base.card_locks import join

        return join(f"{os.path.basename(options.record)}-{attempt.number}")
    from mslaunch.launcher.agent.card_queue import take_cards

    held = take_cards(attempt, options.node, own_host=options.cards == "own-host")
    if held is None:
        return None
    os.environ.update(held.variables)
    return held.locks


def _keep(attempt: Attempt, options: argparse.Namespace, locks: list[int]) -> tuple[int, str]:
    from mslaunch.launcher.agent.keeper import Keeper

    passed_on = ["--view", options.view, "--address", options.address, *(f"--card-lock={lock}" for lock in locks)]
    in_container = options.view == "container"
    keeper = Keeper(attempt, options.node, options.retries, options.restarts, passed_on, locks, in_container)
    on_stop_signals(keeper.preempt)
    return keeper.run(), keeper.last_words


def _run_attempt(attempt: Attempt, options: argparse.Namespace, locks: list[int]) -> tuple[int, str]:
    from mslaunch.launcher.agent.node import NodeAgent

    node = NodeAgent(attempt, options.node, options.view, options.address, locks)
    node.log.take_over(logging.getLogger("mslaunch"))
    node.usage.include_agent()
    on_stop_signals(node.preempt)
    stop = node.run().stop
    # Engines kill the other nodes when one fails, so only node 0, which ends last, tells them that the job did.
    return int(stop is not None and (options.node == 0 or not node.recorded)), stop.reason if stop else ""


def _end_with_the_keeper() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    code = main()
    sys.stderr.flush()
    os._exit(code)  # without waiting for a transfer that was abandoned
