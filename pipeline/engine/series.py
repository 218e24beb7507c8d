"""Makes sure that a user's generator, sampler or filter gives the same series when it is run again to resume.

Each pass over one is recorded: how many rows it has given, their checksum, and where the random generators that it
draws from stood at its start. To resume, those are put back and the pass is run again. No row is given out until the
checksum has been reached.
"""

from __future__ import annotations

import inspect
import os
import random
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mslaunch.pipeline.errors import DataError

WHOLE_BYTES = 4096  # a larger value is only sampled, so that the checksum costs far less than copying it
SAMPLES = 256
LATEST_PASSES = 8  # `repeat` may make any number of passes in an epoch, so only the first and the latest are kept


class PassRecord(NamedTuple):
    source: str  # the node's place in the plan
    number: int  # of the pass in its epoch
    rank: str
    rows: int
    checksum: int
    started_from: dict[str, Any]  # by name, each random generator or counter that changed before the first row
    moved_to: int  # a checksum of their states after that row


class Series:
    """The passes of one epoch. `earlier` are those of the run that this one resumes."""

    def __init__(self, earlier: Iterable[PassRecord] = ()) -> None:
        self._earlier = {(record.source, record.number): record for record in earlier}
        self._passes: dict[tuple[str, int], RecordedPass] = {}
        self._begun: Counter = Counter()
        self._replays: list[RecordedPass] = []

    def new_pass(self, source: str, who: str, owner: Any) -> RecordedPass:
        """`owner` is the user's object or function, which is searched for random generators."""
        number = self._begun[source]
        self._begun[source] += 1
        earlier = self._earlier.get((source, number))
        latest = self._passes[source, number] = RecordedPass(source, number, who, owner, earlier)
        if earlier:
            self._replays.append(latest)
        if number > LATEST_PASSES:
            del self._passes[source, number - LATEST_PASSES]
            self._earlier.pop((source, number - LATEST_PASSES), None)
        return latest

    def records(self) -> list[PassRecord]:
        newest = {key: each.record() for key, each in self._passes.copy().items()}
        return [record for record in (self._earlier | newest).values() if record]

    def confirm(self) -> None:
        """Raise unless every pass that is being run again gives what it gave before."""
        for replay in self._replays.copy():
            replay.confirm()


class RecordedPass:
    """Records one pass over a user's series, and checks it against `earlier`, its record from before resuming.

    Enter it before asking for the first row, and add each row. `checked` is done once the check has an outcome.
    """

    def __init__(self, source: str, number: int, who: str, owner: Any, earlier: PassRecord | None) -> None:
        self._name, self._who, self._owner = (source, number), who, owner
        self._expected = earlier
        self._progress = (0, 0)  # rows and checksum, as one value because another thread reads them
        self._started_from: dict[str, Any] = {}
        self._moved_to = 0
        self.checked: Future[None] = Future()
        self.wait_for_check: Callable[[], object] = lambda: None
        if earlier is None:
            self.checked.set_result(None)

    def __enter__(self) -> RecordedPass:
        states = _random_states(self._owner)
        if self._expected:
            # Another rank's random generators may have been seeded differently, but it counts epochs alike.
            is_own = self._expected.rank == _rank()
            for name, saved in self._expected.started_from.items():
                if name in states and (is_own or isinstance(saved, int)):
                    states[name].put(saved)
        self._started_from = {name: state.get() for name, state in states.items()}
        return self

    def add(self, row: Iterable[Any]) -> None:
        rows, checksum = self._progress
        if not rows:
            self._note_draws()
        for value in row:
            is_small = type(value) is np.ndarray and value.nbytes <= WHOLE_BYTES
            checksum = zlib.crc32(value.tobytes() if is_small else _sample(value), checksum)
        self._progress = rows + 1, checksum
        if self._expected:
            self._compare()

    def add_keys(self, keys: np.ndarray) -> None:
        """Add rows by their random keys, which tell them apart whatever has been done to their values."""
        rows, checksum = self._progress
        if not rows:
            self._note_draws()
        if self._expected and self._expected.rank != _rank():
            self._accept()  # another rank had other rows, so there is nothing to compare
        # The block is added in two parts, so that the checksum is compared at exactly the saved row count.
        split = self._expected.rows - rows if self._expected else len(keys)
        for part in keys[:split], keys[split:]:
            rows, checksum = rows + len(part), zlib.crc32(part.tobytes(), checksum)
            self._progress = rows, checksum
            self._compare()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._expected:
            return
        if error is None:
            self.checked.set_exception(self._mismatch())
            self.checked.result()
        elif isinstance(error, Exception):
            self.checked.set_exception(error)
        else:
            self.checked.set_result(None)  # the run was closed, and the record still stands

    def confirm(self) -> None:
        self.wait_for_check()
        if self.checked.done():
            self.checked.result()

    def record(self) -> PassRecord | None:
        rows, checksum = self._progress
        if self._expected or not rows:
            return self._expected
        return PassRecord(*self._name, _rank(), rows, checksum, self._started_from, self._moved_to)

    def _note_draws(self) -> None:
        """Called at the first row. Only the random generators that moved while it was made need to be saved."""
        now = {name: state.get() for name, state in _random_states(self._owner).items()}
        self._started_from = {name: old for name, old in self._started_from.items() if now.get(name) != old}
        self._moved_to = _states_checksum(now, self._started_from)
        # A series may differ by rank, so another rank's checksum cannot be compared. If the random generators moved
        # here as they did there, the replay is as faithful as that rank's, which makes its own check.
        expected = self._expected
        if expected and expected.rank != _rank() and expected.moved_to == _states_checksum(now, expected.started_from):
            self._accept()

    def _compare(self) -> None:
        rows, checksum = self._progress
        if self._expected and self._expected.rows == rows:
            if checksum != self._expected.checksum:
                raise self._mismatch()
            self._accept()

    def _accept(self) -> None:
        self._expected = None
        self.checked.set_result(None)

    def _mismatch(self) -> DataError:
        assert self._expected
        if self._expected.rank != _rank():
            advice = (
                f"The state is rank {self._expected.rank}'s, and the rows are chosen at random: save and load one for "
                "each rank."
            )
        else:
            advice = (
                "Seed it so that it gives the same rows in the same order, or leave its random choices to built-in "
                "samplers and transforms."
            )
        return DataError(
            f"{self._who} gives other rows, or another order, than when the state was saved, so resuming in mid-epoch "
            f"would repeat and skip rows. {advice} A state saved between epochs always resumes."
        )


def checksum_of(value: Any) -> int:
    is_small = type(value) is np.ndarray and value.nbytes <= WHOLE_BYTES
    return zlib.crc32(value.tobytes() if is_small else _sample(value))


@contextmanager
def random_states_restored(owner: Any) -> Iterator[None]:
    """Undo what a trial run of the user's code does to its random generators and epoch counters."""
    saved = [(state, state.get()) for state in _random_states(owner).values()]
    try:
        yield
    finally:
        for state, value in saved:
            state.put(value)


def _rank() -> str:
    return os.environ.get("RANK_ID", os.environ.get("RANK", "0"))


def _sample(value: Any) -> bytes:
    if isinstance(value, dict):
        return b"".join(map(_sample, value.values()))
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        flat = value.reshape(-1) if value.flags.c_contiguous else value.flat
        return flat[:: value.size // SAMPLES | 1].tobytes()  # an odd step does not stay in one column
    return repr(value).encode() if isinstance(value, (str, bytes, int, float, np.generic)) else b""


def _states_checksum(states: Mapping[str, Any], names: Iterable[str]) -> int:
    return zlib.crc32(repr([states.get(name) for name in sorted(names)]).encode())


class _State(NamedTuple):
    """Reads and writes a random generator or a counter, in a form that is fit for JSON."""

    get: Callable[[], Any]
    put: Callable[[Any], object]


def _random_states(owner: Any) -> dict[str, _State]:
    """The process's random generators, and those among the owner's attributes or the variables that it names."""
    states = {"random": _python_state(random), "numpy.random": _legacy_state(np.random)}
    torch = sys.modules.get("torch")
    if torch:
        states["torch"] = _State(
            lambda: torch.get_rng_state().tolist(), lambda saved: torch.set_rng_state(torch.ByteTensor(saved))
        )
    owner = getattr(owner, "__self__", owner) if inspect.ismethod(owner) else owner
    variables = dict(getattr(owner, "__dict__", {}))
    for name, value in variables.items():
        if type(value) is int and ("epoch" in name or "seed" in name):
            states[f".{name}"] = _State(partial(getattr, owner, name), partial(setattr, owner, name))
    if inspect.isfunction(owner):
        with suppress(ValueError):  # a variable that has no value yet
            named = inspect.getclosurevars(owner)
            variables.update({**named.globals, **named.nonlocals})
    for name, value in variables.items():
        if type(value) is random.Random:
            states[f".{name}"] = _python_state(value)
        elif isinstance(value, np.random.RandomState):
            states[f".{name}"] = _legacy_state(value)
        elif isinstance(value, np.random.Generator):
            states[f".{name}"] = _numpy_state(value.bit_generator)
    return states


def _python_state(generator: Any) -> _State:
    def get() -> list[Any]:
        version, words, spare = generator.getstate()
        return [version, list(words), spare]

    return _State(get, lambda saved: generator.setstate((saved[0], tuple(saved[1]), saved[2])))


def _legacy_state(generator: Any) -> _State:
    return _State(lambda: _plain(generator.get_state(legacy=False)), generator.set_state)


def _numpy_state(bit_generator: Any) -> _State:
    return _State(lambda: _plain(bit_generator.state), partial(setattr, bit_generator, "state"))


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _plain(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state
