"""Making and reading MindRecord and TFRecord files in tests."""

import json
import struct
import urllib.request
from contextlib import contextmanager

import numpy as np
from google_crc32c import value as crc32c

from mslaunch.pipeline import mindrecord
from support import ROOT
from support.servers import ACCESS_KEY, SECRET_KEY, fault_proxy

SAMPLES = ROOT / "tests/pipeline/records/data"
NUMBERED = {"id": {"type": "int32"}, "data": {"type": "bytes"}}
KEYS = ACCESS_KEY, SECRET_KEY


def numbered(count, size=40, start=0):
    return [{"id": n, "data": np.random.default_rng(n).bytes(size)} for n in range(start, start + count)]


def write(path, rows, schema=NUMBERED, shards=1, page=1 << 15, header=1 << 14, api=mindrecord, **options):
    """With `api=ms.mindrecord`, MindSpore writes it."""
    writer = api.FileWriter(str(path), shards, **options)
    writer.set_header_size(header)
    writer.set_page_size(page)
    writer.add_schema(schema, "test")
    if rows:
        writer.write_raw_data(list(rows))
    writer.commit()
    return str(path)


def edit_header(path, change):
    with open(path, "r+b") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        change(header)
        text = json.dumps(header, separators=(",", ":")).encode()
        file.seek(0)
        file.write(len(text).to_bytes(8, "little") + text)
    return str(path)


def without_checksums(path):
    """As MindSpore would have written it."""
    return edit_header(path, lambda header: header.pop("mslaunch"))


def flip(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


def rows_of(dataset):
    return list(dataset.create_dict_iterator(num_epochs=1, output_numpy=True))


def exact(dataset):
    """Rows in a form that compares names, their order, types, shapes and bytes."""
    return [
        [(name, v.dtype.kind, v.shape, v.tolist()) if v.dtype.kind == "U" else (name, v.dtype, v.shape, v.tobytes())
         for name, v in row.items()]
        for row in rows_of(dataset)
    ]  # fmt: skip


def ids(dataset, column="id"):
    return [row[column].item() for row in rows_of(dataset)]


@contextmanager
def metered(bucket, monkeypatch, *faults):
    """Sends storage through a proxy, and yields a call that gives its counters."""
    with fault_proxy(bucket.server.endpoint, *faults) as url, monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", url)
        yield lambda: json.load(urllib.request.urlopen(f"{url}/_faultproxy/stats"))


def _varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, data):
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def example(**features):
    """A tf.train.Example, from lists of bytes, floats or integers."""

    def feature(values):
        if values and isinstance(values[0], bytes):
            return _field(1, b"".join(_field(1, value) for value in values))
        if values and isinstance(values[0], float):
            return _field(2, _field(1, struct.pack(f"<{len(values)}f", *values)))
        return _field(3, _field(1, b"".join(map(_varint, values))))

    pairs = (_field(1, name.encode()) + _field(2, feature(values)) for name, values in features.items())
    return _field(1, b"".join(_field(1, pair) for pair in pairs))


def checksummed(data):
    crc = crc32c(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def tfrecord(payloads):
    return b"".join(checksummed(struct.pack("<Q", len(payload))) + checksummed(payload) for payload in payloads)
