"""Files that are encrypted whole, by AES-GCM or by a user's functions, in MindSpore's framing."""

from __future__ import annotations

import os
import struct
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any, Union

from mslaunch.extras import require
from mslaunch.pipeline.formats.mindrecord.byte_ranges import File
from mslaunch.pipeline.formats.mindrecord.errors import MindRecordException, ParamValueError, damaged
from mslaunch.pipeline.formats.packed_values import spool

AES_GCM, BY_FUNCTION, MARK = "AES-GCM", "UDF-ENC", b"ENCRYPT"
TRAILER_BYTES = 4 + len(AES_GCM) + len(MARK)
FRAME = struct.Struct("<4s16sII16sI")  # magic, tag, length of the rest, length of the IV, IV, length of the text
MAGIC, NONCE_BYTES = bytes.fromhex("d85e3a7f"), 12
BLOCK = 4 << 20

# Called with the file to read, its size, the file to write and the key.
Mode = Union[str, Callable[[IO[bytes], int, IO[bytes], str], object]]


@dataclass(repr=False)
class Cipher:
    key: str = ""
    encrypt: Mode = AES_GCM
    decrypt: Mode | None = None

    def encrypted(self, source: IO[bytes]) -> Iterator[bytes]:
        if callable(self.encrypt):
            yield from _through(self.encrypt, source, os.fstat(source.fileno()).st_size, self.key)
        else:
            aes = _aes(self.key)
            while block := source.read(BLOCK):
                iv = os.urandom(16)
                encrypted = aes.encrypt(iv[:NONCE_BYTES], block, None)
                head = FRAME.pack(MAGIC, encrypted[-16:], 24 + len(block), len(iv), iv, len(block))
                yield (FRAME.size + len(block)).to_bytes(4, "big") + head + encrypted[:-16]
        yield bytes(4) + (BY_FUNCTION if callable(self.encrypt) else AES_GCM).encode() + MARK


_settings = Cipher()


def set_enc_key(enc_key: str | None) -> None:
    """Set the key, of 16, 24 or 32 characters, for files written and read from now on. None turns encryption off.

    AES-GCM needs the `encryption` extra. An encrypted file is read whole when it is opened, and past 32 MiB its plain
    text is held in an unnamed file in `TMPDIR`. MindSpore 2.3's AES-CBC and SM4 files are refused.
    """
    if enc_key is not None and (not isinstance(enc_key, str) or len(enc_key.encode()) not in (16, 24, 32)):
        raise ParamValueError("set_enc_key: enc_key must be None, or a string of 16, 24 or 32 characters.")
    _settings.key = enc_key or ""


def set_enc_mode(enc_mode: Mode = AES_GCM) -> None:
    """Set how files are encrypted once there is a key: "AES-GCM", or a function(source, size, target, key)."""
    _settings.encrypt = _checked("set_enc_mode", enc_mode)


def set_dec_mode(dec_mode: Mode | None = AES_GCM) -> None:
    """Set how files are decrypted: "AES-GCM", or a function(source, size, target, key) that undoes your own."""
    _settings.decrypt = None if dec_mode is None else _checked("set_dec_mode", dec_mode)


def _checked(who: str, mode: Mode) -> Mode:
    if mode != AES_GCM and not callable(mode):
        raise ParamValueError(f"{who}: the mode must be {AES_GCM!r} or a function, got {mode!r:.12}")
    return mode


def cipher_for_writing() -> Cipher | None:
    return Cipher(_settings.key, _settings.encrypt) if _settings.key else None


def _aes(key: str) -> Any:
    return require("cryptography.hazmat.primitives.ciphers.aead", "encryption").AESGCM(key.encode())


def _through(function: Callable, source: IO[bytes], size: int, key: str) -> Iterator[bytes]:
    with tempfile.TemporaryFile() as target:
        function(source, size, target, key)
        target.seek(0)
        yield from iter(lambda: target.read(BLOCK), b"")


def is_encrypted(file: File) -> bool:
    return file.size >= TRAILER_BYTES and file.read(range(file.size - len(MARK), file.size)) == MARK


def decrypted(file: File) -> Any:
    """The plain bytes, in memory or in a temporary file that has no name."""
    mode = file.read(range(file.size - TRAILER_BYTES + 4, file.size - len(MARK))).decode("latin-1")
    if not _settings.key:
        raise MindRecordException(f"{file.url} is encrypted. Call mindrecord.set_enc_key before opening it.")
    if mode == AES_GCM:
        return spool(_frames(file, _settings.key))
    if mode != BY_FUNCTION:
        raise MindRecordException(f"{file.url} is encrypted with {mode!r}, and only {AES_GCM} can be read.")
    if not callable(_settings.decrypt):
        raise MindRecordException(
            f"{file.url} was encrypted by a function. Pass the function that decrypts it to set_dec_mode."
        )
    with tempfile.TemporaryFile() as copy:
        copy.writelines(file.read(range(at, min(at + BLOCK, file.size))) for at in range(0, file.size, BLOCK))
        copy.seek(0)
        return spool(_through(_settings.decrypt, copy, file.size - len(MARK), _settings.key))


def _frames(file: File, key: str) -> Iterator[bytes]:
    aes, at, end = _aes(key), 0, file.size - TRAILER_BYTES
    invalid_tag = require("cryptography.exceptions", "encryption").InvalidTag
    while at < end:
        length = int.from_bytes(file.read(range(at, at + 4)), "big")
        if not FRAME.size <= length <= min(end - at - 4, 2**30):
            raise damaged(file.url, at, f"an encrypted frame cannot have {length} bytes")
        frame = file.read(range(at + 4, at + 4 + length))
        _, tag, _, _, iv, _ = FRAME.unpack_from(frame)
        try:
            yield aes.decrypt(iv[:NONCE_BYTES], frame[FRAME.size :] + tag, None)
        except invalid_tag:
            problem = "the key is wrong, or the file is damaged" if not at else "the file is damaged"
            raise MindRecordException(f"{file.url} cannot be decrypted at offset {at}: {problem}.") from None
        at += 4 + length
