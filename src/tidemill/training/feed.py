"""A worker's samples: one array on the device, and for each step the rows of it that each shard takes.

Samples that fit the cache stay there, each chunk in a place of its own. Otherwise each lane has two regions,
and a thread fills one while training reads the other. The rows come in the same order either way.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import starmap

import numpy as np

from tidemill.data.features.encoding import SegmentReader
from tidemill.data.sampling.chunks import Pick, Pieces, joined
from tidemill.data.sampling.order import RowOrder, Stretch
from tidemill.data.segments.portions import Indices, count_rows
from tidemill.tasks import task_of
from tidemill.training.plan import Plan
from tidemill_kernels import Array, Backend

_MOST_VALUES_AT_ONCE = 1 << 22

# For each lane, where in it a stretch starts, and the stretch's rows in the order of training.
_Lanes = dict[int, tuple[int, Array]]


class Feed:
    def __init__(self, plan: Plan, shards: range, backend: Backend) -> None:
        self._sampling, self._shards, self._backend = plan.sampling, shards, backend
        self._order = order = RowOrder(plan.sampling)
        self._lanes = sorted({order.lane(shard) for shard in shards})
        self._reader = cache(partial(SegmentReader, plan.store, schema=plan.schema))
        self._map = plan.store.map
        self.rows_read = 0

        schema, targets = plan.schema, task_of(plan.schema).target_shape
        stored = int(order.chunks.rows.sum())
        self._region = max(order.most_rows(lane) for lane in self._lanes)
        streamed = 2 * len(self._lanes) * self._region
        cached = plan.engine.cache_bytes // (4 * (schema.features + max((1, *targets))))
        self._resident = stored <= max(cached, streamed)
        rows = stored if self._resident else streamed
        self.x = backend.empty((rows, schema.features), np.float32)
        self.y = backend.empty((rows, *targets), np.float32 if targets else np.int32)
        self.row_weights = None if schema.columns.weight is None else backend.empty((rows,), np.float32)
        self._numbers = backend.empty((2, len(self._lanes), self._region), np.int32)
        self._places = order.chunks.rows.cumsum() - order.chunks.rows
        self._absent = np.ones(len(self._places), bool)
        # Over several epochs a worker meets most of the new chunks, and they are far quicker to read in their order.
        has_epochs = (plan.schedule.steps or math.inf) > plan.sampling.steps_per_epoch
        is_small = count_rows(plan.sampling.new) * schema.features <= _MOST_VALUES_AT_ONCE
        self._at_once = int(order.chunks.firsts[len(plan.sampling.new)]) if has_epochs and is_small else 0

        self._ahead = ThreadPoolExecutor(1, "tidemill-feed")
        self._current: tuple[Stretch, _Lanes] | None = None
        self._next: tuple[Stretch, Future[_Lanes]] | None = None
        self._side = 0
        self._mark: object = None

    def batches(self, start: int, stop: int) -> Iterator[tuple[int, list[Array]]]:
        """For each step, the batch's true row count and each shard's rows, good until the next step."""
        order, iterations, batches = self._order, self._sampling.iterations, self._sampling.batches
        while start < stop:
            stretch = order.stretch(start)
            steps = range(start, min(order.steps(stretch).stop, stop))
            lanes = self._enter(stretch)
            sources = [(shard, *lanes[order.lane(shard)]) for shard in self._shards]
            for step in steps:
                if step == start or step % iterations == 0:
                    batch = step // iterations % batches
                    size, rows = order.batch_rows(batch), []
                    for shard, offset, lane in sources:
                        first, last = order.span(batch, shard)
                        rows.append(lane[first - offset : last - offset])
                yield size, rows
            start = steps.stop

    def stretch_end(self, step: int) -> int:
        """The rows of this step and the next ones stay in place until `batches` is asked for the step returned."""
        return self._order.steps(self._order.stretch(step)).stop

    def _enter(self, stretch: Stretch) -> _Lanes:
        """A stretch's rows. While there is anything left to read, the next stretch's are started on."""
        if self._current and self._current[0] == stretch:
            return self._current[1]
        ahead, self._current, self._next = self._next, None, None
        # Asking for its exception waits for it, even if a leg that is run again has no use for it.
        ready = ahead and ahead[1].exception() is None and ahead[0] == stretch
        self._current = (
            stretch,
            ahead[1].result() if ahead and ready else self._load(stretch, self._backend.mark()),
        )
        # A GPU would also have to wait for the shuffling.
        if not self._resident or self._absent.any() or self._backend.device != "cpu":
            following = self._order.stretch(self._order.steps(stretch).stop)
            self._next = following, self._ahead.submit(self._load, following, self._backend.mark())
        return self._current[1]

    def _load(self, stretch: Stretch, mark: object) -> _Lanes:
        """The steps that read the side which it overwrites were all launched before `mark`."""
        self._side, self._mark = 1 - self._side, mark
        lanes = {}
        for index, lane in enumerate(self._lanes):
            offset, buffers = self._order.buffers(stretch, lane)
            place = (2 * index + self._side) * self._region
            rows: list[Indices] = [np.empty(0, np.int64)]
            for pieces, order in buffers:
                if self._resident:
                    rows.append(self._keep(pieces)[order])
                else:
                    self._stream(pieces, place)
                    rows.append(place + order)
                    place += len(order)
            numbers = self._numbers[self._side, index, : sum(map(len, rows))]
            self._backend.fill(numbers, np.concatenate(rows, dtype=np.int32), mark)
            lanes[lane] = offset, numbers
        return lanes

    def _keep(self, pieces: Pieces) -> Indices:
        """Have the pieces' chunks in their places, and say where the pieces' rows are."""
        chunks = self._order.chunks
        wanted = np.union1d(pieces.chunks, np.arange(self._at_once))
        absent = wanted[self._absent[wanted]]
        reads = []
        # Only neighbours have their places side by side.
        for neighbours in np.split(absent, np.flatnonzero(np.diff(absent) > 1) + 1) if len(absent) else ():
            place = int(self._places[neighbours[0]])
            for pick in joined([chunks.locate(chunk, slice(None)) for chunk in neighbours.tolist()]):
                reads.append((pick, place))
                place += len(pick.rows)

        def fetch(pick: Pick, place: int) -> None:
            with self._writing(place, len(pick.rows)) as arrays:
                self._read(pick, *arrays)

        self._map(lambda each: fetch(*each), reads)
        self._absent[absent] = False
        self.rows_read += int(chunks.rows[absent].sum())
        return pieces.positions(self._places)

    def _stream(self, pieces: Pieces, place: int) -> None:
        ends = pieces.sizes.cumsum()[:-1]
        with self._writing(place, pieces.rows) as arrays:
            parts = (np.split(each, ends) for each in arrays)
            self._map(
                lambda each: self._read(*each),
                zip(starmap(self._order.chunks.locate, pieces), *parts, strict=True),
            )
        self.rows_read += int(self._order.chunks.rows[pieces.chunks].sum())

    def _read(self, pick: Pick, x: Array, y: Array, weights: Array = None) -> None:
        segment, chunk, rows = pick
        samples = self._reader(segment).read(chunk, rows, out=x)
        y[:] = samples.y
        if weights is not None:
            weights[:] = samples.row_weights

    @contextmanager
    def _writing(self, place: int, rows: int) -> Iterator[list[Array]]:
        """Host arrays for some rows of x, y and any weights. A GPU gets one copy, since each waits for its steps."""
        targets = [
            each[place : place + rows] for each in (self.x, self.y, self.row_weights) if each is not None
        ]
        if self._backend.device == "cpu":
            yield targets
            return
        staged = [np.empty(target.shape, target.dtype) for target in targets]
        yield staged
        for target, values in zip(targets, staged, strict=True):
            self._backend.fill(target, values, self._mark)
