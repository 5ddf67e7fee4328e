"""Drift: the columns in which new rows differ from the recent deliveries by more than those differ from each other.

So a season that moves a column a little with every delivery is no drift, and a column that follows the clock,
such as a month, can only be found empty.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemill.data.batches import Batch, value_counts
from tidemill.data.columns import Columns
from tidemill.data.features.inputs import category_key
from tidemill.data.features.survey import spread
from tidemill.data.sparse import is_sparse
from tidemill.evaluation.checks.values import Values, empty_share, is_clock, top_share
from tidemill.readers.blocks import Coded

_LATEST = 3  # periods, whose range is the present state
_SHIFT = 0.5  # in deviations, on top of what sampling and the usual steps explain
_STANDARD_ERRORS = 4
_USUAL_STEPS = 2
_WIDENING = 3
_FEWEST_ROWS, _ROWS_TO_JUDGE_SPREAD = 10, 100
_NEW_SHARE = 0.2
_MOST_COLUMNS, _MOST_REPORTED = 500, 20


class Drift(NamedTuple):
    column: str
    change: str


def drift(new: Batch, periods: Sequence[Batch], columns: Columns) -> list[Drift]:
    """`periods` are the recent rows, oldest first, in stretches about as long as the new ones."""
    found: list[Drift] = []
    periods = [each for each in periods if len(each) >= _FEWEST_ROWS]
    if len(new) < _FEWEST_ROWS or not periods:
        return found
    for (name, now, is_date), *earlier in zip(
        *(_series(each, columns) for each in (new, *periods)), strict=True
    ):
        before = [values for _, values, _ in earlier]
        if change := _emptied(now, before, len(new)) or (not is_date and _changed(now, before, len(new))):
            found.append(Drift(name, change))
    return found[:_MOST_REPORTED]


def _series(batch: Batch, columns: Columns) -> Iterator[tuple[str, Values, bool]]:
    """A regression's targets, then the inputs, channels or facts of sparse rows. Each says if it holds dates."""
    if isinstance(batch.targets, np.ndarray):
        yield from (
            (name, each, False) for name, each in zip(columns.target_names, batch.targets.T, strict=True)
        )
    if columns.shape:
        channels = np.split(batch.numbers[:200], columns.shape[0] if len(columns.shape) == 3 else 1, axis=1)
        yield from ((f"channel {index}", each.ravel(), False) for index, each in enumerate(channels))
        return
    if is_sparse(batch.numbers):
        yield "(known values in a row)", np.diff(batch.numbers.indptr) * 1.0, False
        yield "(all values)", batch.numbers.data if batch.numbers.nnz else np.full(1, np.nan), False
        return
    for column, values in zip(batch.number_columns[:_MOST_COLUMNS], batch.numbers.T, strict=False):
        yield columns.names[column], values, columns.kinds[column] == "date"
    yield from ((columns.names[column], coded, False) for column, coded in batch.categories.items())


def _emptied(now: Values, before: list[Values], rows: int) -> str | None:
    share, shares = empty_share(now), [empty_share(each) for each in before]
    if share == 1 and min(shares) < 1 and np.mean(shares) ** rows < 0.01 and shares[:-_LATEST].count(1) == 0:
        return "it is empty"
    if share - max(shares) > _NEW_SHARE + 1 / math.sqrt(rows):
        return f"it is empty in {share:.0%} of the new rows, and was in {shares[-1]:.0%}"
    return None


def _changed(now: Values, before: list[Values], rows: int) -> str | None:
    if empty_share(now) == 1 or not (before := [each for each in before if empty_share(each) < 1]):
        return None
    if is_clock(now) and any(map(is_clock, before[-_LATEST:])):
        return None
    if top_share(now) == 1 and rows >= _ROWS_TO_JUDGE_SPREAD and max(map(top_share, before)) < 0.9:
        value = repr(now.values[now.codes[0]]) if isinstance(now, Coded) else f"{now[0]:.6g}"
        return f"it used to vary, and is {value} in every row"
    if isinstance(now, Coded):
        return _new_categories(now, [each for each in before if isinstance(each, Coded)], rows)
    return _moved(now, [each for each in before if not isinstance(each, Coded)], rows)


def _new_categories(now: Coded, before: list[Coded], rows: int) -> str | None:
    known, shares = Counter[str](), []
    for coded in (*before, now):
        # The share of values seen just once is the chance that the next is new (Good and Turing).
        expected = sum(count == 1 for count in known.values()) / max(known.total(), 1)
        counts = [(category_key(text), count) for text, count in value_counts(coded).items()]
        shares.append(sum(count for key, count in counts if key and key not in known) / len(coded.codes))
        for key, count in counts:
            known[key] += count
    usual = max([expected, *shares[1:-1][-_LATEST:]])
    if shares[-1] > _NEW_SHARE + _USUAL_STEPS * usual + 1 / math.sqrt(rows):
        return f"it has new categories in {shares[-1]:.0%} of the new rows"
    return None


def _moved(values: NDArray[np.float64], before: list[NDArray[np.float64]], rows: int) -> str | None:
    now, rows = spread(values.astype(np.float64)), min(rows, int(np.count_nonzero(~np.isnan(values))))
    means, deviations, _ = np.array([spread(each.astype(np.float64)) for each in before]).T
    latest, deviation = means[-_LATEST:], float(deviations[-_LATEST:].max())
    if not deviations.any():
        others = np.mean(~np.isnan(values) & ~np.isclose(values, means[0], rtol=1e-7, atol=0))
        has_woken = not np.ptp(means) and others > _NEW_SHARE + 1 / math.sqrt(rows)
        return f"it was always {means[0]:.6g}, and no longer is" if has_woken else None
    deviation = deviation or float(deviations.max())
    # With no steps to go by, a whole deviation may be the season's doing.
    step = float(np.quantile(abs(np.diff(means)), 0.8)) if len(means) > 1 else _SHIFT * deviation
    noise = max(deviation, now.deviation) * _STANDARD_ERRORS / math.sqrt(rows)
    if (
        max(now.mean - latest.max(), latest.min() - now.mean)
        > _SHIFT * deviation + _USUAL_STEPS * step + noise
    ):
        shift = (now.mean - means[-1]) / deviation
        return f"its mean moved from {means[-1]:.6g} to {now.mean:.6g} ({shift:+.1f} deviations)"
    # A sparse column has no spread in most small deliveries, so only a change among values that vary counts.
    is_judged = rows >= _ROWS_TO_JUDGE_SPREAD and top_share(values) < 0.5
    if is_judged and not deviations.min() / _WIDENING < now.deviation < deviations.max() * _WIDENING:
        return f"its deviation went from {deviations[-1]:.6g} to {now.deviation:.6g}"
    return None
