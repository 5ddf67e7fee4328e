"""Portions: some of a segment's rows, such as those that still count or those that are held out."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tidemill.data.segments.segment import Segment

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Portion:
    """`bits` has one for each row of the segment, set for the `rows` that belong. It is None if all do."""

    segment: Segment
    rows: int
    bits: bytes | None = None

    @classmethod
    def whole(cls, segment: Segment) -> Portion:
        return cls(segment, segment.rows)

    @property
    def mask(self) -> Mask:
        return (
            np.ones(self.segment.rows, bool) if self.bits is None else unpacked(self.bits, self.segment.rows)
        )

    def where(self, mask: Mask) -> Portion:
        """Those of its rows that this mask of the segment's rows has too."""
        kept = mask if self.bits is None else mask & self.mask
        rows = int(np.count_nonzero(kept))
        return Portion(self.segment, rows, None if rows == self.segment.rows else np.packbits(kept).tobytes())

    def chunk_sizes(self) -> Indices:
        """How many of its rows each chunk of the segment has."""
        starts = np.arange(0, self.segment.rows, self.segment.chunk_rows)
        if self.bits is None:
            return np.diff(starts, append=self.segment.rows)
        if self.segment.chunk_rows % 8:
            return np.add.reduceat(self.mask, starts, dtype=np.int64)
        return np.add.reduceat(
            np.bitwise_count(np.frombuffer(self.bits, np.uint8)), starts // 8, dtype=np.int64
        )

    def rows_of(self, chunk: int) -> Indices:
        """Where its rows are in a chunk."""
        start = chunk * self.segment.chunk_rows
        stop = min(start + self.segment.chunk_rows, self.segment.rows)
        if self.bits is None:
            return np.arange(stop - start)
        return np.flatnonzero(
            unpacked(self.bits[start // 8 : stop // 8 + 1], start % 8 + stop - start)[start % 8 :]
        )


def unpacked(bits: bytes | NDArray[np.uint8], rows: int) -> Mask:
    return np.unpackbits(np.frombuffer(bits, np.uint8), count=rows).view(bool)


def count_rows(portions: Iterable[Portion]) -> int:
    return sum(portion.rows for portion in portions)
