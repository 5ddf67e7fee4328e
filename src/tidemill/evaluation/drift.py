"""Drift: the columns in which new rows differ from those that a version's scaling was fitted to."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemill.data.features.inputs import category_key, key_among
from tidemill.data.features.schema import Schema
from tidemill.data.features.survey import Survey, spread, survey
from tidemill.data.segments.segment import Segment
from tidemill.store.objects import Store

_SHIFT = 0.5  # in deviations, on top of what sampling explains
_STANDARD_ERRORS = 4
_WIDENING = 3
_ROWS_TO_JUDGE_SPREAD = 100
_NEW_SHARE = 0.2


class Drift(NamedTuple):
    column: str
    change: str


def drift(schema: Schema, segments: Sequence[Segment], store: Store) -> list[Drift]:
    """Dates are left out, since they move on by nature."""
    found = survey(schema.columns, segments, store)
    if not found.sample.shape[1]:
        return []
    changes = _of_channels(schema, found) if schema.columns.shape else _of_columns(schema, found)
    of_targets = [
        (name, _moved(values, scale.mean, scale.deviation))
        for name, values, scale in zip(schema.target_names, found.targets, schema.target_scales, strict=False)
    ]
    return [Drift(column, change) for column, change in (*changes, *of_targets) if change]


def _of_channels(schema: Schema, found: Survey) -> Iterator[tuple[str, str | None]]:
    channels = schema.input_shape[0] if len(schema.input_shape) == 3 else 1
    for channel, pixels in enumerate(np.split(found.sample[:, :1000], channels)):
        first = schema.inputs[channel * len(pixels)]
        yield f"channel {channel}", _moved(pixels.ravel(), first.mean, 1 / first.gain, pixels.shape[1])


def _of_columns(schema: Schema, found: Survey) -> Iterator[tuple[str, str | None]]:
    names = schema.columns.names
    values_of = dict(zip(found.number_columns, found.sample, strict=True))
    with_gaps = {each.column for each in schema.inputs if each.form == "missing"}
    for each in schema.inputs:
        if each.form != "value" or schema.columns.kinds[each.column] == "date":
            continue
        values = values_of[each.column]
        missing = float(np.isnan(values).mean())
        if missing == 1 or (missing > _NEW_SHARE and each.column not in with_gaps):
            yield names[each.column], f"is missing in {missing:.0%} of the new rows"
        elif each.gain:
            yield names[each.column], _moved(values, each.mean, 1 / each.gain)
        elif not np.allclose(values[~np.isnan(values)], each.mean, rtol=1e-7, atol=0):
            yield names[each.column], f"was always {each.mean:.6g} and no longer is"
    for column, counts in found.categories.items():
        known = {category_key(each.detail) for each in schema.inputs if each.column == column}
        unseen = (
            sum(count for value, count in counts.items() if key_among(value, known) is None) / counts.total()
        )
        # A column with a long tail of rare values always has many without an input.
        if unseen > _NEW_SHARE and 0 < len(known) < 100 and 2 * len(counts) <= counts.total():
            yield names[column], f"has new categories in {unseen:.0%} of the new rows"


def _moved(values: NDArray[np.float64], mean: float, deviation: float, rows: int | None = None) -> str | None:
    now, rows = spread(values), rows or int(np.count_nonzero(~np.isnan(values)))
    shift, ratio = (now.mean - mean) / deviation, now.deviation / deviation
    if abs(shift) > _SHIFT + _STANDARD_ERRORS / math.sqrt(rows):
        return f"its mean moved from {mean:.6g} to {now.mean:.6g} ({shift:+.1f} deviations)"
    # A sparse column has no spread in most small deliveries, so only a narrowing of values that vary counts.
    narrowed = ratio < 1 / _WIDENING**2 and len(np.unique(values)) > _ROWS_TO_JUDGE_SPREAD / 2
    if rows >= _ROWS_TO_JUDGE_SPREAD and (ratio > _WIDENING or narrowed):
        return f"its deviation went from {deviation:.6g} to {now.deviation:.6g}"
    return None
