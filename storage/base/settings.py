"""Settings, read from the environment at each use. The environment itself is never changed."""

import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from mslaunch.storage.errors import BadSetting, NoEndpoint

PATIENCE_SECONDS = 90.0
_OFF = ("0", "false", "no", "off")

_overrides: dict[str, str | None] = {}  # None hides a variable of the environment


class Endpoint(NamedTuple):
    url: str
    verify_tls: bool = True
    ca_bundle: str | None = None
    region: str | None = None
    addressing: str = "auto"


def variable(name: str) -> str | None:
    """An environment variable, or what `override` has put in its place."""
    return _overrides[name] if name in _overrides else os.environ.get(name)


def override(variables: Mapping[str, str | None]) -> None:
    """Use these values in place of the environment's, in this process and in those forked from it."""
    _overrides.update(variables)


def endpoint_variables(url: str) -> dict[str, str | None]:
    """The variables that send both s3:// and obs:// to `url`."""
    return {"AWS_ENDPOINT_URL": _endpoint_url(url, True), "AWS_ENDPOINT_URL_S3": None}


def child_environment(address: str | None = None) -> dict[str, str]:
    """The environment for a program that must use this process's keys, and its endpoint or the one at `address`."""
    merged = {**os.environ, **_overrides, **(endpoint_variables(address) if address else {})}
    return {name: value for name, value in merged.items() if value is not None}


def endpoint(address: str | None = None) -> Endpoint:
    """How to reach the server at `address`, or by default this process's own."""
    get = variable
    address = address or get("AWS_ENDPOINT_URL_S3") or get("AWS_ENDPOINT_URL") or get("S3_ENDPOINT")
    if not address:
        raise NoEndpoint(
            "No endpoint is set for s3:// and obs:// URLs. Set AWS_ENDPOINT_URL, or `storage.endpoint` in job.yaml, "
            "to your store's address, such as https://obs.cn-north-4.myhuaweicloud.com."
        )
    addressing = (get("MSLAUNCH_S3_ADDRESSING") or "auto").lower()
    if addressing not in ("auto", "path", "virtual"):
        raise BadSetting(f"MSLAUNCH_S3_ADDRESSING must be auto, path or virtual, not {addressing!r}.")
    return Endpoint(
        _endpoint_url(address, (get("S3_USE_HTTPS") or "").lower() not in _OFF),
        (get("S3_VERIFY_SSL") or "").lower() not in _OFF,
        get("AWS_CA_BUNDLE"),
        get("AWS_REGION") or get("AWS_DEFAULT_REGION") or get("S3_REGION"),
        addressing,
    )


@functools.lru_cache
def _endpoint_url(address: str, https: bool) -> str:
    address = address.strip()
    try:
        parts = urlsplit(address if "://" in address else f"{'https' if https else 'http'}://{address}")
        usual_port = parts.port == {"http": 80, "https": 443}[parts.scheme]
        if not parts.hostname or parts.username or parts.query or " " in address:
            raise ValueError
    except (KeyError, ValueError):
        shown = address.rpartition("@")[2]  # never a password
        raise BadSetting(f"The endpoint {shown!r} should look like https://host or http://host:9000.") from None
    host = parts.netloc.rpartition(":")[0] if usual_port else parts.netloc
    return f"{parts.scheme}://{host.lower()}{parts.path.rstrip('/')}"


def patience() -> float | None:
    """For how many seconds a failing request is tried again, if the user has said."""
    text = os.environ.get("MSLAUNCH_STORAGE_PATIENCE")
    if text and not re.fullmatch(r"\d+(\.\d*)?", text):
        raise BadSetting(f"MSLAUNCH_STORAGE_PATIENCE must be a number of seconds, not {text!r}.")
    return float(text) if text else None


def cache_folder() -> Path:
    folder = os.environ.get("MSLAUNCH_CACHE_DIR")
    if folder:
        return Path(os.path.abspath(os.path.expanduser(folder)))
    from platformdirs import user_cache_path

    return user_cache_path("mslaunch")


def cache_limit() -> int | None:
    text = os.environ.get("MSLAUNCH_CACHE_SIZE")
    return parse_size(text, "MSLAUNCH_CACHE_SIZE") if text else None


def parse_size(text: str, what: str = "A size") -> int:
    """Bytes from text such as 50GB, 32Gi or 4096. A unit with an "i" counts in 1024s. `what` names it in the error."""
    size = re.fullmatch(r"(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgtpe])(i?))?b?", text.strip().lower())
    if not size:
        raise BadSetting(f"{what} should look like 50GB, 1.5 TiB or 4096, not {text!r}.")
    return int(float(size[1]) * (1024 if size[3] else 1000) ** " kmgtpe".index(size[2] or " "))


def format_size(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, 5)
    return f"{size / 1000**power:.1f} {' kMGTP'[power]}B" if power else f"{size} B"
