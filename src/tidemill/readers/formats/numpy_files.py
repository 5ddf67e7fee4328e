"""NumPy's own files, streamed: npy holds one table or stack of images, npz the arrays `x` and `y`."""

from __future__ import annotations

import io
import math
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from tidemill.errors import InputError
from tidemill.readers import limits
from tidemill.readers.formats.arrays import ArrayReader, Pair, read_rows
from tidemill.readers.sources.streams import seekable, unpacked
from tidemill.readers.spelling import listed


class NpyReader(ArrayReader):
    def pairs(self) -> Iterator[Pair]:
        with unpacked(self.source, self.data) as stream:
            samples = _stored(self.source.name, stream)
            for rows in samples.rows(samples.at_once):
                yield rows, None


class NpzReader(ArrayReader):
    def pairs(self) -> Iterator[Pair]:
        name = self.source.name
        try:
            with zipfile.ZipFile(seekable(self.source, self.data).open()) as archive:
                size = sum(member.file_size for member in archive.infolist())
                limits.check_expansion(name, self.source.size, size, self.data.max_expansion)
                yield from self._members(archive)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            raise InputError(
                f"{name} is cut short or damaged ({error}). Deliver the whole file again."
            ) from error

    def _members(self, archive: zipfile.ZipFile) -> Iterator[Pair]:
        name = self.source.name
        members = {member.lower(): member for member in archive.namelist()}
        if not any(member.endswith(".npy") for member in members):
            raise InputError(
                f"{name} is a document that Tidemill doesn't read. Save the table as xlsx, CSV or Parquet."
            )
        if "x.npy" not in members:
            held = listed([member.removesuffix(".npy") for member in archive.namelist()])
            raise InputError(
                f"{name} holds {held}, but no `x`. Save it with numpy.savez(path, x=..., y=...)."
            )
        x, *y = (_stored(name, archive.open(members[key])) for key in ("x.npy", "y.npy") if key in members)
        if y and y[0].shape[0] != x.shape[0]:
            raise InputError(f"{name} has {x.shape[0]:,} rows in `x` but {y[0].shape[0]:,} in `y`.")
        at_once = min(array.at_once for array in (x, *y))
        for samples, *targets in zip(*(array.rows(at_once) for array in (x, *y)), strict=True):
            yield samples, targets[0] if targets else None


@dataclass(frozen=True)
class _Stored:
    name: str
    stream: IO[bytes] | io.BufferedIOBase
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype[Any]

    @property
    def at_once(self) -> int:
        return limits.block_rows(math.prod(self.shape[1:]) * self.dtype.itemsize // 4)

    def rows(self, at_once: int) -> Iterator[NDArray[Any]]:
        if not self.by_column:
            yield from read_rows(self.name, self.stream, self.dtype, self.shape, at_once)
            return
        count = math.prod(self.shape)
        limits.check_columns(self.name, math.prod(self.shape[1:]))
        if count * self.dtype.itemsize > limits.FREE_EXPANSION_BYTES:
            raise InputError(
                f"{self.name} is over 1 GiB and stored column by column, so it can't be streamed. "
                "Save numpy.ascontiguousarray of it instead."
            )
        for flat in read_rows(self.name, self.stream, self.dtype, (count,), max(count, 1)):
            whole = flat.reshape(self.shape, order="F")
            yield from (whole[start : start + at_once] for start in range(0, len(whole), at_once))


def _stored(name: str, stream: IO[bytes] | io.BufferedIOBase) -> _Stored:
    try:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        )
        shape, by_column, dtype = read_header(stream)
    except (ValueError, TokenError) as error:
        raise InputError(f"{name} is cut short or is not a NumPy file ({error}).") from error
    if dtype.kind not in "biufSU" or not dtype.itemsize or not shape or min(shape) < 0:
        raise InputError(
            f"{name} holds an array of type {dtype} and shape {shape}. Save rows of plain numbers, and labels as "
            "numbers or with astype(str); arrays of objects are pickles, which are never loaded."
        )
    return _Stored(name, stream, shape, by_column, dtype)
