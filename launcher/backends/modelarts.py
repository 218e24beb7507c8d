"""ModelArts training jobs (v2), through Huawei's SDK. The job's code directory holds only the kit."""

from __future__ import annotations

import contextlib
import copy
import json
import os
import re
import shlex
import time
from typing import Any, Optional

from pydantic import Field, model_validator

from mslaunch.extras import require
from mslaunch.launcher.backends.common import TAIL_LENGTH, BaseBackend, secret_values
from mslaunch.launcher.backends.kit import ARCHIVE, BOOT, make_kit
from mslaunch.launcher.backends.protocol import Poll, Run
from mslaunch.launcher.backends.shipped.modelarts_boot import KEY_VARIABLE, PLAN_FILE, xor_cipher
from mslaunch.launcher.base.processes import EXIT_MARKER
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.spec import Duration, Section, Text
from mslaunch.storage.files import operations

_BOOT_FILE = "modelarts_boot.py"
_OVER = ("Completed", "Failed", "Terminated", "Abnormal")
_TRIES = 3
_NO_SUCH_JOB = "ModelArts.2775"  # It comes with the status 400, not 404.


class ModelArtsOptions(Section):
    project_id: Text = Field(pattern=r"^[\w-]+$", description="The id of your account's project in that region")
    region: Optional[Text] = Field(
        None, pattern=r"^[a-z0-9-]+$", description="Such as cn-north-4. Give this or `endpoint`"
    )
    endpoint: Optional[Text] = Field(None, pattern=r"^https?://", description="The API's address, instead of `region`")
    image: Optional[Text] = Field(None, description="A custom image in SWR. Give this or `engine_id`")
    engine_id: Optional[Text] = Field(None, description="A preset engine, instead of `image`")
    flavor_id: Optional[Text] = Field(
        None, description="The kind of node, which `resources` does not change. Give this, `pool_id` or both"
    )
    pool_id: Optional[Text] = Field(None, description="A dedicated resource pool")
    workspace_id: Text = Field("0", description="The workspace that holds the job")
    python: Text = Field("python3", description="The interpreter in a custom image")
    volumes: list[dict[str, Any]] = Field([], description="As `spec.volumes` in the API; only with `pool_id`")
    max_restarts: int = Field(
        3,
        ge=0,
        le=128,
        description="How many of `retries` may be restarts by the platform. Some sites allow no more than 3",
    )
    request_timeout: Duration = Field(60, gt=0, description="How long each call to the API may take")

    @model_validator(mode="after")
    def _check_together(self) -> ModelArtsOptions:
        for first, second in (("region", "endpoint"), ("image", "engine_id"), ("flavor_id", "pool_id")):
            if not getattr(self, first) and not getattr(self, second):
                raise ValueError(f"give `{first}` or `{second}`")
        if self.image and self.engine_id:
            raise ValueError("give `image` or `engine_id`, not both")
        if self.volumes and not self.pool_id:
            raise ValueError("ModelArts mounts `volumes` only in a dedicated pool; give its `pool_id`")
        return self


class _Refused(LaunchError):
    """`status` is None if no answer came."""

    def __init__(self, error: Exception) -> None:
        self.status: int | None = getattr(error, "status_code", None)
        self.code: str | None = getattr(error, "error_code", None)
        said = " ".join(filter(None, (getattr(error, name, None) for name in ("error_code", "error_msg"))))
        super().__init__(f"ModelArts says: {said}" if self.status else f"ModelArts did not answer: {said or error}")


class ModelArtsBackend(BaseBackend[ModelArtsOptions]):
    Options = ModelArtsOptions

    def render(self, run: Run) -> dict[str, Any]:
        options, folder = self._options, _boot_folder(run)
        code_dir = f"/{folder.partition('://')[2]}/"
        env = {**run.env, "MSLAUNCH_HOME": "/cache/.mslaunch/home", KEY_VARIABLE: "<random>"}
        if options.image:
            command = f'{shlex.quote(options.python)} "${{MA_JOB_DIR}}/{os.path.basename(folder)}/{_BOOT_FILE}"'
            start = {"engine": {"image_url": options.image}, "command": command}
        else:
            start = {"engine": {"engine_id": options.engine_id}, "boot_file": code_dir + _BOOT_FILE}
        resource = options.model_dump(include={"flavor_id", "pool_id"}, exclude_none=True)
        count = str(min(run.retries, options.max_restarts))
        restarts = {"annotations": {"fault-tolerance/job-retry-num": count}} if count != "0" else {}
        return {
            "kind": "job",
            "metadata": {"name": run.name, "workspace_id": options.workspace_id, **restarts},
            "algorithm": {"code_dir": code_dir, **start, "environments": env},
            "spec": {
                "resource": {**resource, "node_count": run.spec.nodes},
                **({"volumes": options.volumes} if options.volumes else {}),
            },
        }

    def start(self, run: Run, request: dict[str, Any]) -> dict[str, Any]:
        folder = _boot_folder(run)
        try:
            for name in (BOOT, ARCHIVE, _BOOT_FILE):
                operations.write_bytes(f"{folder}/{name}", (make_kit() / name).read_bytes(), endpoint=run.endpoint)
            return self._create(run, copy.deepcopy(request)) | {"folder": folder, "store": run.endpoint}
        except BaseException:
            with contextlib.suppress(OSError):
                _remove(folder, run.endpoint)
            raise

    def poll(self, handle: dict[str, Any]) -> Poll:
        status = self._status(handle["id"])
        if status is None:
            return Poll("ended", "The ModelArts job was deleted.")
        if status.phase in ("Creating", "Pending"):
            return Poll("pending", self._warning(handle["id"]))
        if status.phase not in _OVER:
            return Poll("running")
        failed = next((task for task in status.task_statuses or [] if task.exit_code), None)
        output = ""
        with contextlib.suppress(_Refused):  # it is an error to ask for the log of a job that never ran
            task = failed.task if failed else "worker-0"
            output = self._call("ShowTrainingJobLogsPreview", training_job_id=handle["id"], task_id=task).content or ""
        if EXIT_MARKER in output:
            return Poll("ended", output.rpartition(EXIT_MARKER)[2].partition("\n")[0].strip())
        said = [failed and failed.message, self._warning(handle["id"]), output[-TAIL_LENGTH:].strip()]
        return Poll("ended", " ".join(filter(None, [f"The ModelArts job is {status.phase}.", *said])))

    def cancel(self, handle: dict[str, Any]) -> None:
        for job_id in {handle["id"], *(found for name in handle["unanswered"] for found in self._named(name))}:
            status = self._status(job_id)
            if status and status.phase not in (*_OVER, "Terminating"):
                self._call("StopTrainingJob", training_job_id=job_id, body={"action_type": "terminate"})
        _remove(handle["folder"], handle.get("store"))

    def _create(self, run: Run, request: dict[str, Any]) -> dict[str, Any]:
        """Create the job. The agent's arguments and secrets go to the bucket, encrypted, and their key to ModelArts.

        The API has no idempotency token, so a request that got no answer is looked for by its name. Before it is sent
        again, the plan is encrypted with a new key. If the first job turns up after all, it then cannot start an agent.
        """
        restarts = ["--restarts", "job"] if "annotations" in request["metadata"] else []
        plan = json.dumps({"arguments": [*run.agent_arguments(), *restarts], "secrets": secret_values(run)}).encode()
        unanswered: list[str] = []
        while True:
            request["algorithm"]["environments"][KEY_VARIABLE] = key = os.urandom(32).hex()
            operations.write_bytes(f"{_boot_folder(run)}/{PLAN_FILE}", xor_cipher(plan, key), endpoint=run.endpoint)
            name = request["metadata"]["name"]
            try:
                return {"id": self._call("CreateTrainingJob", body=request).metadata.id, "unanswered": unanswered}
            except _Refused as error:
                if error.status and error.status < 500 and error.status not in (408, 429):
                    raise
                time.sleep(self._options.request_timeout / 20 * 2 ** len(unanswered))
                found = self._named(name)
                if found:
                    return {"id": found[0], "unanswered": unanswered}
                unanswered.append(name)
                if len(unanswered) == _TRIES:
                    raise
            request["metadata"]["name"] = f"{run.name}-try{len(unanswered) + 1}"

    def _named(self, name: str) -> list[str]:
        search = {"limit": 50, "workspace_id": self._options.workspace_id}
        search["filters"] = [{"key": "name", "operator": "like", "value": [name]}]
        jobs = self._call("ListTrainingJobs", body=search).items or []
        return [job.metadata.id for job in jobs if job.metadata.name == name]

    def _status(self, job_id: str) -> Any:
        try:
            return self._call("ShowTrainingJobDetails", training_job_id=job_id).status
        except _Refused as error:
            if error.status != 404 and error.code != _NO_SUCH_JOB:
                raise
            return None

    def _warning(self, job_id: str) -> str:
        with contextlib.suppress(_Refused):
            events = self._call("ListTrainingJobEvents", training_job_id=job_id, order="desc", limit=20).events or []
            return next((event.message for event in events if event.level != "Info"), "")
        return ""

    def _call(self, action: str, **fields: Any) -> Any:
        sdk = require("huaweicloudsdkmodelarts.v1", "modelarts")
        from huaweicloudsdkcore.auth.credentials import BasicCredentials
        from huaweicloudsdkcore.exceptions.exceptions import SdkException
        from huaweicloudsdkcore.http.http_config import HttpConfig

        options, (access, secret, token) = self._options, _keys()
        # Given keys, project and endpoint, the SDK asks neither the metadata service nor IAM.
        builder = sdk.ModelArtsClient.new_builder().with_http_config(HttpConfig(timeout=options.request_timeout))
        builder.with_credentials(BasicCredentials(access, secret, options.project_id).with_security_token(token))
        builder.with_endpoints([options.endpoint or f"https://modelarts.{options.region}.myhuaweicloud.com"])
        client = builder.build()
        try:
            method = getattr(client, re.sub(r"(?<!^)(?=[A-Z])", "_", action).lower())
            return method(getattr(sdk, f"{action}Request")(**fields))
        except (SdkException, OSError) as error:
            raise _Refused(error) from None
        finally:
            client.close()


def _keys() -> tuple[str, str, str | None]:
    """OBS and ModelArts take the same keys, so the store's serve unless Huawei's own variables are set."""
    from mslaunch.storage.stores.signing import current_keys

    access, secret, token = (os.environ.get(f"HUAWEICLOUD_SDK_{name}") for name in ("AK", "SK", "SECURITY_TOKEN"))
    if access and secret:
        return access, secret, token
    keys = current_keys()
    return keys.access, keys.secret, keys.token


def _boot_folder(run: Run) -> str:
    return f"{run.record_url}/boot-{run.attempt}"


def _remove(folder: str, endpoint: str | None) -> None:
    with contextlib.suppress(FileNotFoundError):
        operations.remove(folder, recursive=True, endpoint=endpoint)
