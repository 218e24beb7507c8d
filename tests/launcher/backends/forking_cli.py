"""Runs `python -m mslaunch` in forks of one process, since most of a short command's time goes into imports.

Its arguments are more modules to import first. Each line of input is a request in JSON, and the reply is an exit code.
A fork has its own variables and streams, and has run no other command.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import sys

OURS = ("cli.main", "cli.running", "cli.jobs", "client.deletion", "submission")


def become_the_command(arguments, env, stdout, stderr):
    signal.alarm(300)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate([os.devnull, stdout, stderr]):
        os.dup2(os.open(path, os.O_RDWR), number)
    sys.argv[1:] = arguments
    runpy.run_module("mslaunch", run_name="__main__")
    sys.exit()


def main():
    for name in (*(f"mslaunch.launcher.{name}" for name in OURS), *sys.argv[1:]):
        importlib.import_module(name)
    gc.freeze()
    for line in sys.stdin:
        child = os.fork()
        if not child:
            become_the_command(**json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    main()
