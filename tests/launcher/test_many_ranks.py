"""Real collectives between two nodes, and the store's load as nodes grow."""

import importlib.util
import json
import os
import shlex
import threading
import time
import urllib.request

import pytest

from mslaunch.launcher.agent import node
from mslaunch.launcher.backends.local import LocalBackend
from mslaunch.launcher.backends.protocol import Poll
from mslaunch.launcher.records.record import Record
from support.servers import fault_proxy

pytestmark = pytest.mark.slow


def test_two_pytorch_ranks_reduce_over_gloo(project):
    """MSLAUNCH_TEST_TORCH_PYTHON may name the interpreter of another environment that has PyTorch."""
    python = os.environ.get("MSLAUNCH_TEST_TORCH_PYTHON")
    if not python and not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch, here or through MSLAUNCH_TEST_TORCH_PYTHON")
    script = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(total := torch.tensor([RANK + 1.0]))
        print("sum", dist.get_rank(), total.item())
        dist.destroy_process_group()
    """
    command = f"{shlex.quote(python or 'python')} train.py"
    log = project.succeed(script, nodes=2, command=command, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert "sum 0 3.0" in log and "sum 1 3.0" in log


LOOP = "export RANK_SIZE=2; for i in 0 1; do RANK_ID=$i python train.py & done"


@pytest.mark.parametrize(
    "keys", [{"nodes": 2, "msrun": True}, {"nodes": 2}, {"command": LOOP}], ids=["msrun", "on demand", "own launcher"]
)
def test_two_mindspore_ranks_reduce_with_its_scheduler(project, ms, keys):
    script = """
        import mindspore as ms
        from mindspore.communication import get_rank, init
        ms.set_device("CPU")
        init()
        print("sum", get_rank(), ms.ops.AllReduce()(ms.Tensor([RANK + 1.0], ms.float32)).asnumpy()[0])
    """
    status, log = project.run(script, timeout=100, **keys)
    assert (status.state, status.warnings) == ("succeeded", []), f"{status.reason}\n{log}"
    assert "sum 0 3.0" in log and "sum 1 3.0" in log


def test_the_scheduler_ends_with_a_rank_that_is_killed_so_cancelling_does_not_wait(project, ms):
    script = """
        import mindspore as ms
        from mindspore.communication import get_group_size, init
        ms.set_device("CPU")
        init()
        (SIGNALS / f"group of {get_group_size()}").touch()
        time.sleep(1000)
    """
    job = project.start(script, grace_period=1000)
    project.await_signal("group of 1")
    job.cancel()
    assert job.wait(25).state == "cancelled"


def test_a_script_that_goes_on_after_init_has_failed_does_not_wait_for_the_scheduler(project, ms):
    script = """
        from mindspore.communication import init
        try:
            init("no such back end")
        except RuntimeError:
            print("training alone")
    """
    assert "training alone" in project.succeed(script, timeout=100)


class InstantRanks:
    """In place of the scripts: each logs a line, writes a file and exits 0. The rest of the agent is the real one."""

    def __init__(self, log, card_locks):
        self._log, self._codes, self.ended = log, {}, {}

    def start(self, commands):
        for rank, command in commands.items():
            self._log.note(f"rank {rank} sees {os.listdir(command.env['MSLAUNCH_DATASET'])}")
            with open(f"{command.env['MSLAUNCH_OUTPUT']}/{rank}", "w") as file:
                file.write("done")
            self._codes[rank] = 0

    def exit_codes(self):
        return dict(self._codes)

    def look(self):
        return []

    def take_adopted_exits(self):
        return {}

    close = writing_now = look


def simulate(project, bucket, monkeypatch, nodes):
    """Each agent is a thread. Returns the requests per agent, the dataset's listings and the agents' mean lifetime."""
    lifetimes = []

    def agent(run, index):
        began = time.monotonic()
        node.NodeAgent(Record(run.record_url).attempt(1), index, "none", "127.0.0.1").run()
        lifetimes.append(time.monotonic() - began)

    def start(self, run, request):
        threads.extend(threading.Thread(target=agent, args=(run, index), daemon=True) for index in range(nodes))
        return []

    threads = []
    monkeypatch.setattr(node, "Ranks", InstantRanks)
    monkeypatch.setattr(LocalBackend, "start", start)
    monkeypatch.setattr(LocalBackend, "poll", lambda self, handle: Poll("ended"))
    count_listings = ("--latency", 1, "--latency-ms", 0, "--match", "prefix=data")
    with fault_proxy(bucket.server.endpoint, *count_listings) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        job = project.start(
            nodes=nodes, datasets=[{"url": bucket.url("data")}], outputs=[{"url": bucket.url("{job_id}")}]
        )
        for thread in threads:
            thread.start()
        deadline = time.monotonic() + 500
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        assert len(lifetimes) == nodes, "some agents did not finish"
        with urllib.request.urlopen(f"{endpoint}/_faultproxy/stats") as reply:
            stats = json.load(reply)
        status = job.status()
    assert (status.state, len(status.outputs), len(bucket.keys(job.id))) == ("succeeded", nodes, nodes)
    return sum(stats["requests"].values()) / nodes, stats["faults"]["latency"], sum(lifetimes) / nodes


@pytest.mark.timeout(600)
def test_requests_per_agent_stay_flat_and_the_dataset_is_listed_once(project, bucket, minio, monkeypatch):
    """MSLAUNCH_TEST_AGENTS may name a larger number. 256 agents take three minutes on two cores."""
    bucket.put("data/a", b"a")
    for nodes in (4, int(os.environ.get("MSLAUNCH_TEST_AGENTS", 32))):
        requests, listings, seconds = simulate(project, bucket, monkeypatch, nodes)
        print(f"\n{nodes} agents: {requests:.1f} requests each in {seconds:.1f} s; {listings} listing of the dataset")
        assert listings == 1
        assert requests < 50 + 1.5 * seconds  # a fixed part, and polling, which a slow machine draws out
