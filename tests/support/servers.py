"""Real servers on loopback, started and stopped by the tests."""

import contextlib
import os
import select
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
import urllib.request
import uuid
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from minio import Minio

ACCESS_KEY = "test-access-key"
SECRET_KEY = "test-secret-key-0123"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def reserved_port():
    """A port that the kernel gives to nobody else meanwhile. A server that sets SO_REUSEADDR can listen on it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds}s for {what}"
        time.sleep(0.05)
    return result


def point_at(server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    return server


def answers(url):
    try:
        with urllib.request.urlopen(url, timeout=2):
            return True
    except OSError:
        return False


@contextlib.contextmanager
def running(command, **options):
    process = subprocess.Popen(command, **{"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options})
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


@dataclass(frozen=True)
class S3Server:
    endpoint: str
    is_minio: bool

    @property
    def client(self):
        """A client that shares no code with ours, to set up and check results with."""
        address = self.endpoint.removeprefix("http://")
        return Minio(address, access_key=ACCESS_KEY, secret_key=SECRET_KEY, secure=False, region="us-east-1")

    @property
    def env(self):
        return {"AWS_ENDPOINT_URL": self.endpoint, "AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}

    def new_bucket(self):
        name = f"test-{uuid.uuid4().hex[:12]}"
        self.client.make_bucket(name)
        return Bucket(self, name)


@dataclass(frozen=True)
class Bucket:
    server: S3Server
    name: str

    def url(self, key=""):
        return f"s3://{self.name}/{key}"

    def put(self, key, data):
        self.server.client.put_object(self.name, key, BytesIO(data), len(data))

    def put_folder(self, folder, prefix):
        for path in Path(folder).rglob("*"):
            key = f"{prefix}/{path.relative_to(folder).as_posix()}"
            if path.is_file():
                self.put(key, path.read_bytes())
            elif not any(path.iterdir()):
                self.put(f"{key}/", b"")
        return self.url(prefix)

    def get(self, key):
        with self.server.client.get_object(self.name, key) as reply:
            return reply.read()

    def keys(self, prefix=""):
        return sorted(item.object_name for item in self.server.client.list_objects(self.name, prefix, recursive=True))


@contextlib.contextmanager
def s3_server(folder):
    """MinIO where it is installed, and moto's server otherwise."""
    with reserved_port() as port, _s3_server_on(port, folder) as server:
        yield server


@contextlib.contextmanager
def _s3_server_on(port, folder):
    server = S3Server(f"http://127.0.0.1:{port}", is_minio=bool(shutil.which("minio")))
    if server.is_minio:
        command, health = ["minio", "server", "--address", f"127.0.0.1:{port}", folder], "minio/health/cluster"
    else:
        command, health = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], "moto-api/"
    options = {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    with running(command, env={**os.environ, **options}):
        wait_until(lambda: answers(f"{server.endpoint}/{health}"), "the S3 server")
        yield server


@contextlib.contextmanager
def tunnel_to(port):
    """Yield the URL of an HTTPS proxy that leads every host to one loopback port, and the hosts that were asked for."""
    asked = []

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline().split()[1].decode().removesuffix(":443"))
            while self.rfile.readline().strip():
                pass
            with socket.create_connection(("127.0.0.1", port)) as server, contextlib.suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n")
                other = {self.connection: server, server: self.connection}
                while ready := select.select(list(other), [], [], 60)[0]:
                    data = ready[0].recv(1 << 16)
                    if not data:
                        return
                    other[ready[0]].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}", asked
        finally:
            proxy.shutdown()


@contextlib.contextmanager
def fault_proxy(endpoint, *options):
    """Yield the URL of a proxy in front of `endpoint`; `faultproxy.py --help` lists the options."""
    script = Path(__file__).with_name("faultproxy.py")
    command = [sys.executable, script, "--upstream", endpoint.removeprefix("http://"), *map(str, options)]
    with running(command, stdout=subprocess.PIPE, text=True) as proxy:
        yield proxy.stdout.readline().strip()
