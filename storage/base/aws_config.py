"""What the chosen profile of ~/.aws/config and ~/.aws/credentials says."""

from __future__ import annotations

import functools
import os
from typing import Any, NamedTuple

from mslaunch.storage.errors import NoEndpoint

_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
_SECRET_SETTINGS = ("aws_secret_access_key", "aws_session_token", "aws_security_token")


class Profile(NamedTuple):
    endpoint_url: str | None = None
    region: str | None = None
    secrets: tuple[str, ...] = ()


def profile() -> Profile:
    """The files are read again when they change. Raises NoEndpoint if they cannot be, since they may name a server."""
    paths = [os.path.expanduser(os.environ.get(name, default)) for name, default in _FILES.items()]
    versions = tuple((path, os.stat(path).st_ctime_ns) for path in paths if os.path.isfile(path))
    chosen = os.environ.get("AWS_DEFAULT_PROFILE") or os.environ.get("AWS_PROFILE")
    if not versions and not chosen:  # This spares most processes the import of botocore.
        return Profile()
    found = _read(chosen, versions, os.environ.get("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"))
    if isinstance(found, str):
        raise NoEndpoint(f"The AWS config cannot be used: {found}. Correct it or AWS_PROFILE, or set AWS_ENDPOINT_URL.")
    return found


@functools.lru_cache(maxsize=1)
def _read(_chosen: str | None, _versions: object, ignore_endpoints: str | None) -> Profile | str:
    """The profile, or what is wrong with it."""
    import botocore.session
    from botocore.exceptions import BotoCoreError

    session = botocore.session.Session()
    try:
        own = session.get_scoped_config()
        services = session.full_config.get("services", {})[own["services"]] if "services" in own else {}
    except BotoCoreError as error:
        return str(error)
    except KeyError as error:
        return f"it has no [services {error.args[0]}] section"
    sections: list[Any] = [services.get("s3"), own.get("s3"), own]
    urls = [section.get("endpoint_url") for section in sections if isinstance(section, dict)]
    if (ignore_endpoints or own.get("ignore_configured_endpoint_urls", "")).lower() == "true":
        urls = []
    secrets = tuple(own[name] for name in _SECRET_SETTINGS if isinstance(own.get(name), str))
    return Profile(next(filter(None, urls), None), own.get("region"), secrets)
