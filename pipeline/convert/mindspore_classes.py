"""MindSpore's converter classes. Sources and destinations may be URLs.

Every script that imports `mindrecord` loads this module. The code that reads the sources is therefore imported only
when a converter runs, to keep start-up quick.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.formats.folders import find_files
from mslaunch.pipeline.formats.mindrecord.errors import SUCCESS, MSRStatus
from mslaunch.pipeline.formats.mindrecord.writer import FileWriter
from mslaunch.storage.base.urls import normalise

if TYPE_CHECKING:
    from mslaunch.pipeline.convert.images import Conversion


class _Converter:
    _format: str

    def __init__(self, source: Any, destination: str, partition_number: int = 1) -> None:
        FileWriter(destination, partition_number)  # only to check these two arguments
        self.source, self.destination, self.partition_number = source, destination, partition_number

    def _conversions(self) -> Iterable[Conversion]:
        from mslaunch.pipeline.convert.detect import open_format

        return open_format(type(self).__name__, self._format, self.source)

    def _write(self, index: Sequence[str] | None = None) -> MSRStatus:
        for conversion in list(self._conversions()):
            writer = FileWriter(f"{self.destination}{conversion.suffix}", self.partition_number)
            replace(conversion, index=index or conversion.index).write(writer)
        return SUCCESS

    def transform(self) -> MSRStatus:
        """Read the source, and write and commit the files. A failure raises."""
        return self._write()

    run = transform


class _CifarConverter(_Converter):
    def __init__(self, source: str, destination: str) -> None:
        super().__init__(source, destination)

    def transform(self, fields: list[str] | None = None) -> MSRStatus:
        """Read the source, and write and commit the files. `fields` names the fields to index."""
        check_type(f"{type(self).__name__}: fields", fields or [], list, tuple)
        return self._write(fields)

    run = transform


class Cifar10ToMR(_CifarConverter):
    """Convert CIFAR-10 to `destination` and `destination + "_test"`, with `id`, `label` and `data` (a JPEG)."""

    _format = "cifar10"


class Cifar100ToMR(_CifarConverter):
    """Convert CIFAR-100 as `Cifar10ToMR` does, with `fine_label` and `coarse_label` in place of `label`."""

    _format = "cifar100"


class MnistToMR(_Converter):
    """Convert MNIST to `destination` + `_train.mindrecord` and `_test.mindrecord`: `label` and `data` (a JPEG)."""

    _format = "mnist"


class ImageNetToMR(_Converter):
    """Convert folders of images. Each line of `map_file` names a folder in `image_dir` and its label.

    The fields are `file_name`, `label` and `image`. Each folder must hold its images directly.
    """

    def __init__(
        self, map_file: str, image_dir: str, destination: str, partition_number: int = 1, *, encoding: str = "utf-8"
    ) -> None:
        super().__init__(image_dir, destination, partition_number)
        self.map_file, self.image_dir, self._encoding = map_file, image_dir, encoding

    def _conversions(self) -> Iterable[Conversion]:
        from mslaunch.pipeline.convert import images

        labels = images.read_label_map(normalise(self.map_file), self._encoding)
        return [images.from_images("ImageNetToMR", self.image_dir, labels)]


class CsvToMR(_Converter):
    """Convert a CSV file with a header. Each column gets the type that holds all its cells: a number, or text.

    Whole numbers become int64, and `true` and `false` int32. Other numbers become float64, with NaN for an empty cell
    or for one spelling of a missing value, such as `NA`. A column stays text if a number would lose something, as with
    `007`, `+86`, `1e5`, `1,234`, `5%`, too many digits, or `1.10` beside `1.9`. A warning names that cell.

    Without `field_delim`, the separator (a comma, `;`, a tab or `|`) is found in the first 200 records. Up to 20 title
    lines above the header are left out, with a warning. If `;` was found, `1,5` becomes a number, unless every comma in
    its column could separate thousands. A file that can be read in two ways is an error until you name the separator.
    """

    def __init__(
        self,
        source: str,
        destination: str,
        columns_list: list[str] | None = None,
        partition_number: int = 1,
        *,
        field_delim: str | None = None,
        encoding: str = "utf-8",
    ) -> None:
        super().__init__(source, destination, partition_number)
        check_type("CsvToMR: columns_list", columns_list or [], list, tuple)
        self.columns_list, self._dialect = columns_list, (field_delim, encoding)

    def _conversions(self) -> Iterable[Conversion]:
        from mslaunch.pipeline.convert import tables

        return [tables.from_csv(normalise(self.source), self.columns_list, *self._dialect)]


class TFRecordToMR(_Converter):
    """Convert TFRecord files. `feature_dict` holds `FixedLenFeature`s, or any objects with `shape` and `dtype`."""

    def __init__(
        self, source: str, destination: str, feature_dict: dict[str, Any], bytes_fields: list[str] | None = None
    ) -> None:
        from mslaunch.pipeline.convert import tables

        super().__init__(source, destination)
        check_type("TFRecordToMR: feature_dict", feature_dict, dict)
        check_type("TFRecordToMR: bytes_fields", bytes_fields or [], list, tuple)
        self._declared = tables.declared_features(feature_dict, bytes_fields or ())
        self._defaults = {name: getattr(feature, "default_value", None) for name, feature in feature_dict.items()}

    def _conversions(self) -> list[Conversion]:
        from mslaunch.pipeline.convert import tables

        records = tables.TFRecords(find_files("TFRecordToMR", self.source))
        return [tables.from_tfrecord(records, self._declared, self._defaults)]

    def tfrecord_iterator(self) -> Iterable[Any]:
        """The rows as they would be written, without writing them."""
        return self._conversions()[0].rows

    tfrecord_iterator_oldversion = tfrecord_iterator
