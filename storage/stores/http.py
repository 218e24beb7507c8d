"""HTTP through libcurl, whose sockets the storage loop watches. One pool of connections per process."""

from __future__ import annotations

import asyncio
import functools
import io
import math
import os
import re
import selectors
import ssl
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import pycurl

from mslaunch.storage.base.event_loop import never_finalise
from mslaunch.storage.base.settings import Endpoint

CONNECTIONS = 128
CONNECT_SECONDS = 4
BUFFER, STREAM_BUFFER = 256 << 10, 2 << 20  # how much one call takes from a socket
TIMED_OUT = pycurl.E_OPERATION_TIMEDOUT
UNTRUSTED = (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE)

_READ, _WRITE = selectors.EVENT_READ, selectors.EVENT_WRITE
_EVENTS = {pycurl.POLL_IN: _READ, pycurl.POLL_OUT: _WRITE, pycurl.POLL_INOUT: _READ | _WRITE}
_READY = {_READ: pycurl.CSELECT_IN, _WRITE: pycurl.CSELECT_OUT, _READ | _WRITE: pycurl.CSELECT_IN | pycurl.CSELECT_OUT}
_USEFUL_HEADER = re.compile(
    r"\n(etag|date|content-[lrt][a-z]+|last-modified|location|x-(?:amz|obs)-[bms][a-z-]+): *(.*)", re.IGNORECASE
)

Write = Callable[[bytes], object]
Accept = Callable[[dict[str, str]], Write]  # checks a successful reply's headers, and says where its body goes


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class Broken(Exception):
    """No whole reply came. `answered` tells whether the start of one did."""

    def __init__(self, code: int, text: str, answered: bool) -> None:
        super().__init__(text)
        self.code, self.answered = code, answered


def _fields(lines: list[bytes]) -> dict[str, str]:
    found = _USEFUL_HEADER.findall(b"".join(lines).decode("latin-1"))
    return {name.lower(): value.rstrip() for name, value in found}


class _Stream:
    """Passes on the body of a reply that is accepted. That of a refusal goes to `refusal`."""

    def __init__(self, lines: list[bytes], accept: Accept, refusal: Write) -> None:
        self._lines, self._accept, self._refusal = lines, accept, refusal
        self._write: Write | None = None
        self.error: Exception | None = None

    def write(self, data: bytes) -> int:
        try:
            if not self._write:
                status = [line for line in self._lines if line.startswith(b"HTTP/")][-1]  # a proxy's comes first
                self._write = self._accept(_fields(self._lines)) if int(status.split()[1]) < 300 else self._refusal
            self._write(data)
        except Exception as error:  # It cannot be raised through libcurl. Returning 0 stops the request.
            self.error = error
            return 0
        return len(data)


class _Transfer:
    """One request, from its place in the queue to its reply."""

    def __init__(self, request: tuple[Any, ...], expected: int, accept: Accept | None) -> None:
        self._request, self._expected, self._accept = request, expected, accept
        self.ended: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self.curl: Any = None  # while it runs

    def prepare(self, curl: Any) -> None:
        self._lines: list[bytes] = []
        self._received = io.BytesIO(bytes(self._expected))  # A buffer that grows would be copied again and again.
        self._stream = _Stream(self._lines, self._accept, self._received.write) if self._accept else None
        _prepare(curl, *self._request)
        curl.setopt(pycurl.BUFFERSIZE, STREAM_BUFFER if self._stream else BUFFER)
        curl.setopt(pycurl.HEADERFUNCTION, self._lines.append)
        curl.setopt(pycurl.WRITEFUNCTION, (self._stream or self._received).write)

    def end(self, status: int, code: int, text: str) -> None:
        if self._stream and self._stream.error:
            self.ended.set_exception(self._stream.error)
        elif code:
            self.ended.set_exception(Broken(code, text, answered=status > 0))
        else:
            self._received.truncate()
            self.ended.set_result(Reply(status, _fields(self._lines), self._received.getvalue()))


@functools.cache
def _usual_authorities() -> str:
    """The system's CA bundle. By itself, pycurl's wheel would look where its build machine kept one."""
    import certifi

    return ssl.get_default_verify_paths().cafile or certifi.where()


class Pool:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[_Transfer] = deque()  # The callers' limits on concurrency bound it.
        self._idle: list[Any] = []
        self._running: dict[Any, _Transfer] = {}
        self._sockets = selectors.DefaultSelector()  # cheaper for each request than the loop's own watching
        self._loop.add_reader(self._sockets, self._on_sockets)  # type: ignore[arg-type,unused-ignore]
        self._watched: set[int] = set()
        self._deadline = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._multi: Any = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, CONNECTIONS)
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)
        self._multi.setopt(pycurl.M_TIMERFUNCTION, self._wake_in)

    async def request(
        self,
        endpoint: Endpoint,
        method: str,
        url: str,
        headers: list[str],
        body: bytes | None,
        idle_seconds: int,
        expected: int = 0,
        accept: Accept | None = None,
    ) -> Reply:
        transfer = _Transfer((endpoint, method, url, headers, body, idle_seconds), expected, accept)
        self._waiting.append(transfer)
        self._start_more()
        try:
            return await transfer.ended
        finally:
            if transfer.curl:  # it was cancelled on its way
                self._release(transfer)
                self._start_more()

    def _start_more(self) -> None:
        """Give each free connection its next request at once, without waiting for the event loop to wake a task."""
        while self._waiting and len(self._running) < CONNECTIONS:
            transfer = self._waiting.popleft()
            if not transfer.ended.done():
                curl = self._idle.pop() if self._idle else pycurl.Curl()
                try:
                    transfer.prepare(curl)
                    self._multi.add_handle(curl)
                except Exception as error:
                    transfer.ended.set_exception(error)
                else:
                    transfer.curl, self._running[curl] = curl, transfer

    def _release(self, transfer: _Transfer) -> None:
        curl, transfer.curl = transfer.curl, None
        del self._running[curl]
        self._multi.remove_handle(curl)
        curl.reset()
        self._idle.append(curl)

    def _watch(self, wanted: int, socket: int, *_: object) -> None:
        if socket in self._watched:
            self._watched.remove(socket)
            self._sockets.unregister(socket)
        if wanted in _EVENTS:
            self._watched.add(socket)
            self._sockets.register(socket, _EVENTS[wanted])

    def _wake_in(self, milliseconds: int) -> None:
        """libcurl moves its deadline at almost every step, so a timer is only ever replaced by an earlier one."""
        self._deadline = self._loop.time() + milliseconds / 1000 if milliseconds >= 0 else math.inf
        self._set_timer()

    def _set_timer(self) -> None:
        if self._deadline < (self._timer.when() if self._timer else math.inf):
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(self._deadline, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        if self._deadline <= self._loop.time():
            self._deadline = math.inf
            self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
            self._collect()
        self._set_timer()

    def _on_sockets(self) -> None:
        for socket, events in self._sockets.select(0):
            self._multi.socket_action(socket.fd, _READY[events])
        self._collect()

    def _collect(self) -> None:
        _, succeeded, failed = self._multi.info_read()
        for curl, code, text in [*((curl, 0, "") for curl in succeeded), *failed]:
            transfer, status = self._running[curl], curl.getinfo(pycurl.RESPONSE_CODE)
            self._release(transfer)
            if not transfer.ended.done():
                transfer.end(status, code, text)
        self._start_more()


def _prepare(
    curl: Any, endpoint: Endpoint, method: str, url: str, headers: list[str], body: bytes | None, idle_seconds: int
) -> None:
    option = curl.setopt
    option(pycurl.URL, url)
    option(pycurl.HTTPHEADER, headers)
    option(pycurl.PATH_AS_IS, 1)  # ".." in a key is two dots
    option(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
    option(pycurl.NOSIGNAL, 1)
    option(pycurl.CONNECTTIMEOUT, max(CONNECT_SECONDS, idle_seconds // 2))
    option(pycurl.LOW_SPEED_LIMIT, 1)
    option(pycurl.LOW_SPEED_TIME, idle_seconds)
    if url.startswith("https"):
        option(pycurl.CAINFO, os.fsencode(endpoint.ca_bundle or _usual_authorities()))
        option(pycurl.SSL_VERIFYPEER, int(endpoint.verify_tls))
        option(pycurl.SSL_VERIFYHOST, 2 if endpoint.verify_tls else 0)
    if method == "HEAD":
        option(pycurl.NOBODY, 1)
    elif method != "GET":
        option(pycurl.CUSTOMREQUEST, method)
    if method == "POST":  # on a reused connection that breaks, libcurl would repeat it without telling us
        option(pycurl.FRESH_CONNECT, 1)
    if body is not None:
        option(pycurl.POSTFIELDS, body)


@functools.cache
def pool() -> Pool:
    made = Pool()
    never_finalise(made)
    return made


os.register_at_fork(after_in_child=pool.cache_clear)
