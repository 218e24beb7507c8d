"""Connects its standard streams to a job's shell, on the machine or in the container where the agent runs.

Usage: python -I -S terminal.py attach SOCKET REQUEST
       python -I -S terminal.py start COMMAND...

`attach` sends the agent REQUEST, a line of JSON, and the descriptors for the shell's three streams. A terminal cannot
pass to another session, so for one it sends a new pseudo-terminal, with the master as a fourth, and relays. It ends
when the agent closes the connection. The agent runs the shell through `start`, which takes control of that terminal.
An image's Python runs this file, so its syntax is that of Python 3.6.
"""

import array
import contextlib
import fcntl
import os
import select
import signal
import socket
import sys
import termios
import tty

_BLOCK_BYTES = 1 << 16


def attach(path: str, request: str) -> None:
    agent = socket.socket(socket.AF_UNIX)
    os.chdir(os.path.dirname(path))  # A socket's path may have only about 100 bytes.
    agent.connect(os.path.basename(path))
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    if not (os.isatty(0) and os.isatty(1)):
        _send(agent, request, [0, 1, 2])
        _relay(agent, None)
        return
    master, slave = os.openpty()
    settings = termios.tcgetattr(0)
    termios.tcsetattr(slave, termios.TCSANOW, settings)
    signal.signal(signal.SIGWINCH, lambda *_: _copy_size(master))
    _copy_size(master)
    os.set_blocking(master, False)
    try:
        tty.setraw(0, termios.TCSANOW)  # What was typed ahead is kept.
        _send(agent, request, [slave, slave, slave if os.isatty(2) else 2, master])
        _relay(agent, master)
    finally:
        with contextlib.suppress(termios.error):  # The terminal may have closed.
            termios.tcsetattr(0, termios.TCSADRAIN, settings)


def _send(agent: socket.socket, request: str, descriptors: "list[int]") -> None:
    agent.sendmsg([b"\n"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))])
    agent.sendall(request.encode() + b"\n")


def _copy_size(master: int) -> None:
    fcntl.ioctl(master, termios.TIOCSWINSZ, fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))


def _relay(agent: socket.socket, master: "int | None") -> None:
    """Until the agent is done, or the terminal or the command that started this process has gone."""
    parent, typed = os.getppid(), b""
    while os.getppid() == parent:
        sources, targets = [agent.fileno()], []
        if master is not None:
            sources += [master] if typed else [master, 0]
            targets += [master] if typed else []
        readable, writable, _ = select.select(sources, targets, [], 1)
        if master is not None and (master in readable or agent.fileno() in readable):
            _show_output(master, to_the_end=agent.fileno() in readable)
        if agent.fileno() in readable:
            return
        if writable:
            with contextlib.suppress(BlockingIOError):
                typed = typed[os.write(writable[0], typed) :]
        if 0 in readable:
            typed = os.read(0, _BLOCK_BYTES)
            if not typed:
                return


def _show_output(master: int, to_the_end: bool) -> None:
    while True:
        try:
            block = os.read(master, _BLOCK_BYTES)
        except BlockingIOError:
            return
        sys.stdout.buffer.write(block)
        sys.stdout.buffer.flush()
        if not (to_the_end and block):
            return


def start(command: "list[str]") -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):
        signal.signal(number, signal.SIG_DFL)  # Python, or whatever started the agent, may have had them ignored.
    os.execv(command[0], command)


if __name__ == "__main__":
    try:
        if sys.argv[1] == "attach":
            attach(*sys.argv[2:])
        else:
            start(sys.argv[2:])
    except OSError as error:
        sys.exit(f"mslaunch: The shell has no terminal: {error}")
