"""A worker's samples: one array on the device, and for each step the rows of it that each shard takes.

Samples that fit the cache stay there, each block in a place of its own. Otherwise each lane has two regions,
and a thread fills one while training reads the other. The rows come in the same order either way.
"""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from tidemill.samples.blocks import Indices, Pieces
from tidemill.samples.encoding import SegmentReader
from tidemill.samples.order import RowOrder, Stretch
from tidemill.samples.segments import Segment
from tidemill.training.plan import Plan
from tidemill_kernels import Array, Backend

# Where in each lane a stretch starts, and its rows in the order of training.
_Lanes = dict[int, tuple[int, Array]]


class Feed:
    def __init__(self, plan: Plan, shards: range, backend: Backend) -> None:
        self._plan, self._shards, self._backend = plan, shards, backend
        self._order = order = RowOrder(plan.diet)
        self._lanes = sorted({order.lane(shard) for shard in shards})
        self._readers: dict[Segment, SegmentReader] = {}
        self.rows_read = 0

        schema = plan.schema
        targets = () if schema.task == "classification" else (schema.outputs,)
        stored = int(order.blocks.rows.sum())
        self._region = max(order.most_rows(lane) for lane in self._lanes)
        streamed = 2 * len(self._lanes) * self._region
        cached = plan.engine.cache_bytes // (4 * (schema.features + (targets or (1,))[0]))
        self._resident = stored <= max(cached, streamed)
        rows = stored if self._resident else streamed
        self.x = backend.empty((rows, schema.features), np.float32)
        self.y = backend.empty((rows, *targets), np.float32 if targets else np.int32)
        self._places = order.blocks.rows.cumsum() - order.blocks.rows
        self._absent = np.ones(len(self._places), bool)

        self._reading = ThreadPoolExecutor(1, "tidemill-feed")
        self._loaded: dict[Stretch, Future[_Lanes]] = {}
        self._side = 0

    def batches(self, start: int, stop: int) -> Iterator[tuple[int, list[Array]]]:
        """For each step, the batch's true row count and each shard's rows, good until the next step."""
        order, iterations = self._order, self._plan.diet.iterations
        batches = self._plan.diet.batches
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

    def close(self) -> None:
        self._reading.shutdown(cancel_futures=True)

    def _enter(self, stretch: Stretch) -> _Lanes:
        """Wait for a stretch's rows, and start on the next one's."""
        if self._resident and not self._absent.any() and stretch not in self._loaded:
            # With nothing left to read, a thread would only contend for the GIL.
            for abandoned in self._loaded.values():
                abandoned.exception()
            self._loaded = {stretch: Future()}
            self._loaded[stretch].set_result(self._load(stretch, 0))
        if stretch not in self._loaded:
            self._loaded = {stretch: self._start(stretch)}
        try:
            lanes = self._loaded[stretch].result()
        except BaseException:
            self._loaded = {}
            raise
        following = self._order.stretch(self._order.steps(stretch).stop)
        if following not in self._loaded and (not self._resident or self._absent.any()):
            self._loaded = {stretch: self._loaded[stretch], following: self._start(following)}
        return lanes

    def _start(self, stretch: Stretch) -> Future[_Lanes]:
        self._side = 1 - self._side
        return self._reading.submit(self._load, stretch, self._side)

    def _load(self, stretch: Stretch, side: int) -> _Lanes:
        lanes = {}
        for index, lane in enumerate(self._lanes):
            offset, buffers = self._order.buffers(stretch, lane)
            place = (2 * index + side) * self._region
            rows: list[Indices] = [np.empty(0, np.int64)]
            for pieces, order in buffers:
                rows.append(
                    self._keep(pieces)[order] if self._resident else self._stream(pieces, place) + order
                )
                place += len(order)
            lanes[lane] = offset, self._backend.upload(np.concatenate(rows, dtype=np.int32))
        return lanes

    def _keep(self, pieces: Pieces) -> Indices:
        """Have the pieces' blocks in their places, and say where the pieces' rows are."""
        rows = []
        for block, picked in pieces:
            place = int(self._places[block])
            if self._absent[block]:
                self._read(block, slice(None), place)
                self._absent[block] = False
            rows.append(
                np.arange(place + picked.start, place + picked.stop)
                if isinstance(picked, slice)
                else place + picked
            )
        return np.concatenate(rows)

    def _stream(self, pieces: Pieces, start: int) -> int:
        place = start
        for block, picked in pieces:
            place += self._read(block, picked, place)
        return start

    def _read(self, block: int, picked: slice | Indices, place: int) -> int:
        part, chunk = self._order.blocks.locate(block)
        if part.segment not in self._readers:
            self._readers[part.segment] = SegmentReader(self._plan.store, part.segment, self._plan.schema)
        reader, rows = self._readers[part.segment], int(self._order.blocks.rows[block])
        self.rows_read += rows
        whole = isinstance(picked, slice) and picked.indices(rows) == (0, rows, 1)
        if whole and self._backend.device == "cpu":
            _, y = reader.read(part.side, chunk, out=self.x[place : place + rows])
        else:
            x, y = (array[picked] for array in reader.read(part.side, chunk))
            self._backend.fill(self.x[place : place + len(x)], x)
        self._backend.fill(self.y[place : place + len(y)], y)
        return len(y)
