"""SeaweedFS on loopback: a second real S3 server."""

import contextlib
import json

from support.servers import ACCESS_KEY, SECRET_KEY, S3Server, reserved_port, running, wait_until


@contextlib.contextmanager
def seaweedfs_server(folder):
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    reservations = contextlib.ExitStack()
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = {name: reservations.enter_context(reserved_port()) for name in names}
    command = [
        *("weed", "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-volume.max=1000", "-master.volumeSizeLimitMB=64"),
        *("-master.telemetry=false", "-s3.port.iceberg=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    server = S3Server(f"http://127.0.0.1:{ports['s3.port']}", is_minio=False)

    def stores_a_file():
        with contextlib.suppress(Exception):
            server.new_bucket().put("probe", bytes(10_000))
            return True

    with reservations, running(command, cwd=folder):
        wait_until(stores_a_file, "SeaweedFS", seconds=150)
        yield server
