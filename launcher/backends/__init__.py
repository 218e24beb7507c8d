"""The registry of back ends. Each is loaded on first use, and imports its engine's client later still."""

from importlib import import_module

from mslaunch.launcher.backends.protocol import Backend

# The name is the value of `backend` in job.yaml, and the key that its options stand under.
BACKENDS = {
    "local": "mslaunch.launcher.backends.local:LocalBackend",
    "docker": "mslaunch.launcher.backends.docker:DockerBackend",
    "kubernetes": "mslaunch.launcher.backends.kubernetes:KubernetesBackend",
    "slurm": "mslaunch.launcher.backends.slurm:SlurmBackend",
    "ray": "mslaunch.launcher.backends.ray:RayBackend",
    "modelarts": "mslaunch.launcher.backends.modelarts:ModelArtsBackend",
}


def backend_class(name: str) -> type[Backend]:
    module, _, attribute = BACKENDS[name].partition(":")
    return getattr(import_module(module), attribute)
