"""Which rows each shard takes at each step: a pure function of the seed and the step.

An epoch is a seeded permutation of chunks. It is cut into one lane per shard, so that a worker reads only
its own share, and each lane into buffers, whose rows are shuffled. The steps that one buffer feeds are a stretch.

There is a single lane, which all shards slice, where a batch must be one list of rows: for a window, for rows
in file order, and for replicas when lanes would be too short to give each a fair mix.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemill.config.training import Window
from tidemill.data.sampling.chunks import MIXED_CHUNKS, Chunks, Pieces
from tidemill.data.segments.portions import Indices, Portion, count_rows

_EPOCH, _BUFFER = range(2)
_FEWEST_IN_A_PASS = 2**16


@dataclass(frozen=True)
class Sampling:
    """What an epoch holds, and how it is cut into steps. `batch` counts the rows of all shards together.

    With `full_batches`, as with a window, an epoch's last batch is moved back to end with the rows, so that it is full.
    """

    new: tuple[Portion, ...]
    old: tuple[Portion, ...]
    replayed_rows: int
    batch: int
    shards: int
    seed: tuple[int, ...]
    shuffle: bool = True
    window: Window | None = None
    replicas: bool = False
    full_batches: bool = False

    @property
    def fills_up(self) -> bool:
        return self.full_batches or self.window is not None

    @property
    def rows(self) -> int:
        return count_rows(self.new) + self.replayed_rows

    @property
    def batches(self) -> int:
        stride = self.window.stride if self.window else self.batch
        return max(0, -(-(self.rows - self.batch) // stride)) + 1

    @property
    def iterations(self) -> int:
        return self.window.iterations if self.window else 1

    @property
    def steps_per_epoch(self) -> int:
        return self.batches * self.iterations

    def rows_before(self, step: int) -> int:
        """How many rows the steps before this one take, repeats included."""
        if self.fills_up:
            return step * min(self.batch, self.rows)
        epochs, batches = divmod(step, self.batches)
        return epochs * self.rows + batches * self.batch


class Stretch(NamedTuple):
    """The steps that one shuffle buffer of an epoch feeds."""

    epoch: int
    buffer: int


class ShuffleBuffer(NamedTuple):
    """Training takes the rows of `pieces` in this `order`."""

    pieces: Pieces
    order: Indices


class RowOrder:
    def __init__(self, sampling: Sampling) -> None:
        self.sampling = sampling
        self.chunks = Chunks([*sampling.new, *sampling.old])
        self._first_old = int(self.chunks.firsts[len(sampling.new)])
        self._rows, self._batches = sampling.rows, sampling.batches
        self._last_batch = self._rows - (self._batches - 1) * sampling.batch
        mix = MIXED_CHUNKS * max(portion.segment.chunk_rows for portion in sampling.new)
        too_short = sampling.replicas and self._rows < mix * sampling.shards
        self.lanes = 1 if sampling.window or not sampling.shuffle or too_short else sampling.shards
        self._stride = sampling.window.stride if sampling.window else sampling.batch
        batches_per_buffer = -(-mix // max(self._stride // self.lanes, 1))
        # Equal buffers, since a short one at the end would mix too few chunks.
        buffers = max(self._batches // batches_per_buffer, 1)
        self._edges = [index * self._batches // buffers for index in range(buffers + 1)]
        self._lengths = [self._lane_start(lane + 1) - self._lane_start(lane) for lane in range(self.lanes)]
        self._latest: tuple[int, Pieces] | None = None

    def lane(self, shard: int) -> int:
        return shard % self.lanes

    def stretch(self, step: int) -> Stretch:
        epoch, batch = divmod(step // self.sampling.iterations, self._batches)
        return Stretch(epoch, bisect_right(self._edges, batch) - 1)

    def steps(self, stretch: Stretch) -> range:
        first, stop = (stretch.epoch * self._batches + self._edges[stretch.buffer + i] for i in (0, 1))
        return range(first * self.sampling.iterations, stop * self.sampling.iterations)

    def batch_rows(self, batch: int) -> int:
        """The true row count of an epoch's batch."""
        if self.sampling.fills_up:
            return min(self.sampling.batch, self._rows)
        return self.sampling.batch if batch < self._batches - 1 else self._last_batch

    def span(self, batch: int, shard: int) -> tuple[int, int]:
        """Where in its lane a shard's rows of an epoch's batch lie."""
        rows, shards = self.batch_rows(batch), self.sampling.shards
        share = _share(rows, shards, shard)
        if self.lanes > 1:
            start = min(batch * _share(self.sampling.batch, shards, shard), self._lengths[shard] - share)
        else:
            start = min(batch * self._stride, self._rows - rows) + _shares_before(rows, shards, shard)
        return start, start + share

    def most_rows(self, lane: int) -> int:
        """The most rows that a stretch needs of a lane."""
        bounds = self._bounds(lane)
        needs = (self._needed(buffer, lane, bounds) for buffer in range(len(bounds) - 1))
        return max(bounds[needed.stop] - bounds[needed.start] for needed in needs)

    def buffers(self, stretch: Stretch, lane: int) -> tuple[int, list[ShuffleBuffer]]:
        """What a stretch needs of a lane, and where in the lane that starts. A moved batch may span buffers."""
        bounds = self._bounds(lane)
        needed = self._needed(stretch.buffer, lane, bounds)
        start = self._lane_start(lane)
        buffers = []
        for index in needed:
            if bounds[index] < bounds[index + 1]:
                pieces = self._epoch(stretch.epoch).cut(start + bounds[index], start + bounds[index + 1])
                buffers.append(ShuffleBuffer(pieces, self._mix(pieces, stretch.epoch, lane, index)))
        return bounds[needed.start], buffers

    def _needed(self, buffer: int, lane: int, bounds: list[int]) -> range:
        if not self.sampling.fills_up or not self._lengths[lane]:
            return range(buffer, buffer + 1)
        shards = range(lane, self.sampling.shards, self.lanes)
        start = self.span(self._edges[buffer], shards[0])[0]
        stop = self.span(self._edges[buffer + 1] - 1, shards[-1])[1]
        return range(bisect_right(bounds, start) - 1, bisect_left(bounds, stop))

    def _bounds(self, lane: int) -> list[int]:
        width, length = _share(self._stride, self.lanes, lane), self._lengths[lane]
        return [*(min(edge * width, length) for edge in self._edges[:-1]), length]

    def _lane_start(self, lane: int) -> int:
        full = _shares_before(self.sampling.batch, self.lanes, lane)
        return (self._batches - 1) * full + _shares_before(self._last_batch, self.lanes, lane)

    def _epoch(self, epoch: int) -> Pieces:
        if self._latest is None or self._latest[0] != epoch:
            random = self._random(_EPOCH, epoch)
            pieces = self.chunks.whole(np.arange(self._first_old))
            if self.sampling.replayed_rows:
                history = np.arange(self._first_old, len(self.chunks.rows))
                pieces += self.chunks.sample(history, self.sampling.replayed_rows, random)
            if self.sampling.shuffle:
                order = random.permutation(len(pieces.chunks))
            else:
                order = _interleave(pieces.chunks >= self._first_old)
            self._latest = epoch, pieces.take(order)
        return self._latest[1]

    def _mix(self, pieces: Pieces, *position: int) -> Indices:
        if self.sampling.shuffle:
            return shuffled(pieces.rows, self._random(_BUFFER, *position))
        return _interleave(np.repeat(pieces.chunks >= self._first_old, pieces.sizes))

    def _random(self, *position: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.sampling.seed, spawn_key=position))


def shuffled(rows: int, random: np.random.Generator) -> Indices:
    """The numbers below `rows` in random order.

    Shuffling a row takes a sixth as long as training a tiny net on it. So many rows are dealt into groups,
    and only the groups are shuffled. Each pass over them takes one row of each, starting at a random one.
    """
    passes = max(1, rows // _FEWEST_IN_A_PASS)
    groups = -(-rows // passes)
    order, firsts = random.permutation(groups), random.integers(passes, size=groups)
    members = np.tile(np.arange(passes) * groups, 2)
    taken = np.empty((passes, groups), np.int64)
    for turn, each in enumerate(taken):
        np.add(order, members[turn:][firsts], out=each)
    return taken[taken < rows]


def _share(rows: int, shards: int, shard: int) -> int:
    return rows // shards + (shard < rows % shards)


def _shares_before(rows: int, shards: int, shard: int) -> int:
    return rows // shards * shard + min(shard, rows % shards)


def _interleave(old: NDArray[np.bool_]) -> Indices:
    """Spread replayed items evenly among the new ones, which keep their order."""
    places = np.empty(len(old))
    for kind in (old, ~old):
        places[kind] = (np.arange(kind.sum()) + 0.5) / max(kind.sum(), 1)
    return places.argsort(kind="stable")
