"""Finding keys, and signing requests with them (AWS Signature Version 4)."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import hmac
import os
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from mslaunch.storage.base import settings
from mslaunch.storage.errors import NoKeys, Transient

UNSIGNED = "UNSIGNED-PAYLOAD"  # a body is covered by its signed Content-MD5 instead
COPIED_VARIABLE = "MSLAUNCH_COPIED_KEYS"  # Set on a node whose key variables are a copy of the submitter's keys.


@dataclass(frozen=True)
class Keys:
    access: str = field(repr=False)
    secret: str = field(repr=False)
    token: str | None = field(repr=False)


loaded: deque[Keys] = deque(maxlen=32)  # The latest keys that botocore has found, for a job's log to hide.
_run_out: dict[Keys, bool] = {}  # Copied keys that gave way to the node's own, and whether to ask the metadata address.


def current_keys(ask_metadata: bool = True) -> Keys:
    """The environment's keys, which spare us botocore's import, or else whatever botocore finds and refreshes.

    botocore's last resort is a cloud's metadata address. `ask_metadata=False` leaves that out.
    """
    keys = _in_variables()
    if keys is None:
        return _frozen(_source(ask_metadata))
    if _run_out and keys in _run_out:
        return _frozen(_source(ask_metadata and _run_out[keys], use_variables=False))
    return keys


def lifetime() -> tuple[float | None, bool]:
    """When the current keys run out, in seconds since 1970, if that is known; and whether they renew themselves."""
    if _in_variables():
        written = settings.variable("AWS_CREDENTIAL_EXPIRATION")
        if not written:
            return None, False
        from dateutil.parser import parse

        try:
            return parse(written).timestamp(), False
        except (ValueError, OverflowError):
            return None, False
    source = _source(True)
    _frozen(source)
    expiry = getattr(source, "_expiry_time", None)  # botocore has no public way to ask.
    return (expiry.timestamp(), True) if expiry else (None, False)


def _in_variables() -> Keys | None:
    get = settings.variable
    access, secret = get("AWS_ACCESS_KEY_ID"), get("AWS_SECRET_ACCESS_KEY")
    if not (access and secret):
        return None
    token = get("AWS_SESSION_TOKEN") or get("AWS_SECURITY_TOKEN")
    return Keys(access.strip(), secret.strip(), token.strip() if token else None)


def _source(ask_metadata: bool, use_variables: bool = True) -> Any:
    names = ("AWS_PROFILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE")
    return _provider(ask_metadata, use_variables, *map(settings.variable, names))


def _frozen(source: Any) -> Keys:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        found = source.get_frozen_credentials()
    except (BotoCoreError, ClientError, RuntimeError) as error:  # The last is for new keys that have run out too.
        raise Transient(f"the keys could not be refreshed: {error}") from None
    keys = Keys(found.access_key, found.secret_key, found.token)
    if not loaded or loaded[-1] != keys:
        loaded.append(keys)
    return keys


@functools.lru_cache(maxsize=1)
def _provider(ask_metadata: bool, use_variables: bool, *_environment: str | None) -> Any:
    import botocore.session
    from botocore.exceptions import BotoCoreError

    try:
        session = botocore.session.Session()
        if not ask_metadata:
            session.get_component("credential_provider").remove("iam-role")
        if not use_variables:
            session.get_component("credential_provider").remove("env")
        provider = session.get_credentials()
    except BotoCoreError as error:
        raise NoKeys(f"The keys for the store could not be loaded: {error}") from None
    if provider:
        return provider
    raise NoKeys(
        "No keys were found for the store. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
        "or AWS_PROFILE to a profile of ~/.aws/credentials. For a public bucket, use --anonymous, "
        f"`anonymous: true` in job.yaml, or put its URL in {settings.ANONYMOUS_VARIABLE}."
    )


def were_rotated(refused: Keys) -> bool:
    """Load the keys afresh, and tell whether they have changed."""
    if current_keys() == refused:
        _provider.cache_clear()
    return current_keys() != refused


def turn_to_own_keys(refused: Keys, ask_metadata: bool) -> None:
    """On a node whose copy of temporary keys has run out, go on with the node's own role or profile, if it has one."""
    if refused.token and settings.variable(COPIED_VARIABLE) and refused == _in_variables():
        with contextlib.suppress(NoKeys):
            _source(ask_metadata, use_variables=False)
            _run_out[refused] = ask_metadata


@functools.lru_cache(maxsize=8)
def _signer(secret: str, region: str, second: int) -> tuple[str, str, hmac.HMAC]:
    """What the requests of one second share: their time, their scope, and the start of their signature."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(second))
    scope, key = f"{now[:8]}/{region}/s3/aws4_request", f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return now, scope, hmac.new(key, f"AWS4-HMAC-SHA256\n{now}\n{scope}\n".encode(), "sha256")


def sign(keys: Keys, region: str, method: str, path: str, query: str, headers: dict[str, str]) -> list[str]:
    """The header lines to send. `path` and `query` are in canonical form, and the names in `headers` lower-case."""
    now, scope, begun = _signer(keys.secret, region, int(time.time()))
    headers = {**headers, "x-amz-content-sha256": UNSIGNED, "x-amz-date": now}
    if keys.token:
        headers["x-amz-security-token"] = keys.token
    names = sorted(headers)
    lines = [f"{name}:{headers[name]}" for name in names]
    signed = ";".join(names)
    request = hashlib.sha256("\n".join([method, path, query, *lines, "", signed, UNSIGNED]).encode()).hexdigest()
    signature = begun.copy()
    signature.update(request.encode())
    return [
        *lines,
        f"Authorization: AWS4-HMAC-SHA256 Credential={keys.access}/{scope}, "
        f"SignedHeaders={signed}, Signature={signature.hexdigest()}",
    ]


os.register_at_fork(after_in_child=_provider.cache_clear)  # it holds locks and connections
