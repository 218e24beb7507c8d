"""MindSpore's converter classes. Sources and destinations may be URLs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.convert import images, tables
from mslaunch.pipeline.convert.images import Conversion
from mslaunch.pipeline.formats.file_patterns import find_files
from mslaunch.pipeline.formats.mindrecord.errors import SUCCESS, MSRStatus
from mslaunch.pipeline.formats.mindrecord.writer import FileWriter
from mslaunch.pipeline.formats.tfrecord import TFRecords
from mslaunch.pipeline.loaders.images import cifar
from mslaunch.storage.base.urls import normalise


class _Converter:
    def __init__(self, source: Any, destination: str, partition_number: int = 1) -> None:
        FileWriter(destination, partition_number)  # checks both
        self.source, self.destination, self.partition_number = source, destination, partition_number

    def _conversions(self) -> Iterable[Conversion]:
        raise NotImplementedError

    def _write(self, index: Sequence[str] | None = None) -> MSRStatus:
        for conversion in list(self._conversions()):
            writer = FileWriter(f"{self.destination}{conversion.suffix}", self.partition_number)
            replace(conversion, index=index or conversion.index).write(writer)
        return SUCCESS

    def transform(self) -> MSRStatus:
        """Read the source, and write and commit the files. A failure raises."""
        return self._write()

    def run(self) -> MSRStatus:
        """The same as `transform`."""
        return self._write()


class _CifarConverter(_Converter):
    _kind: cifar.Cifar

    def __init__(self, source: str, destination: str) -> None:
        super().__init__(source, destination)

    def _conversions(self) -> Iterable[Conversion]:
        return images.from_cifar(type(self).__name__, self.source, self._kind)

    def transform(self, fields: list[str] | None = None) -> MSRStatus:
        """`fields` are those to index."""
        check_type(f"{type(self).__name__}: fields", fields or [], list, tuple)
        return self._write(fields)

    def run(self, fields: list[str] | None = None) -> MSRStatus:
        """The same as `transform`."""
        return self.transform(fields)


class Cifar10ToMR(_CifarConverter):
    """Writes `destination` and `destination + "_test"`, with the fields `id`, `label` and `data` (a JPEG)."""

    _kind = cifar.CIFAR10


class Cifar100ToMR(_CifarConverter):
    """As `Cifar10ToMR`, with `fine_label` and `coarse_label`."""

    _kind = cifar.CIFAR100


class MnistToMR(_Converter):
    """Writes `destination` + `_train.mindrecord` and `_test.mindrecord`, with `label` and `data` (a JPEG)."""

    def _conversions(self) -> Iterable[Conversion]:
        return images.from_mnist("MnistToMR", self.source)


class ImageNetToMR(_Converter):
    """Each line of `map_file` names a folder of images in `image_dir`, and its label."""

    def __init__(
        self, map_file: str, image_dir: str, destination: str, partition_number: int = 1, *, encoding: str = "utf-8"
    ) -> None:
        super().__init__(image_dir, destination, partition_number)
        self.map_file, self.image_dir, self._encoding = map_file, image_dir, encoding

    def _conversions(self) -> Iterable[Conversion]:
        labels = images.read_label_map(normalise(self.map_file), self._encoding)
        return [images.from_images("ImageNetToMR", self.image_dir, labels)]


class CsvToMR(_Converter):
    """A column becomes int64, float64, int32 (true and false) or text, whichever holds all its cells."""

    def __init__(
        self,
        source: str,
        destination: str,
        columns_list: list[str] | None = None,
        partition_number: int = 1,
        *,
        field_delim: str = ",",
        encoding: str = "utf-8",
    ) -> None:
        super().__init__(source, destination, partition_number)
        check_type("CsvToMR: columns_list", columns_list or [], list, tuple)
        self.columns_list, self._dialect = columns_list, (field_delim, encoding)

    def _conversions(self) -> Iterable[Conversion]:
        return [tables.from_csv(normalise(self.source), self.columns_list, *self._dialect)]


class TFRecordToMR(_Converter):
    """`feature_dict` holds `tf.io.FixedLenFeature`s or, without TensorFlow, any objects with `shape` and `dtype`."""

    def __init__(
        self, source: str, destination: str, feature_dict: dict[str, Any], bytes_fields: list[str] | None = None
    ) -> None:
        super().__init__(source, destination)
        check_type("TFRecordToMR: feature_dict", feature_dict, dict)
        check_type("TFRecordToMR: bytes_fields", bytes_fields or [], list, tuple)
        self._declared = tables.declared_features(feature_dict, bytes_fields or ())
        self._defaults = {name: getattr(feature, "default_value", None) for name, feature in feature_dict.items()}

    def _conversion(self) -> Conversion:
        records = TFRecords(find_files("TFRecordToMR", self.source))
        return tables.from_tfrecord(records, self._declared, self._defaults)

    def _conversions(self) -> Iterable[Conversion]:
        return [self._conversion()]

    def tfrecord_iterator(self) -> Iterable[Any]:
        """The rows as they would be written, without writing them."""
        return self._conversion().rows

    tfrecord_iterator_oldversion = tfrecord_iterator
