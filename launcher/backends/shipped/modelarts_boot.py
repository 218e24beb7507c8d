"""A ModelArts job's boot file. The Ascend engine starts it once per card, and only the first runs the node's agent."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

KEY_VARIABLE, PLAN_FILE = "_MSLAUNCH_PLAN_KEY", "encrypted-plan"


def xor_cipher(data: bytes, key: str) -> bytes:
    """Encrypt or decrypt. Each key is random and used once, so the result tells nothing to whoever lacks it."""
    stream = hashlib.shake_256(key.encode()).digest(len(data))
    return bytes(byte ^ stream[index] for index, byte in enumerate(data))


def run_agent(node: str) -> int:
    here = Path(__file__).absolute().parent
    try:
        plan = json.loads(xor_cipher((here / PLAN_FILE).read_bytes(), os.environ.pop(KEY_VARIABLE)))
    except ValueError:
        print("mslaunch sent this job again when it got no answer. The later copy runs, and this one ends.")
        return 1
    command = [sys.executable, str(here / "boot.py"), *plan["arguments"], "--view", "container", "--node", node]
    agent = subprocess.Popen(command, env={**os.environ, **plan["secrets"]})
    signal.signal(signal.SIGTERM, lambda *_: agent.terminate())
    return int(agent.wait() != 0)


def main() -> int:
    import fcntl

    node = os.environ.get("VC_TASK_INDEX", "0")
    name = hashlib.sha256(os.environ[KEY_VARIABLE].encode()).hexdigest()[:16]
    start = os.environ.get("MA_PROC_START_CNT", "")  # It rises when the platform starts over in the same container.
    with open(Path(tempfile.gettempdir(), f"mslaunch-{name}-{node}-{start}"), "a+") as result:
        # The platform ends the container when a card's process ends, so the others stay until the agent is done.
        signal.signal(signal.SIGTERM, lambda *_: None)
        fcntl.flock(result, fcntl.LOCK_EX)
        result.seek(0)
        codes = result.read()
        if codes:
            return int(codes[-1])
        print(1, end="", file=result, flush=True)  # This failure code remains if the process is killed.
        code = run_agent(node)
        print(code, end="", file=result, flush=True)
        return code


if __name__ == "__main__":
    sys.exit(main())
