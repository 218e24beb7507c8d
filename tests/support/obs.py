"""A strict fake of Huawei OBS, in memory. It refuses what OBS is reported to refuse, which MinIO lets pass:
path-style addresses, V2 listings, an unsigned Content-Type, the newer checksum headers, and a bulk delete without MD5.

Unlike MinIO it holds any key, and a test can look at its requests and step in between them.
"""

import base64
import contextlib
import hashlib
import re
import ssl
import subprocess
import threading
import uuid
from bisect import bisect_right
from dataclasses import dataclass, field
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote_plus, unquote
from xml.etree import ElementTree

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from support.servers import ACCESS_KEY, SECRET_KEY

HOST = "obs.localhost"  # libcurl resolves every name below "localhost" to loopback by itself
BUCKET = "data"
AWS_REGIONS = ("us-east-1", "eu-west-1")  # for which the certificate holds too


class Refusal(Exception):
    """Status and code."""


@dataclass
class Stored:
    data: bytes
    etag: str
    notes: dict = field(default_factory=dict)


@dataclass
class Request:
    method: str
    key: str
    query: dict
    headers: dict
    body: bytes


def xml(tag, *children, **fields):
    inner = "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in fields.items())
    inner = re.sub("[\x00-\x1f]", lambda control: f"&#x{ord(control[0]):x};", inner)
    return f"<{tag}>{inner}{''.join(children)}</{tag}>"


class Obs:
    def __init__(self):
        self.env, self.objects, self.uploads, self.requests = {}, {}, {}, []
        self.etags = "md5"  # or "encrypted", which says so in a header, or "opaque", which does not
        self.token = None
        self.heeds_if_match = True
        self.page_size = 1000
        # What it makes of encoding-type=url: "heeded", "ignored", "refused", "plain marker" or "stuck marker".
        self.encoding = "heeded"
        self.host = HOST
        self.public = False  # whether it may be read without keys
        self.secret = SECRET_KEY
        self.folders_answer = False  # as on a parallel file system, where "a" finds the folder "a/"
        self.before = lambda request: None  # may raise a Refusal, or return a reply of its own

    def url(self, key=""):
        return f"obs://{BUCKET}/{key}"

    def put(self, key, data):
        self.objects[key] = Stored(data, self.etag(data))

    def put_in_parts(self, key, parts):
        self.objects[key] = Stored(b"".join(parts), self.multipart_etag([self.etag(part) for part in parts]))

    def get(self, key):
        return self.objects[key].data

    def keys(self):
        return sorted(self.objects)

    def reads(self):
        return [request for request in self.requests if request.method == "GET" and request.key and not request.query]

    def listings(self):
        return [request for request in self.requests if request.method == "GET" and not request.key]

    def etag(self, data):
        return hashlib.md5(data).hexdigest() if self.etags == "md5" else uuid.uuid4().hex

    def multipart_etag(self, etags):
        return f"{self.etag(bytes.fromhex(''.join(etags)))}-{len(etags)}"

    def answer(self, request):
        self.requests.append(request)
        headers, query = request.headers, request.query
        if headers.get("x-amz-security-token") != self.token:
            raise Refusal(400, "ExpiredToken")
        newer = [name for name in headers if "checksum-" in name or name == "x-amz-trailer"]
        if newer or "chunked" in headers.get("content-encoding", "") + headers.get("transfer-encoding", ""):
            raise Refusal(400, "XAmzContentSHA256Mismatch")
        if "encoding-type" in query and self.encoding == "refused":
            raise Refusal(400, "InvalidArgument")
        if "list-type" in query or ("delete" in query and "content-md5" not in headers):
            raise Refusal(400, "InvalidRequest")
        if reply := self.before(request):
            return reply
        if headers.get("content-md5") not in (None, base64.b64encode(hashlib.md5(request.body).digest()).decode()):
            raise Refusal(400, "BadDigest")
        if "uploads" in query or "uploadId" in query:
            return self.multipart(request)
        if "delete" in query:
            for key in ElementTree.fromstring(request.body).iter("Key"):
                self.objects.pop(key.text, None)
            return 200, {}, xml("DeleteResult")
        if not request.key:
            return 200, {}, self.listing(query)
        if request.method == "DELETE":
            self.objects.pop(request.key, None)
            return 204, {}, ""
        if request.method != "PUT":
            return self.read(request)
        data = self.body_of(request)
        stored = self.objects[request.key] = Stored(data, self.etag(data), notes_in(headers))
        return (
            200,
            {"ETag": f'"{stored.etag}"'},
            xml("CopyObjectResult", ETag=stored.etag) * ("x-amz-copy-source" in request.headers),
        )

    def find(self, key, etag):
        if self.folders_answer and any(name.startswith(f"{key}/") for name in list(self.objects)):
            return Stored(b"", self.etag(b""))
        if key not in self.objects:
            raise Refusal(404, "NoSuchKey")
        if self.heeds_if_match and etag not in (None, f'"{self.objects[key].etag}"'):
            raise Refusal(412, "PreconditionFailed")
        return self.objects[key]

    def body_of(self, request):
        if not (source := request.headers.get("x-amz-copy-source")):
            return request.body
        data = self.find(unquote(source).split("/", 2)[2], request.headers.get("x-amz-copy-source-if-match")).data
        return data[span_of(request.headers.get("x-amz-copy-source-range"))]

    def read(self, request):
        stored = self.find(request.key, request.headers.get("if-match"))
        headers = {"ETag": f'"{stored.etag}"', "Last-Modified": "Fri, 25 Dec 2026 12:00:00 GMT", **stored.notes}
        if self.etags == "encrypted":
            headers["x-amz-server-side-encryption"] = "kms"
        if "range" not in request.headers:
            return 200, headers, stored.data
        span = span_of(request.headers["range"])
        if not (data := stored.data[span]):
            raise Refusal(416, "InvalidRange")
        headers["Content-Range"] = f"bytes {span.start}-{span.start + len(data) - 1}/{len(stored.data)}"
        return 206, headers, data

    def listing(self, query):
        prefix, objects = query.get("prefix", ""), dict(self.objects)
        names = {key: key for key in objects if key.startswith(prefix)}
        if "delimiter" in query:
            cuts = {key: key.find("/", len(prefix)) + 1 for key in names}
            names = {key[:cut] or key: None if cut else key for key, cut in cuts.items()}
        rest = sorted(names)
        encoded = "encoding-type" in query and self.encoding != "ignored"
        if "marker" in query and not (encoded and self.encoding == "stuck marker"):
            rest = rest[bisect_right(rest, query["marker"]) :]
        shown = (lambda name: quote_plus(name, safe="/")) if encoded else str
        page = rest[: min(self.page_size, int(query.get("max-keys", 1000)))]
        lines = [
            xml("Contents", Key=shown(name), Size=len(objects[name].data), ETag=f'"{objects[name].etag}"')
            if names[name] is not None
            else xml("CommonPrefixes", Prefix=shown(name))
            for name in page
        ]
        more = {"EncodingType": "url"} if encoded else {}
        if len(page) < len(rest):
            more["NextMarker"] = page[-1] if self.encoding == "plain marker" else shown(page[-1])
        return xml("ListBucketResult", *lines, IsTruncated=str(len(page) < len(rest)).lower(), **more)

    def multipart(self, request):
        method, key, query = request.method, request.key, request.query
        if "uploads" in query and method == "POST":
            upload = uuid.uuid4().hex
            self.uploads[upload] = key, notes_in(request.headers), {}
            return 200, {}, xml("InitiateMultipartUploadResult", UploadId=upload)
        if "uploads" in query:
            lines = [xml("Upload", Key=about[0], UploadId=upload) for upload, about in self.uploads.items()]
            return 200, {}, xml("ListMultipartUploadsResult", *lines)
        if query["uploadId"] not in self.uploads:
            raise Refusal(404, "NoSuchUpload")
        _, notes, parts = self.uploads[query["uploadId"]]
        if method == "PUT":
            data = self.body_of(request)
            part = parts[int(query["partNumber"])] = Stored(data, self.etag(data))
            return (
                200,
                {"ETag": f'"{part.etag}"'},
                xml("CopyPartResult", ETag=part.etag) * ("x-amz-copy-source" in request.headers),
            )
        if method == "GET":
            lines = [xml("Part", PartNumber=number, ETag=part.etag) for number, part in sorted(parts.items())]
            return 200, {}, xml("ListPartsResult", *lines)
        del self.uploads[query["uploadId"]]
        if method == "DELETE":
            return 204, {}, ""
        chosen = [parts[int(number.text)] for number in ElementTree.fromstring(request.body).iter("PartNumber")]
        etag = self.multipart_etag([part.etag for part in chosen])
        self.objects[key] = Stored(b"".join(part.data for part in chosen), etag, notes)
        return 200, {}, xml("CompleteMultipartUploadResult", ETag=etag)


def notes_in(headers):
    return {name: value for name, value in headers.items() if name.startswith("x-amz-meta-")}


def span_of(header):
    first, last = (header or "bytes=0-").removeprefix("bytes=").split("-")
    return slice(int(first), int(last) + 1 if last else None)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        path, _, query = self.path.partition("?")
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.command, unquote(path[1:]), dict(parse_qsl(query, True)), headers, body)
        obs = self.server.obs
        try:
            if headers["host"].startswith(obs.host):
                raise Refusal(403, "VirtualHostDomainRequired")
            if "authorization" in headers:
                self.check_signature(headers)
            elif not obs.public:
                raise Refusal(403, "AccessDenied")
            if not headers["host"].startswith(f"{BUCKET}.{obs.host}"):
                raise Refusal(404, "NoSuchBucket")
            status, fields, reply = obs.answer(request)
        except Refusal as refusal:
            status, fields, reply = refusal.args[0], {}, xml("Error", Code=refusal.args[1])
        reply = reply.encode() if isinstance(reply, str) else reply
        self.send_response(status)
        if "Transfer-Encoding" in fields:
            reply = b"%x\r\n%b\r\n0\r\n\r\n" % (len(reply), reply)
        else:
            fields = {**fields, "Content-Length": len(reply)}
        for name, value in fields.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def check_signature(self, headers):
        """By botocore's reckoning."""
        scope, names, signature = (part.partition("=")[2] for part in headers["authorization"].split(", "))
        signed = {name: headers[name] for name in names.split(";")}
        if "content-type" in headers and "content-type" not in signed:
            raise Refusal(403, "AccessDenied")
        request = AWSRequest(self.command, f"http://{headers['host']}{self.path}", signed)
        request.context["timestamp"] = headers["x-amz-date"]
        signer = S3SigV4Auth(Credentials(ACCESS_KEY, self.server.obs.secret), "s3", scope.split("/")[2])
        if signature != signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request):
            raise Refusal(403, "SignatureDoesNotMatch")

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, *_):
        """Clients that are killed, or that distrust the certificate, are part of the tests."""


def make_certificate(folder):
    """One file, with a key and a self-signed certificate for the fake server."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    kind = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-subj", f"/CN={HOST}"]
    on_aws = ",".join(f"DNS:s3.{region}.amazonaws.com,DNS:*.s3.{region}.amazonaws.com" for region in AWS_REGIONS)
    names = ["-addext", f"subjectAltName=DNS:{HOST},DNS:*.{HOST},{on_aws}"]
    command = ["openssl", "req", "-x509", *kind, *names, "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    certificate.write_text(certificate.read_text() + key.read_text())
    return certificate


@contextlib.contextmanager
def obs_server(certificate=None):
    """Yield an `Obs` with one empty bucket; over TLS if there is a `certificate`."""
    with Server(("127.0.0.1", 0), Handler) as server:
        obs = server.obs = Obs()
        obs.env = {
            "AWS_ENDPOINT_URL": f"{'https' if certificate else 'http'}://{HOST}:{server.server_port}",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        }
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
            obs.env["AWS_CA_BUNDLE"] = str(certificate)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield obs
        finally:
            server.shutdown()
