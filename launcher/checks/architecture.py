"""Whether the fast decoder that is sent to the nodes was compiled for their processors."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mslaunch.launcher.backends.kit import NODE_WHEEL, decoder_architecture, node_wheel
from mslaunch.launcher.checks.findings import Finding
from mslaunch.launcher.spec import JobSpec

_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}  # by their names in Docker and Kubernetes


def check_architecture(spec: JobSpec, quick: bool) -> Iterator[Finding]:
    """Only the job file is read, so the nodes' architecture may be unknown. Then `quick` warns only of Ascend hosts."""
    if spec.backend == "local" and not spec.retries:
        return  # Nothing is sent.
    sent, nodes = decoder_architecture(), _named_architecture(spec)
    if nodes:
        if nodes == sent:
            return
        problem = f"The nodes are {nodes}, so"
    elif node_wheel() or sent == "aarch64" or _runs_on_this_kind_of_machine(spec):
        return
    elif spec.resources.npus or not quick:
        nodes, problem = "aarch64", "If the nodes are aarch64, as most Ascend hosts are,"
    else:
        return
    carried = f"the fast decoder for {sent} only" if sent else "no fast decoder for Linux"
    yield Finding(
        "warning",
        "architecture",
        f"{problem} images will load more slowly: this job carries {carried}.",
        f"Run `scripts/build-wheels` in mslaunch's checkout. Then set {NODE_WHEEL} to the full path of the {nodes} "
        "wheel of mslaunch in `dist`, or install that wheel on the nodes.",
    )


def _named_architecture(spec: JobSpec) -> str | None:
    options = spec.backend_options.get(spec.backend, {})
    if spec.backend == "kubernetes":
        selector = options.get("pod", {}).get("nodeSelector")
        return _ARCHITECTURES.get(str(selector.get("kubernetes.io/arch"))) if isinstance(selector, dict) else None
    if spec.backend == "docker":
        platform = re.search(r"--platform[= ]linux/(\w+)", " ".join(options.get("arguments", [])))
        return _ARCHITECTURES.get(platform[1]) if platform else None
    return None


def _runs_on_this_kind_of_machine(spec: JobSpec) -> bool:
    """Slurm's nodes run the interpreter that submits, unless the job names another."""
    if spec.backend == "slurm":
        return not spec.backend_options["slurm"].get("python")
    return spec.backend in ("local", "docker")
