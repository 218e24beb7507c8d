"""Kubernetes, through kubectl: an Indexed Job, a Secret for the keys and a ConfigMap for the kit."""

from __future__ import annotations

import base64
import calendar
import contextlib
import copy
import json
import math
import os
import time
from typing import Any, Literal, Optional

from pydantic import Field, model_validator

from mslaunch.launcher.backends import common
from mslaunch.launcher.backends.common import UPLOAD_SECONDS, BaseBackend, judge_agents, run_tool
from mslaunch.launcher.backends.kit import ARCHIVE, BOOT, config_map_files
from mslaunch.launcher.backends.protocol import Poll, Run
from mslaunch.launcher.base.processes import EXIT_MARKER
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.spec import Duration, Section, Text

_KINDS = "jobs.batch,secrets,configmaps"
_POD_GROUP = "podgroups.scheduling.volcano.sh"
_LABEL = "mslaunch/run"
_INDEX = "batch.kubernetes.io/job-completion-index"
_KEPT_SECONDS = 3600  # then the cluster removes a finished job that nobody has asked about
_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff")
_TRANSIENT = ("timeout", "toomanyrequests", "too many requests", "qps exceeded", "connection reset", "unavailable")
_FATAL = ("InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")


class KubernetesOptions(Section):
    image: Text = Field(description="The image that the job runs in. Its entrypoint is not run")
    context: Optional[Text] = Field(None, description="The context of kubectl; by default its current one")
    namespace: Optional[Text] = Field(None, description="By default that of the context")
    python: Text = Field("python3", description="The image's interpreter")
    image_pull_policy: Optional[Literal["Always", "IfNotPresent", "Never"]] = Field(
        None, description="When a node pulls the image"
    )
    gpu_resource: Text = Field("nvidia.com/gpu", description="The cluster's name for a GPU")
    npu_resource: Text = Field("huawei.com/Ascend910", description="The cluster's name for an Ascend device")
    scale_timeout: Duration = Field(300, description="How long an autoscaler has to add a node that fits")
    gang: Optional[Literal["volcano", "kueue"]] = Field(
        None,
        description="What schedules the nodes all or none. Volcano needs create, get, patch and delete on PodGroups. "
        "Kueue needs a LocalQueue, and its waitForPodsReady to be sure that all pods are placed",
    )
    queue: Optional[Text] = Field(None, description="The queue of Volcano or Kueue; by default the one called default")
    labels: dict[str, str] = Field({}, description="Labels for the Job and its pods")
    pod: dict[str, Any] = Field(
        {},
        description="Merged into the pod's spec. Lists are joined, and your entry replaces one of the same name. "
        "/cache is an emptyDir named `cache`; a volume that replaces it must be separate for each pod",
    )
    container: dict[str, Any] = Field(
        {},
        description="Merged into the container likewise. Nothing is privileged, but the restricted Pod Security "
        "Standard needs its `securityContext` here and under `pod`",
    )

    @model_validator(mode="after")
    def _check_together(self) -> KubernetesOptions:
        if self.queue and not self.gang:
            raise ValueError("`queue` needs `gang: volcano` or `gang: kueue`")
        return self


class KubernetesBackend(BaseBackend[KubernetesOptions]):
    Options = KubernetesOptions

    def render(self, run: Run) -> dict[str, Any]:
        labels = {**self._options.labels, "app.kubernetes.io/managed-by": "mslaunch", _LABEL: run.name}
        metadata: dict[str, Any] = {"name": run.name, "labels": labels}
        metadata |= {"namespace": self._options.namespace} if self._options.namespace else {}
        job: dict[str, Any] = {
            "completionMode": "Indexed",
            "completions": run.spec.nodes,
            "parallelism": run.spec.nodes,
            # The agents count the retries. This only has to let each of them lose all its pods.
            "backoffLimit": run.retries * run.spec.nodes,
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": {"metadata": {"labels": labels}, "spec": self._pod(run)},
        }
        core = {"apiVersion": "v1", "metadata": metadata, "immutable": True}
        items = [
            {"kind": "Secret", **core, "data": dict.fromkeys(common.secret_names(run), "<hidden>")},
            {"kind": "ConfigMap", **core, "binaryData": dict.fromkeys([BOOT, ARCHIVE], "<file>")},
        ]
        queue = self._options.queue or "default"
        if self._options.gang == "volcano":
            pod = job["template"]["spec"]
            pod.setdefault("schedulerName", "volcano")
            job["template"]["metadata"]["annotations"] = {"scheduling.k8s.io/group-name": run.name}
            group = {"minMember": run.spec.nodes, "queue": queue}
            if "priorityClassName" in pod:  # Volcano orders groups by their own priority, not by their pods'.
                group["priorityClassName"] = pod["priorityClassName"]
            version = "scheduling.volcano.sh/v1beta1"
            items.append({"kind": "PodGroup", "apiVersion": version, "metadata": metadata, "spec": group})
        elif self._options.gang == "kueue":
            job["suspend"] = True  # Kueue lifts this once the queue has room for all the pods.
            metadata = metadata | {"labels": labels | {"kueue.x-k8s.io/queue-name": queue}}
        items.append({"kind": "Job", "apiVersion": "batch/v1", "metadata": metadata, "spec": job})
        return {"apiVersion": "v1", "kind": "List", "items": items}

    def start(self, run: Run, request: dict[str, Any]) -> dict[str, Any]:
        request = copy.deepcopy(request)
        secret, kit, *_ = request["items"]
        secret["data"] = {name: _base64(os.fsencode(value)) for name, value in common.secret_values(run).items()}
        kit["binaryData"] = {name: _base64(data) for name, data in config_map_files().items()}
        # Named in the handle, so that `kubectl config use-context` cannot make a running job look gone.
        context = self._options.context or run_tool(["kubectl", "config", "view", "-o=jsonpath={.current-context}"])
        handle = {"name": run.name, "context": context, "namespace": self._options.namespace, "since": time.time()}
        try:
            # Not `apply`, which would copy the keys into an annotation.
            shown = "--output=jsonpath={.metadata.namespace} {.metadata.uid} "
            *_, handle["namespace"], uid = _kubectl(handle, "create", "-f-", shown, text=json.dumps(request)).split()
            owner = {"apiVersion": "batch/v1", "kind": "Job", "name": run.name, "uid": uid}
            patch = json.dumps({"metadata": {"ownerReferences": [owner]}})
            owned = ["secret", "configmap", *([_POD_GROUP] if self._options.gang == "volcano" else [])]
            _kubectl(handle, "patch", *(f"{kind}/{run.name}" for kind in owned), "--type=merge", f"--patch={patch}")
        except BaseException:
            with contextlib.suppress(LaunchError):
                self.cancel(handle)
            raise
        return handle | {"nodes": run.spec.nodes, "start_timeout": run.spec.start_timeout, "retries": run.retries}

    def poll(self, handle: dict[str, Any]) -> Poll:
        found = _get(handle, "jobs.batch,pods", f"--selector={_LABEL}={handle['name']}")
        job = next((item for item in found if item["kind"] == "Job"), None)
        every_pod = sorted((item for item in found if item["kind"] == "Pod"), key=_created)
        pods = {int(pod["metadata"]["annotations"][_INDEX]): pod for pod in every_pod}  # each node's newest
        ended = {node: _final_output(pod) for node, pod in pods.items() if _phase(pod) in ("Succeeded", "Failed")}
        agents = judge_agents(ended, handle["nodes"])
        if job and self._options.gang == "kueue" and job["spec"].get("suspend"):
            return self._suspended(handle, job, ended, len(pods))
        # A Job that Kueue has admitted keeps a condition which says so, and which is no reason for its end.
        conditions = (
            [each for each in job["status"].get("conditions", []) if each["type"] != "Suspended"] if job else []
        )
        if job is None or any(_is(condition, "Complete", "Failed", "FailureTarget") for condition in conditions):
            agents = judge_agents(ended, len(pods))
            said = next((condition.get("message", "") for condition in conditions), "The Kubernetes Job was deleted.")
            if len(ended) == len(pods):
                return Poll("ended", agents.reason or said, agents.node)
            return agents  # Kubernetes has told the rest to stop, and they report that themselves
        if handle.get("retries") and (job["status"].get("failed") or any(map(_is_lost, every_pod))):
            return self._replacing(handle, pods)
        if agents.state != "running":
            return agents
        if self._options.gang == "kueue" and job["metadata"]["generation"] > 3:  # It was admitted a second time.
            return self._replacing(handle, pods)
        waiting = [self._waiting(handle, node, pod) for node, pod in pods.items() if _phase(pod) == "Pending"]
        if len(pods) < handle["nodes"]:
            waiting.append(_not_created(handle))
        return max(waiting, key=lambda poll: (poll.state == "failing", bool(poll.reason)), default=agents)

    def cancel(self, handle: dict[str, Any]) -> None:
        _kubectl(handle, "delete", _KINDS, handle["name"], "--ignore-not-found", "--wait=false")
        if self._options.gang == "volcano":  # Apart, so that the rest goes even if the cluster has no such kind.
            _kubectl(handle, "delete", _POD_GROUP, handle["name"], "--ignore-not-found", "--wait=false")

    def _replacing(self, handle: dict[str, Any], pods: dict[int, dict[str, Any]]) -> Poll:
        """A Job that has lost a pod, and makes another."""
        present = {node: pod for node, pod in pods.items() if not _is_lost(pod)}
        if len(present) < handle["nodes"]:
            return Poll("pending", "Kubernetes is replacing a lost pod.")
        for node, pod in present.items():
            if _phase(pod) == "Pending":
                return self._waiting(handle | {"since": _created(pod)}, node, pod)
        return Poll("running")

    def _suspended(self, handle: dict[str, Any], job: dict[str, Any], ended: dict[int, str], pods: int) -> Poll:
        """A Job that waits for Kueue, or that Kueue has stopped again."""
        # Each change of the spec counts: it was created, admitted and suspended. Without retries, that is its end.
        if job["metadata"]["generation"] >= 3 and handle.get("retries"):
            return Poll("pending", "Kueue evicted the job, and has not admitted it again.")
        if job["metadata"]["generation"] >= 3:
            return Poll("ended", "Kueue evicted the job.") if len(ended) == pods else Poll("running")
        said = f"Kueue has not admitted the job to the queue {self._options.queue or 'default'!r}."
        return Poll("failing" if time.time() > handle["since"] + handle["start_timeout"] else "pending", said)

    def _waiting(self, handle: dict[str, Any], node: int, pod: dict[str, Any]) -> Poll:
        """Tell why a pod is pending, and whether it is worth waiting for."""
        waited = time.time() - handle["since"]
        for condition in pod["status"].get("conditions", []):
            if condition.get("reason") == "Unschedulable":
                said = condition.get("message", "")
                # The scheduler's way to say that no node would do even if it were idle.
                hopeless = "Preemption is not helpful" in said and "No preemption victims" not in said
                limit = self._options.scale_timeout if hopeless else handle["start_timeout"]
                return Poll("failing" if waited > limit else "pending", f"Unschedulable: {said}")
        for container in pod["status"].get("containerStatuses", []):
            state = container["state"].get("waiting", {})
            if state.get("message"):
                reason = f"{state['reason']}: {state['message']}"
                transient = any(sign in reason.lower() for sign in _TRANSIENT)
                fatal = state["reason"] in _FATAL or (state["reason"] in _PULL_ERRORS and not transient)
                if fatal or waited > handle["start_timeout"]:
                    return Poll("failing", reason, node)
                return Poll("pending", reason)
        # Some causes, such as a volume that cannot be mounted, show only in an event.
        said = _warning(handle, pod["metadata"]["name"]) if waited > 10 else ""
        if not said and self._options.gang == "volcano" and not pod["spec"].get("nodeName"):
            said = "Volcano has not placed the job's pods."
        return Poll("failing" if said and waited > handle["start_timeout"] else "pending", said)

    def _pod(self, run: Run) -> dict[str, Any]:
        options, asked = self._options, run.spec.resources
        devices = {options.gpu_resource: asked.gpus, options.npu_resource: asked.npus}
        limits = {name: str(int(amount)) for name, amount in {"memory": asked.memory, **devices}.items() if amount}
        env = {**run.env, "MSLAUNCH_HOME": "/cache/.mslaunch/home"}
        agent = [_literal(word) for word in (options.python, f"/.mslaunch/{BOOT}", *run.agent_arguments())]
        agent += ["--restarts", "node"] if run.retries else []
        agent += ["--view", "container", "--node", "$(_MSLAUNCH_NODE)", "--address", "$(_MSLAUNCH_ADDRESS)"]
        from_pod = {"_MSLAUNCH_NODE": f"metadata.annotations['{_INDEX}']", "_MSLAUNCH_ADDRESS": "status.podIP"}
        mounts = {"mslaunch": "/.mslaunch", "cache": "/cache", "shm": "/dev/shm"}
        container = {
            "name": "agent",
            "image": options.image,
            **({"imagePullPolicy": options.image_pull_policy} if options.image_pull_policy else {}),
            "command": agent,
            "env": [
                *({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in from_pod.items()),
                *({"name": name, "value": _literal(value)} for name, value in env.items()),
            ],
            "envFrom": [{"secretRef": {"name": run.name}}],
            "resources": {
                "limits": limits,
                "requests": {"cpu": f"{math.ceil(asked.cpus * 1000)}m"} if asked.cpus else {},
            },
            "volumeMounts": [{"name": name, "mountPath": path} for name, path in mounts.items()],
            "securityContext": {"allowPrivilegeEscalation": False},
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        pod = {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": math.ceil(run.spec.grace_period) + UPLOAD_SECONDS,
            "shareProcessNamespace": True,  # so that the pause container reaps the script's orphans
            "automountServiceAccountToken": False,
            "containers": [_merged(container, options.container)],
            "volumes": [
                {"name": "mslaunch", "configMap": {"name": run.name}},
                {"name": "cache", "emptyDir": {}},
                {"name": "shm", "emptyDir": {"medium": "Memory"}},
            ],
        }
        return _merged(pod, options.pod)


def _kubectl(handle: dict[str, Any], *arguments: str, text: str = "") -> str:
    where = [f"--{key}={handle[key]}" for key in ("context", "namespace") if handle[key]]
    return run_tool(["kubectl", *where, *arguments], text)


def _get(handle: dict[str, Any], kinds: str, selector: str) -> list[dict[str, Any]]:
    return json.loads(_kubectl(handle, "get", kinds, selector, "--output=json"))["items"]


def _warning(handle: dict[str, Any], name: str) -> str:
    events = _get(handle, "events", f"--field-selector=involvedObject.name={name},type=Warning")
    return f"{events[-1]['reason']}: {events[-1]['message']}" if events else ""


def _not_created(handle: dict[str, Any]) -> Poll:
    """A quota may free up. Any other refusal, such as a security policy's, stays."""
    said = _warning(handle, handle["name"])
    lasting = "forbidden" in said and "exceeded quota" not in said
    return Poll("failing" if lasting or time.time() > handle["since"] + handle["start_timeout"] else "pending", said)


def _is(condition: dict[str, str], *kinds: str) -> bool:
    return condition["type"] in kinds and condition["status"] == "True"


def _phase(pod: dict[str, Any]) -> str:
    return pod["status"]["phase"]


def _created(pod: dict[str, Any]) -> float:
    return calendar.timegm(time.strptime(pod["metadata"]["creationTimestamp"], "%Y-%m-%dT%H:%M:%SZ"))


def _is_lost(pod: dict[str, Any]) -> bool:
    return _phase(pod) == "Failed" or "deletionTimestamp" in pod["metadata"]


def _final_output(pod: dict[str, Any]) -> str:
    status = pod["status"]
    if _phase(pod) == "Succeeded":
        return EXIT_MARKER
    states = (container["state"] for container in status.get("containerStatuses", []) if container["name"] == "agent")
    end: dict[str, Any] = next((state["terminated"] for state in states if "terminated" in state), {})
    how = f"{end.get('reason', 'Ended')}, exit code {end['exitCode']}." if end else ""
    return " ".join(filter(None, [status.get("message"), how, end.get("message")]))


def _merged(ours: Any, theirs: Any) -> Any:
    """Mappings are merged and lists joined. In a list, the user's entry replaces ours of the same name."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {key: _merged(ours.get(key), value) for key, value in theirs.items()}
    if isinstance(ours, list) and isinstance(theirs, list):
        names = [item["name"] for item in theirs if isinstance(item, dict) and "name" in item]
        return [item for item in ours if not (isinstance(item, dict) and item.get("name") in names)] + theirs
    return theirs


def _literal(text: str) -> str:
    """Kubernetes expands $(NAME) in commands and variables, and reads $$ as one $."""
    return text.replace("$", "$$")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
