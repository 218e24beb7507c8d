"""Everything that a node puts in place before its ranks start: code, datasets, requirements and variables."""

import contextlib
import os
import re
import shlex

from mslaunch import storage
from mslaunch.backports import strict_zip
from mslaunch.launcher.agent import platform_variables
from mslaunch.launcher.agent.collector import Collector, places
from mslaunch.launcher.agent.dataset_archives import provide_archives
from mslaunch.launcher.agent.exit_calls import exit_call_variables
from mslaunch.launcher.agent.fixed_paths import cache_needs, refuse_fixed_paths
from mslaunch.launcher.agent.interpreter import choose_python, python_variables, with_requirements
from mslaunch.launcher.agent.log import NodeLog
from mslaunch.launcher.agent.ranks import SCHEDULER, Command
from mslaunch.launcher.agent.resume_arguments import resume_arguments
from mslaunch.launcher.agent.workspace import Workspace
from mslaunch.launcher.agent.writable_datasets import WritableDatasets
from mslaunch.launcher.base.code_archive import unpack_code
from mslaunch.launcher.base.home import home
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.records.documents import Meeting, StoredFile, Submission
from mslaunch.launcher.records.record import Attempt
from mslaunch.launcher.spec import require_secrets
from mslaunch.storage.base.settings import cache_folder, format_size
from mslaunch.storage.base.urls import is_local
from mslaunch.storage.files import metadata, operations
from mslaunch.storage.mounts.mount import Mount, environment_for
from mslaunch.storage.status import activity, journal
from mslaunch.storage.stores import client_environment

# MindSpore 2.0 has no scheduler in its default mode.
_SCHEDULER_SCRIPT = "import mindspore as ms, mindspore.communication as c; ms.set_context(mode=ms.GRAPH_MODE); c.init()"


class Staging:
    def __init__(self, job: Submission, attempt: Attempt, workspace: Workspace, log: NodeLog) -> None:
        self._job, self._spec, self._attempt, self._workspace, self._log = job, job.spec, attempt, workspace, log
        self._mounts = contextlib.ExitStack()
        self._env = dict(os.environ)
        self._pythons: list[str] = []
        self._local_mounts: list[Mount] = []
        self._listed_datasets = job.spec.datasets
        self._writable = WritableDatasets(workspace, log.note)
        self._stored_by_node_0: list[StoredFile] = []
        self.journal = workspace.folder / "journal"

    def prepare(self, announce: bool) -> Collector:
        """Returns what will find the files that the script adds to all this."""
        spec, workspace = self._spec, self._workspace
        require_secrets(spec.secrets)
        workspace.create()
        archive = workspace.folder / "spool/code.tar.gz"
        storage.copy(self._attempt.record.code_url(self._job.code_digest), archive)
        unpack_code(archive, workspace.real(workspace.code))
        needs = cache_needs(spec, workspace, self._attempt.record.url) if workspace.may_borrow else None
        if needs:
            refuse_fixed_paths(spec, workspace, with_real_cache=True)
            workspace.borrow(self._job.id, needs, spec.start_timeout, self._log.note)
        code = workspace.real(workspace.code)
        for path in spec.paths:
            workspace.reserve(path)
        for output in spec.outputs:
            workspace.add(output.path)
            if not output.create and workspace.absolute(output.path).startswith("/cache/"):
                with contextlib.suppress(OSError):  # The code has files there.
                    workspace.real(output.path).rmdir()
        refuse_fixed_paths(spec, workspace)
        if announce and needs:
            self._log.note(f"The job uses this machine's real /cache: {workspace.why_no_view}")
        elif announce and workspace.why_no_view:
            remedy = f". If the script needs /cache, run `{workspace.remedy}` once." if workspace.remedy else ""
            self._log.note(
                "Folders are at $MSLAUNCH_DATASET and $MSLAUNCH_OUTPUT, not at their paths in job.yaml: "
                f"{workspace.why_no_view}{remedy}"
            )
        mounts = {workspace.seen(item.path): self._mount(index, announce) for index, item in enumerate(spec.inputs)}
        self._local_mounts = [mount for mount in mounts.values() if mount.mode == "local"]
        changes = self.local_changes()
        if changes:
            raise LaunchError(f"{changes} since the job was submitted. Submit a new job to use the data as it is now.")
        self._show(list(mounts.values()))
        if spec.resume_args and self._attempt.number > 1:  # Read now, before node 0's ranks can add to it.
            self._stored_by_node_0 = self._attempt.record.receipt(0).files
        self._listed_datasets, archives = provide_archives(spec, workspace)
        user_env = self._env | spec.env
        with activity.waiting("requirements", "preparing Python and its requirements"):
            self._pythons = with_requirements(choose_python(user_env), self._job, code, user_env, self._log)
        self.journal.mkdir()
        self._env |= {
            **platform_variables.job_variables(self._job, self._attempt.number, workspace),
            **platform_variables.prepare_c2net(spec, workspace),
            **environment_for(mounts, self._writable.layers),
            **self._writable.variables(),
            **client_environment.variables(),
            "MSLAUNCH_CACHE_DIR": str(cache_folder()),
            journal.VARIABLE: str(self.journal),
        }
        return Collector(workspace, spec.paths, list(mounts.values()), self.journal, archives)

    def _mount(self, index: int, announce: bool) -> Mount:
        item, listed = self._spec.inputs[index], self._attempt.record.snapshot_url(index)
        # A folder that only the nodes can see was not listed when the job was submitted.
        snapshot = None if is_local(item.url) and not metadata.file_entry(listed) else operations.load_snapshot(listed)
        with activity.waiting("datasets", f"mounting {item.url}"):
            mount = self._mounts.enter_context(
                storage.mount(item.url, mode=item.mode, snapshot=snapshot, encoding=item.encoding)
            )
        if not is_local(item.url):
            activity.count(mount.mode, mount.snapshot.total_size)  # The report's advice depends on the mode taken.
        if announce:
            count = f"{len(mount.snapshot):,} files"
            size = "" if is_local(item.url) else f", {format_size(mount.snapshot.total_size)}"
            self._log.note(f"{item.url} is at {self._workspace.seen(item.path)} ({count}{size}, {mount.mode})")
        return mount

    def _show(self, mounts: list[Mount]) -> None:
        """Put each mount at its path."""
        workspace, writable = self._workspace, {}
        for item, mount in strict_zip(self._spec.inputs, mounts):
            is_in_place = workspace.real(item.path).resolve() == mount.folder.resolve()
            # A borrowed /cache has no read-only mounts, so there the job's own folder is what guards the source.
            if not is_in_place and (item.writable or workspace.view == "borrowed"):
                writable[item.path] = mount
            else:
                workspace.add(item.path, source=mount.folder)
        self._mounts.callback(self._writable.close)
        self._writable.add(writable)

    def _resume_arguments(self, announce: bool) -> list[str]:
        """Every node restores node 0's files, so all choose the same checkpoint among them."""
        spec, workspace = self._spec, self._workspace
        if not spec.resume_args or self._attempt.number == 1:
            return []
        folders = [item.path for item in spec.outputs] + [place.path for place in places(workspace)]
        times = {f"{folders[file.output]}/{file.name}": file.modified or 0 for file in self._stored_by_node_0}
        restored = {
            workspace.seen(path): time
            for path, time in times.items()
            if not path.endswith(".partial") and workspace.real(path).is_file() and workspace.real(path).stat().st_size
        }
        arguments = resume_arguments(spec.resume_args, restored)
        if announce and arguments:
            self._log.note(f"Resuming with {shlex.join(arguments)}")
        elif announce:
            self._log.note("No checkpoint for `resume_args` was restored, so the command runs as it did at first.")
        return arguments

    def commands(self, node: int, meeting: Meeting) -> dict[int, Command]:
        spec, workspace = self._spec, self._workspace
        own = spec.env | python_variables(self._pythons, workspace.folder / "shims", self._env | spec.env)
        argv = platform_variables.command_line(
            spec, workspace, self._listed_datasets, self._resume_arguments(node == 0)
        )
        texts = [*self._env.values(), *own.values(), *argv]
        mentioned = [path for text in texts for path in re.findall(r"(?<![\w.])/[^\s:=\"';]+", text)]
        mentioned += [
            str(home()),
            str(cache_folder()),
            spec.code,
            *(item.url for item in spec.inputs),
            *(item.url for item in spec.outputs),
        ]
        cwd = str(workspace.real(workspace.code))

        def command(words: list[str], local_rank: int, **extra: str) -> Command:
            env = self._env | platform_variables.rank_variables(spec, node, local_rank, meeting) | own | extra
            return Command(workspace.wrap(words, mentioned), env | workspace.variables(env), cwd)

        commands = {
            rank: command(argv, index, **exit_call_variables(workspace.folder, rank))
            for index, rank in enumerate(range(node * spec.procs_per_node, (node + 1) * spec.procs_per_node))
        }
        if spec.msrun and node == 0:
            commands[SCHEDULER] = command(
                [self._pythons[0], "-c", _SCHEDULER_SCRIPT], 0, MS_ROLE="MS_SCHED", MS_NODE_ID=""
            )
        return commands

    def local_changes(self) -> str:
        """What has happened to a local dataset since its snapshot, in words. A script reads such files directly."""
        for mount in self._local_mounts:
            found = mount.differences()
            keys = sorted(found.changed + found.removed)
            if keys:
                more = f" and {len(keys) - 1:,} more" if len(keys) > 1 else ""
                return f"In {mount.url}, {keys[0]}{more} changed or went missing"
        return ""

    def release(self) -> None:
        with contextlib.suppress(OSError):  # the cache clears what is left once this process is gone
            self._mounts.close()
