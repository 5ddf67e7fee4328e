"""Twins: held-out rows whose inputs are also among the training rows, and which therefore must not be scored.

One hash keeps equal inputs on one side. But a stored row never moves, since a version has learned from it, so
twins arise once the hash changes: with the columns that are ignored, their kinds, or the share that is held out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from tidemill.data.batches import Batch
from tidemill.data.columns import Columns
from tidemill.data.features.inputs import unpadded
from tidemill.data.segments.holdout import row_hashes
from tidemill.data.segments.segment import Segment, StoredSegment
from tidemill.evaluation.scoring import Pick, Sample
from tidemill.executor import Mapper
from tidemill.readers.blocks import Coded, Kind
from tidemill.store.objects import Store

# Each task carries the hashes of all rows in question.
_MOST_TASKS = 32

Hashes = NDArray[np.uint64]


def hashed_alike(earlier: Columns, columns: Columns) -> bool:
    """An empty column counts as missing values, so it may take any kind. Sparse files only add columns."""
    return all(
        was == now or (was == "empty" and now != "ignored") or column in columns.targets
        for column, (was, now) in enumerate(zip(earlier.kinds, columns.kinds, strict=False))
    )


def shared_inputs(earlier: Sequence[Columns], columns: Columns) -> Columns:
    """A column that was ever ignored is missing from some stored rows, so it can't tell rows apart."""
    unread: dict[int, Kind] = {column: "ignored" for each in earlier for column in each.of_kind("ignored")}
    return columns.with_kinds(unread)


def without_twins(
    samples: Sequence[Sample], segments: Sequence[Segment], columns: Columns, store: Store, run: Mapper
) -> list[Sample]:
    """The samples less the rows that equal a training row of these segments, which are all read once."""
    hashes = run(
        "evaluate", partial(_picked_hashes, store, columns), [task for each in samples for task in each]
    )
    wanted = np.unique(np.concatenate([np.empty(0, np.uint64), *hashes]))
    shares = [segments[first::_MOST_TASKS] for first in range(min(len(segments), _MOST_TASKS))]
    twins = wanted[np.any(run("evaluate", partial(_trained_on, store, columns, wanted), shares), axis=0)]
    unseen = (~np.isin(each, twins) for each in hashes)
    return [[picks for task in each if (picks := list(_thinned(task, next(unseen))))] for each in samples]


def _picked_hashes(store: Store, columns: Columns, picks: list[Pick]) -> Hashes:
    stored = cache(partial(StoredSegment, store))
    return np.concatenate(
        [
            _hashes(stored(segment).read(side, chunk).take(rows), columns)
            for segment, side, chunk, rows in picks
        ]
    )


def _trained_on(
    store: Store, columns: Columns, wanted: Hashes, segments: Sequence[Segment]
) -> NDArray[np.bool_]:
    found = np.zeros(len(wanted), bool)
    for segment in segments:
        stored = StoredSegment(store, segment)
        if hashes := [
            _hashes(stored.read("train", chunk), columns) for chunk in range(segment.chunks("train"))
        ]:
            found |= np.isin(wanted, np.concatenate(hashes))
    return found


def _hashes(batch: Batch, columns: Columns) -> Hashes:
    """Of the rows as these columns read them, whichever kinds they were stored under."""
    numbers = columns.of_kind("number", "date")
    categories = {}
    for column in columns.of_kind("category"):
        codes, values = batch.as_category(column)
        used, codes = np.unique(codes, return_inverse=True)
        categories[column] = Coded(codes, [unpadded(values[code]) for code in used])
    return row_hashes(Batch(batch.as_numbers(numbers, columns), numbers, categories), columns)


def _thinned(picks: list[Pick], kept: NDArray[np.bool_]) -> Iterator[Pick]:
    for segment, side, chunk, picked in picks:
        rows = np.arange(segment.chunk_rows)[picked]
        own, kept = kept[: len(rows)], kept[len(rows) :]
        if own.any():
            yield segment, side, chunk, rows[own]
