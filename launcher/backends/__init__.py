"""The registry of back ends. Each is loaded on first use, and imports its engine's client later still."""

import functools
import pkgutil
import warnings
from collections.abc import Iterator, Mapping

from mslaunch.launcher.backends.protocol import Backend
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.spec import JobSpec

ENTRY_POINTS = "mslaunch.backends"
BUILT_IN = {
    "local": "mslaunch.launcher.backends.local:LocalBackend",
    "docker": "mslaunch.launcher.backends.docker:DockerBackend",
    "ssh": "mslaunch.launcher.backends.ssh:SshBackend",
    "kubernetes": "mslaunch.launcher.backends.kubernetes:KubernetesBackend",
    "slurm": "mslaunch.launcher.backends.slurm:SlurmBackend",
    "ray": "mslaunch.launcher.backends.ray:RayBackend",
    "modelarts": "mslaunch.launcher.backends.modelarts:ModelArtsBackend",
}


class _Registry(Mapping[str, str]):
    """From a back end's name to `module:Class`. Looking up a built-in one does not read the installed packages."""

    def __getitem__(self, name: str) -> str:
        return BUILT_IN[name] if name in BUILT_IN else _installed()[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*BUILT_IN, *_installed()])

    def __len__(self) -> int:
        return len(BUILT_IN) + len(_installed())


# The name is the value of `backend` in job.yaml, and the key that its options stand under.
BACKENDS = _Registry()


def backend_class(name: str) -> type[Backend]:
    if name not in BACKENDS:
        raise LaunchError(f"The back end {name!r} is not installed here. Install the package that provides it.")
    try:
        return pkgutil.resolve_name(BACKENDS[name])
    except (ImportError, AttributeError, ValueError) as error:
        raise LaunchError(
            f"Cannot load the back end {name!r} from {BACKENDS[name]}: {error}. Reinstall or remove its package."
        ) from error


@functools.cache
def _installed() -> dict[str, str]:
    """The back ends that other packages register."""
    from importlib.metadata import distributions

    found: dict[str, str] = {}
    points = {(p.name, p.value) for package in distributions() for p in package.entry_points if p.group == ENTRY_POINTS}
    for given_name, target in sorted(points):
        name = given_name.lower()
        if name in BUILT_IN or name in JobSpec.model_fields or name in found:
            warnings.warn(
                f"The back end {target} is ignored: its name {name!r} is taken. "
                "Its package must register it under another name.",
                stacklevel=1,
            )
        else:
            found[name] = target
    return found
