"""Finding keys, and signing requests with them (AWS Signature Version 4)."""

import functools
import hashlib
import hmac
import os
import time
from dataclasses import dataclass, field
from typing import Any

from mslaunch.storage.base import settings
from mslaunch.storage.errors import NoKeys, Transient

UNSIGNED = "UNSIGNED-PAYLOAD"  # a body is covered by its signed Content-MD5 instead


@dataclass(frozen=True)
class Keys:
    access: str = field(repr=False)
    secret: str = field(repr=False)
    token: str | None = field(repr=False)


def current_keys(ask_metadata: bool = True) -> Keys:
    """The environment's keys, which spare us botocore's import, or else whatever botocore finds and refreshes.

    botocore's last resort is a cloud's metadata address. `ask_metadata=False` leaves that out.
    """
    get = settings.variable
    access, secret = get("AWS_ACCESS_KEY_ID"), get("AWS_SECRET_ACCESS_KEY")
    if access and secret:
        token = get("AWS_SESSION_TOKEN") or get("AWS_SECURITY_TOKEN")
        return Keys(access.strip(), secret.strip(), token.strip() if token else None)
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        provider = _provider(ask_metadata, *map(get, ("AWS_PROFILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE")))
    except BotoCoreError as error:
        raise NoKeys(f"The keys for the store could not be loaded: {error}") from None
    try:
        found = provider.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise Transient(f"the keys could not be refreshed: {error}") from None
    return Keys(found.access_key, found.secret_key, found.token)


@functools.lru_cache(maxsize=1)
def _provider(ask_metadata: bool, *_environment: str | None) -> Any:
    import botocore.session

    session = botocore.session.Session()
    if not ask_metadata:
        session.get_component("credential_provider").remove("iam-role")
    provider = session.get_credentials()
    if provider:
        return provider
    raise NoKeys(
        "No keys were found for the store. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
        "or AWS_PROFILE to a profile of ~/.aws/credentials."
    )


def were_rotated(refused: Keys) -> bool:
    """Load the keys afresh, and tell whether they have changed."""
    if current_keys() == refused:
        _provider.cache_clear()
    return current_keys() != refused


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
