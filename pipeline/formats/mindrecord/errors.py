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
    """MindSpore raises its own types in old releases, and RuntimeError or ValueError in new ones. This is all three."""

    @property
    def error_msg(self) -> str:
        return str(self)


class ParamValueError(MindRecordException):
    pass


class ParamTypeError(MindRecordException, TypeError):
    pass


class MRMInvalidSchemaError(MindRecordException):
    pass


class MRMDefineIndexError(MindRecordException):
    pass


class MRMValidateDataError(MindRecordException):
    pass


class MRMOpenError(MindRecordException):
    pass


class MRMInvalidHeaderSizeError(MindRecordException):
    pass


class MRMInvalidPageSizeError(MindRecordException):
    pass


class MRMDefineCategoryError(MindRecordException):
    pass


def damaged(url: str, offset: int, problem: str) -> MindRecordException:
    return MindRecordException(f"{url} is damaged at offset {offset}: {problem}. Copy or convert it again.")
