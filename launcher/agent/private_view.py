"""Runs a command in a view of the file system that has extra folders, without changing the host's.

Usage: python -I -S private_view.py ROOT CWD NAMESPACES [SOURCE TARGET ro|rw]... -- COMMAND...
       python -I -S private_view.py --overlays OVERLAYS

ROOT is an empty folder on disk. NAMESPACES are paths with colons between them, to be joined first. Each SOURCE is shown
at its TARGET, parents first. The view maps paths and is no security boundary. This file runs before each rank, so it
imports little: `json` and `signal` would double its time.

OVERLAYS is a JSON list of [lower, upper, work, merged]. They are mounted in new namespaces, the positions of those that
worked are printed, and the process waits for its standard input to close.
"""

from __future__ import annotations

import _signal
import ctypes
import os
import sys

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC, MS_UNBINDABLE, MS_SLAVE = 0x1, 0x20, 0x1000, 0x4000, 0x20000, 0x80000
MNT_DETACH = 2
LOCKED_FLAGS = 0x2 | 0x4 | 0x8  # nosuid, nodev, noexec: a user namespace may not clear them
CAP_DAC_OVERRIDE, CAPABILITY_VERSION, PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE = 1, 0x20080522, 47, 2
FAILED = 125


def call(function: str, *arguments: object) -> None:
    encoded = [os.fsencode(argument) if isinstance(argument, str) else argument for argument in arguments]
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*encoded):
        code = ctypes.get_errno()
        raise OSError(code, f"{function}: {os.strerror(code)}", *[a for a in arguments if isinstance(a, str)][-1:])


def mount(source: str | None, target: str, flags: int) -> None:
    call("mount", source, target, None, ctypes.c_ulong(flags), None)


def unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        call("unshare", CLONE_NEWNS)
    except PermissionError:
        call("unshare", CLONE_NEWNS | CLONE_NEWUSER)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    mount(None, "/", MS_REC | MS_SLAVE)


def mount_overlays(overlays: str) -> None:
    import json

    unshare()
    taken = []
    for index, (*layers, merged) in enumerate(json.loads(overlays)):
        try:
            os.setxattr(layers[2], "user.mslaunch", b"")  # Without such attributes, no folder could be removed.
            # Commas and colons in a path would be read as separators, so descriptors stand for the folders.
            lower, upper, work = (f"/proc/self/fd/{os.open(layer, os.O_PATH)}" for layer in layers)
            # Without `volatile`, unmounting would wait for the whole disk to be flushed.
            options = f"lowerdir={lower},upperdir={upper},workdir={work},userxattr,volatile"
            call("mount", "overlay", merged, "overlay", ctypes.c_ulong(0), options)
            taken.append(index)
        except OSError:  # The kernel is older than 5.11, or the job's folder is on a file system that cannot do it.
            pass
    print(json.dumps(taken), flush=True)
    sys.stdin.read()


def join(namespaces: list[str]) -> None:
    for descriptor in [os.open(path, os.O_RDONLY) for path in namespaces]:
        call("setns", descriptor, 0)


def ignore_own_permission_bits() -> None:
    """Cached files are read-only, also through an overlay. In a user namespace this reaches only the user's own."""
    header, sets = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    call("capget", header, sets)
    sets[2] |= 1 << CAP_DAC_OVERRIDE  # the inheritable set
    call("capset", header, sets)
    call("prctl", *map(ctypes.c_ulong, (PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_OVERRIDE, 0, 0)))


def make_mount_point(path: str, folder: bool) -> None:
    os.makedirs(path if folder else os.path.dirname(path), exist_ok=True)
    if not os.path.exists(path):
        os.close(os.open(path, os.O_CREAT))


def mirror(folder: str, root: str, targets: list[str]) -> None:
    """Bind the host's entries into `root`. Only folders that need a new entry are rebuilt rather than bound."""
    os.makedirs(root + folder, exist_ok=True)
    for entry in os.scandir(folder):
        if entry.path in targets:
            continue
        if entry.is_symlink():
            try:
                os.symlink(os.readlink(entry.path), root + entry.path)
            except FileExistsError:  # another rank was first
                pass
        elif any(target.startswith(f"{entry.path}/") and not os.path.isdir(target) for target in targets):
            mirror(entry.path, root, targets)
        else:
            make_mount_point(root + entry.path, entry.is_dir())
            try:
                mount(entry.path, root + entry.path, MS_BIND | MS_REC)
            except (FileNotFoundError, PermissionError):  # gone meanwhile, or closed to this user anyway
                pass


def enter(root: str, binds: list[tuple[str, str, bool]], cwd: str, namespaces: list[str] | None = None) -> None:
    join(namespaces or [])
    unshare()
    mount(root, root, MS_BIND)
    mount(None, root, MS_UNBINDABLE)  # or the view would contain itself
    mirror("/", root, [target for _, target, _ in binds])
    for source, target, read_only in binds:
        make_mount_point(root + target, os.path.isdir(source))
        mount(source, root + target, MS_BIND | MS_REC)
        if read_only:
            mount(None, root + target, MS_REMOUNT | MS_BIND | MS_RDONLY | os.statvfs(source).f_flag & LOCKED_FLAGS)
    os.chdir(root)
    try:
        call("pivot_root", ".", ".")
        call("umount2", ".", MNT_DETACH)
    except (OSError, AttributeError):  # a root that cannot be moved, as on diskless nodes
        os.chroot(".")
    os.chdir(cwd)
    if namespaces and os.geteuid():
        ignore_own_permission_bits()


def main() -> None:
    try:
        if sys.argv[1] == "--overlays":
            mount_overlays(sys.argv[2])
            return
        end = sys.argv.index("--")
        root, cwd, namespaces, *words = sys.argv[1:end]
        binds = [(words[at], words[at + 1], words[at + 2] == "ro") for at in range(0, len(words), 3)]
        enter(root, binds, cwd, namespaces.split(":") if namespaces else [])
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(FAILED)
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        _signal.signal(number, _signal.SIG_DFL)
    command = sys.argv[end + 1 :]
    if command:
        os.execv(command[0], command)


if __name__ == "__main__":
    main()
