"""IDX, the format of MNIST and its kin: an image file, and a label file that is found by its name."""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from tidemill.errors import InputError
from tidemill.readers import limits
from tidemill.readers.formats.arrays import ArrayReader, Pair, cut_short, read_rows
from tidemill.readers.sources.streams import unpacked

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(head: bytes) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _TYPES and 1 <= head[3] <= 4


class IdxReader(ArrayReader):
    def pairs(self) -> Iterator[Pair]:
        files = (self.source, *self.source.companions)
        with ExitStack() as stack:
            streams = [stack.enter_context(unpacked(file, self.data)) for file in files]
            headers = [_header(file.name, stream) for file, stream in zip(files, streams, strict=True)]
            shape, label_shape = headers[0][1], headers[-1][1]
            if len(shape) == 1:
                raise InputError(
                    f"{self.source.name} holds labels. Name the image file; its labels are found by name."
                )
            if shape[0] != label_shape[0]:
                raise InputError(
                    f"{files[0].name} has {shape[0]:,} images but {files[-1].name} has {label_shape[0]:,} labels."
                )
            at_once = limits.block_rows(math.prod(shape[1:]) // 4)
            arrays = [
                read_rows(file.name, stream, *header, at_once)
                for file, stream, header in zip(files, streams, headers, strict=True)
            ]
            for images, *labels in zip(*arrays, strict=True):
                yield images, labels[0] if labels else None
            for file, stream in zip(files, streams, strict=True):
                # Reading to the end also makes gzip verify its checksum.
                if stream.read(1):
                    raise InputError(
                        f"{file.name} goes on after the {shape[0]:,} rows that its header announces."
                    )


def _header(name: str, stream: io.BufferedReader) -> tuple[np.dtype[Any], tuple[int, ...]]:
    magic = stream.read(4)
    if not is_idx(magic):
        raise InputError(f"{name} is not an IDX file: it begins with {magic!r}.")
    sizes = stream.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise cut_short(name)
    return np.dtype(_TYPES[magic[2]]), struct.unpack(f">{magic[3]}I", sizes)
