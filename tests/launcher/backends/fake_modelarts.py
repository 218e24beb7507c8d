"""A fake for the ModelArts API. It checks requests against the SDK's models: only our side of the contract."""

import contextlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.servers import ACCESS_KEY

PROJECT = "project0"
HANG_UP = object()


def check(value, kind, where="body"):
    """Raises AssertionError unless `value` is a `kind`, as the SDK writes types."""
    from huaweicloudsdkmodelarts import v1

    inner = re.fullmatch(r"list\[(.*)\]", kind) or re.fullmatch(r"dict\(str, (.*)\)", kind)
    model = getattr(v1, kind, None)
    if inner and kind.startswith("list"):
        assert isinstance(value, list), f"{where} must be a list"
        for item in value:
            check(item, inner[1], f"{where}[]")
    elif inner:
        for key, item in value.items():
            check(item, inner[1], f"{where}.{key}")
    elif model:
        fields = {model.attribute_map[name]: kind for name, kind in model.openapi_types.items()}
        for key, item in value.items():
            assert key in fields, f"{where}.{key} is no field of {kind}"
            check(item, fields[key], f"{where}.{key}")
    else:
        assert type(value).__name__ == kind, f"{where} must be {kind}"


@dataclass
class Job:
    id: str
    request: dict
    phase: str = "Pending"
    exit_codes: dict = field(default_factory=dict)
    logs: dict = field(default_factory=dict)
    events: list = field(default_factory=list)

    def described(self):
        tasks = [{"task": task, "exit_code": code} for task, code in self.exit_codes.items()]
        metadata = {"id": self.id, "name": self.request["metadata"]["name"]}
        return {"metadata": metadata, "status": {"phase": self.phase, "task_statuses": tasks}}


class Platform:
    """Keeps jobs and runs none. Each of `faults` meets one request to create a job."""

    def __init__(self):
        self.jobs, self.faults, self.late = {}, [], []

    def start(self, job):
        pass

    def stop(self, job):
        job.phase = "Terminated"

    def admit(self, request):
        job = Job(f"id-{len(self.jobs)}", request)
        self.jobs[job.id] = job
        self.start(job)
        return job

    def create(self, request):
        check(request, "Job")
        algorithm = request["algorithm"]
        assert re.fullmatch(r"[\w-]{1,64}", request["metadata"]["name"], re.ASCII), "metadata.name is not valid"
        assert re.fullmatch(r"/[^/]+/.+/", algorithm["code_dir"]), "code_dir must be /bucket/folder/"
        assert algorithm.get("command") or algorithm["boot_file"].startswith(algorithm["code_dir"])
        assert len(algorithm["environments"]) <= 100 and max(map(len, algorithm["environments"].values())) <= 4096
        fault = self.faults.pop(0) if self.faults else None
        if fault == "unavailable":
            return 503, {"error_code": "APIGW.0202", "error_msg": "Backend unavailable"}
        if fault == "request delayed":
            self.late.append(request)
            return HANG_UP
        job = self.admit(request)
        return None if fault == "answer lost" else (201, job.described())

    def answer(self, method, path, body):
        if (method, path) == ("POST", ["training-jobs"]):
            return self.create(body)
        if (method, path) == ("POST", ["training-job-searches"]):
            check(body, "JobSearches")
            (part,) = body["filters"][0]["value"]
            return 200, {
                "items": [job.described() for job in self.jobs.values() if part in job.request["metadata"]["name"]]
            }
        job = self.jobs.get(path[1])
        if job is None:
            return 400, {"error_code": "ModelArts.2775", "error_msg": f"Training job (ID: {path[1]}) not found."}
        call = (method, *path[2:])
        if call == ("GET",):
            return 200, job.described()
        if call == ("GET", "events"):
            return 200, {"events": job.events[::-1]}
        for task, content in list(job.logs.items()):
            if call == ("GET", "tasks", task, "logs", "preview"):
                return 200, {"content": content}
        if call == ("POST", "actions"):
            check(body, "JobActionType")
            assert body["action_type"] == "terminate" and job.phase in ("Pending", "Running"), "cannot stop it"
            self.stop(job)
            return 202, job.described()
        return 404, {"error_code": "ModelArts.404", "error_msg": "Not found"}

    @contextlib.contextmanager
    def serving(self):
        """Yields the back end's options for it."""
        with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
            server.platform = self
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            try:
                yield {"endpoint": f"http://127.0.0.1:{server.server_port}", "project_id": PROJECT, "flavor_id": "cpu"}
            finally:
                server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        try:
            assert self.path.startswith(f"/v2/{PROJECT}/")
            if f"SDK-HMAC-SHA256 Access={ACCESS_KEY}," in self.headers["Authorization"]:
                answer = self.server.platform.answer(self.command, self.path.split("?")[0].split("/")[3:], body)
            else:
                answer = 401, {"error_code": "APIGW.0301", "error_msg": "Incorrect IAM authentication information"}
        except AssertionError as error:
            answer = 400, {"error_code": "ModelArts.400", "error_msg": str(error)}
        if answer is HANG_UP:
            return
        if answer is None:
            self.rfile.read()  # until the client gives up
            return
        self.send_response(answer[0])
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer[1]).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
