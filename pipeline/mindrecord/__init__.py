"""MindSpore's `mindrecord` API."""

from mslaunch.pipeline.convert.mindspore_classes import Cifar10ToMR as Cifar10ToMR
from mslaunch.pipeline.convert.mindspore_classes import Cifar100ToMR as Cifar100ToMR
from mslaunch.pipeline.convert.mindspore_classes import CsvToMR as CsvToMR
from mslaunch.pipeline.convert.mindspore_classes import ImageNetToMR as ImageNetToMR
from mslaunch.pipeline.convert.mindspore_classes import MnistToMR as MnistToMR
from mslaunch.pipeline.convert.mindspore_classes import TFRecordToMR as TFRecordToMR
from mslaunch.pipeline.formats.mindrecord.encryption import set_dec_mode as set_dec_mode
from mslaunch.pipeline.formats.mindrecord.encryption import set_enc_key as set_enc_key
from mslaunch.pipeline.formats.mindrecord.encryption import set_enc_mode as set_enc_mode
from mslaunch.pipeline.formats.mindrecord.errors import FAILED as FAILED
from mslaunch.pipeline.formats.mindrecord.errors import SUCCESS as SUCCESS
from mslaunch.pipeline.formats.mindrecord.errors import MindRecordException as MindRecordException
from mslaunch.pipeline.formats.mindrecord.errors import MRMDefineCategoryError as MRMDefineCategoryError
from mslaunch.pipeline.formats.mindrecord.errors import MRMDefineIndexError as MRMDefineIndexError
from mslaunch.pipeline.formats.mindrecord.errors import MRMInvalidHeaderSizeError as MRMInvalidHeaderSizeError
from mslaunch.pipeline.formats.mindrecord.errors import MRMInvalidPageSizeError as MRMInvalidPageSizeError
from mslaunch.pipeline.formats.mindrecord.errors import MRMInvalidSchemaError as MRMInvalidSchemaError
from mslaunch.pipeline.formats.mindrecord.errors import MRMOpenError as MRMOpenError
from mslaunch.pipeline.formats.mindrecord.errors import MRMValidateDataError as MRMValidateDataError
from mslaunch.pipeline.formats.mindrecord.errors import MSRStatus as MSRStatus
from mslaunch.pipeline.formats.mindrecord.errors import ParamTypeError as ParamTypeError
from mslaunch.pipeline.formats.mindrecord.errors import ParamValueError as ParamValueError
from mslaunch.pipeline.formats.mindrecord.reader import FileReader as FileReader
from mslaunch.pipeline.formats.mindrecord.reader import MindPage as MindPage
from mslaunch.pipeline.formats.mindrecord.writer import FileWriter as FileWriter


def set_hash_mode(hash_mode: object) -> None:
    """The hash of each whole file in MindSpore 2.3 and 2.4. Only None, which turns it off, is accepted."""
    if hash_mode is not None:
        raise NotImplementedError(
            "set_hash_mode: mslaunch does not write or check hashes of whole files. Remove the call, since each page "
            "that it writes has a checksum, or set `engine: mindspore` in job.yaml."
        )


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


__all__ = [name for name in dir() if not name.startswith("_")]
