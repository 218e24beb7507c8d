"""TensorFlow's `Example` message, read with protobuf alone."""

import functools
from collections.abc import Container
from typing import Any

import numpy as np

from mslaunch.extras import require

Values = np.ndarray | list[bytes]


@functools.cache
def _protobuf() -> tuple[Any, type[Exception]]:
    """In a pool of its own, so that it cannot clash with TensorFlow's definition."""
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
