"""Excerpts: bounded samples of a delivery's stored rows, which keep neighbouring rows together and in order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from tidemill.data.batches import Batch
from tidemill.data.columns import Columns
from tidemill.data.features.schema import Schema
from tidemill.data.sampling.chunks import MIXED_CHUNKS, Chunks, Pick, Pieces
from tidemill.data.segments.portions import Portion
from tidemill.data.segments.segment import StoredSegment
from tidemill.store.objects import Store

_MOST_ROWS = 20_000
_MOST_VALUES = 4_000_000


@dataclass(frozen=True)
class Excerpt:
    picks: list[Pick]
    total: int
    """The rows that it was taken from."""
    columns: Columns

    def read(self, store: Store) -> list[Batch]:
        stored = cache(partial(StoredSegment, store, columns=self.columns))
        return [stored(segment).read(chunk).take(rows) for segment, chunk, rows in self.picks]


def excerpt(portions: Sequence[Portion], schema: Schema, share: float = 1) -> Excerpt:
    """Stretches from all over the portions, with `share` of the most rows that a check takes."""
    chunks = Chunks(portions)
    most = share * min(_MOST_ROWS, _MOST_VALUES / max(schema.features, schema.outputs))
    spread = np.linspace(0, len(chunks.rows) - 1, max(round(share * MIXED_CHUNKS), 1))
    taken = (
        np.arange(len(chunks.rows)) if chunks.rows.sum() <= most else np.unique(spread.round().astype(int))
    )
    rows = chunks.rows[taken]
    kept = np.ceil(rows * min(most / rows.sum(), 1)).astype(np.int64)
    starts = np.random.default_rng(0).integers(rows - kept + 1)
    picks = [chunks.locate(*piece) for piece in Pieces(taken, starts, starts + kept, {})]
    return Excerpt(picks, int(chunks.rows.sum()), schema.columns)
