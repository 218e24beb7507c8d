"""The files of an output folder as the script sees them. Its links hold paths of its own view, not of the agent's."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from mslaunch.launcher.agent.workspace import Workspace


@dataclass
class OutputListing:
    files: dict[str, Path] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)


def list_output(top: Path, workspace: Workspace, warn: Callable[[str], None]) -> OutputListing:
    """Links are followed, except round in a circle, into a dataset, or to a folder that is not the job's."""
    listing = OutputListing()

    def visit(path: Path, name: str, above: tuple[Path, ...]) -> None:
        try:
            if not above or path.is_symlink():
                link, path = path, workspace.follow(path)
                if workspace.is_input(path) or any(folder.is_relative_to(path) for folder in above):
                    return
                if path.is_dir() and link.is_symlink() and not workspace.owns(path):
                    warn(
                        f"{name or top.name} is a link to {path}, outside the job's folders, and was not uploaded. "
                        "To store its files, copy them into the output."
                    )
                    return
            if path.is_file():
                listing.files[name or top.name] = path
            elif path.is_dir() and not workspace.is_input(path):
                for entry in os.listdir(path):
                    visit(path / entry, f"{name}/{entry}" if name else entry, (*above, path))
        except FileNotFoundError:  # removed just now
            pass
        except OSError as error:
            listing.unreadable.append(f"{path} cannot be read ({error.strerror})")

    visit(top, "", ())
    return listing
