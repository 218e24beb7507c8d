"""The host names of AWS's and Huawei's public stores, and which addresses belong to one service."""

from __future__ import annotations

import re
from urllib.parse import SplitResult, urlsplit

from mslaunch.storage.base import settings

CLOUD_HOST = re.compile(r"(?:obs|s3)(?:\.([a-z0-9-]+))?\.((?:myhuaweicloud|amazonaws)\.[a-z.]+)")
# These are strict, because customers can get names of their own elsewhere in both domains.
_SERVICES = (
    re.compile(r"s3(-[a-z0-9-]+)?(\.dualstack)?(\.[a-z]{2}(-[a-z]+)+-\d+)?\.amazonaws\.com(\.cn)?"),
    re.compile(r"obs(\.[a-z]{2}(-[a-z]+)+-\d+)?\.myhuaweicloud\.(com|cn|eu)"),
)


def first_address(endpoint: settings.Endpoint) -> tuple[SplitResult, str]:
    """Where requests go, and the region that they are signed for, until the store names another."""
    address = urlsplit(endpoint.url)
    cloud = CLOUD_HOST.fullmatch(address.netloc)
    region = (cloud[1] if cloud else None) or endpoint.region or "us-east-1"
    return in_region(address, region) if endpoint.url in settings.AWS else address, region


def in_region(address: SplitResult, region: str) -> SplitResult:
    """The same public cloud's address in `region`. Any other address stays as it is."""
    cloud = CLOUD_HOST.fullmatch(address.netloc)
    if not cloud or not re.fullmatch(r"[a-z0-9-]+", region):
        return address
    return address._replace(netloc=f"{address.netloc.partition('.')[0]}.{region}.{cloud[2]}")


def is_same_service(own: SplitResult, other: SplitResult, bucket: str) -> bool:
    """Whether keys that are meant for `own` may be sent to `other`."""
    host = other.netloc.lower().removesuffix(":443" if other.scheme == "https" else ":80")
    names = (host, host.removeprefix(f"{bucket.lower()}."))
    services = [service for service in _SERVICES if service.fullmatch(own.netloc)]
    return own.netloc in names or any(service.fullmatch(name) for service in services for name in names)
