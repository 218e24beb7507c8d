"""Sends one signed request to a bucket, and turns a refusal into an error that says what to do."""

from __future__ import annotations

import re
import string
from typing import NamedTuple
from urllib.parse import SplitResult, parse_qsl, quote, unquote_to_bytes, urlsplit
from xml.etree import ElementTree

from mslaunch.storage import errors
from mslaunch.storage.base import settings
from mslaunch.storage.base.settings import Endpoint
from mslaunch.storage.stores import hosts, http, signing

# libcurl averages speed over five seconds, so a stall is noticed up to that much later.
IDLE_SECONDS, LONGEST_IDLE_SECONDS = 8, 64
MOST_REDIRECTS = 5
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


def _canonical(query: list[tuple[str, str]]) -> str:
    return "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query))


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
        self._address, self._region = hosts.first_address(endpoint)
        self.tamper_proof = self._address.scheme == "https"
        self.answered = self._bucket_seen = self._keys_worked = False
        self._on_aws = settings.is_aws(endpoint.url)
        # AWS's certificates do not cover a bucket's name that has a dot, and its oldest names are not host names.
        needs_path = self._on_aws and not re.fullmatch(r"[a-z0-9-]+", bucket)
        cloud = bool(hosts.CLOUD_HOST.fullmatch(self._address.netloc)) and not needs_path
        self._virtual = endpoint.addressing == "virtual" or (endpoint.addressing == "auto" and cloud)
        has_name = not re.fullmatch(r"[\d.]+|.*:.*", self._address.hostname or "")
        self._may_be_virtual = endpoint.addressing == "auto" and has_name and not needs_path
        self._idle_seconds = IDLE_SECONDS

    async def send(self, request: S3Request) -> http.Reply:
        """Make one request. A refusal is raised: as `Transient` if waiting, or what it has taught us, may help."""
        method, key, query = request[:3]
        keys, virtual, region, address = self._keys_for(request), self._virtual, self._region, self._address
        reply = await self._exchange(keys, virtual, request)
        if reply.status < 300:
            self._bucket_seen = True
            self._keys_worked |= keys is not None
            return reply
        if method == "HEAD" and reply.status < 500 and not (reply.status == 404 and self._bucket_seen):
            # The reply to a HEAD has no body to give the reason in.
            reply = await self._exchange(keys, virtual, S3Request("GET", key, query, {"range": "bytes=0-0"}))
            if reply.status < 300 or (reply.status == 416 and not query):
                raise errors.Transient("the store refused a HEAD, and then accepted a GET")
        code, bucket_region = _field(reply, "Code"), _field(reply, "Region")
        if reply.status == 301 or self._on_aws:
            told = reply.headers.get("x-amz-bucket-region") or reply.headers.get("x-obs-bucket-location")
            bucket_region = told or bucket_region
            if bucket_region:
                self._address = hosts.in_region(address, bucket_region)
        if keys and code in KEY_CODES:
            signing.turn_to_own_keys(keys, ask_metadata=self._on_aws)
        if reply.status >= 500 or reply.status in (408, 429) or code in RETRY_CODES:
            if reply.status != 501:
                raise errors.Transient(f"HTTP {reply.status} {code}".strip())
        elif bucket_region and (bucket_region != region or self._address != address):
            self._region = bucket_region
            raise errors.Transient(f"the bucket is in region {bucket_region}")
        elif reply.status in (400, 403) and not virtual and await self._turns_out_virtual(keys, request, code):
            raise errors.Transient("the store wants the bucket in the host name")
        elif keys and (code in KEY_CODES or reply.status == 403) and not self._own_keys and signing.were_rotated(keys):
            raise errors.Transient("the keys were rotated")
        elif keys and code in KEY_CODES and keys.token and self._keys_worked:
            raise errors.Transient(f"the temporary keys are no longer accepted ({code}), and no new ones have come")
        self._bucket_seen |= code == "NoSuchKey"
        raise self._explain(reply, code, f"{self.name}/{key}", signed=keys is not None)

    def _keys_for(self, request: S3Request) -> signing.Keys | None:
        """None for a read of what the user has said is public."""
        if settings.anonymous_urls() and request.method in ("GET", "HEAD"):
            query = request.query or {}
            about_uploads = "uploads" in query or "uploadId" in query
            if not about_uploads and settings.is_anonymous(f"{self.name}/{request.key or query.get('prefix', '')}"):
                return None
        return self._own_keys or signing.current_keys()

    async def _turns_out_virtual(self, keys: signing.Keys | None, refused: S3Request, refusal: str) -> bool:
        """Find out whether the server wants the bucket in the host name, as OBS does even in a private cloud."""
        if self._may_be_virtual and not self._virtual and not self._bucket_seen:
            # Without keys, what was asked for may be all that is public.
            small = S3Request("GET", refused.key, refused.query, {"range": "bytes=0-0"} if refused.key else None)
            try:
                reply = await self._exchange(keys, True, S3Request("GET", "", {"max-keys": "1"}) if keys else small)
            except errors.StorageError:
                return False
            if reply.status >= 500:
                raise errors.Transient(f"HTTP {reply.status} {_field(reply, 'Code')}".strip())
            code = _field(reply, "Code")
            reached_bucket = b"<ListBucketResult" in reply.body or reply.status in (206, 301)
            got_further = code != refusal and code in ("NoSuchBucket", "NoSuchKey", *EXPIRED_CODES)
            self._virtual |= reached_bucket or got_further
        return self._virtual

    async def _exchange(self, keys: signing.Keys | None, virtual: bool, request: S3Request) -> http.Reply:
        """Send a request to the bucket's address, and on to wherever it is redirected."""
        key, query = request.key, request.query
        scheme, host, root = self._address[:3]
        in_bucket = f"{self.bucket}/{key}" if key else self.bucket
        try:
            path = quote(f"{root}/{key if virtual else in_bucket}")
            text = _canonical(list(query.items())) if query else ""
        except UnicodeEncodeError:
            raise errors.Refused(f"{key!a} cannot be a key, since it is not UTF-8. Rename it.") from None
        target = SplitResult(scheme, f"{self.bucket}.{host}" if virtual else host, path, text, "")
        withheld = False
        for _ in range(MOST_REDIRECTS + 1):
            reply = await self._send_to(target, None if withheld else keys, request)
            if withheld and reply.status in (401, 403):
                raise errors.Denied(
                    f"{self.name}/{key}: the store redirected to {target.scheme}://{target.netloc}, which denied "
                    "access. Keys are not sent to another service. If you trust that one, make it the endpoint."
                )
            if reply.status not in (307, 308) or "location" not in reply.headers:
                return reply
            target = self._redirected(target, reply.headers["location"], key)
            presigned = "signature=" in target.query.lower()
            # Once a request has left the service, that other server must not choose what the keys sign.
            foreign = not hosts.is_same_service(self._address, target, self.bucket)
            withheld |= keys is not None and (presigned or foreign)
            if keys and not withheld:
                path = quote(unquote_to_bytes(target.path)) or "/"
                target = target._replace(path=path, query=_canonical(parse_qsl(target.query, keep_blank_values=True)))
        raise errors.StorageError(
            f"{self.name}/{key}: {self.endpoint.url} redirected more than {MOST_REDIRECTS} times. Check the endpoint."
        )

    def _redirected(self, origin: SplitResult, location: str, key: str) -> SplitResult:
        try:
            # `urljoin` is of no use here, since it would collapse ".." in a key.
            given = urlsplit(quote(location, safe=string.punctuation, encoding="latin-1"))
            target = given._replace(scheme=given.scheme or origin.scheme, netloc=given.netloc or origin.netloc)
        except ValueError:
            raise errors.Transient("the store redirected to something that is not a URL") from None
        if target.scheme not in ("https", origin.scheme) or "@" in target.netloc or target.path[:1] not in ("", "/"):
            raise errors.Refused(
                f"{self.name}/{key}: the store redirected to {target.scheme}://{target.hostname}, which is not "
                "followed. A redirect must keep HTTPS, and give a whole path and no password. Check the endpoint."
            )
        return target._replace(fragment="")

    async def _send_to(self, target: SplitResult, keys: signing.Keys | None, request: S3Request) -> http.Reply:
        method, _, _, own_headers, body, slow, expected, accept = request
        scheme, host, path, text, _ = target
        headers = {"host": host, **(own_headers or {})}
        if body is not None:
            headers["content-type"] = "application/octet-stream"
        if keys:
            lines = signing.sign(keys, self._region, method, path, text, headers)
        else:
            lines = [f"{name}:{value}" for name, value in headers.items()]
        if body is not None:
            lines.append("Expect:")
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

    def _explain(self, reply: http.Reply, code: str, url: str, signed: bool) -> errors.StorageError:
        server = self.endpoint.url
        if reply.status == 301:
            region = reply.headers.get("x-amz-bucket-region") or reply.headers.get("x-obs-bucket-location")
            moved_to = _field(reply, "Endpoint") or reply.headers.get("location", "").partition("?")[0]
            where = (f" in region {region}" if region else " elsewhere") + (f", at {moved_to}" if moved_to else "")
            return errors.StorageError(f"{url}: {server} says that the bucket is{where}. Set the endpoint to match.")
        if reply.status in (401, 403) and not signed:
            return errors.Denied(
                f"{url}: {server} does not let this be read without keys. "
                "Set your keys, and drop --anonymous, `anonymous: true` or its URL in MSLAUNCH_ANONYMOUS."
            )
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
                + (" If the bucket is not on AWS, set AWS_ENDPOINT_URL." if server in settings.AWS else "")
            )
        said = f"HTTP {reply.status} {code} {_field(reply, 'Message')}".strip().rstrip(".")
        if code == "AccessDenied":
            return errors.Denied(f"{url}: {server} denied access ({said}). Check the keys and the bucket's policy.")
        advice = "" if code else " Is that the address of an S3 API, with the right one of http and https?"
        kind = errors.BadRequest if reply.status in (400, 501) else errors.StorageError
        return kind(f"{url}: {server} answered {said}.{advice}")
