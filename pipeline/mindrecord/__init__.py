"""MindSpore's `mindrecord` API."""

from mslaunch.pipeline.convert.mindspore_classes import (
    Cifar10ToMR,
    Cifar100ToMR,
    CsvToMR,
    ImageNetToMR,
    MnistToMR,
    TFRecordToMR,
)
from mslaunch.pipeline.formats.mindrecord.encryption import set_dec_mode, set_enc_key, set_enc_mode
from mslaunch.pipeline.formats.mindrecord.errors import (
    FAILED,
    SUCCESS,
    MindRecordException,
    MRMDefineCategoryError,
    MRMDefineIndexError,
    MRMInvalidHeaderSizeError,
    MRMInvalidPageSizeError,
    MRMInvalidSchemaError,
    MRMOpenError,
    MRMValidateDataError,
    MSRStatus,
    ParamTypeError,
    ParamValueError,
)
from mslaunch.pipeline.formats.mindrecord.reader import FileReader, MindPage
from mslaunch.pipeline.formats.mindrecord.writer import FileWriter

__all__ = [
    "FAILED",
    "SUCCESS",
    "Cifar10ToMR",
    "Cifar100ToMR",
    "CsvToMR",
    "DbConnectionError",
    "FileReader",
    "FileWriter",
    "ImageNetToMR",
    "MRMAddIndexError",
    "MRMAddSchemaError",
    "MRMBuildSchemaError",
    "MRMCloseError",
    "MRMCommitError",
    "MRMDefineBlobError",
    "MRMDefineCategoryError",
    "MRMDefineIndexError",
    "MRMFetchCandidateFieldsError",
    "MRMFetchDataError",
    "MRMFinishError",
    "MRMGenerateIndexError",
    "MRMGetMetaError",
    "MRMIndexGeneratorError",
    "MRMInitSegmentError",
    "MRMInvalidHeaderSizeError",
    "MRMInvalidPageSizeError",
    "MRMInvalidSchemaError",
    "MRMLaunchError",
    "MRMOpenError",
    "MRMOpenForAppendError",
    "MRMReadCategoryInfoError",
    "MRMSetHeaderError",
    "MRMUnsupportedSchemaError",
    "MRMValidateDataError",
    "MRMWriteDatasetError",
    "MSRStatus",
    "MindPage",
    "MindRecordException",
    "MnistToMR",
    "ParamMissError",
    "ParamTypeError",
    "ParamValueError",
    "PathNotExistsError",
    "TFRecordToMR",
    "UnknownError",
    "set_dec_mode",
    "set_enc_key",
    "set_enc_mode",
]


# mslaunch never raises the exceptions below. They exist because scripts name them in `except` clauses.
class DbConnectionError(MindRecordException): ...


class MRMAddIndexError(MindRecordException): ...


class MRMAddSchemaError(MindRecordException): ...


class MRMBuildSchemaError(MindRecordException): ...


class MRMCloseError(MindRecordException): ...


class MRMCommitError(MindRecordException): ...


class MRMDefineBlobError(MindRecordException): ...


class MRMFetchCandidateFieldsError(MindRecordException): ...


class MRMFetchDataError(MindRecordException): ...


class MRMFinishError(MindRecordException): ...


class MRMGenerateIndexError(MindRecordException): ...


class MRMGetMetaError(MindRecordException): ...


class MRMIndexGeneratorError(MindRecordException): ...


class MRMInitSegmentError(MindRecordException): ...


class MRMLaunchError(MindRecordException): ...


class MRMOpenForAppendError(MindRecordException): ...


class MRMReadCategoryInfoError(MindRecordException): ...


class MRMSetHeaderError(MindRecordException): ...


class MRMUnsupportedSchemaError(MindRecordException): ...


class MRMWriteDatasetError(MindRecordException): ...


class ParamMissError(MindRecordException): ...


class PathNotExistsError(MindRecordException): ...


class UnknownError(MindRecordException): ...
