"""Chunks, which are the chunks of segments, and lists of rows picked from them without reading any."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tidemill.data.segments.segment import Segment, Side

# With fewer blocks in a mix, a file that is sorted by class trains measurably worse.
MIXED_CHUNKS = 64

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Portion:
    """The rows of a segment on one side of the holdout."""

    segment: Segment
    side: Side

    @property
    def rows(self) -> int:
        return self.segment.rows(self.side)


def portions_of(segments: Iterable[Segment], *sides: Side) -> tuple[Portion, ...]:
    portions = (Portion(segment, side) for segment in segments for side in sides)
    return tuple(portion for portion in portions if portion.rows)


def count_rows(portions: Iterable[Portion]) -> int:
    return sum(portion.rows for portion in portions)


class Chunks:
    """The chunks of some portions, numbered in order."""

    def __init__(self, portions: Sequence[Portion]) -> None:
        self._portions = portions
        sizes = [
            np.diff([*range(0, portion.rows, portion.segment.chunk_rows), portion.rows]).tolist()
            for portion in portions
        ]
        self.rows: Indices = np.array([rows for each in sizes for rows in each], np.int64)
        self.firsts: Indices = np.cumsum([0, *map(len, sizes)])

    def locate(self, block: int) -> tuple[Portion, int]:
        """A block's portion, and its chunk there."""
        portion = int(self.firsts.searchsorted(block, "right")) - 1
        return self._portions[portion], block - int(self.firsts[portion])

    def whole(self, blocks: Indices) -> Pieces:
        return Pieces(blocks, np.zeros_like(blocks), self.rows[blocks], {})

    def sample(self, blocks: Indices, rows: int, random: np.random.Generator) -> Pieces:
        """So many distinct rows, from enough blocks to be a fair mix but no more, since each costs a read."""
        if rows >= self.rows[blocks].sum():
            return self.whole(blocks)
        blocks = random.permutation(blocks)
        enough = int(self.rows[blocks].cumsum().searchsorted(rows)) + 1
        pieces = self.whole(blocks[: max(enough, MIXED_CHUNKS)])
        edges = np.cumsum([0, *pieces.stops[:MIXED_CHUNKS]])
        kept = np.sort(random.choice(edges[-1], edges[-1] - (pieces.rows - rows), replace=False))
        cuts = kept.searchsorted(edges)
        for index, block in enumerate(pieces.blocks[:MIXED_CHUNKS].tolist()):
            pieces.thinned[block] = kept[cuts[index] : cuts[index + 1]] - edges[index]
        pieces.stops[:MIXED_CHUNKS] = np.diff(cuts)
        return pieces.take(np.flatnonzero(pieces.stops))


@dataclass(frozen=True)
class Pieces:
    """A list of rows: piece i is rows starts[i] to stops[i] of blocks[i], or of its `thinned` rows if any."""

    blocks: Indices
    starts: Indices
    stops: Indices
    thinned: dict[int, Indices]

    @property
    def sizes(self) -> Indices:
        return self.stops - self.starts

    @property
    def rows(self) -> int:
        return int(self.sizes.sum())

    def __add__(self, other: Pieces) -> Pieces:
        return Pieces(
            np.concatenate([self.blocks, other.blocks]),
            np.concatenate([self.starts, other.starts]),
            np.concatenate([self.stops, other.stops]),
            self.thinned | other.thinned,
        )

    def __iter__(self) -> Iterator[tuple[int, slice | Indices]]:
        """Each piece's block, and the index that picks its rows from that block."""
        for block, start, stop in zip(
            self.blocks.tolist(), self.starts.tolist(), self.stops.tolist(), strict=True
        ):
            yield block, self.thinned[block][start:stop] if block in self.thinned else slice(start, stop)

    def positions(self, places: Indices) -> Indices:
        """Where the rows are in an array in which block b starts at places[b]."""
        return np.concatenate(
            [
                np.arange(places[block] + picked.start, places[block] + picked.stop)
                if isinstance(picked, slice)
                else places[block] + picked
                for block, picked in self
            ]
        )

    def take(self, order: Indices) -> Pieces:
        return Pieces(self.blocks[order], self.starts[order], self.stops[order], self.thinned)

    def cut(self, start: int, stop: int) -> Pieces:
        """Rows start to stop of the list."""
        ends = self.sizes.cumsum()
        first, last = int(ends.searchsorted(start, "right")), int(ends.searchsorted(stop))
        cut = self.take(np.arange(first, last + 1))
        cut.starts[0] = self.stops[first] - (ends[first] - start)
        cut.stops[-1] -= ends[last] - stop
        return cut
