"""Settings, read from the environment at each use. The environment itself is never changed."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from mslaunch.storage.base import aws_config, urls
from mslaunch.storage.errors import BadSetting, NoEndpoint

PATIENCE_SECONDS = 90.0
# These stand for AWS as a whole, outside and inside China. Requests go to a region's own host.
AWS = ("https://s3.amazonaws.com", "https://s3.amazonaws.com.cn")
_AWS_URL = re.compile(r"https?://([^/]*\.)?s3[.-]([^/]*\.)?amazonaws\.com(\.cn)?(:\d+)?(/.*)?")
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "MSLAUNCH_JOB_ENDPOINT", "S3_ENDPOINT")
ANONYMOUS_VARIABLE = "MSLAUNCH_ANONYMOUS"
_OFF = ("0", "false", "no", "off")

_overrides: dict[str, str | None] = {}  # None hides a variable of the environment
_anonymous: list[str] = []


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


def endpoint_variables(address: str) -> dict[str, str | None]:
    """The variables that make `address` the endpoint. None marks those that must be unset."""
    url = _endpoint_url(address, True)
    if url in AWS:  # Other clients find AWS by themselves. Given an endpoint, they would use it for every region.
        return {**dict.fromkeys(_ENDPOINT_VARIABLES), "MSLAUNCH_JOB_ENDPOINT": url}
    return {"AWS_ENDPOINT_URL": url, "AWS_ENDPOINT_URL_S3": None}


def child_environment(address: str | None = None) -> dict[str, str]:
    """The environment for a program that must use this process's keys, and its endpoint or the one at `address`."""
    merged = {**os.environ, **_overrides, **(endpoint_variables(address) if address else {})}
    merged[ANONYMOUS_VARIABLE] = shlex.join(anonymous_urls()) or None
    return {name: value for name, value in merged.items() if value is not None}


@contextlib.contextmanager
def anonymous(url: urls.Location) -> Iterator[None]:
    """Read the public bucket, folder or file at `url` without keys, for the length of a `with` block.

    It holds for the whole process, with its pipelines and mounts. Other URLs, and all writes, still use the keys.

        with storage.anonymous("s3://open-data"):
            storage.copy("s3://open-data/mnist", "mnist")
    """
    public = urls.normalise(url)
    if not public.startswith(("s3://", "obs://")):
        raise BadSetting(f"Only an s3:// or obs:// URL can be read without keys, not {public}.")
    _anonymous.append(public)
    try:
        yield
    finally:
        _anonymous.remove(public)


def anonymous_urls() -> list[str]:
    """What is to be read without keys."""
    listed = os.environ.get(ANONYMOUS_VARIABLE)
    return _anonymous + _listed_urls(listed) if listed else _anonymous.copy()


def is_anonymous(url: str) -> bool:
    """Whether a normalised s3:// or obs:// URL is to be read without keys. Both schemes name the same buckets."""
    place = url.partition("://")[2]
    return any(urls.within(place, public.partition("://")[2]) for public in anonymous_urls())


@functools.lru_cache(maxsize=1)
def _listed_urls(text: str) -> list[str]:
    with contextlib.suppress(ValueError):
        listed = [urls.normalise(word) for word in shlex.split(text)]
        if not any(urls.is_local(url) or "," in urls.split(url)[1] for url in listed):
            return listed
    raise BadSetting(f"{ANONYMOUS_VARIABLE} should be URLs with spaces between, like s3://a s3://b/c, not {text!r}.")


def named_address() -> str | None:
    """The endpoint that the variables or the AWS config name, if any."""
    return _address_in_variables() or aws_config.profile().endpoint_url


def _address_in_variables() -> str | None:
    for name in _ENDPOINT_VARIABLES:
        address = variable(name)
        if address:
            return address
    return None


def _profiles_region(url: str | None) -> str | None:
    """The profile's region counts only for the profile's own server: AWS, or its `endpoint_url`."""
    may_be_aws = url is None or url in AWS
    with contextlib.suppress(BadSetting):
        profile = aws_config.profile()
        if may_be_aws or (profile.endpoint_url and _endpoint_url(profile.endpoint_url, True) == url):
            return profile.region
    return None


def is_aws(url: str) -> bool:
    return bool(_AWS_URL.fullmatch(url))


def endpoint(address: str | None = None, scheme: str = "s3") -> Endpoint:
    """How to reach the server at `address`, or by default this process's own. If none is named, s3:// means AWS."""
    get = variable
    in_variables = _address_in_variables()
    address = address or in_variables or aws_config.profile().endpoint_url
    url = _endpoint_url(address, (get("S3_USE_HTTPS") or "").lower() not in _OFF) if address else None
    region = get("AWS_REGION") or get("AWS_DEFAULT_REGION") or get("S3_REGION")
    if not region and (not in_variables or url in AWS):
        region = _profiles_region(url)
    if not url and scheme == "s3" and (get("MSLAUNCH_AWS_BY_DEFAULT") or "").lower() not in _OFF:
        url = AWS[1] if region and region.startswith("cn-") else AWS[0]
    if not url or (scheme == "obs" and is_aws(url)):
        problem = "An obs:// URL is never sent to AWS" if url else f"No endpoint is set for {scheme}:// URLs"
        raise NoEndpoint(
            f"{problem}. Set AWS_ENDPOINT_URL, or `storage.endpoint` in job.yaml, "
            "to your store's address, such as https://obs.cn-north-4.myhuaweicloud.com."
        )
    addressing = (get("MSLAUNCH_S3_ADDRESSING") or "auto").lower()
    if addressing not in ("auto", "path", "virtual"):
        raise BadSetting(f"MSLAUNCH_S3_ADDRESSING must be auto, path or virtual, not {addressing!r}.")
    return Endpoint(url, (get("S3_VERIFY_SSL") or "").lower() not in _OFF, get("AWS_CA_BUNDLE"), region, addressing)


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
