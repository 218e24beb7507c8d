"""How setup.py builds the C extension."""

from typing import Any


def setup_arguments() -> dict[str, Any]:
    return {}
