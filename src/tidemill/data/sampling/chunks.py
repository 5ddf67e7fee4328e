"""The chunks of segments, and lists of rows picked from them without reading any."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tidemill.data.segments.portions import Indices, Portion
from tidemill.data.segments.segment import Segment

# With fewer chunks in a mix, a file that is sorted by class trains measurably worse.
MIXED_CHUNKS = 64
_JOINED_CHUNKS = 16


class Pick(NamedTuple):
    """Some rows of one chunk of a segment."""

    segment: Segment
    chunk: int
    rows: Indices


def joined(picks: Sequence[Pick]) -> list[Pick]:
    """Neighbouring chunks as one pick, whose rows count from its first. Several are stored in one piece."""
    runs: list[Pick] = []
    for before, pick in zip([None, *picks], picks, strict=False):
        follows = before and (before.segment, before.chunk + 1) == (pick.segment, pick.chunk)
        if follows and (ahead := pick.chunk - runs[-1].chunk) < _JOINED_CHUNKS:
            rows = np.concatenate([runs[-1].rows, pick.rows + ahead * pick.segment.chunk_rows])
            runs[-1] = runs[-1]._replace(rows=rows)
        else:
            runs.append(pick)
    return runs


class Chunks:
    """The chunks in which some portions have rows, numbered in order. `rows` says how many each has."""

    def __init__(self, portions: Sequence[Portion]) -> None:
        self._portions = portions
        sizes = [portion.chunk_sizes() for portion in portions]
        self._places = [np.flatnonzero(each) for each in sizes]
        self.rows: Indices = np.concatenate([np.empty(0, np.int64), *(each[each > 0] for each in sizes)])
        self.firsts: Indices = np.cumsum([0, *map(len, self._places)])

    def locate(self, chunk: int, picked: slice | Indices) -> Pick:
        """Where some of the portion's rows in a chunk are stored."""
        index = int(self.firsts.searchsorted(chunk, "right")) - 1
        portion, place = self._portions[index], int(self._places[index][chunk - self.firsts[index]])
        return Pick(portion.segment, place, portion.rows_of(place)[picked])

    def whole(self, chunks: Indices) -> Pieces:
        return Pieces(chunks, np.zeros_like(chunks), self.rows[chunks], {})

    def sample(self, chunks: Indices, rows: int, random: np.random.Generator) -> Pieces:
        """So many distinct rows, from enough chunks to be a fair mix but no more, since each costs a read."""
        if rows >= self.rows[chunks].sum():
            return self.whole(chunks)
        chunks = random.permutation(chunks)
        enough = int(self.rows[chunks].cumsum().searchsorted(rows)) + 1
        pieces = self.whole(chunks[: max(enough, MIXED_CHUNKS)])
        edges = np.cumsum([0, *pieces.stops[:MIXED_CHUNKS]])
        kept = np.sort(random.choice(edges[-1], edges[-1] - (pieces.rows - rows), replace=False))
        cuts = kept.searchsorted(edges)
        for index, chunk in enumerate(pieces.chunks[:MIXED_CHUNKS].tolist()):
            pieces.thinned[chunk] = kept[cuts[index] : cuts[index + 1]] - edges[index]
        pieces.stops[:MIXED_CHUNKS] = np.diff(cuts)
        return pieces.take(np.flatnonzero(pieces.stops))


@dataclass(frozen=True)
class Pieces:
    """A list of rows: piece i is rows starts[i] to stops[i] of chunks[i], or of its `thinned` rows if any."""

    chunks: Indices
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
            np.concatenate([self.chunks, other.chunks]),
            np.concatenate([self.starts, other.starts]),
            np.concatenate([self.stops, other.stops]),
            self.thinned | other.thinned,
        )

    def __iter__(self) -> Iterator[tuple[int, slice | Indices]]:
        """Each piece's chunk, and the index that picks its rows from that chunk."""
        for chunk, start, stop in zip(
            self.chunks.tolist(), self.starts.tolist(), self.stops.tolist(), strict=True
        ):
            yield chunk, self.thinned[chunk][start:stop] if chunk in self.thinned else slice(start, stop)

    def positions(self, places: Indices) -> Indices:
        """Where the rows are in an array in which chunk b starts at places[b]."""
        return np.concatenate(
            [
                np.arange(places[chunk] + picked.start, places[chunk] + picked.stop)
                if isinstance(picked, slice)
                else places[chunk] + picked
                for chunk, picked in self
            ]
        )

    def take(self, order: Indices) -> Pieces:
        return Pieces(self.chunks[order], self.starts[order], self.stops[order], self.thinned)

    def cut(self, start: int, stop: int) -> Pieces:
        """Rows start to stop of the list."""
        ends = self.sizes.cumsum()
        first, last = int(ends.searchsorted(start, "right")), int(ends.searchsorted(stop))
        cut = self.take(np.arange(first, last + 1))
        cut.starts[0] = self.stops[first] - (ends[first] - start)
        cut.stops[-1] -= ends[last] - stop
        return cut
