"""Starting an attempt on its engine, and telling where it stands from the record and the engine together."""

from __future__ import annotations

import contextlib
import socket
import time
from concurrent.futures import ThreadPoolExecutor

from mslaunch.launcher.backends import backend_class
from mslaunch.launcher.backends.protocol import Backend, Poll, Run
from mslaunch.launcher.base.processes import resolve_endpoint
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.records import documents
from mslaunch.launcher.records.documents import CANCELLED, Heartbeat, Launch, Outcome, Status, Stop, Submission
from mslaunch.launcher.records.record import STORE_ERRORS, Attempt, Record
from mslaunch.launcher.records.replaced import relocated
from mslaunch.launcher.spec import JobSpec

RETRIED = ("script", "lost", "preempted")
_RETRY_SECONDS = 180  # If no retry has started after this long, the retrying process is taken to be gone.
_HANDOVER_SECONDS = 3600  # An engine may pull an image before it answers.
_CLOCK_SKEW_SECONDS = 300
_BACK_IN_TOUCH_SECONDS = 30
_NODES_SHOWN = 64


def backend_for(spec: JobSpec) -> Backend:
    kind = backend_class(spec.backend)
    return kind(kind.Options.model_validate(spec.backend_options.get(spec.backend, {})))


def start_attempt(job: Submission, attempt: Attempt, retries_left: int) -> Launch:
    backend = backend_for(job.spec)
    endpoint = resolve_endpoint(attempt.endpoint, [attempt.record.url, *job.spec.urls])
    run = Run(job.id, attempt.number, job.spec, attempt.record.url, endpoint)
    launch = Launch(host=socket.gethostname(), retries_left=retries_left)
    attempt.put_launch(launch)
    try:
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


class Observer:
    """Reads a job's state. When the agents cannot record how they ended, it does so for them."""

    def __init__(self, job: Submission, record: Record, launch: Launch | None = None) -> None:
        self._job, self._record = job, record
        self.launch = launch
        self.engine: Poll | None = None
        self._first_missed: dict[float, float] = {}

    def status(self) -> Status:
        attempt = self._record.latest_attempt()
        launched = attempt
        self.launch = attempt.launch()
        while not self.launch and launched.number > 1:  # An engine that requeues starts several attempts per launch.
            launched = self._record.attempt(launched.number - 1)
            self.launch = launched.launch()
        engine = self.ask_engine()  # Ask the engine first: if its agents have ended, the record is then complete.
        outcome, nodes = attempt.outcome(), self._heartbeats(attempt)
        # An attempt with neither its own launch nor a heartbeat is being started at this moment.
        if outcome is None and (launched == attempt or nodes or not self.launch):
            outcome = self._judge(attempt, nodes)
        if outcome is None:
            started = any("running" in node.phases for node in nodes)
            warnings = [warning for node in nodes for warning in node.warnings]
            reason = engine.reason if engine and engine.state in ("pending", "failing") else ""
            state = "running" if started else "pending"
            return self.describe(attempt, state=state, nodes=nodes, warnings=warnings, reason=reason)
        stop = outcome.stop
        state = "succeeded" if stop is None else "cancelled" if stop.cause == "cancelled" else "failed"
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
        return self.describe(attempt, state=state, ended=outcome.time, nodes=nodes, **ending, **lists)

    def describe(self, attempt: Attempt, **fields: object) -> Status:
        job = self._job
        known = {"id": job.id, "name": job.spec.name, "backend": job.spec.backend, "submitted": job.time}
        return Status.model_validate({**known, "record": self._record.url, "attempt": attempt.number, **fields})

    @property
    def reaches_engine(self) -> bool:
        launch = self.launch
        if launch is None or launch.handle is None:
            return False
        return not launch.released and launch.host == socket.gethostname()

    def ask_engine(self) -> Poll | None:
        self.engine = None
        if self.launch and self.reaches_engine:
            with contextlib.suppress(LaunchError):  # the record alone can still answer
                self.engine = backend_for(self._job.spec).poll(self.launch.handle)
        return self.engine

    def cancel_on_engine(self) -> bool:
        if self.launch and self.reaches_engine:
            backend_for(self._job.spec).cancel(self.launch.handle)
        return self.reaches_engine

    def release(self, launched: Attempt) -> None:
        with contextlib.suppress(*STORE_ERRORS):  # The next status call tries again.
            if self.launch and self.cancel_on_engine():
                launched.put_launch(self.launch.model_copy(update={"released": True}))

    def _may_go_on(self, stop: Stop, outcome: Outcome) -> bool:
        requeued = stop.cause == "preempted" and self.engine is not None and self.engine.state != "ended"
        due = stop.cause in RETRIED and self.launch is not None and self.launch.retries_left > 0
        return requeued or (due and time.time() < outcome.time + _RETRY_SECONDS)

    def _heartbeats(self, attempt: Attempt) -> list[Heartbeat]:
        shown = range(min(self._job.spec.nodes, _NODES_SHOWN))
        with ThreadPoolExecutor(16) as pool:
            return list(filter(None, (pool.map if len(shown) > 2 else map)(attempt.heartbeat, shown)))

    def _judge(self, attempt: Attempt, nodes: list[Heartbeat]) -> Outcome | None:
        """Work out the outcome of an attempt whose agents have recorded none. Returns None if it is not over."""
        engine, recorded = self.engine, attempt.stop()
        if engine and engine.state in ("ended", "failing"):
            beat = attempt.heartbeat(engine.node or 0)
            kept = f" What it had not uploaded may be in {beat.folder} on {beat.host}." if beat else ""
            reason = (engine.reason or "The engine ended the job without a word from its agents.") + kept
            had_started = bool(nodes) or engine.node is not None
            stop = Stop(cause="lost" if had_started else "engine", reason=reason, lost_node=engine.node)
            if engine.state == "failing" and nodes:  # Tell the surviving agents, so that they upload and end.
                if recorded is None or (recorded.lost_node is None and engine.node is not None):
                    attempt.put_stop(recorded.model_copy(update={"lost_node": engine.node}) if recorded else stop)
                return self._silence(attempt, nodes)
            cancelled = recorded is not None and recorded.cause == "cancelled"
            return self.give_up(attempt, stop.model_copy(update={"cause": "cancelled"}) if cancelled else stop)
        if nodes:
            return self._silence(attempt, nodes)
        if recorded and recorded.cause == "cancelled":
            return self.give_up(attempt, CANCELLED)
        sent = self.launch is not None and self.launch.handle is not None
        if not sent and time.time() > (self.launch or self._job).time + _HANDOVER_SECONDS:
            return Outcome(stop=Stop(cause="engine", reason="The submitter went away before the engine had the job."))
        return None

    def _silence(self, attempt: Attempt, nodes: list[Heartbeat]) -> Outcome | None:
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
        return self.give_up(attempt, stop) if watched > min(spec.heartbeat_timeout, _BACK_IN_TOUCH_SECONDS) else None

    def give_up(self, attempt: Attempt, stop: Stop) -> Outcome:
        """Record the attempt as over. An agent of it that is alive after all sees this, stops and uploads no more."""
        receipts = self._record.receipts()
        stored = [file for receipt in receipts for file in receipt.files]
        replaced = [file for receipt in receipts for file in receipt.replaced]
        attempt.put_stop(stop)
        outcome = attempt.outcome()
        if outcome is None:
            outcome = Outcome(stop=stop, outputs=stored, replaced=replaced)
            attempt.put_outcome(outcome)
        with contextlib.suppress(LaunchError):
            self.cancel_on_engine()
        return outcome
