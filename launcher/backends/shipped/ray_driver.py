"""A Ray job's driver: reserves a bundle on each node, and runs an agent in it. Its argument is the plan."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

NEWS = "mslaunch: "  # starts each line of JSON that the back end reads from the job's log
SECRETS = "secrets.json"


class Agent:
    """An actor. Its working folder is its node's copy of the job's."""

    def start(self, node: int, plan: dict[str, Any], secrets: dict[str, str]) -> None:
        import ray

        Path(SECRETS).unlink(missing_ok=True)
        command = [plan["python"] or sys.executable, "boot.py", *plan["arguments"]]
        command += ["--node", str(node), "--address", ray.util.get_node_ip_address()]
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            command, env=os.environ | secrets, stdin=subprocess.DEVNULL, stdout=self._output, stderr=self._output
        )

    def wait(self) -> tuple[int, str]:
        code = self._process.wait()
        self._output.seek(0)
        return code, self._output.read()[-4000:].decode(errors="replace")

    def terminate(self) -> None:
        self._process.terminate()


def tell(**news: Any) -> None:
    print(f"{NEWS}{json.dumps(news)}", flush=True)


def reserve(plan: dict[str, Any], stopping: threading.Event) -> Any:
    """Waits for as long as the cluster has nodes that are large enough, however busy they are."""
    import ray

    nodes, bundle = plan["nodes"], plan["bundle"]
    group = ray.util.placement_group([bundle] * nodes, strategy="STRICT_SPREAD")
    possible, said = time.monotonic(), ""
    while not group.wait(1):
        alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        fitting = sum(all(has.get(name, 0) >= amount for name, amount in bundle.items()) for has in alive)
        state = ray.util.placement_group_table(group)["stats"]["scheduling_state"]
        reason = (
            f"Ray's placement group is {state}: it needs {nodes} nodes with {bundle}, and the cluster has {fitting}."
        )
        if reason != said:
            tell(waiting=reason)
            said = reason
        if fitting >= nodes:
            possible = time.monotonic()
        if stopping.is_set() or time.monotonic() > possible + plan["scale_timeout"] + 1:
            sys.exit(1)
    tell(placed=True)
    return group


def main(plan: dict[str, Any]) -> None:
    import ray
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    secrets = json.loads(Path(SECRETS).read_text())["values"]
    Path(SECRETS).unlink()
    ray.init()
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    group, custom = reserve(plan, stopping), dict(plan["bundle"])
    # An actor sees only the cards that it asks for.
    needs = {"num_cpus": custom.pop("CPU"), "num_gpus": custom.pop("GPU", 0), "memory": custom.pop("memory", None)}
    actor = ray.remote(max_concurrency=2, resources=custom, **needs)(Agent)
    strategies = (PlacementGroupSchedulingStrategy(group, node) for node in range(plan["nodes"]))
    agents = [actor.options(scheduling_strategy=strategy).remote() for strategy in strategies]
    ray.get([agent.start.remote(node, plan, secrets) for node, agent in enumerate(agents)])
    running = {agent.wait.remote(): node for node, agent in enumerate(agents)}
    failed = False
    while running:
        if stopping.is_set():
            stopping.clear()
            for node in running.values():
                agents[node].terminate.remote()
        for result in ray.wait(list(running), timeout=0.5)[0]:
            node = running.pop(result)
            try:
                code, output = ray.get(result)
            except ray.exceptions.RayError as error:
                code, output = 1, str(error)
            tell(node=node, output=output)
            failed |= bool(code)
    sys.exit(int(failed))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
