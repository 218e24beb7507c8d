"""What a node's agent would refuse as it starts. `submit` leaves these to the agent."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from mslaunch.launcher.agent import real_cache
from mslaunch.launcher.agent.fixed_paths import cache_needs, refuse_fixed_paths
from mslaunch.launcher.agent.workspace import View, Workspace
from mslaunch.launcher.backends.local import LocalOptions
from mslaunch.launcher.base.code_archive import Code
from mslaunch.launcher.base.home import work_folder
from mslaunch.launcher.checks.findings import Finding
from mslaunch.launcher.spec import JobSpec
from mslaunch.storage.base.urls import is_local
from mslaunch.storage.files import operations
from mslaunch.storage.mounts.fuse.session import NoFuse, Session
from mslaunch.storage.snapshots.snapshot import Snapshot


def check_node(spec: JobSpec, code: Code) -> Iterator[Finding]:
    if isinstance(spec.requirements, str) and str(Path(spec.requirements)) not in code.names:
        message = f"`requirements` names {spec.requirements!r}, which is not a file of the packed code."
        yield Finding("error", "code", message, f"For packages, write a list: [{spec.requirements}].")
    if spec.backend != "local":
        return
    fused = [item for item in spec.inputs if item.mode == "fuse" and not is_local(item.url)]
    obstacle = fuse_obstacle() if fused else ""
    if obstacle:
        message = f"{fused[0].url} cannot be mounted with FUSE: {obstacle}."
        yield Finding("error", "node", message, "Use `mode: auto`, or see `mslaunch doctor`.")
    private = LocalOptions.model_validate(spec.backend_options["local"]).private_view
    with trial_workspace(spec, "private" if private else "none") as workspace:
        if workspace.view == "none":
            for name in (name for name in code.names if (code.folder / name).is_file()):
                link = workspace.real(name)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(code.folder / name)
            yield from _check_fixed_paths(spec, workspace)


def _check_fixed_paths(spec: JobSpec, workspace: Workspace) -> Iterator[Finding]:
    needs = cache_needs(spec, workspace)
    refuse_fixed_paths(spec, workspace, with_real_cache=bool(needs) and workspace.may_borrow)
    if needs and workspace.remedy:
        message = f"The code names /cache, which cannot be provided: {workspace.why_no_view}."
        yield Finding("warning", "node", message, f"Run `{workspace.remedy}` once.")
    if not needs or not workspace.may_borrow:
        return
    holder = real_cache.current_ledger()
    real_cache.refuse_occupied(needs, holder)
    if holder:
        message = f"Job {holder.plan['job']} has this machine's /cache. If it still runs, this job will wait for it."
        yield Finding("warning", "node", message, "The wait ends after `start_timeout`.")
    for item in spec.inputs:
        is_in_place = os.path.realpath(item.url) == os.path.realpath(workspace.absolute(item.path))
        if os.path.isdir(item.url) and os.access(item.url, os.W_OK) and not is_in_place:
            message = f"{item.url} will be copied for each attempt, since it cannot be mounted read-only here."
            yield Finding("warning", "node", message, "Make it read-only for this user, or allow user namespaces.")


@contextlib.contextmanager
def trial_workspace(spec: JobSpec, view: View) -> Iterator[Workspace]:
    work_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="trial-", dir=work_folder()) as folder:
        workspace = Workspace(spec, Path(folder), view)
        workspace.create()
        yield workspace


def fuse_obstacle() -> str:
    """Try a FUSE mount, and return why it failed. Empty if it worked."""
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "snapshot")
        operations.save_snapshot(Snapshot.of(folder, []), listing)
        try:
            Session(listing, None).close()
        except NoFuse as reason:
            return str(reason)
    return ""
