"""A file's bytes as a stream: unpacked if it is gzip or zstd, and as UTF-8 with line feeds if it is text."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import TYPE_CHECKING

import pyarrow as pa

from tidemill.config.data import DataConfig
from tidemill.errors import InputError
from tidemill.readers import limits
from tidemill.readers.sources.files import Source

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_PIECE = 1 << 18


def compression(source: Source) -> str | None:
    head = source.read(0, 4)
    return next((codec for magic, codec in _CODECS.items() if head.startswith(magic)), None)


def unpacked(source: Source, data: DataConfig) -> io.BufferedReader:
    """The file's bytes, decompressed. The stream is seekable only if the file isn't compressed."""
    codec = compression(source)
    if codec is None:
        return source.open()
    stream, size = pa.CompressedInputStream(source.open(), codec), 0

    def piece() -> bytes:
        nonlocal size
        try:
            content: bytes = stream.read(_PIECE)
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(
                f"{source.name} is cut short or damaged ({codec}: {error}). Deliver the whole file again."
            ) from error
        size += len(content)
        limits.check_expansion(source.name, source.size, size, data.max_expansion)
        return content

    return io.BufferedReader(_PulledStream(piece))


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
