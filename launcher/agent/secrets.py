"""The values that no stored log or collected file may hold, and how to find them in text that arrives in pieces."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from mslaunch.launcher.spec import SHORTEST_SECRET

_MASK = b"***"
_BLOCK_BYTES = 4 << 20


class Secrets:
    def __init__(self, values: Iterable[str]) -> None:
        spellings = {os.fsencode(spelling) for value in values for spelling in _spellings(value.strip()) if spelling}
        self._spellings = sorted(spellings, key=len, reverse=True)
        self._longest = max(map(len, spellings), default=0)
        self._pattern = re.compile(b"|".join(map(re.escape, self._spellings)) or b"(?!)")

    def mask(self, text: str) -> str:
        return self.mask_bytes(text.encode(errors="backslashreplace")).decode(errors="replace")

    def mask_bytes(self, data: bytes) -> bytes:
        return self._pattern.sub(_MASK, data) if self._spellings else data

    def decided_length(self, data: bytes) -> int:
        """How much of `data` can be masked now. The rest may be the start of a secret, so it waits for what follows."""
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

    def are_in(self, path: Path) -> bool:
        """A very short value, such as a test server's key, is not looked for: any large file holds it by chance."""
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


def _spellings(value: str) -> list[str]:
    """As it is, as `repr`, JSON and a URL show it, and each of its lines."""
    lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= SHORTEST_SECRET]
    return [value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(os.fsencode(value), safe=""), *lines]
