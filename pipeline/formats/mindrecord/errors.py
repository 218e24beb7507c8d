"""MindSpore's status values and exception names, and the error for a damaged file."""

from enum import Enum

from mslaunch.pipeline.errors import DataError


class MSRStatus(Enum):
    """What writing calls return. It is always SUCCESS, since a failure raises."""

    SUCCESS = 0
    FAILED = 1

    def __repr__(self) -> str:
        return str(self)


SUCCESS, FAILED = MSRStatus.SUCCESS, MSRStatus.FAILED


class MindRecordException(DataError):
    """The base of all MindRecord errors. It is also a RuntimeError and a ValueError, which new MindSpores raise."""

    @property
    def error_msg(self) -> str:
        return str(self)


class ParamValueError(MindRecordException):
    """An argument has a value that cannot be used."""


class ParamTypeError(MindRecordException, TypeError):
    """An argument has the wrong type."""


class MRMInvalidSchemaError(MindRecordException):
    """A schema is malformed, missing or given twice."""


class MRMDefineIndexError(MindRecordException):
    """`add_index` names a field that cannot be indexed."""


class MRMValidateDataError(MindRecordException):
    """A row does not fit the schema or a page."""


class MRMOpenError(MindRecordException):
    """A file cannot be written, because it exists already."""


class MRMInvalidHeaderSizeError(MindRecordException):
    """The header size is out of range, or too small for the file's pages."""


class MRMInvalidPageSizeError(MindRecordException):
    """The page size is out of range."""


class MRMDefineCategoryError(MindRecordException):
    """`MindPage.category_field` is not set, or is not an indexed field."""


def damaged(url: str, offset: int, problem: str) -> MindRecordException:
    return MindRecordException(f"{url} is damaged at offset {offset}: {problem}. Copy or convert it again.")
