"""TFRecord files, read with protobuf alone.

A record is a length, its checksum, an `Example` message and its checksum. A file may be compressed as a whole.
"""

from __future__ import annotations

import functools
import hashlib
import struct
import zlib
from array import array
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, Union

import numpy as np
from google_crc32c import value as crc32c

from mslaunch.backports import strict_zip
from mslaunch.extras import require
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats.packed_values import spool
from mslaunch.storage.base.spans import Span
from mslaunch.storage.base.urls import is_local
from mslaunch.storage.files import operations, span_reader

HEAD, TAIL = struct.Struct("<QI"), 4
WINDOW_BITS = {"GZIP": 31, "ZLIB": 15}
BLOCK = 1 << 20
MOST_INFLATION = 200  # times the file's size, beyond the first gigabyte
BATCH_BYTES = 4 << 20

Values = Union[np.ndarray, list[bytes]]


def _masked_crc(data: bytes) -> int:
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _inflated(whole: Span, compression: str) -> Iterator[bytes]:
    assert whole.version
    room, stream = (1 << 30) + MOST_INFLATION * whole.version.size, zlib.decompressobj(WINDOW_BITS[compression])
    with operations.open(whole.url, "rb") as file:
        try:
            while data := (stream.unused_data if stream.eof else stream.unconsumed_tail) or file.read(BLOCK):
                if stream.eof:  # files joined with `cat`
                    stream = zlib.decompressobj(WINDOW_BITS[compression])
                block = stream.decompress(data, BLOCK)
                yield block
                room -= len(block)
                if room < 0:
                    raise DataError(f"{whole.url} unpacks to over {MOST_INFLATION} times its size. Unpack it first.")
            yield stream.flush()
        except zlib.error as error:
            raise DataError(
                f"{whole.url} is damaged before offset {file.tell()}, or is not {compression} data ({error}). "
                "Check compression_type."
            ) from None
    if not stream.eof and whole.version.size:
        raise DataError(f"{whole.url} is truncated at offset {whole.version.size}. Copy it again.")


def _bounds(url: str, read_head: Callable[[int], bytes], size: int) -> array:
    """Where each record starts, and last the file's size."""
    bounds, at = array("q", [0]), 0
    while at < size:
        head = read_head(at)[: size - at]
        length, checksum = HEAD.unpack(head.ljust(HEAD.size, b"\0"))
        if len(head) == HEAD.size and checksum != _masked_crc(head[:8]):
            advice = "Copy it again." if at else "If it is compressed, pass compression_type='GZIP' or 'ZLIB'."
            problem = f"{url} is damaged at offset {at}, or is not a TFRecord file: a length fails its checksum."
            raise DataError(f"{problem} {advice}")
        end = at + HEAD.size + length + TAIL
        if end > size:
            raise DataError(
                f"{url} is truncated: the record at offset {at} ends at {end}, and the file at {size}. Copy it again."
            )
        bounds.append(end)
        at = end
    return bounds


class TFRecords:
    """The records of some files, numbered. Finding them takes one pass; compressed files are unpacked meanwhile."""

    def __init__(self, urls: Sequence[str], compression: str = "") -> None:
        self.urls, self._files = urls, list(map(span_reader.locate_file, urls))
        self._unpacked = None
        sizes = [whole.version.size if whole.version else 0 for whole in self._files]
        if compression:
            self._unpacked = spool(self._unpack(compression, sizes))
        self._bases = np.cumsum([0, *sizes])
        bounds = [np.array(self._scan(number, size)) for number, size in enumerate(sizes)]
        self.counts = [len(each) - 1 for each in bounds]
        self._firsts = np.cumsum([0, *self.counts])
        # Offsets in all the files, laid end to end.
        starts = [each[:-1] + base for each, base in zip(bounds, self._bases)]
        self.offsets = np.concatenate([*starts, self._bases[-1:]])
        self.size, self.largest = int(self._bases[-1]), int(np.diff(self.offsets).max(initial=0))
        self.is_remote = not compression and not all(is_local(whole.url) for whole in self._files)

    def _unpack(self, compression: str, sizes: list[int]) -> Iterator[bytes]:
        for number, whole in enumerate(self._files):
            sizes[number] = 0
            for block in _inflated(whole, compression):
                sizes[number] += len(block)
                yield block

    def _scan(self, number: int, size: int) -> array:
        unpacked, base = self._unpacked, int(self._bases[number])
        if unpacked is not None:
            return _bounds(self.urls[number], lambda at: unpacked[base + at : base + at + HEAD.size], size)
        with operations.open(self._files[number].url, "rb") as file:

            def read_head(at: int) -> bytes:
                file.seek(at)
                return file.read(HEAD.size)

            return _bounds(self.urls[number], read_head, size)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def fingerprint(self) -> str:
        return hashlib.sha256(self.offsets.tobytes()).hexdigest()

    def _places(self, rows: np.ndarray) -> list[list[int]]:
        """Each record's file, offset and length."""
        numbers = np.searchsorted(self._firsts, rows, "right") - 1
        starts = self.offsets[rows]
        return np.stack([numbers, starts - self._bases[numbers], self.offsets[rows + 1] - starts], axis=1).tolist()

    def describe(self, row: int) -> str:
        number, offset, _ = self._places(np.array([row]))[0]
        return f"{self.urls[number]}, record {row - self._firsts[number]} at offset {offset}"

    def spans(self, rows: np.ndarray) -> list[Span]:
        places = self._places(rows) if self._unpacked is None else []
        return [Span(self._files[at].url, offset, length, self._files[at].version) for at, offset, length in places]

    def payloads(self, rows: np.ndarray, blobs: Sequence[bytes]) -> list[bytes]:
        """From the bytes of `spans(rows)`, verified."""
        if self._unpacked is not None:
            bounds = strict_zip(self.offsets[rows].tolist(), self.offsets[rows + 1].tolist())
            blobs = [self._unpacked[start:stop] for start, stop in bounds]
        payloads = [blob[HEAD.size : -TAIL] for blob in blobs]
        for row, blob, payload in strict_zip(rows.tolist(), blobs, payloads):
            if _masked_crc(payload) != int.from_bytes(blob[-TAIL:], "little"):
                raise DataError(f"{self.describe(row)} is damaged: it fails its checksum. Copy the file again.")
        return payloads

    def each(self) -> Iterator[tuple[int, bytes]]:
        step = max(1, min(1024, BATCH_BYTES // max(self.largest, 1)))
        for start in range(0, len(self), step):
            rows = np.arange(start, min(start + step, len(self)))
            yield from enumerate(self.payloads(rows, span_reader.read(self.spans(rows))), start)


@functools.cache
def _protobuf() -> tuple[Any, type[Exception]]:
    """Build the `Example` class, in a descriptor pool of its own so that it cannot clash with TensorFlow's."""
    pb2, pools, factory, messages = (
        require(f"google.protobuf.{name}", "tfrecord")
        for name in ("descriptor_pb2", "descriptor_pool", "message_factory", "message")
    )
    kinds, file = pb2.FieldDescriptorProto, pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, kind in (("Bytes", kinds.TYPE_BYTES), ("Floats", kinds.TYPE_FLOAT), ("Integers", kinds.TYPE_INT64)):
        file.message_type.add(name=name).field.add(name="value", number=1, type=kind, label=kinds.LABEL_REPEATED)
    # A map is a repeated pair on the wire.
    for name, label, fields in (
        ("Feature", kinds.LABEL_OPTIONAL, ("Bytes", "Floats", "Integers")),
        ("Pair", kinds.LABEL_OPTIONAL, ("", "Feature")),
        ("Features", kinds.LABEL_REPEATED, ("Pair",)),
        ("Example", kinds.LABEL_OPTIONAL, ("Features",)),
    ):
        message = file.message_type.add(name=name)
        for number, inner in enumerate(fields, 1):
            kind = {"type": kinds.TYPE_MESSAGE, "type_name": f".{inner}"} if inner else {"type": kinds.TYPE_STRING}
            message.field.add(name=inner.lower() or "key", number=number, label=label, **kind)
    pool = pools.DescriptorPool()
    pool.Add(file)
    return factory.GetMessageClass(pool.FindMessageTypeByName("Example")), messages.DecodeError


def features_of(record: bytes, wanted: Container[str] | None = None) -> dict[str, Values]:
    example, decode_error = _protobuf()
    try:
        pairs = example.FromString(record).features.pair
    except decode_error:
        raise ValueError("it is not a tf.train.Example") from None
    return {pair.key: _values(pair.feature) for pair in pairs if wanted is None or pair.key in wanted}


def _values(feature: Any) -> Values:
    if feature.HasField("bytes"):
        return feature.bytes.value[:]
    if feature.HasField("floats"):
        return np.array(feature.floats.value[:], np.float32)
    return np.array(feature.integers.value[:], np.int64)
