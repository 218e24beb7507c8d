#!/usr/bin/env python3
"""Loopback HTTP/1.1 proxy that injects seeded faults in front of an S3 server.

Headers (Host included) pass unchanged, so SigV4 signatures stay valid. A request gets
at most one fault, plus latency. The draw depends only on the seed, the method, the
target, the Range header and how often that request has been seen, so a run repeats
however requests interleave (unless --max-faults cuts it short). Body faults hit only
successful GET replies that have a Content-Length. Counters are served as JSON at
/_faultproxy/stats. The first line printed is the URL to use as the endpoint. Limit: if
the server refuses a large upload unread, the client sees only a closed connection.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import ipaddress
import json
import random
import re
import socket
import struct
from asyncio import StreamReader, StreamWriter
from collections import Counter
from collections.abc import AsyncIterator

STATS_PATH = "/_faultproxy/stats"
FAULTS = {
    "slowdown": "answer 503 SlowDown",
    "error": "answer 500 InternalError",
    "reset": "reset the connection without forwarding",
    "truncate": "close the connection inside a GET body",
    "stall": "pause inside a GET body for --stall-seconds",
    "flip": "invert one byte of a GET body",
    "lost": "forward a PUT or POST, then reset instead of replying",
}
ERRORS = {"slowdown": ("503 Slow Down", "SlowDown"), "error": ("500 Error", "InternalError")}
BODY_FAULTS = ("truncate", "stall", "flip")


async def read_head(reader: StreamReader) -> tuple[bytes, list[str], dict[str, str]]:
    """Return a message's raw head, the words of its first line and its headers."""
    raw = await reader.readuntil(b"\r\n\r\n")
    first, *lines = raw.decode("latin-1").split("\r\n")[:-2]
    pairs = (line.partition(":") for line in lines)
    return raw, first.split(" ", 2), {k.lower(): v.strip() for k, _, v in pairs}


async def read_body(reader: StreamReader, headers: dict[str, str]) -> AsyncIterator[bytes]:
    """Yield a body as it is on the wire, chunk framing included."""
    if "chunked" in headers.get("transfer-encoding", "").lower():
        while size := int((line := await reader.readuntil(b"\n")).split(b";")[0], 16):
            yield line + await reader.readexactly(size + 2)
        yield line
        while line != b"\r\n":
            yield (line := await reader.readuntil(b"\n"))
        return
    for left in range(int(headers.get("content-length", 0)), 0, -65536):
        yield await reader.readexactly(min(left, 65536))


def reply(status: str, kind: str, text: str, method: str) -> bytes:
    head = f"HTTP/1.1 {status}\r\nContent-Type: application/{kind}\r\nContent-Length: {len(text)}"
    return f"{head}\r\n\r\n{'' if method == 'HEAD' else text}".encode()


def reset(writer: StreamWriter) -> None:
    linger = struct.pack("ii", 1, 0)  # a zero linger time turns close into RST
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    writer.transport.abort()


class Proxy:
    def __init__(self, options: argparse.Namespace) -> None:
        self.opt = options
        self.seen: Counter[str] = Counter()
        self.stats = {k: Counter[str]() for k in ("requests", "bytes_up", "bytes_down", "faults")}

    def draw(self, method: str, target: str, span: str) -> tuple[str, bool, float]:
        """Return the fault ('' for none), whether to delay, and where in a body to strike."""
        if not re.search(self.opt.match, f"{method} {target}"):
            return "", False, 0.0
        # The bucket's name and an upload's id are new in each run, and a seed must give the same faults every time.
        key = f"{method} {re.sub(r'^/[^/?]+|uploadId=[^&]*', '', target)} {span}"
        self.seen[key] += 1
        rng = random.Random(f"{self.opt.seed} {key} {self.seen[key]}")
        roll, delay, where = rng.random(), rng.random() < self.opt.latency, rng.random()
        for name in FAULTS:
            if (roll := roll - getattr(self.opt, name)) < 0:
                return name, delay, where
        return "", delay, where

    def spend(self, fault: str) -> bool:
        """Count a fault about to be injected; False once --max-faults is used up."""
        faults = self.stats["faults"]
        if 0 <= self.opt.max_faults <= sum(faults[name] for name in FAULTS):
            return False
        faults[fault] += 1
        return True

    async def send(self, writer: StreamWriter, data: bytes, counter: str, method: str) -> None:
        writer.write(data)
        self.stats[counter][method] += len(data)
        await writer.drain()
        if self.opt.bandwidth:
            await asyncio.sleep(len(data) / self.opt.bandwidth)

    async def exchange(
        self, reader: StreamReader, writer: StreamWriter, upstream: list[tuple[StreamReader, StreamWriter]]
    ) -> bool:
        """Serve one request; return whether the connection may carry another."""
        raw, (method, target, _), headers = await read_head(reader)
        keep = headers.get("connection", "").lower() != "close"
        if target == STATS_PATH:
            writer.write(reply("200 OK", "json", json.dumps(self.stats), method))
            return keep
        self.stats["requests"][method] += 1
        fault, delay, where = self.draw(method, target, headers.get("range", ""))
        if delay:
            self.stats["faults"]["latency"] += 1
            await asyncio.sleep(self.opt.latency_ms / 1000)
        if fault == "reset" and self.spend(fault):
            reset(writer)
            return False
        if headers.get("expect", "").lower() == "100-continue":
            writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if fault in ERRORS and self.spend(fault):
            async for piece in read_body(reader, headers):
                self.stats["bytes_up"][method] += len(piece)
            status, code = ERRORS[fault]
            text = f"<Error><Code>{code}</Code><Message>Injected fault</Message></Error>"
            writer.write(reply(status, "xml", text, method))
            return keep
        if upstream and upstream[0][0].at_eof():
            upstream.pop()[1].close()
        if not upstream:
            upstream.append(await asyncio.open_connection(*self.opt.upstream))
        source, sink = upstream[0]
        sink.write(raw)
        async for piece in read_body(reader, headers):
            await self.send(sink, piece, "bytes_up", method)
        raw, words, headers = await read_head(source)
        while words[1].startswith("1"):
            raw, words, headers = await read_head(source)
        good, length = words[1].startswith("2"), int(headers.get("content-length", 0))
        if fault == "lost" and good and method in ("PUT", "POST") and self.spend(fault):
            reset(writer)
            return False
        writer.write(raw)
        keep = keep and headers.get("connection", "").lower() != "close"
        if method == "HEAD" or words[1] in ("204", "304"):
            return keep
        if "content-length" not in headers and "transfer-encoding" not in headers:
            while piece := await source.read(65536):
                await self.send(writer, piece, "bytes_down", method)
            return False
        armed = fault in BODY_FAULTS and method == "GET" and good and length > 0
        at = int(where * length) if armed and self.spend(fault) else -1
        async for piece in read_body(source, headers):
            offset, at = at, at - len(piece)
            if 0 <= offset < len(piece):
                await self.send(writer, piece[:offset], "bytes_down", method)
                piece = piece[offset:]
                if fault == "truncate":
                    return False
                if fault == "stall":
                    await asyncio.sleep(self.opt.stall_seconds)
                else:
                    piece = bytes([piece[0] ^ 0xFF]) + piece[1:]
            await self.send(writer, piece, "bytes_down", method)
        return keep

    async def connection(self, reader: StreamReader, writer: StreamWriter) -> None:
        upstream: list[tuple[StreamReader, StreamWriter]] = []
        try:
            while await self.exchange(reader, writer, upstream):
                await writer.drain()
        except (OSError, EOFError, ValueError, asyncio.LimitOverrunError, asyncio.CancelledError):
            pass  # a peer left or did not speak HTTP, or the proxy is stopping
        finally:
            for stream in (writer, *(sink for _, sink in upstream)):
                stream.close()

    async def serve(self) -> None:
        tasks = set()  # Python 3.9's server does not hold on to these, so one that waits could be collected.

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task = asyncio.ensure_future(self.connection(reader, writer))
            tasks.add(task)
            task.add_done_callback(tasks.discard)

        server = await asyncio.start_server(accept, *self.opt.listen)
        host, port = server.sockets[0].getsockname()
        print(f"http://{host}:{port}", flush=True)
        await asyncio.Event().wait()  # serve_forever() would wait for idle clients on Ctrl-C


def loopback(text: str) -> tuple[str, int]:
    host, port = text.split(":") if ":" in text else ("127.0.0.1", text)
    if not ipaddress.IPv4Address(host).is_loopback or not 0 <= int(port) < 65536:
        raise argparse.ArgumentTypeError(f"{text} is not a loopback address and port")
    return host, int(port)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--listen", type=loopback, default="0", metavar="[IP:]PORT", help="default: a free port")
    add("--upstream", type=loopback, required=True, metavar="[IP:]PORT", help="the real server")
    add("--seed", type=int, default=0, help="default: 0")
    for name, text in {**FAULTS, "latency": "wait --latency-ms before handling"}.items():
        add(f"--{name}", type=float, default=0.0, metavar="RATE", help=f"{text} (0 to 1)")
    add("--latency-ms", type=float, default=100.0, metavar="MS", help="default: 100")
    add("--stall-seconds", type=float, default=3600.0, metavar="S", help="default: 3600")
    add("--bandwidth", type=float, default=0.0, metavar="N", help="bytes/s per connection")
    add("--match", type=re.compile, default="", metavar="RE", help="filter on 'METHOD target'")
    add("--max-faults", type=int, default=-1, metavar="N", help="stop after N, latency aside")
    options = parser.parse_args()
    rates = [getattr(options, name) for name in FAULTS]
    if not all(0 <= rate <= 1 for rate in (*rates, options.latency)) or sum(rates) > 1 + 1e-9:
        parser.error("rates lie between 0 and 1 and, latency aside, add up to at most 1")
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(Proxy(options).serve())


if __name__ == "__main__":
    main()
