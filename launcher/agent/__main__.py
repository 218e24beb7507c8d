"""Runs one node of one attempt at a job. Everything else that it needs is in the job's record."""

import argparse
import logging
import os
import signal
import socket
import sys

import psutil

from mslaunch.launcher.agent.node import NodeAgent
from mslaunch.launcher.base.processes import EXIT_MARKER
from mslaunch.launcher.records.record import STORE_ERRORS, Record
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


def main() -> int:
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
    options = parser.parse_args()
    if options.view == "container" and os.access("/cache", os.W_OK):
        os.environ.setdefault("MSLAUNCH_HOME", "/cache/.mslaunch/home")
        os.environ.setdefault("MSLAUNCH_CACHE_DIR", "/cache/.mslaunch/cache")
    os.environ.setdefault("MSLAUNCH_STORAGE_PATIENCE", str(PATIENCE_SECONDS))  # the endpoint is known to be right
    try:
        address = options.address or os.environ.get("MA_CURRENT_IP") or own_address()
        node = NodeAgent(Record(options.record).attempt(options.attempt), options.node, options.view, address)
        node.log.take_over(logging.getLogger("mslaunch"))
        node.metrics.include_agent()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: node.preempt())
        outcome = node.run()
    except STORE_ERRORS as error:
        print(f"Node {options.node} cannot start: {error}", flush=True)
        return 2
    print(EXIT_MARKER, outcome.stop.reason if outcome.stop else "", flush=True)
    # Engines kill the other nodes when one fails, so only node 0, which ends last, tells them that the job did.
    return int(outcome.stop is not None and (options.node == 0 or not node.recorded))


if __name__ == "__main__":
    code = main()
    sys.stderr.flush()
    os._exit(code)  # without waiting for a transfer that was abandoned
