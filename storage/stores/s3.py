"""The verbs in the dialect that S3, MinIO and OBS share: V1 listings, Content-MD5, no chunked bodies."""

from __future__ import annotations

import base64
import contextlib
import functools
import hashlib
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from html import escape
from urllib.parse import quote, unquote_plus

from mslaunch.storage.base import settings, urls
from mslaunch.storage.base.spans import Version
from mslaunch.storage.errors import BadRequest, Changed, Denied, NotFound, Refused, StorageError, Transient
from mslaunch.storage.stores.protocol import Details, Entry, Page
from mslaunch.storage.stores.s3_requests import S3Client, S3Request, parse

CHECKSUM, PART_SIZE = "x-amz-meta-mslaunch-checksum", "x-amz-meta-mslaunch-part-size"
ENCRYPTION = [
    f"x-{vendor}-server-side-encryption{by}" for vendor in ("amz", "obs") for by in ("", "-customer-algorithm")
]
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_CONTROL_REFERENCE = re.compile(rb"&#(?:x0*(1?[0-9a-fA-F])|0*([12]?[0-9]|3[01]));")


@functools.lru_cache(maxsize=1024)
def _iso_time(text: str) -> float:
    return datetime.fromisoformat(f"{text}+00:00").timestamp() if text else 0.0


@functools.lru_cache(maxsize=1024)
def _http_time(text: str) -> float:
    from email.utils import parsedate_to_datetime

    return parsedate_to_datetime(text).timestamp() if text else 0.0


def _details(headers: dict[str, str], size: int) -> Details:
    return Details(
        Version(size, headers.get("etag", "").strip('"')),
        _http_time(headers.get("last-modified", "")),
        not headers.keys().isdisjoint(ENCRYPTION),
        headers.get(CHECKSUM, ""),
        int(headers.get(PART_SIZE, 0)),
    )


def _asking_for(etag: str, part: range | None) -> dict[str, str]:
    headers = {"if-match": f'"{etag}"'} if etag else {}
    if part:
        headers["range"] = f"bytes={part.start}-{part.stop - 1}"
    return headers


def _content_md5(md5: bytes) -> dict[str, str]:
    return {"content-md5": base64.b64encode(md5).decode()}


def _listable(key: str) -> str:
    if NOT_IN_XML.search(key):
        raise Refused(f"The key {key!r} has a control character, which breaks many tools' listings. Rename it.")
    return key


def _percent_encoded(reference: re.Match[bytes]) -> bytes:
    return b"%%%02X" % (int(reference[1], 16) if reference[1] else int(reference[2]))


def _decoded(name: str) -> str:
    return unquote_plus(name, errors="surrogateescape")


def _page(body: bytes, marker: str) -> Page:
    """Read a listing. Its names are URL-encoded only if it says so, since some servers ignore that request."""
    encoded = b"<EncodingType>url<" in body
    try:
        root = parse(body, "ListBucketResult")
    except Transient:  # An XML parser refuses a control character such as "&#1;", so encode the names here.
        body = body if encoded else body.replace(b"%", b"%25").replace(b"+", b"%2B")
        body, encoded = _CONTROL_REFERENCE.sub(_percent_encoded, body), True
        root = parse(body, "ListBucketResult")
    name: Callable[[str], str] = _decoded if encoded and (b"%" in body or b"+" in body) else str
    entries = [
        Entry(
            name(item.findtext("Key", "")),
            int(item.findtext("Size", "0")),
            item.findtext("ETag", "").strip('"'),
            _iso_time(item.findtext("LastModified", "")[:19]),
        )
        for item in root.findall("Contents")
    ]
    folders = [name(item.findtext("Prefix", "")) for item in root.findall("CommonPrefixes")]
    if root.findtext("IsTruncated") != "true":
        return Page(entries, folders, None)
    last_names = [entry.key for entry in entries[-1:]] + folders[-1:]
    told = root.findtext("NextMarker", "")
    if told in last_names:  # Some servers encode everything but this marker.
        return Page(entries, folders, told)
    return Page(entries, folders, name(told) or max(last_names, default=marker))


class S3Store(S3Client):
    on_disk = False
    _encodes_listings = True

    async def list_page(self, prefix: str, marker: str = "", shallow: bool = False, limit: int = 1000) -> Page:
        fields = {"prefix": prefix, "marker": marker, "delimiter": "/" if shallow else "", "max-keys": str(limit)}
        query = {name: value for name, value in fields.items() if value}
        if self._encodes_listings:
            with contextlib.suppress(BadRequest):
                reply = await self.send(S3Request("GET", query={**query, "encoding-type": "url"}))
                page = _page(reply.body, marker)
                if page.next_marker != marker:  # OBS is reported to repeat a page when it encodes.
                    return page
        page = _page((await self.send(S3Request("GET", query=query))).body, marker)
        self._encodes_listings = False
        return page

    async def stat(self, key: str) -> Details:
        headers = (await self.send(S3Request("HEAD", key))).headers
        if headers.get("content-type") == "httpd/unix-directory" and not key.endswith("/"):  # SeaweedFS
            raise NotFound(f"{self.name}/{key} is a folder.")
        return _details(headers, int(headers.get("content-length", 0)))

    async def get(self, key: str, etag: str = "", part: range | None = None) -> tuple[bytes, Details]:
        _, headers, data = await self.send(
            S3Request("GET", key, headers=_asking_for(etag, part), expected=len(part or ()))
        )
        return data, self._checked(key, etag, part, headers, len(data))

    async def stream(self, key: str, etag: str, part: range, write: Callable[[bytes], object]) -> None:
        def accept(headers: dict[str, str]) -> Callable[[bytes], object]:
            # A chunked reply has no length, and without a range either it is the whole object.
            length = headers.get("content-length", len(part) if "content-range" in headers or not part.start else 0)
            self._checked(key, etag, part, headers, int(length))
            return write

        await self.send(S3Request("GET", key, headers=_asking_for(etag, part), accept=accept))

    def _checked(self, key: str, etag: str, part: range | None, headers: dict[str, str], length: int) -> Details:
        span, _, total = headers.get("content-range", "").partition("/")
        details = _details(headers, int(total) if total.isdigit() else length)
        if etag and details.version.etag not in (etag, ""):  # not every server heeds If-Match
            raise Changed(f"{self.name}/{key} was replaced while it was read. Start again to read the new one.")
        if part and (length != len(part) or (span and not span.startswith(f"bytes {part.start}-"))):
            asked = _asking_for("", part)["range"]
            raise StorageError(
                f"{self.name}/{key}: asked for {asked}, and got {span or 'the whole object'}. "
                "The store or a proxy ignores byte ranges: check the endpoint."
            )
        return details

    async def part_size(self, key: str, number: int) -> int | None:
        try:
            reply = await self.send(S3Request("HEAD", key, {"partNumber": str(number)}))
        except (Transient, NotFound):
            raise
        except StorageError:
            return None
        tells = reply.status == 206 or "x-amz-mp-parts-count" in reply.headers
        return int(reply.headers["content-length"]) if tells else None

    async def put(self, key: str, data: bytes, md5: bytes) -> None:
        await self.send(S3Request("PUT", _listable(key), headers={**_content_md5(md5), CHECKSUM: md5.hex()}, body=data))

    async def delete(self, keys: Sequence[str]) -> None:
        singly = {key for key in keys if len(keys) == 1 or NOT_IN_XML.search(key)}
        for key in sorted(singly, reverse=True):
            with contextlib.suppress(NotFound):
                await self.send(S3Request("DELETE", key))
        keys = [key for key in keys if key not in singly]
        if not keys:
            return
        names = (escape(key).replace("\r", "&#13;") for key in keys)  # a parser reads a bare CR as LF
        objects = "".join(f"<Object><Key>{name}</Key></Object>" for name in names)
        body = f"<Delete><Quiet>true</Quiet>{objects}</Delete>".encode()
        headers = _content_md5(hashlib.md5(body, usedforsecurity=False).digest())
        reply = await self.send(S3Request("POST", query={"delete": ""}, headers=headers, body=body, slow=True))
        for failure in parse(reply.body, "DeleteResult").findall("Error"):
            code = failure.findtext("Code")
            if code != "NoSuchKey":
                kind = Transient if code in ("InternalError", "SlowDown") else Denied
                raise kind(f"{self.name}/{failure.findtext('Key')} could not be removed ({code}).")

    async def begin_upload(self, key: str, checksum: str, part_size: int) -> str:
        notes = {PART_SIZE: str(part_size), **({CHECKSUM: checksum} if checksum else {})}
        reply = await self.send(S3Request("POST", _listable(key), {"uploads": ""}, notes, b""))
        return parse(reply.body, "InitiateMultipartUploadResult").findtext("UploadId", "")

    async def put_part(self, key: str, upload: str, number: int, data: bytes, md5: bytes) -> str:
        reply = await self.send(
            S3Request("PUT", key, {"partNumber": str(number), "uploadId": upload}, _content_md5(md5), data)
        )
        return reply.headers["etag"].strip('"')

    async def list_parts(self, key: str, upload: str) -> dict[int, str]:
        parts: dict[int, str] = {}
        while True:
            after = max(parts, default=0)
            reply = await self.send(S3Request("GET", key, {"uploadId": upload, "part-number-marker": str(after)}))
            root = parse(reply.body, "ListPartsResult")
            for part in root.findall("Part"):
                parts[int(part.findtext("PartNumber", ""))] = part.findtext("ETag", "").strip('"')
            if root.findtext("IsTruncated") != "true" or max(parts, default=0) == after:
                return parts

    async def list_uploads(self, key: str) -> list[str]:
        root = parse(
            (await self.send(S3Request("GET", query={"uploads": "", "prefix": key}))).body, "ListMultipartUploadsResult"
        )
        return [item.findtext("UploadId", "") for item in root.findall("Upload") if item.findtext("Key") == key]

    async def finish_upload(self, key: str, upload: str, etags: Sequence[str]) -> None:
        parts = (
            f'<Part><PartNumber>{n}</PartNumber><ETag>"{escape(tag)}"</ETag></Part>' for n, tag in enumerate(etags, 1)
        )
        body = f"<CompleteMultipartUpload>{''.join(parts)}</CompleteMultipartUpload>".encode()
        reply = await self.send(S3Request("POST", key, {"uploadId": upload}, body=body, slow=True))
        parse(reply.body, "CompleteMultipartUploadResult")

    async def abort_upload(self, key: str, upload: str) -> None:
        await self.send(S3Request("DELETE", key, {"uploadId": upload}))

    def can_copy_from(self, source: object) -> bool:
        if not isinstance(source, S3Store):
            return False
        if any(urls.split(url)[1] == source.bucket for url in settings.anonymous_urls()):
            return False  # The server would read the source with our keys.
        return (self.endpoint.url, self._own_keys) == (source.endpoint.url, source._own_keys)

    async def copy_from(self, source: S3Store, source_key: str, etag: str, key: str) -> str:
        """Copy inside the server, and return the copy's ETag."""
        reply = await self.send(
            S3Request("PUT", _listable(key), None, _origin(source, source_key, etag), b"", slow=True)
        )
        return parse(reply.body, "CopyObjectResult").findtext("ETag", "").strip('"')

    async def copy_part_from(
        self, source: S3Store, source_key: str, etag: str, part: range, key: str, upload: str, number: int
    ) -> str:
        headers = {
            **_origin(source, source_key, etag),
            "x-amz-copy-source-range": f"bytes={part.start}-{part.stop - 1}",
        }
        reply = await self.send(
            S3Request("PUT", key, {"partNumber": str(number), "uploadId": upload}, headers, b"", slow=True)
        )
        return parse(reply.body, "CopyPartResult").findtext("ETag", "").strip('"')


def _origin(source: S3Store, key: str, etag: str) -> dict[str, str]:
    return {"x-amz-copy-source": quote(f"/{source.bucket}/{key}"), "x-amz-copy-source-if-match": f'"{etag}"'}
