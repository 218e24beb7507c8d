"""Lets the agent ask where this process is. This runs in the script's interpreter, so it imports little.

A thread sleeps on the pipe PID.ask, and answers in the file PID.stacks. If C code holds the GIL, that thread cannot
answer, so the agent sends it SIGURG and `faulthandler` answers. The signal goes to this thread alone, so it interrupts
none of the script's system calls, and a process that has no handler ignores it.

The first line of PID.stacks has the file's descriptor, the main thread's id, and this thread's id in Python and in the
kernel. Each answer is in faulthandler's format, and the thread's own stand between the lines BEGIN and END.
"""

import _signal
import _thread
import faulthandler
import fcntl
import os
import sys

_LOWEST_DESCRIPTOR = 100  # Scripts expect to have the low numbers to themselves.
_MOST_FRAMES = 100
_opened = {}  # type: dict[int, os.stat_result]
_script_has_signal = False


def listen(folder):  # type: ignore[no-untyped-def]
    set_handler = _signal.signal

    def signal(number, handler):  # type: ignore[no-untyped-def]
        global _script_has_signal
        if number == _signal.SIGURG:
            _script_has_signal = True
            _forbid_signal(folder)
        return set_handler(number, handler)

    def after_fork():  # type: ignore[no-untyped-def]
        caller = sys._getframe().f_back
        if not caller or caller.f_globals.get("__name__") != "subprocess":  # That child runs another program at once.
            _start(folder)

    signal.__doc__ = set_handler.__doc__
    _signal.signal = signal
    os.register_at_fork(after_in_child=after_fork)
    _start(folder)


def _start(folder):  # type: ignore[no-untyped-def]
    try:
        for inherited in filter(_is_ours, _opened):
            os.close(inherited)
        _opened.clear()
        stem = os.path.join(folder, str(os.getpid()))
        for path in filter(os.path.exists, (stem + ".ask", stem + ".stacks", stem + ".no-signal")):
            os.unlink(path)  # They are from before an exec.
        answers = _open(stem + ".stacks", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.mkfifo(stem + ".ask", 0o600)
        questions = _open(stem + ".ask", os.O_RDWR)
        if _script_has_signal:
            _forbid_signal(folder)
        else:
            faulthandler.register(_signal.SIGURG, answers, all_threads=True)
        _start_thread(questions, answers)
    except (OSError, RuntimeError, ValueError):  # The script runs all the same, and is listed as not answering.
        pass


def _start_thread(questions, answers):  # type: ignore[no-untyped-def]
    started = _thread.allocate_lock()
    started.acquire()
    # The thread inherits this mask, so it never takes a signal that is meant for the script.
    signals = _signal.valid_signals() if sys.version_info >= (3, 8) else range(1, 32)
    mask = _signal.pthread_sigmask(_signal.SIG_SETMASK, set(signals) - {_signal.SIGURG})
    try:
        _thread.start_new_thread(_answer, (questions, answers, _thread.get_ident(), started))
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    started.acquire(timeout=10)


def _answer(questions, answers, main, started):  # type: ignore[no-untyped-def]
    try:
        try:
            task = os.path.basename(os.readlink("/proc/thread-self")) if os.path.exists("/proc/thread-self") else "0"
            os.write(answers, " ".join([str(answers), str(main), str(_thread.get_ident()), task + "\n"]).encode())
        finally:
            started.release()
        while _is_ours(questions) and os.read(questions, 4096) and _is_ours(answers):
            os.write(answers, _stacks().encode("ascii", "backslashreplace"))
    except OSError:
        pass


def _stacks():  # type: ignore[no-untyped-def]
    lines = ["BEGIN"]
    for thread, frame in sys._current_frames().items():
        lines.append("Thread " + hex(thread) + " (most recent call first):")
        for _ in range(_MOST_FRAMES):
            code = frame.f_code
            lines.append('  File "' + code.co_filename + '", line ' + str(frame.f_lineno) + " in " + code.co_name)
            if frame.f_back is None:
                break
            frame = frame.f_back
    return "\n".join(lines) + "\nEND\n"


def _open(path, flags):  # type: ignore[no-untyped-def]
    low = os.open(path, flags, 0o600)
    try:
        descriptor = fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, _LOWEST_DESCRIPTOR)
    finally:
        os.close(low)
    _opened[descriptor] = os.fstat(descriptor)
    return descriptor


def _is_ours(descriptor):  # type: ignore[no-untyped-def]
    """A script may close every descriptor, and then open a file of its own under the same number."""
    try:
        return os.path.samestat(os.fstat(descriptor), _opened[descriptor])
    except OSError:
        return False


def _forbid_signal(folder):  # type: ignore[no-untyped-def]
    try:
        os.close(os.open(os.path.join(folder, str(os.getpid()) + ".no-signal"), os.O_CREAT, 0o600))
    except OSError:
        return
