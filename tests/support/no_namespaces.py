"""Runs a command as on a machine that forbids namespaces, in a root of its own, so it cannot reach the real /cache.

Usage, as root of a new user namespace: python -I -S no_namespaces.py CACHE COMMAND...

CACHE is the folder that the command sees as /cache. If it is "-", the command gets a /cache that cannot be written.
"""

import ctypes
import os
import runpy
import sys
from pathlib import Path

view = runpy.run_path(str(Path(__file__).parents[2] / "launcher/agent/private_view.py"))
cache, *command = sys.argv[1:]
view["unshare"]()
view["call"]("mount", "tmpfs", "/dev/shm", "tmpfs", ctypes.c_ulong(0), None)
for name in ("root", "empty"):
    os.mkdir(f"/dev/shm/{name}")
bind = ("/dev/shm/empty", "/cache", True) if cache == "-" else (cache, "/cache", False)
view["enter"]("/dev/shm/root", [bind], os.getcwd())
Path("/proc/sys/user/max_user_namespaces").write_text("0")
os.execvp("setpriv", ["setpriv", "--bounding-set=-all", "--inh-caps=-all", *command])
