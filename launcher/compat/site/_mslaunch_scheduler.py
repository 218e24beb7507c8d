"""Gives `mindspore.communication.init()` a scheduler when nothing else would connect the ranks, as msrun does.

Rank 0 starts it at that call, with its own interpreter and environment, so a job that never calls `init()` pays
nothing. This runs in the script's interpreter, whatever its version, so it is in old syntax.
"""

import os
import sys

# The scheduler outlives rank 0 for the sake of slower ranks. If rank 0 is killed or never joined it,
# rank 0 sends no line, and the scheduler is ended too.
_KEEPER = '"$0" -m _mslaunch_scheduler $PPID & read -r goodbye || kill -9 $! 2>&-; wait'
_START_SECONDS = 120


def adapt(spec):  # type: ignore[no-untyped-def]
    """`spec` is that of mindspore.communication.management, whose `init` first asks `_host_distribute`."""
    execute = spec.loader.exec_module

    def execute_and_adapt(module):  # type: ignore[no-untyped-def]
        execute(module)
        has_launcher = getattr(module, "_host_distribute", None)

        def host_distribute():  # type: ignore[no-untyped-def]
            # MindSpore 2.0 also asks when an operator such as AllReduce is made, which must start nothing.
            is_alone = sys._getframe(1).f_code.co_name == "init" and not has_launcher()  # type: ignore[misc]
            if is_alone and _needs_scheduler(module.context.get_context("device_target")):
                _become_worker(module.GlobalComm)
                _await_scheduler()
            return has_launcher()  # type: ignore[misc]

        if has_launcher:
            module._host_distribute = host_distribute

    spec.loader.exec_module = execute_and_adapt
    return spec


def _needs_scheduler(device):  # type: ignore[no-untyped-def]
    get = os.environ.get
    has_table = get("RANK_TABLE_FILE") or get("MINDSPORE_HCCL_CONFIG_PATH") or get("HELP_CLUSTER")
    if (device == "Ascend" and has_table) or get("MS_SIMULATION_LEVEL") or get("OMPI_COMM_WORLD_RANK"):
        return False
    return bool(get("RANK_ID") and get("RANK_SIZE"))


def _become_worker(state):  # type: ignore[no-untyped-def]
    import atexit
    import subprocess

    # A launch script that starts the ranks itself sets only RANK_ID and RANK_SIZE.
    os.environ.update(MS_ROLE="MS_WORKER", MS_NODE_ID=os.environ["RANK_ID"], MS_WORKER_NUM=os.environ["RANK_SIZE"])
    if os.environ["RANK_ID"] == "0":
        env = dict(os.environ, MS_ROLE="MS_SCHED", MS_NODE_ID="")
        keeper = subprocess.Popen(["/bin/sh", "-c", _KEEPER, sys.executable], env=env, stdin=subprocess.PIPE, bufsize=0)
        atexit.register(lambda: state.INITED and keeper.stdin.write(b"\n"))  # type: ignore[union-attr]


def _await_scheduler():  # type: ignore[no-untyped-def]
    """MindSpore would retry by itself, as it does after this wait, but it logs several warnings a second meanwhile."""
    import socket
    import time

    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        try:
            socket.create_connection((os.environ["MS_SCHED_HOST"], int(os.environ["MS_SCHED_PORT"])), 5).close()
            return
        except OSError:
            time.sleep(0.2)


if __name__ == "__main__":
    try:
        import mindspore.communication

        mindspore.set_context(mode=mindspore.GRAPH_MODE)  # MindSpore 2.0 has no scheduler in its default mode.
        mindspore.communication.init()
    except Exception:
        import signal
        import traceback

        traceback.print_exc()
        os.kill(int(sys.argv[1]), signal.SIGKILL)  # Rank 0 would wait for this process for half an hour.
