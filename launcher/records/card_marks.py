"""What a node says in the record while it waits for cards, before it has an agent."""

from __future__ import annotations

import json
import time

from mslaunch.launcher.records.record import Attempt

_KIND = "cards"


def put(attempt: Attempt, node: int, waits_for: str) -> None:
    """`waits_for` is empty once the node has its cards. The time shows the other nodes that this one is alive."""
    attempt.put_mark(_KIND, node, json.dumps({"waits_for": waits_for, "time": time.time()}))


def get(attempt: Attempt, node: int) -> tuple[str, float] | None:
    text = attempt.mark(_KIND, node)
    mark = json.loads(text) if text else None
    return (mark["waits_for"], mark["time"]) if mark else None


def waits_for(attempt: Attempt, nodes: int) -> str:
    """Why the attempt is pending. Hosts take their cards one after another, so the first reason is the real one."""
    marks = (get(attempt, node) for node in range(nodes))
    return next((mark[0] for mark in marks if mark and mark[0]), "")
