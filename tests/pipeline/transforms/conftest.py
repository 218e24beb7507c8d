import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def saved(tmp_path):
    """Writes a new file, and gives its path."""

    def save(contents, name="saved.txt"):
        path = Path(tempfile.mkdtemp(dir=tmp_path), name)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return str(path)

    return save
