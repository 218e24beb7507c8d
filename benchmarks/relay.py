"""Holds each request to a loopback server back for a while: python benchmarks/relay.py PORT MILLISECONDS

A distant server's delay costs the client's machine no CPU, and this costs little: the kernel passes the replies on.
It is for downloads, since it would hold back each piece of an upload in turn. The first line printed is its URL.
"""

import contextlib
import fcntl
import os
import socket
import sys
import threading
import time

PIPE_BYTES = 1 << 20


def pass_replies(server: socket.socket, client: socket.socket) -> None:
    out, into = os.pipe()
    with contextlib.suppress(OSError):  # an ordinary user may have only so many large pipes
        fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    with contextlib.suppress(OSError):
        while left := os.splice(server.fileno(), into, PIPE_BYTES):
            while left:
                left -= os.splice(out, client.fileno(), left)
        client.shutdown(socket.SHUT_RDWR)
    os.close(out), os.close(into)


def serve(client: socket.socket, port: int, seconds: float) -> None:
    with client, socket.create_connection(("127.0.0.1", port)) as server:
        for end in client, server:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = threading.Thread(target=pass_replies, args=(server, client), daemon=True)
        replies.start()
        with contextlib.suppress(OSError):
            while request := client.recv(16 << 10):
                time.sleep(seconds)
                server.sendall(request)
        with contextlib.suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)
        replies.join()


def main() -> None:
    port, seconds = int(sys.argv[1]), float(sys.argv[2]) / 1000
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        while True:
            threading.Thread(target=serve, args=(listener.accept()[0], port, seconds), daemon=True).start()


if __name__ == "__main__":
    main()
