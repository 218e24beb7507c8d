"""What a back end in another package may import."""

from mslaunch.launcher.backends.common import judge_agents, run_tool, secret_values
from mslaunch.launcher.backends.kit import kit_folder, make_kit
from mslaunch.launcher.backends.protocol import Backend, Poll, Run
from mslaunch.launcher.spec import Section

__all__ = [
    "Backend",
    "Poll",
    "Run",
    "Section",
    "judge_agents",
    "kit_folder",
    "make_kit",
    "run_tool",
    "secret_values",
]
