"""A stored segment's rows as a net takes them: float32 inputs and their targets."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemill.data.features.schema import Schema
from tidemill.data.segments.portions import Indices
from tidemill.data.segments.segment import Segment, StoredSegment
from tidemill.readers.blocks import Coded
from tidemill.store.objects import Store


class Samples(NamedTuple):
    """y is int32 (rows,), with -1 for a class that the schema lacks; or float32 (rows, targets)."""

    x: NDArray[np.float32]
    y: NDArray[Any]
    row_weights: NDArray[np.float32] | None


class SegmentReader:
    """Reads from any thread. Opening one costs a read, so keep it."""

    def __init__(self, store: Store, segment: Segment, schema: Schema, *, clipped: bool = True) -> None:
        self._stored, self._schema = StoredSegment(store, segment, schema.columns), schema
        self._clipped = clipped
        self._classes = schema.class_indices(self._stored.labels)
        self._lookups = schema.encoder.lookups(self._stored.dictionaries)
        # A run keeps a reader for every segment, and the words of one can take megabytes.
        self._stored.forget_words(schema.columns.of_kind("category", "ignored"))

    def read(
        self, chunk: int, rows: Indices | None = None, out: NDArray[np.float32] | None = None
    ) -> Samples:
        """A chunk, or some rows counted from its start, which may run on into the next ones. Their x is any `out`."""
        stored = self._stored
        chunks = 1 if rows is None else int(rows.max(initial=0)) // stored.segment.chunk_rows + 1
        batch = stored.read(chunk) if rows is None else stored.read(chunk, chunks).take(rows)
        x, weights = self._schema.encoder(batch, self._lookups, out), self._schema.encode_weights(batch)
        if isinstance(batch.targets, Coded):
            return Samples(x, self._classes.take(batch.targets.codes), weights)
        assert batch.targets is not None
        return Samples(x, self._schema.encode_targets(batch.targets, clipped=self._clipped), weights)
