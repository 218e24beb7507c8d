"""The values that no stored log or collected file may hold, and how to find them in text that arrives in pieces."""

import contextlib
import json
import os
import re
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import IO
from urllib.parse import quote

from mslaunch.launcher.spec import SHORTEST_SECRET
from mslaunch.storage.base import aws_config
from mslaunch.storage.stores import signing

_MASK = b"***"
_BLOCK_BYTES = 4 << 20
_SECRET_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|PASSWD|(API|SECRET|ACCESS)_?KEY)$", re.IGNORECASE)
_SHORTEST_UNDECLARED = 12  # A shorter value may be an ordinary word.
_MOST_KEYS = 128  # Keys that have been renewed this often since have long run out.


class Secrets:
    """The given values, and the store's keys from a profile or a role, which may be renewed while the job runs."""

    def __init__(self, values: Iterable[str]) -> None:
        self._given = list(values)
        self._keys: list[str] = []
        self._learning = threading.Lock()
        self._compile()
        self._learn_keys()

    def _learn_keys(self) -> None:
        with self._learning:
            new = [value for value in _store_secrets() if value not in self._keys]
            if new:
                self._keys = [*self._keys, *new][-_MOST_KEYS:]
                self._compile()

    def _compile(self) -> None:
        values = [*self._given, *self._keys]
        spellings = {os.fsencode(spelling) for value in values for spelling in _spellings(value.strip()) if spelling}
        self._spellings = sorted(spellings, key=len, reverse=True)
        self._longest = max(map(len, spellings), default=0)
        self._pattern = re.compile(b"|".join(map(re.escape, self._spellings)) or b"(?!)")

    def mask(self, text: str) -> str:
        return self.mask_bytes(text.encode(errors="backslashreplace")).decode(errors="replace")

    def mask_bytes(self, data: bytes) -> bytes:
        self._learn_keys()
        return self._pattern.sub(_MASK, data) if self._spellings else data

    def decided_length(self, data: bytes) -> int:
        """How much of `data` can be masked now. The rest may be the start of a secret, so it waits for what follows."""
        self._learn_keys()
        end = len(data)
        for secret in self._spellings:
            start = data.find(secret[:1], max(0, len(data) - len(secret) + 1))
            while start >= 0 and not secret.startswith(data[start:]):
                start = data.find(secret[:1], start + 1)
            if start >= 0:
                end = min(end, start)
        if end == len(data):
            return end
        return next((match.start() for match in self._pattern.finditer(data) if match.start() < end < match.end()), end)

    def copy_masked(self, source: Path, target: IO[bytes]) -> None:
        undecided = b""
        with source.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                data = undecided + block
                end = self.decided_length(data)
                target.write(self.mask_bytes(data[:end]))
                undecided = data[end:]
        target.write(self.mask_bytes(undecided))
        target.flush()

    def are_in(self, path: Path) -> bool:
        """A very short value, such as a test server's key, is not looked for: any large file holds it by chance."""
        self._learn_keys()
        wanted = [secret for secret in self._spellings if len(secret) >= SHORTEST_SECRET]
        if not wanted:
            return False
        overlap = b""
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                data = overlap + block
                if any(secret in data for secret in wanted):
                    return True
                overlap = data[-self._longest :]
        return False


def in_environment(declared: Iterable[str]) -> list[str]:
    """A local job inherits its user's whole environment, which `env > env.log` would otherwise put in the store."""
    likely = [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
    values = [os.environ.get(name, "") for name in declared]
    return values + [value for value in likely if len(value) >= _SHORTEST_UNDECLARED]


def _store_secrets() -> list[str]:
    """The profile is read too, because a script may see its new keys before the agent needs them."""
    values = [value for keys in list(signing.loaded) for value in (keys.secret, keys.token)]
    values.append(os.environ.get("AWS_SECURITY_TOKEN"))
    with contextlib.suppress(OSError):  # A profile that cannot be read gives the script no keys either.
        values += aws_config.profile().secrets
    return [value for value in dict.fromkeys(values) if value and len(value) >= SHORTEST_SECRET]


def _spellings(value: str) -> list[str]:
    """As it is, as `repr`, JSON and a URL show it, and each of its lines."""
    lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= SHORTEST_SECRET]
    return [value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(os.fsencode(value), safe=""), *lines]
