"""Which files are models, and whether one is whole."""

import enum
import json
import os
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

_CHECKPOINT = re.compile(r"\.(ckpt|safetensors|pth?|pth\.tar|pdparams|mindir|air|onnx|keras|gguf)$", re.IGNORECASE)
# These formats hold datasets as well as models.
_MAYBE_MODEL = re.compile(
    r"\.(bin|npz|h5|hdf5|pkl|pickle|joblib|pb|tflite|om|ms|msgpack|model|params|pdopt|pdmodel|weights|index)$"
    r"|\.data-\d+-of-\d+$|(model|weight|param|best|ckpt|checkpoint)[^/]*\.npy$",
    re.IGNORECASE,
)
_NAMED_AS_MODEL = re.compile(r"model|weight|param|best|ckpt|checkpoint", re.IGNORECASE)
_ZIP_START = b"PK\x03\x04"
_PART_OF_A_ZIP = re.compile(r"\.zip[^/]+$")  # `split` and 7-Zip name the parts of an archive so.
_FIRST_FIELD = b"\x0a"  # In protobuf: field 1, followed by its length.
_CRC_MARK, _CRC_BYTES = b"crc_num", 17  # MindSpore's `crc_check=True` appends this.
_LARGEST_HEADER = 100_000_000  # The safetensors format allows no more.


def is_checkpoint(name: str) -> bool:
    return bool(_CHECKPOINT.search(name))


def is_model(name: str) -> bool:
    return is_checkpoint(name) or bool(_MAYBE_MODEL.search(name))


def is_model_among_data(name: str) -> bool:
    """Beside a dataset, a `.npz` or `.pkl` is mostly prepared data, unless its name says otherwise."""
    return is_checkpoint(name) or (is_model(name) and bool(_NAMED_AS_MODEL.search(name)))


class FileStructure(enum.Enum):
    COMPLETE = enum.auto()
    CUT_SHORT = enum.auto()
    # Another format, or a `.ckpt` that ends after a parameter: that format does not say how many there should be.
    UNKNOWN = enum.auto()


@dataclass(frozen=True)
class Evidence:
    """What is known of a file that changed since it was last stored."""

    structure: FileStructure = FileStructure.UNKNOWN
    untouched_by_stop: bool = False  # It was closed when the script was told to stop, and has not changed since.
    open_when_killed: bool = False
    is_log: bool = False
    is_empty_model: bool = False
    shrank_in_place: bool = False  # The script overwrote a stored file, and left it shorter.
    open_when_stopped: bool = False
    script_crashed: bool = False


def is_whole(file: Evidence) -> bool:
    """Whether a file may take its plain name. The first row that fits decides.

    | Evidence | Whole |
    |---|---|
    | Its structure is cut short | No |
    | Its structure is complete | Yes |
    | The stop did not touch it | Yes |
    | It was open when its process was killed, and is no log | No |
    | It shrank in place or is an empty model, and the script crashed or was stopped with it open | No |
    | Anything else | Yes |
    """
    if file.structure is not FileStructure.UNKNOWN:
        return file.structure is FileStructure.COMPLETE
    if file.untouched_by_stop:
        return True
    if file.open_when_killed and not file.is_log:
        return False
    looks_unfinished = file.shrank_in_place or file.is_empty_model
    return not (looks_unfinished and (file.script_crashed or file.open_when_stopped))


def structure_of(path: Path, name: str) -> FileStructure:
    """Only headers are read. A zip is known by its first bytes, since PyTorch saves one under any name."""
    with path.open("rb") as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(9)
        is_zip = start.startswith(_ZIP_START) or (start and is_model(name) and _ZIP_START.startswith(start))
        if is_zip and not _PART_OF_A_ZIP.search(name):
            return _zip_structure(file)
        if name.lower().endswith(".safetensors") and start:
            return _safetensors_structure(file, start, size)
        if name.lower().endswith(".ckpt") and start.startswith(_FIRST_FIELD):
            return _ckpt_structure(file, size)
    return FileStructure.UNKNOWN


def _zip_structure(file: IO[bytes]) -> FileStructure:
    try:
        with zipfile.ZipFile(file) as archive:
            # A zip that is stored inside a cut one has a directory too, but not for the first member.
            lists_first_member = any(member.header_offset == 0 for member in archive.infolist())
    except (zipfile.BadZipFile, OSError):
        return FileStructure.CUT_SHORT
    except (NotImplementedError, ValueError):  # It has a directory, in a form that Python does not read.
        return FileStructure.UNKNOWN
    return FileStructure.COMPLETE if lists_first_member else FileStructure.CUT_SHORT


def _safetensors_structure(file: IO[bytes], start: bytes, size: int) -> FileStructure:
    """The file is the header's length in eight bytes, the header as JSON, and the tensors at the header's offsets."""
    header_size = int.from_bytes(start[:8], "little")
    if header_size > _LARGEST_HEADER or start[8:] not in (b"", b"{"):
        return FileStructure.UNKNOWN
    file.seek(8)
    try:
        header = json.loads(file.read(header_size))
        ends = [int(tensor["data_offsets"][1]) for name, tensor in header.items() if name != "__metadata__"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return FileStructure.CUT_SHORT
    return FileStructure.COMPLETE if size >= 8 + header_size + max(ends, default=0) else FileStructure.CUT_SHORT


def _ckpt_structure(file: IO[bytes], size: int) -> FileStructure:
    """The file is a run of protobuf records, one for each parameter. Each starts with the parameter's name."""
    position = 0
    while position < size:
        file.seek(position)
        head = file.read(_CRC_BYTES + 1)
        if _CRC_MARK.startswith(head[: len(_CRC_MARK)]):
            return FileStructure.COMPLETE if len(head) == _CRC_BYTES else FileStructure.CUT_SHORT
        length, after = _varint(head, 1)
        if head[:1] != _FIRST_FIELD or head[after : after + 1] not in (b"", _FIRST_FIELD):
            # After a crash, a file system may show zeros where the last writes were.
            return FileStructure.CUT_SHORT if position and not any(head) else FileStructure.UNKNOWN
        position += after + length
    return FileStructure.UNKNOWN if position == size else FileStructure.CUT_SHORT


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """The number, and where it ends. For one that is cut off, that is past the end of `data`."""
    value = 0
    for index, byte in enumerate(data[start:]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, start + index + 1
    return value, len(data) + 1
