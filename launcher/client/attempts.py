"""Starting an attempt on its engine, and telling where it stands from the record and the engine together."""

from __future__ import annotations

import contextlib
import logging
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from mslaunch.launcher.backends import backend_class
from mslaunch.launcher.backends.protocol import AGENT_MODULE, Backend, Poll, Run
from mslaunch.launcher.base.processes import resolve_endpoint
from mslaunch.launcher.errors import JobNotFound, LaunchError
from mslaunch.launcher.records import card_marks, documents, retries
from mslaunch.launcher.records.documents import CANCELLED, Heartbeat, Launch, Outcome, Status, Stop, Submission
from mslaunch.launcher.records.failures import cause_of
from mslaunch.launcher.records.record import STORE_ERRORS, Attempt, Record
from mslaunch.launcher.records.replaced import relocated
from mslaunch.launcher.spec import JobSpec

if TYPE_CHECKING:
    from mslaunch.launcher.client.mirror import Mirror

_RETRY_SECONDS = 180  # If no retry has started after this long, nothing is taken to be left that could start it.
_HANDOVER_SECONDS = 3600  # An engine may pull an image before it answers.
_CLOCK_SKEW_SECONDS = 300
_BACK_IN_TOUCH_SECONDS = 30
_NODES_SHOWN = 64
_ENGINE_PAUSE_SECONDS = 2  # between two questions about a running job, since each may start a program such as kubectl
_CLEARING_SECONDS = 60
_CLEARING_PAUSE = 1
_CLEARING_TRIES = 3


class _RunThatWaits(Run):
    def agent_arguments(self) -> list[str]:
        waiter = "mslaunch.launcher.client.host_wait"
        return [waiter if word == AGENT_MODULE else word for word in super().agent_arguments()]


def backend_for(spec: JobSpec) -> Backend:
    kind = backend_class(spec.backend)
    return kind(kind.Options.model_validate(spec.backend_options.get(spec.backend, {})))


def is_mirrored(spec: JobSpec, record_url: str) -> bool:
    """Whether the job's one host works on a copy of a record that is kept on this machine."""
    return spec.backend == "ssh" and spec.nodes == 1 and not Record(record_url).in_bucket


def _mirror_of(job: Submission, record: Record) -> Mirror | None:
    if not is_mirrored(job.spec, record.url):
        return None
    from mslaunch.launcher.client.mirror import Mirror  # Other jobs need not load it.

    return Mirror(job, record)


def start_attempt(job: Submission, attempt: Attempt, retries_left: int) -> Launch:
    backend = backend_for(job.spec)
    endpoint = resolve_endpoint(attempt.endpoint, [attempt.record.url, *job.spec.urls])
    kind = _RunThatWaits if job.waits_on_host else Run
    run = kind(job.id, attempt.number, job.spec, attempt.record.url, endpoint, retries_left)
    mirror = _mirror_of(job, attempt.record)
    launch = Launch(host=socket.gethostname(), retries_left=retries_left)
    attempt.put_launch(launch)
    try:
        with mirror.sent(run) if mirror else contextlib.nullcontext(run) as run:
            backend = backend_for(run.spec)
            launch = launch.model_copy(update={"handle": backend.start(run, backend.render(run))})
        attempt.put_launch(launch)
    except BaseException as error:
        stop = Stop(cause="engine", reason=str(error) or "Interrupted while starting.")
        with contextlib.suppress(*STORE_ERRORS):
            attempt.put_stop(stop)
            attempt.put_outcome(Outcome(stop=stop))
        if launch.handle is not None:
            backend.cancel(launch.handle)
        raise
    return launch


def clear_from_engine(job: Submission, record: Record) -> str:
    """Have the engine let go of every launch of a finished job. Returns why it has not, or else an empty text."""
    troubles = []
    for number in range(1, record.attempts_made() + 1):
        launch = record.attempt(number).launch()
        if launch and launch.handle is not None and not launch.released and launch.host == socket.gethostname():
            troubles.append(_clear(job.spec, launch.handle))
    return next(filter(None, troubles), "")


def _clear(spec: JobSpec, handle: object) -> str:
    deadline, failures = time.monotonic() + _CLEARING_SECONDS, 0
    while time.monotonic() < deadline:
        try:
            backend = backend_for(spec)
            has_ended = backend.poll(handle).state == "ended"
            backend.cancel(handle)  # It only signals a node that still runs, so it is needed again after the end.
            if has_ended:
                return ""
        except STORE_ERRORS as error:  # Another process may be removing the same container.
            failures += 1
            if failures == _CLEARING_TRIES:
                return str(error)
        time.sleep(_CLEARING_PAUSE)
    return f"its nodes have not stopped within {_CLEARING_SECONDS}s"


class Observer:
    """Reads a job's state. When the agents cannot record how they ended, it does so for them."""

    def __init__(self, job: Submission, record: Record, launch: Launch | None = None) -> None:
        self._job, self._record = job, record
        self.launch = launch
        self.engine: Poll | None = None
        self.retries_left = 0  # after the attempt of the last status, if that one had failed
        self._first_missed: dict[float, float] = {}
        self._mirror = _mirror_of(job, record)
        self._out_of_touch = ""  # why the mirrored record could not be brought up to date
        self._asked: tuple[Launch | None, float] = (None, 0)  # what the engine was last asked about, and when

    def status(self) -> Status:
        attempt, launched = self._look()
        engine, outcome, nodes = self.engine, attempt.outcome(), self._heartbeats(attempt)
        if outcome is None and self._out_of_touch:  # The copy here is old, so its silence means nothing.
            stop = attempt.stop()
            outcome = retries.close(attempt, stop) if stop and stop.force else None
        # An attempt with no launch of its own and no sign of its nodes is being started at this moment.
        elif outcome is None and (
            launched == attempt or nodes or not self.launch or retries.left_after(attempt) is not None
        ):
            outcome = self._judge(attempt, launched, nodes)
        if outcome is None:
            started = any("running" in node.phases for node in nodes)
            warnings = [warning for node in nodes for warning in node.warnings]
            reason = engine.reason if engine and engine.state in ("pending", "failing") else ""
            reason = self._out_of_touch or reason or ("" if nodes else self._input_wait() or self._card_wait(attempt))
            state = "running" if started else "pending"
            return self.describe(attempt, state=state, nodes=nodes, warnings=warnings, reason=reason)
        stop = outcome.stop
        state = "succeeded" if stop is None else "cancelled" if stop.cause == "cancelled" else "failed"
        self.retries_left = self._retries_after(attempt, launched) if stop else 0
        if stop and self._may_go_on(stop, outcome):
            state = "cancelled" if self._record.is_cancelled() else "pending"
        if self.launch and engine and engine.state == "ended":
            self.release(launched)
        ending = stop.model_dump(include={"cause", "reason", "exit_code", "rank"}) if stop else {"exit_code": 0}
        lists = {name: getattr(outcome, name) for name in ("warnings", "outputs", "replaced", "unsaved")}
        # Only a place without the job's id in it can have been written by another job since.
        if any(self._job.id not in file.url for file in outcome.outputs):
            with contextlib.suppress(*STORE_ERRORS):  # The outputs may be in another store, which is down.
                lists["outputs"] = relocated(outcome.outputs, self._record.endpoint)
        error = cause_of(stop, outcome.errors)
        return self.describe(attempt, state=state, ended=outcome.time, nodes=nodes, error=error, **ending, **lists)

    def _look(self) -> tuple[Attempt, Attempt]:
        """Ask the engine. Returns the latest attempt, and the one with the launch that its nodes came from."""
        attempt = self._record.latest_attempt()
        while True:
            launched, self.launch = attempt, attempt.launch()
            while not self.launch and launched.number > 1:  # Retries and requeues are further attempts of one launch.
                launched = self._record.attempt(launched.number - 1)
                self.launch = launched.launch()
            if self._was_just_running(attempt):
                return attempt, launched
            # The engine is asked before the attempt is read: if its agents have ended, the record is then complete.
            if not (self.ask_engine() and self.launch and self.launch.retries_left):
                return attempt, launched
            asked_about, attempt = attempt, self._record.latest_attempt()
            if attempt == asked_about:
                return attempt, launched

    def _was_just_running(self, attempt: Attempt) -> bool:
        """Whether the engine's last answer will do. Local processes are cheap to check, and asking fills a mirror."""
        if self._job.spec.backend == "local" or self._mirror or not self.engine or self.engine.state != "running":
            return False
        launch, asked = self._asked
        is_recent = launch == self.launch and time.monotonic() < asked + _ENGINE_PAUSE_SECONDS
        return is_recent and attempt.outcome() is None

    def _input_wait(self) -> str:
        return self._record.waits_for() if self._job.waits_on_host else ""

    def _card_wait(self, attempt: Attempt) -> str:
        spec = self._job.spec
        locks_cards = spec.backend in ("local", "docker", "ssh") and (spec.resources.npus or spec.resources.gpus)
        return card_marks.waits_for(attempt, min(spec.nodes, _NODES_SHOWN)) if locks_cards else ""

    def _retries_after(self, attempt: Attempt, launched: Attempt) -> int:
        if not self.launch or not self.launch.retries_left:
            return 0
        left = retries.left_after(attempt)
        return max(0, self.launch.retries_left - (attempt.number - launched.number)) if left is None else left

    def describe(self, attempt: Attempt, **fields: object) -> Status:
        job = self._job
        known = {"id": job.id, "name": job.spec.name, "backend": job.spec.backend, "submitted": job.time}
        return Status.model_validate({**known, "record": self._record.url, "attempt": attempt.number, **fields})

    @property
    def reaches_engine(self) -> bool:
        launch = self.launch
        if launch is None or launch.handle is None:
            return False
        return not launch.released and (launch.host == socket.gethostname() or self._mirror is not None)

    def ask_engine(self) -> Poll | None:
        self.engine, was_in_touch, self._out_of_touch = None, not self._out_of_touch, ""
        if not (self.launch and self.reaches_engine):
            return None
        try:
            engine = backend_for(self._job.spec).poll(self.launch.handle)
            if self._mirror:
                self._mirror.sync(has_ended=engine.state == "ended")
            self.engine, self._asked = engine, (self.launch, time.monotonic())
        except STORE_ERRORS as error:  # A record that the nodes write to can still answer.
            if self._mirror:
                self._out_of_touch = f"This status may be out of date: the job's host could not be asked. {error}"
                if was_in_touch:
                    logging.getLogger("mslaunch.launcher").warning(f"Warning: {self._out_of_touch}")
        return self.engine

    def cancel_on_engine(self) -> bool:
        if self.launch and self.reaches_engine:
            backend_for(self._job.spec).cancel(self.launch.handle)
        return self.reaches_engine

    def pass_on_cancellation(self) -> None:
        """After it is in the record: tell a queue that has no agent to read it, or a host that has only a copy."""
        if self._mirror and self.ask_engine() is None and self._out_of_touch and not self.status().done:
            raise LaunchError(self._out_of_touch)
        if self.engine and self.engine.state == "pending":
            self.cancel_on_engine()

    def release(self, launched: Attempt) -> None:
        with contextlib.suppress(*STORE_ERRORS):  # The next status call tries again.
            if self.launch and self.cancel_on_engine():
                launched.put_launch(self.launch.model_copy(update={"released": True}))
                self._undo_if_deleted()

    def _undo_if_deleted(self) -> None:
        """A job may be deleted while its engine is being asked. A later write must not bring its record back."""
        if not self._record.exists():
            self._record.remove(self._job)
            raise JobNotFound(f"Job {self._job.id} has been deleted.")

    def _may_go_on(self, stop: Stop, outcome: Outcome) -> bool:
        requeued = stop.cause == "preempted" and self.engine is not None and self.engine.state != "ended"
        due = stop.cause in retries.RETRIED and self.retries_left > 0
        is_expected = self._engine_has_nodes or self._out_of_touch or time.time() < outcome.time + _RETRY_SECONDS
        return requeued or (due and bool(is_expected))

    @property
    def _engine_has_nodes(self) -> bool:
        return self.engine is not None and self.engine.state in ("pending", "running")

    def _heartbeats(self, attempt: Attempt) -> list[Heartbeat]:
        shown = range(min(self._job.spec.nodes, _NODES_SHOWN))
        with ThreadPoolExecutor(16) as pool:
            return list(filter(None, (pool.map if len(shown) > 2 else map)(attempt.heartbeat, shown)))

    def _judge(self, attempt: Attempt, launched: Attempt, nodes: list[Heartbeat]) -> Outcome | None:
        """Work out the outcome of an attempt whose agents have recorded none. Returns None if it is not over."""
        engine, recorded = self.engine, attempt.stop()
        if engine and engine.state in ("ended", "failing"):
            beat = attempt.heartbeat(engine.node or 0)
            kept = f" What it had not uploaded may be in {beat.folder} on {beat.host}." if beat else ""
            reason = (engine.reason or "The back end ended the job before any node reported a result.") + kept
            had_started = bool(nodes) or engine.node is not None
            stop = Stop(cause="lost" if had_started else "engine", reason=reason, lost_node=engine.node)
            if engine.state == "failing" and nodes:  # Tell the surviving agents, so that they upload and end.
                if recorded is None or (recorded.lost_node is None and engine.node is not None):
                    attempt.put_stop(recorded.model_copy(update={"lost_node": engine.node}) if recorded else stop)
                return self._silence(attempt, launched, nodes)
            cancelled = recorded is not None and recorded.cause == "cancelled"
            return self.give_up(attempt, stop.model_copy(update={"cause": "cancelled"}) if cancelled else stop)
        if nodes:
            return self._silence(attempt, launched, nodes)
        if recorded and recorded.cause == "cancelled":
            return self.give_up(attempt, CANCELLED)
        sent = self.launch is not None and self.launch.handle is not None
        if not sent and time.time() > (self.launch or self._job).time + _HANDOVER_SECONDS:
            return Outcome(
                stop=Stop(
                    cause="engine", reason="`submit` ended before the back end had accepted the job. Submit it again."
                )
            )
        return None

    def _silence(self, attempt: Attempt, launched: Attempt, nodes: list[Heartbeat]) -> Outcome | None:
        """End an attempt whose agents have all gone silent. While any is alive, they watch each other instead."""
        spec, last = self._job.spec, max(nodes, key=lambda node: node.time)
        skew = 0 if last.host == socket.gethostname() else _CLOCK_SKEW_SECONDS
        if time.time() < last.time + spec.heartbeat_timeout + skew:
            return None
        silent = next((node for node in nodes if node.phase != "done"), last)
        stop = attempt.stop() or documents.lost_node(silent.node, spec, silent)
        if not self.reaches_engine:  # Write nothing, since a wrong clock on this machine could end a healthy job.
            return Outcome(stop=stop, time=last.time)
        # The engine still has the job. If the store was down until just now, the agents need a moment to be heard.
        watched = time.monotonic() - self._first_missed.setdefault(last.time, time.monotonic())
        if watched <= min(spec.heartbeat_timeout, _BACK_IN_TOUCH_SECONDS):
            return None
        if self._engine_has_nodes and stop.cause in retries.RETRIED and self._retries_after(attempt, launched):
            return retries.close(attempt, stop)  # The engine keeps the job, since it may restart the node.
        return self.give_up(attempt, stop)

    def give_up(self, attempt: Attempt, stop: Stop) -> Outcome:
        """Record the attempt as over, and stop whatever the engine still has of it."""
        outcome = retries.close(attempt, stop)
        self._undo_if_deleted()
        with contextlib.suppress(LaunchError):
            self.cancel_on_engine()
        return outcome
