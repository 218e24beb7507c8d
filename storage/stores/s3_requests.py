"""Sends one signed request to a bucket, and turns a refusal into an error that says what to do."""

import re
from typing import NamedTuple
from urllib.parse import quote, urlsplit
from xml.etree import ElementTree

from mslaunch.storage import errors
from mslaunch.storage.base.settings import Endpoint
from mslaunch.storage.stores import http, signing

# libcurl averages speed over five seconds, so a stall is noticed up to that much later.
IDLE_SECONDS, LONGEST_IDLE_SECONDS = 8, 64
CLOUD_HOST = re.compile(r"(?:obs|s3)(?:\.([a-z0-9-]+))?\.(?:myhuaweicloud|amazonaws)\.[a-z.]+")
RETRY_CODES = {"RequestTimeout", "SlowDown", "InternalError", "OperationAborted", "IncompleteBody", "BadDigest"}
EXPIRED_CODES = {"ExpiredToken", "TokenRefreshRequired"}
KEY_CODES = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "InvalidTokenId", *EXPIRED_CODES}


def parse(body: bytes, expected: str) -> ElementTree.Element:
    """A reply's XML, without its namespace. A damaged or unexpected one is never taken for an empty one."""
    try:
        root = ElementTree.fromstring(re.sub(rb' xmlns="[^"]*"', b"", body.lstrip(), count=1))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise errors.Transient(f"the reply is not XML ({error})") from None
    if root.tag != expected:  # S3 reports some failures in the body of a 200
        raise errors.Transient(f"the reply is <{root.tag}> {root.findtext('Code', '')}, not <{expected}>")
    return root


def _field(reply: http.Reply, name: str) -> str:
    found = re.search(f"<{name}>([^<]*)<", reply.body[:8192].decode(errors="replace"))
    return found[1] if found else ""


class S3Request(NamedTuple):
    method: str
    key: str = ""
    query: dict[str, str] | None = None
    headers: dict[str, str] | None = None
    body: bytes | None = None
    slow: bool = False  # The server may work on it for long without sending anything.
    expected: int = 0  # The size of the reply, if known.
    accept: http.Accept | None = None


class S3Client:
    def __init__(self, scheme: str, bucket: str, endpoint: Endpoint, keys: signing.Keys | None = None) -> None:
        self.name, self.identity = f"{scheme}://{bucket}", f"{endpoint.url}/{bucket}"
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", bucket, re.ASCII):
            raise errors.BadSetting(f"{self.name}: {bucket!r} is not a bucket's name. Write {scheme}://bucket/key.")
        self.bucket, self.endpoint, self._own_keys = bucket, endpoint, keys
        self._address = urlsplit(endpoint.url)
        self.tamper_proof = self._address.scheme == "https"
        self.answered = self._bucket_seen = self._keys_worked = False
        cloud = CLOUD_HOST.fullmatch(self._address.netloc)
        self._region = (cloud[1] if cloud else None) or endpoint.region or "us-east-1"
        self._virtual = endpoint.addressing == "virtual" or (endpoint.addressing == "auto" and bool(cloud))
        has_name = not re.fullmatch(r"[\d.]+|.*:.*", self._address.hostname or "")
        self._may_be_virtual = endpoint.addressing == "auto" and has_name
        self._idle_seconds = IDLE_SECONDS

    async def send(self, request: S3Request) -> http.Reply:
        """Make one request. A refusal is raised: as `Transient` if waiting, or what it has taught us, may help."""
        method, key, query = request[:3]
        keys, virtual, region = self._own_keys or signing.current_keys(), self._virtual, self._region
        reply = await self._exchange(keys, virtual, request)
        if reply.status < 300:
            self._bucket_seen = self._keys_worked = True
            return reply
        if method == "HEAD" and reply.status < 500 and not (reply.status == 404 and self._bucket_seen):
            # The reply to a HEAD has no body to give the reason in.
            reply = await self._exchange(keys, virtual, S3Request("GET", key, query, {"range": "bytes=0-0"}))
            if reply.status < 300 or (reply.status == 416 and not query):
                raise errors.Transient("the store refused a HEAD, and then accepted a GET")
        code, bucket_region = _field(reply, "Code"), _field(reply, "Region")
        if reply.status >= 500 or reply.status in (408, 429) or code in RETRY_CODES:
            if reply.status != 501:
                raise errors.Transient(f"HTTP {reply.status} {code}".strip())
        elif bucket_region and bucket_region != region:
            self._region = bucket_region
            raise errors.Transient(f"the bucket is in region {bucket_region}")
        elif reply.status in (400, 403) and not virtual and await self._turns_out_virtual(keys):
            raise errors.Transient("the store wants the bucket in the host name")
        elif (code in KEY_CODES or reply.status == 403) and not self._own_keys and signing.were_rotated(keys):
            raise errors.Transient("the keys were rotated")
        elif code in KEY_CODES and keys.token and self._keys_worked:
            raise errors.Transient(f"the temporary keys are no longer accepted ({code}), and no new ones have come")
        self._bucket_seen |= code == "NoSuchKey"
        raise self._explain(reply, code, f"{self.name}/{key}")

    async def _turns_out_virtual(self, keys: signing.Keys) -> bool:
        """Find out whether the server wants the bucket in the host name, as OBS does even in a private cloud."""
        if self._may_be_virtual and not self._virtual and not self._bucket_seen:
            try:
                reply = await self._exchange(keys, True, S3Request("GET", "", {"max-keys": "1"}))
            except errors.StorageError:
                return False
            if reply.status >= 500:
                raise errors.Transient(f"HTTP {reply.status} {_field(reply, 'Code')}".strip())
            self._virtual |= b"<ListBucketResult" in reply.body or _field(reply, "Code") == "NoSuchBucket"
        return self._virtual

    async def _exchange(self, keys: signing.Keys, virtual: bool, request: S3Request) -> http.Reply:
        method, key, query, headers, body, slow, expected, accept = request
        scheme, host, root = self._address[:3]
        in_bucket = f"{self.bucket}/{key}" if key else self.bucket
        try:
            path = quote(f"{root}/{key if virtual else in_bucket}")
            text = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items())) if query else ""
        except UnicodeEncodeError:
            raise errors.Refused(f"{key!a} cannot be a key, since it is not UTF-8. Rename it.") from None
        host = f"{self.bucket}.{host}" if virtual else host
        lines = signing.sign(keys, self._region, method, path, text, {"host": host, **(headers or {})})
        if body is not None:
            lines += ["Expect:", "Content-Type: application/octet-stream"]
        idle_seconds = 4 * LONGEST_IDLE_SECONDS if slow else self._idle_seconds
        url = f"{scheme}://{host}{path}?{text}" if text else f"{scheme}://{host}{path}"
        try:
            reply = await http.pool().request(self.endpoint, method, url, lines, body, idle_seconds, expected, accept)
        except http.Broken as error:
            self.answered |= error.answered
            if error.code in http.UNTRUSTED:
                raise errors.Unreachable(
                    f"The certificate of {scheme}://{host} is not trusted: {error}. "
                    "Set AWS_CA_BUNDLE to the file of the authority that signed it."
                ) from None
            if error.code == http.TIMED_OUT and self.answered and not error.answered:
                self._idle_seconds = min(2 * idle_seconds, LONGEST_IDLE_SECONDS)  # it may be slow rather than stuck
            raise errors.Transient(str(error)) from None
        self.answered = True
        return reply

    def _explain(self, reply: http.Reply, code: str, url: str) -> errors.StorageError:
        server = self.endpoint.url
        if code == "NoSuchBucket":
            return errors.NoBucket(f"{url}: {server} has no bucket {self.bucket!r}. Check its name, or create it.")
        if reply.status == 404 and (code or self._bucket_seen):
            return errors.NotFound(f"{url} does not exist.")
        if reply.status in (412, 416):
            return errors.Changed(f"{url} was replaced after it was listed or opened. Start again to read the new one.")
        if code in KEY_CODES:
            return errors.BadKeys(
                f"{url}: {server} refused the keys ({code}). "
                "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, or your AWS profile."
            )
        said = f"HTTP {reply.status} {code} {_field(reply, 'Message')}".strip().rstrip(".")
        if code == "AccessDenied":
            return errors.Denied(f"{url}: {server} denied access ({said}). Check the keys and the bucket's policy.")
        advice = "" if code else " Is that the address of an S3 API, with the right one of http and https?"
        return errors.StorageError(f"{url}: {server} answered {said}.{advice}")
