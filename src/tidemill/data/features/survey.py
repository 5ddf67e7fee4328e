"""Statistics of stored rows: exact ranges and counts from the segments' attributes, the rest from a sample."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemill.data.batches import Batch, merged, value_counts
from tidemill.data.columns import Columns
from tidemill.data.features.inputs import unpadded
from tidemill.data.sampling.chunks import Chunks
from tidemill.data.segments.portions import Portion
from tidemill.data.segments.segment import StoredSegment
from tidemill.readers.blocks import Coded
from tidemill.store.objects import Store

_MOST_CHUNKS = 256
_MOST_ROWS = 100_000
_MOST_VALUES = 8_000_000
_MOST_CATEGORIES = 100_000
# An outlier lies this many times the span of the ordinary values beyond them.
_FENCE = 20
# A heavy tail goes on beyond that, until a value lies this many times as far out as the one before.
_LEAP = 3


class Spread(NamedTuple):
    mean: float
    deviation: float
    reach: float  # the furthest that a value which is no outlier lies from the mean


@dataclass(frozen=True)
class Survey:
    """`sample`, `low`, `high` and `gaps` have one row for each of `number_columns`."""

    number_columns: tuple[int, ...]
    sample: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    gaps: NDArray[np.bool_]
    categories: dict[int, Counter[str]]
    labels: Counter[str]
    targets: NDArray[np.float64]  # a sample, with one row for each target of a regression
    weights: NDArray[np.float64]  # a sample, if rows have weights
    classes: NDArray[np.intp]  # a number for the label of each row of `sample`, if rows have labels

    @cached_property
    def samples(self) -> dict[int, NDArray[np.float64]]:
        """`sample`, by column."""
        return dict(zip(self.number_columns, self.sample, strict=True))

    @cached_property
    def ranks(self) -> NDArray[np.float64]:
        """For each of `targets`, how many are smaller."""
        return np.array([np.sort(each).searchsorted(each) for each in self.targets], np.float64)


def survey(
    columns: Columns,
    portions: Sequence[Portion],
    store: Store,
    sampled: Sequence[Portion] | None = None,
    with_inputs: bool = True,
) -> Survey:
    """The sample is drawn from `sampled`, which are some of these rows, or else from all."""
    number_columns = columns.of_kind("number", "date") if with_inputs else ()
    chunks = Chunks(portions if sampled is None else sampled)
    picks = np.unique(
        np.linspace(0, len(chunks.rows) - 1, min(len(chunks.rows), _MOST_CHUNKS)).round().astype(int)
    )
    share = min(_MOST_ROWS, _MOST_VALUES // max(1, len(number_columns))) / max(chunks.rows[picks].sum(), 1)
    random, chosen = np.random.default_rng(0), defaultdict(list)
    for index in picks.tolist():
        # Drawn at random, since every nth row of an hourly series is always the same hour.
        if len(rows := np.flatnonzero(random.random(chunks.rows[index]) < share)):
            pick = chunks.locate(index, rows)
            chosen[pick.segment].append(pick)

    place_of = {column: place for place, column in enumerate(number_columns)}
    low, high = np.full((2, len(number_columns)), np.nan)
    gaps = np.zeros(len(number_columns), bool)
    categories = {column: Counter[str]() for column in columns.of_kind("category")}
    labels: Counter[str] = Counter()
    batches: list[Batch] = []
    once_numbers: set[int] = set()
    for portion in portions:
        stored = StoredSegment(store, portion.segment, columns)
        labels.update(_label_counts(stored, portion))
        once_numbers.update(stored.number_columns)
        drawn = [stored.read(pick.chunk).take(pick.rows) for pick in chosen[portion.segment]]
        batches += drawn
        for column, counts in categories.items():
            if column in stored.category_counts:
                counts.update(stored.category_counts[column])
            else:
                for batch in drawn:
                    counts.update(value_counts(batch.as_category(column)))
            if len(counts) > 2 * _MOST_CATEGORIES:
                categories[column] = Counter(dict(counts.most_common(_MOST_CATEGORIES)))
        if number_columns and not columns.shape:
            held = [index for index, column in enumerate(stored.number_columns) if column in place_of]
            places, ranges = [place_of[stored.number_columns[index]] for index in held], stored.ranges()[held]
            low[places], high[places] = (
                np.fmin(low[places], ranges[:, 0]),
                np.fmax(high[places], ranges[:, 1]),
            )
            gaps[places] |= ranges[:, 2] > 0

    for column in once_numbers & categories.keys():
        categories[column] = _without_padding(categories[column])
    numbers = [batch.as_numbers(number_columns, columns) for batch in batches if number_columns]
    sample = _by_column(numbers, len(number_columns))
    recast = np.isnan(low) | columns.sparse
    if sample.size and recast.any():
        low[recast] = np.fmin(low[recast], np.fmin.reduce(sample[recast], axis=1))
        high[recast] = np.fmax(high[recast], np.fmax.reduce(sample[recast], axis=1))
    amounts = [batch.targets for batch in batches if isinstance(batch.targets, np.ndarray)]
    gaps |= np.isnan(sample).any(axis=1)
    targets, weight = _by_column(amounts, len(columns.targets)), columns.weight
    weights = [] if weight is None else [batch.as_numbers((weight,), columns) for batch in batches]
    coded = [batch.targets for batch in batches if isinstance(batch.targets, Coded)]
    classes = (merged(coded).codes if coded else np.empty(0)).astype(np.intp)
    return Survey(
        number_columns,
        sample,
        low,
        high,
        gaps,
        categories,
        labels,
        targets,
        _by_column(weights, 1)[0],
        classes,
    )


def spread(values: NDArray[np.float64], *, with_tails: bool = False) -> Spread:
    """The mean and deviation of the values that aren't missing or outliers.

    The ordinary span is that of the middle nine tenths of the distinct values. So a sentinel such as -9999 counts
    once however often it occurs, and so does the zero of a column that is mostly zero. `with_tails` keeps the far
    values of a heavy tail, which unlike sentinels lead up to each other.
    """
    values = np.sort(values[~np.isnan(values)])
    if not len(values):
        return Spread(0.0, 0.0, 0.0)
    with np.errstate(over="ignore"):
        distinct = values[np.append(True, values[1:] != values[:-1])]
        ranked = distinct if len(distinct) >= 8 else values
        trim = max(1, len(ranked) // 20) if len(ranked) >= 8 else 0
        lower, upper = ranked[trim], ranked[-1 - trim]
        if upper > lower:
            fence = _FENCE * (upper - lower)
            low, high = lower - fence, upper + fence
            if with_tails:
                low, high = -_tail_end(-distinct[::-1], -upper, -low), _tail_end(distinct, lower, high)
            values = values[(values >= low) & (values <= high)]
    # Taken about the median and in units of the largest offset, so that neither 1e9 ± 1 nor 1e200 is lost.
    middle = values[len(values) // 2]
    halves = values / 2 - middle / 2
    unit = float(np.abs(halves).max()) or 1.0
    offsets = halves / unit
    centre = float(offsets.mean())
    return Spread(
        float(middle) + 2 * (centre * unit),
        2 * (float(offsets.std()) * unit),
        2 * (float(np.abs(offsets - centre).max()) * unit),
    )


def _tail_end(distinct: NDArray[np.float64], origin: float, fence: float) -> float:
    """How far sorted values go on beyond a fence without a leap, as seen from `origin`."""
    tail = distinct[distinct.searchsorted(fence, "right") - 1 :]
    leaps = tail[1:] - origin > _LEAP * (tail[:-1] - origin)
    return max(fence, float(tail[np.append(leaps, True).argmax()]))


def _label_counts(stored: StoredSegment, portion: Portion) -> dict[str, int]:
    """A label whose rows have all been replaced stays, with none, since a rollback can bring them back."""
    if portion.bits is None or not stored.labels:
        return stored.label_counts
    counts = np.bincount(stored.label_codes()[portion.mask], minlength=len(stored.labels))
    return dict(zip(stored.labels, counts.tolist(), strict=True))


def _without_padding(counts: Counter[str]) -> Counter[str]:
    merged = Counter[str]()
    for value, count in counts.items():
        merged[unpadded(value)] += count
    return merged


def _by_column(matrices: Sequence[NDArray[Any]], columns: int) -> NDArray[np.float64]:
    stacked = np.concatenate(matrices) if matrices else np.empty((0, columns))
    return np.ascontiguousarray(stacked.T, np.float64)
