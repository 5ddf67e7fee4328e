"""A file's bytes as a stream: unpacked if it is compressed, and as UTF-8 with line feeds if it is text."""

from __future__ import annotations

import io
import lzma
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa

from tidemill.config.data import DataConfig
from tidemill.errors import InputError, PassingError
from tidemill.readers import limits
from tidemill.readers.sources.files import Source
from tidemill.readers.sources.globs import is_no_sample, is_passed_over
from tidemill.readers.spelling import listed

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_CODECS = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ",
    "zip": rb"PK(\x03\x04|\x05\x06)",
}
_MODULES = {"bzip2": "bz2", "xz": "lzma"}
# Members that make a zip archive a format of its own: Office's, OpenDocument's or NumPy's.
_OWN_FORMAT = re.compile(r"\[Content_Types\]\.xml|mimetype|.*\.npy")
_PIECE = 1 << 18


def compression(source: Source) -> str | None:
    head = source.read(0, 10)
    codec = next((codec for codec, magic in _CODECS.items() if re.match(magic, head)), None)
    if codec == "zip" and any(map(_OWN_FORMAT.fullmatch, archive_of(source).namelist())):
        return None
    return codec


def archive_of(source: Source) -> zipfile.ZipFile:
    with _explained(source, "zip"):
        return zipfile.ZipFile(source.open())


def unpacked(source: Source, data: DataConfig) -> io.BufferedReader:
    """The file's bytes, decompressed. The stream is seekable only if the file isn't compressed."""
    codec = compression(source)
    return source.open() if codec is None else _unpacking(source, codec, data.max_expansion)


def seekable(source: Source, data: DataConfig) -> Source:
    """For formats that are read from their end. Each process unpacks a compressed file once, to a nameless one."""
    codec = compression(source)
    return source if codec is None else _copy(source, codec, data.max_expansion)


@dataclass(frozen=True, kw_only=True)
class _Copy(Source):
    file: IO[bytes]

    def read(self, start: int, stop: int) -> bytes:
        return os.pread(self.file.fileno(), max(0, min(stop, self.size) - start), start)


@lru_cache(maxsize=1)
def _copy(source: Source, codec: str, max_expansion: int) -> _Copy:
    stream = _unpacking(source, codec, max_expansion)
    try:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        file.writelines(iter(lambda: stream.read(_PIECE), b""))
        file.flush()
    except OSError as error:
        raise PassingError(f"Could not unpack {source.name} to a temporary file: {error}.") from None
    return _Copy(source.location, file.tell(), source.modified, source.fingerprint, file=file)


def _unpacking(source: Source, codec: str, max_expansion: int) -> io.BufferedReader:
    stream: Any
    with _explained(source, codec):
        if codec == "zip":
            stream = _only_member(source, max_expansion)
        elif codec in _MODULES:
            stream = import_module(_MODULES[codec]).open(source.open())
        else:
            stream = pa.CompressedInputStream(source.open(), codec)
    size = 0

    def piece() -> bytes:
        nonlocal size
        with _explained(source, codec):
            content: bytes = stream.read(_PIECE)
        size += len(content)
        limits.check_expansion(source.name, source.size, size, max_expansion)
        return content

    return io.BufferedReader(_PulledStream(piece))


def _only_member(source: Source, max_expansion: int) -> IO[bytes]:
    archive = archive_of(source)
    tables = [
        each
        for each in archive.infolist()
        if not (each.is_dir() or is_no_sample(each.filename.rpartition("/")[2]))
        and not any(map(is_passed_over, each.filename.split("/")[:-1]))
    ]
    if len(tables) != 1:
        held = listed([each.filename for each in tables], 5) or "no table"
        raise InputError(
            f"{source.name} is a zip archive with {held}. Unpack it, or zip each table on its own."
        )
    if tables[0].flag_bits & 1:
        raise InputError(f"{source.name} has a password. Unpack it, and name the file in it.")
    limits.check_expansion(source.name, source.size, tables[0].file_size, max_expansion)
    return archive.open(tables[0])


@contextmanager
def _explained(source: Source, codec: str) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise InputError(f"{source.name} can't be unpacked ({error}). Unpack it, or use gzip.") from error
    except (OSError, EOFError, pa.ArrowInvalid, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(
            f"{source.name} is cut short or damaged ({codec}: {error}). Deliver the whole file again."
        ) from error


def text_stream(source: Source, data: DataConfig) -> io.BufferedReader:
    """The file as UTF-8 with line feeds. The stream is seekable only if its own bytes are such text already."""
    stream = unpacked(source, data)
    head = stream.peek()
    if data.encoding == "utf-8" and (b"\n" in head or b"\r" not in head[:-1]):
        return stream
    text = io.TextIOWrapper(stream, data.encoding)

    def piece() -> bytes:
        try:
            return text.read(_PIECE).encode()
        except UnicodeError as error:
            raise InputError(f"{source.name} {not_text(data.encoding)}.") from error

    return io.BufferedReader(_PulledStream(piece))


def not_text(encoding: str) -> str:
    return f'is not {encoding.upper()} text. Set data.encoding to what it is, such as "cp1252" or "utf-16"'


class _PulledStream(io.RawIOBase):
    def __init__(self, next_piece: Callable[[], bytes]) -> None:
        self._next_piece, self._left = next_piece, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer).cast("B")
        self._left = self._left or memoryview(self._next_piece())
        count = min(len(view), len(self._left))
        view[:count], self._left = self._left[:count], self._left[count:]
        return count
