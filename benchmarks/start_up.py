"""What `mslaunch submit` adds to an engine's own time for a job that does nothing, with its record in MinIO.

eval "$(.ci/services FOLDER)"; python benchmarks/start_up.py docker podman slurm kubernetes ray
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from harness import measure

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests/launcher"))
from backends.enclosure import IMAGE, User, enclosed

RAY_TASK = "import ray; ray.init(); ray.get(ray.remote(lambda: 0).remote())"
ENGINES = {
    "docker": (f"docker run --rm --network=host {IMAGE} true", {"backend": "docker", "docker": {"image": IMAGE}}),
    "podman": (
        f"podman run --rm --network=host {IMAGE} true",
        {"backend": "docker", "docker": {"image": IMAGE, "program": "podman"}},
    ),
    "slurm": ('sbatch --wrap "srun true"; while squeue -h | grep -q .; do sleep 0.1; done', {"backend": "slurm"}),
    "kubernetes": (
        f"kubectl create job bare-$$ --image={IMAGE} -- true; kubectl wait --for=condition=complete job/bare-$$",
        {"backend": "kubernetes", "kubernetes": {"image": IMAGE}},
    ),
    "ray": (
        f"ray job submit --address http://127.0.0.1:19331 -- python -c '{RAY_TASK}'",
        {"backend": "ray", "ray": {"address": "http://127.0.0.1:19331"}},
    ),
}


def time_engine(name: str, folder: Path, rounds: int) -> None:
    bare, keys = ENGINES[name]
    with enclosed(name, folder, store_host="10.193.0.1") as engine, engine.network():
        engine.job_keys = keys
        user = User(engine, folder)
        env = ["env", *(f"{key}={value}" for key, value in (engine.env | user.env).items())]
        ours = [sys.executable, "-m", "mslaunch", "submit", user.write(command="true")]
        commands = [engine.command(*env, *words) for words in (["bash", "-ec", bare], ours)]
        seconds = [[1 / measure(command, amount=1).rate for command in commands] for _ in range(rounds)]
    added = [ours - theirs for theirs, ours in seconds]
    theirs, ours = map(statistics.median, zip(*seconds))
    spread = f"{statistics.median(added):.1f} ({min(added):.1f} to {max(added):.1f})"
    print(f"| {name} | {theirs:.1f} | {ours:.1f} | {spread} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="+", choices=ENGINES)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Engine | Alone, s | With mslaunch, s | Added, s (range) |\n|---|---|---|---|")
    for name in options.engines:
        with tempfile.TemporaryDirectory() as folder:
            time_engine(name, Path(folder), options.rounds)
