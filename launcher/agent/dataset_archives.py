"""Scripts for OpenI's c2net clusters take each `dataset_url` of --multi_data_url for an archive, and unpack it."""

from __future__ import annotations

import posixpath
import re
from pathlib import Path

from mslaunch import storage
from mslaunch.launcher.agent.fixed_paths import job_texts
from mslaunch.launcher.agent.workspace import C2NET, Workspace
from mslaunch.launcher.spec import Input, JobSpec
from mslaunch.storage.mounts.archives import is_archive
from mslaunch.storage.status import activity

_USED_AS_FILE = re.compile(
    r"(?m)^[^#\n]*(\b(copy|copyfile|ZipFile|unpack_archive|tarfile\.open)\(|\bunzip ).*dataset_url"
)
_USED_AS_FOLDER = re.compile(r"(?m)^[^#\n]*\b(copy_parallel|copytree|listdir|isdir|join)\(.*dataset_url")


def provide_archives(spec: JobSpec, workspace: Workspace) -> tuple[list[Input], list[Path]]:
    """The datasets as --multi_data_url lists them, and the archives that were fetched for that.

    A script that handles both archives and folders gets folders, from which `mox.file.copy` still copies the archive.
    """
    if spec.arguments.get("multi_data_url") != "path":
        return spec.datasets, []
    text = "\n".join(job_texts(spec, workspace).values())
    if not _USED_AS_FILE.search(text) or _USED_AS_FOLDER.search(text):
        return spec.datasets, []
    listed, files = [], []
    for index, item in enumerate(spec.datasets):
        name = posixpath.basename(item.url)
        if not is_archive(name):
            listed.append(item)
            continue
        file, path = workspace.folder / f"spool/archives/{index}/{name}", f"{C2NET}/archives/{index}/{name}"
        with activity.waiting("datasets", f"copying {item.url}"):
            storage.copy(item.url, file)
        workspace.add(path, source=file)
        listed.append(item.model_copy(update={"path": path, "name": item.name or name}))
        files.append(file)
    return listed, files
