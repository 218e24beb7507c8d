"""A node's Ascend cards and their addresses: from the platform's rank table, `hccn.conf` or `hccn_tool`."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mslaunch.launcher.base.ascend import HCCN_CONF, VISIBLE_CARDS, host_path, installed_cards
from mslaunch.launcher.errors import LaunchError

TABLE_VARIABLES = ("MINDSPORE_HCCL_CONFIG_PATH", "RANK_TABLE_FILE")  # in the order in which MindSpore reads them
_PLATFORM_FILE = "jobstart_hccl.json"
_TOOL_SECONDS = 20
Json = dict[str, Any]


class NoRankTable(LaunchError):
    """The message is a clause that says why."""


def platform_table(env: Mapping[str, str], patience: float) -> Json | None:
    """The table that the platform wrote. It says `initializing` until all the job's nodes have been placed."""
    named = [Path(env[name]) for name in (*TABLE_VARIABLES, "RANK_TABLE_FILE_V_1_0") if env.get(name)]
    files = (path / _PLATFORM_FILE if path.is_dir() else path for path in [*named, host_path("/user/config")])
    file = next((file for file in files if file.is_file()), None)
    if file is None:
        return None
    deadline = time.monotonic() + patience
    while True:
        try:
            table = json.loads(file.read_bytes())
            if table.get("status", "completed") == "completed":
                return dict(table)
        except (OSError, ValueError, AttributeError) as error:
            raise NoRankTable(f"{file} cannot be read as a rank table ({error})") from None
        if time.monotonic() >= deadline:
            raise NoRankTable(f"the platform has not completed {file}")
        time.sleep(0.5)


def own_server(platform: Json | None, env: Mapping[str, str], node: int, address: str, count: int | None) -> Json:
    """This node's entry for a table's `server_list`, with the first `count` visible cards, or with all of them."""
    if platform is None:
        server: Json = {"server_id": address, "host_nic_ip": "reserve"}
        cards = [{"device_id": str(number)} for number in installed_cards()]
    else:
        try:
            server = _platform_server(platform, env, node, address)
            cards = sorted(server["device"], key=lambda card: int(card["device_id"]))
        except (LookupError, TypeError, ValueError) as error:
            raise NoRankTable(f"the platform's table has no usable entry for node {node} ({error!r})") from None
    if not cards:
        raise NoRankTable("this machine has no Ascend card (/dev/davinci0 and so on)")
    cards = _visible(cards, env)
    if count and len(cards) < count:
        raise NoRankTable(f"{count} cards are needed on each node, and this one can use {len(cards)}")
    cards = cards[:count]
    if platform is None:
        configured = _configured_addresses()
        for card in cards:
            card["device_ip"] = configured.get(card["device_id"]) or _ask_hccn_tool(card["device_id"])
    return server | {"device": cards}


def rank_table(servers: list[Json], platform: Json | None) -> Json:
    """Number the cards of all nodes in order. Nodes that share a machine share an entry."""
    merged: dict[str, Json] = {}
    taken: set[tuple[str, str]] = set()
    for server in servers:
        entry = merged.setdefault(server["server_id"], server | {"device": []})
        for card in server["device"]:
            if (server["server_id"], card["device_id"]) in taken:
                raise NoRankTable(f"two nodes would share card {card['device_id']} of {server['server_id']}")
            entry["device"].append(card | {"rank_id": str(len(taken))})
            taken.add((server["server_id"], card["device_id"]))
    # Newer formats have more fields, such as `super_pod_list`, which only the platform knows.
    kept = platform if platform and "server_list" in platform else {"version": "1.0"}
    return kept | {"status": "completed", "server_count": str(len(merged)), "server_list": list(merged.values())}


def _platform_server(table: Json, env: Mapping[str, str], node: int, address: str) -> Json:
    if "server_list" not in table:  # ModelArts lists pods, whose names end with the node's number.
        pods = [pod for group in table["group_list"] for pod in group["instance_list"]]
        named = [pod for pod in pods if pod["pod_name"] == env.get("MA_CURRENT_INSTANCE_NAME")]
        numbered = [pod for pod in pods if pod["pod_name"].rpartition("-")[2] == str(node)]
        pod = pods[0] if len(pods) == 1 else (named or numbered)[0]
        return {"server_id": pod["server_id"], "device": pod["devices"]}
    servers = table["server_list"]
    own = {address, env.get("MA_CURRENT_HOST_IP", address)}
    for server in servers:
        if own.intersection(server.get(key) for key in ("server_id", "host_ip", "container_ip")):
            return {"server_id": server["server_id"], **server}
    server = servers[0] if len(servers) == 1 else servers[node]
    return {"server_id": server["server_id"], **server}


def _visible(cards: list[Json], env: Mapping[str, str]) -> list[Json]:
    """The variable holds positions among the node's cards. Ascend reads it up to the first entry that is not one."""
    if not env.get(VISIBLE_CARDS):
        return cards
    by_id = {str(card["device_id"]): card for card in cards}
    entries = env[VISIBLE_CARDS].split(",")
    if set(entries) == set(by_id):  # The user's table lists just these cards, by the same numbers.
        return [by_id[entry] for entry in entries]
    visible = []
    for entry in entries:
        if not entry.isdecimal() or int(entry) >= len(cards):
            break
        visible.append(cards[int(entry)])
    if not visible:
        raise NoRankTable(f"{VISIBLE_CARDS}={env[VISIBLE_CARDS]} names none of the node's {len(cards)} cards")
    return visible


def _configured_addresses() -> dict[str, str]:
    try:
        text = host_path(HCCN_CONF).read_text("utf-8-sig", errors="replace")
    except OSError:  # Containers often lack the file, and the tool is asked instead.
        return {}
    return dict(re.findall(r"(?m)^[ \t]*address_(\d+)[ \t]*=[ \t]*([\d.]+)", text))


def _ask_hccn_tool(card: str) -> str:
    tool = shutil.which("hccn_tool") or host_path("/usr/local/Ascend/driver/tools/hccn_tool")
    try:
        done = subprocess.run([tool, "-i", card, "-ip", "-g"], capture_output=True, timeout=_TOOL_SECONDS)
        said = (done.stdout + done.stderr).decode(errors="replace").strip()
    except (OSError, subprocess.TimeoutExpired) as error:
        said = str(error)
    found = re.search(r"ipaddr:\s*([\d.]+)", said)
    if not found:
        raise NoRankTable(f"card {card} has no address in {host_path(HCCN_CONF)} or from hccn_tool ({said[:200]})")
    return found[1]
