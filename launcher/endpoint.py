"""Each job has its own endpoint, and storage reads the endpoint from the environment."""

import contextlib
import os
import threading
from collections.abc import Iterator

from mslaunch.storage import settings
from mslaunch.storage.errors import NoEndpoint

_VARIABLES = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")
_lock = threading.RLock()


def current_endpoint() -> str | None:
    try:
        with _lock:
            return settings.endpoint().url
    except NoEndpoint:
        return None


@contextlib.contextmanager
def using_endpoint(endpoint: str | None) -> Iterator[None]:
    """Calls on jobs take turns, since the environment is the whole process's."""
    with _lock:
        before = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
        if endpoint:
            settings.use_endpoint(endpoint)
        try:
            yield
        finally:
            if "AWS_ENDPOINT_URL" not in before:
                os.environ.pop("AWS_ENDPOINT_URL", None)
            os.environ.update(before)
