"""`mslaunch doctor`. The engines are fake programs here, which note how they were called."""

import contextlib
import json
import os
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner

from mslaunch.launcher.backends import BACKENDS
from mslaunch.launcher.checks import doctor as doctor_checks
from mslaunch.launcher.checks import endpoint, engines
from mslaunch.launcher.cli.main import main
from support.jobs import WITHOUT_NAMESPACES, mslaunch_json, needs_namespaces
from support.servers import free_port


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """A PATH that holds only what the test puts there."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def add(names, body=""):
        for name in names.split():
            (tmp_path / name).write_text(f'#!/bin/sh\necho "{name} $*" >> {tmp_path}/calls\n{body}\n')
            (tmp_path / name).chmod(0o755)
        return tmp_path / "calls"

    return add


@pytest.fixture
def doctor(programs, monkeypatch):
    monkeypatch.setattr(doctor_checks, "fuse_obstacle", lambda: "")  # a trial mount starts a Python

    def run(*options):
        done = CliRunner().invoke(main, ["doctor", "--json", *map(str, options)], catch_exceptions=False)
        report = json.loads(done.stdout)
        assert done.exit_code == (not report["ok"])
        return {found["topic"]: "{level}: {message} {fix}".format(**found) for found in report["findings"]}

    return run


@contextlib.contextmanager
def server(body, status=200, skew=0):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response_only(status)
            self.send_header("Date", self.date_time_string(time.time() + skew))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_with_nothing_set_nothing_is_contacted(doctor, programs, monkeypatch):
    calls = programs("docker kubectl sbatch squeue sinfo scancel")
    monkeypatch.setattr(endpoint.http, "pool", lambda: pytest.fail("a request was sent"))
    found = doctor()
    assert [*found] == ["native", "namespaces", "fuse", "cache", "endpoint", "clock", *BACKENDS]
    assert "None is set" in found["endpoint"] and "--backend slurm" in found["slurm"] and not calls.exists()


def test_a_real_store_its_keys_and_its_clock(doctor, bucket, minio, monkeypatch):
    assert [doctor()[topic][:3] for topic in ("endpoint", "keys", "clock")] == ["ok:"] * 3
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    assert doctor()["keys"].startswith("error: The store refuses them")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert doctor()["keys"].startswith("error: No keys")


@pytest.mark.parametrize(("skew", "said"), [(1200, "error: It is 20 min behind"), (-300, "warning: It is 5 min ahead")])
def test_a_clock_that_is_off(doctor, monkeypatch, skew, said):
    with server(b"<Error><Code>AccessDenied</Code></Error>", 403, skew) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        assert doctor()["clock"].startswith(said)


def test_an_endpoint_that_is_closed_silent_or_no_store(doctor, monkeypatch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent, server(b"<html>") as console:
        for url, said in [
            (f"http://127.0.0.1:{free_port()}", "Cannot reach"),
            (f"http://127.0.0.1:{silent.getsockname()[1]}", "no answer within 1 s"),
            (console, "not that of a console"),
        ]:
            monkeypatch.setattr(endpoint, "SECONDS", 60 if url == console else 1)
            (tmp_path / "job.yaml").write_text(f"name: a\ncommand: b\nstorage:\n  endpoint: {url}")
            assert said in doctor(tmp_path / "job.yaml")["endpoint"]


@pytest.mark.parametrize(
    ("backend", "names", "body", "said"),
    [
        ("docker", "", "", "error: `docker` is not on PATH. Install"),
        ("docker", "docker", "", "ok"),
        ("docker", "docker", "echo permission denied >&2; exit 1", "error: docker says: permission denied Start"),
        ("kubernetes", "kubectl", "", "error: kubectl has no current context"),
        ("kubernetes", "kubectl", "echo lab", "ok: The cluster of context lab"),
        ("kubernetes", "kubectl", '[ "$1" = config ] && echo lab || { echo no; exit 1; }', "error: The cluster of"),
        ("slurm", "sbatch squeue sinfo scancel", "echo gpu", "ok: The controller answers. Its partitions: gpu."),
        ("slurm", "sbatch squeue sinfo scancel", "exec /bin/sleep 30", "error: sinfo did not answer within 1s"),
    ],
)
def test_a_chosen_engine_is_asked(doctor, programs, monkeypatch, backend, names, body, said):
    monkeypatch.setattr(engines, "SECONDS", 1 if "sleep" in body else 60)
    programs(names, body)
    assert doctor("--backend", backend)[backend].startswith(said)


def test_ray_and_modelarts_are_asked_at_the_job_files_address(doctor, monkeypatch, tmp_path):
    pytest.importorskip("huaweicloudsdkmodelarts")
    monkeypatch.setitem(engines._PACKAGES, "ray", "json")  # its client is not needed for the question
    monkeypatch.setenv("HUAWEICLOUD_SDK_AK", "access")
    monkeypatch.setenv("HUAWEICLOUD_SDK_SK", "secret")
    with server(b'{"ray_version": "2"}') as ray, server(b'{"error_code": "A.1", "error_msg": "bad keys"}', 401) as api:
        modelarts = {"endpoint": api, "project_id": "p", "image": "i", "flavor_id": "f"}
        keys = {"name": "a", "command": "b", "backend": "ray", "ray": {"address": ray}, "modelarts": modelarts}
        file = tmp_path / "job.yaml"
        file.write_text(json.dumps(keys))
        assert doctor(file)["ray"].startswith("ok")
        assert doctor(file, "--backend", "modelarts")["modelarts"].startswith("error: ModelArts says: A.1 bad keys")


@needs_namespaces
def test_a_machine_that_lacks_things_gets_a_fix_for_each():
    report = mslaunch_json("doctor", prefix=WITHOUT_NAMESPACES, env={**os.environ, "MSLAUNCH_NATIVE": "off"})
    warned = {found["topic"]: found["fix"] for found in report["findings"] if found["level"] == "warning"}
    assert report["ok"] and "MSLAUNCH_NATIVE" in warned["native"]
    assert "sysctl" in warned["namespaces"] and "fuse3" in warned["fuse"]
    assert "`sudo install -d -m 1777 /cache`" in warned["namespaces"]
