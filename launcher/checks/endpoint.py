"""One request to the user's endpoint: does it answer, does it know the keys, and does its clock agree with ours?"""

from __future__ import annotations

import asyncio
import os
import re
import time
from collections.abc import Iterator
from email.utils import parsedate_to_datetime

from mslaunch.launcher.checks.findings import Finding
from mslaunch.storage import errors
from mslaunch.storage.base import event_loop, settings
from mslaunch.storage.stores import hosts, http, signing
from mslaunch.storage.stores.s3_requests import KEY_CODES

SECONDS = 5
_REFUSED_SKEW, _NOTICEABLE_SKEW = 900, 60


def ask(server: settings.Endpoint, path: str, headers: list[str]) -> http.Reply:
    """One try, with no redirect followed."""

    async def request() -> http.Reply:
        sent = http.pool().request(server, "GET", server.url + path, headers, None, 4 * SECONDS)
        return await asyncio.wait_for(sent, SECONDS)

    try:
        return event_loop.run(request())
    except asyncio.TimeoutError:
        raise http.Broken(http.TIMED_OUT, f"no answer within {SECONDS} s", False) from None


def named_keys() -> signing.Keys:
    """Finding no keys, botocore would ask a cloud's metadata address. Only a user who has allowed that gets it."""
    return signing.current_keys(ask_metadata=os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "false")


def _server(endpoint: str | None, may_be_aws: bool) -> settings.Endpoint | None:
    """With no endpoint set, AWS is asked only if there are keys to try there."""
    if endpoint or settings.named_address():
        return settings.endpoint(endpoint)
    if not may_be_aws:
        return None
    try:
        server = settings.endpoint()
        named_keys()
    except (errors.NoEndpoint, errors.NoKeys):
        return None
    return server


def check_endpoint(endpoint: str | None, may_be_aws: bool = True) -> Iterator[Finding]:
    server = _server(endpoint, may_be_aws)
    if server is None:
        fix = (
            "To use buckets, set your AWS keys. "
            "Unless they are on AWS, also set AWS_ENDPOINT_URL or a job's `storage.endpoint`."
        )
        yield Finding("absent", "endpoint", "None is set, so no store was contacted. Local folders need none.", fix)
        yield Finding("absent", "clock", "There is no endpoint to compare it with.")
        return
    address, region = hosts.first_address(server)
    server = server._replace(url=address.geturl())
    headers, no_keys = [], ""
    try:
        headers = signing.sign(named_keys(), region, "GET", f"{address.path}/", "", {"host": address.netloc})
    except errors.StorageError as error:
        no_keys = str(error)
    try:
        reply = ask(server, "/", headers)
    except http.Broken as error:
        fix = "Check the address, http or https, and any proxy."
        if error.code in http.UNTRUSTED:
            fix = "Set AWS_CA_BUNDLE to the file of the authority that signed its certificate."
        yield Finding("error", "endpoint", f"Cannot reach {server.url}: {error}.", fix)
        yield Finding("absent", "clock", "The endpoint did not tell its time.")
        return
    refusal = re.search(rb"<Code>(\w+)</Code>", reply.body)
    code = refusal[1].decode() if refusal else ""
    if reply.status >= 500 or not (code or b"<ListAllMyBucketsResult" in reply.body):
        message = f"{server.url} answers HTTP {reply.status}, and not as a working S3 API does."
        yield Finding("error", "endpoint", message, "Give the address of the API, not that of a console or a bucket.")
    else:
        yield Finding("ok", "endpoint", f"{server.url} answers.")
        yield Finding("error", "keys", no_keys) if no_keys else _keys(code)
    yield _clock(reply.headers.get("date", ""))


def _keys(code: str) -> Finding:
    if code in KEY_CODES:
        fix = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, or your AWS profile."
        return Finding("error", "keys", f"The store refuses them ({code}).", fix)
    if code:
        message = f"The store would not list its buckets ({code}), which a job does not need."
        return Finding("warning", "keys", message, "`mslaunch check` tries them on the job's own buckets.")
    return Finding("ok", "keys", "The store accepts them.")


def _clock(date: str) -> Finding:
    try:
        skew = time.time() - parsedate_to_datetime(date).timestamp()
    except ValueError:
        return Finding("absent", "clock", "The endpoint did not tell its time.")
    if abs(skew) < _NOTICEABLE_SKEW:
        return Finding("ok", "clock", "It is within a minute of the store's.")
    message = f"It is {abs(skew) / 60:,.0f} min {'ahead of' if skew > 0 else 'behind'} the store's."
    fix = "Stores refuse requests that are 15 minutes off. Set the clock, as with `sudo timedatectl set-ntp true`."
    return Finding("error" if abs(skew) >= _REFUSED_SKEW else "warning", "clock", message, fix)
