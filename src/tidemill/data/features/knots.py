"""Where the function that the default net learns of a number may bend."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tidemill.data.features.inputs import LIMIT, Input
from tidemill.data.features.survey import Survey

# Finer bins overfit. A column of few values, such as the hour, has a knot at each.
_BINS_BY_ROWS = {0: 2, 2_000: 16, 16_000: 16, 32_000: 32}
_MOST_VALUES, _ROWS_TO_A_VALUE = 128, 32
# Numbers that repeat, such as a route's or a list price, may each mean something of their own. They get fine bins
# if those explain this many times as much of the target as they would by chance. In few rows, chance varies too much.
_REPEATS, _ROWS_TO_A_FINE_BIN, _LEAST_F_RATIO, _FEWEST_TESTED_ROWS = 3, 16, 3.0, 500
# Every column costs as much as the one with the most bins.
_MOST_BINS_IF_WIDE = 8
_CAPPINGS = 8
_DECIMALS = 5


def with_knots(value: Input, found: Survey, is_wide: bool) -> Input:
    """Fitted once, like the scaling, since weights depend on them."""
    if value.form != "value" or value.knots or not value.gain:
        return value
    sample = found.samples[value.column]
    rows = np.flatnonzero(~np.isnan(sample))
    scaled = ((sample[rows] - value.mean) * value.gain).clip(-LIMIT, LIMIT).round(_DECIMALS)
    values, counts = np.unique(scaled, return_counts=True)
    bins = int(np.interp(len(rows), list(_BINS_BY_ROWS), list(_BINS_BY_ROWS.values())))
    knots = _quantiles(values, counts, min(bins, _MOST_BINS_IF_WIDE) if is_wide else bins)
    if not is_wide and len(knots) < len(values):
        if len(values) <= min(len(rows) // _ROWS_TO_A_VALUE, _MOST_VALUES):
            knots = values
        elif len(rows) >= _FEWEST_TESTED_ROWS and _repeat(counts):
            fine = _quantiles(values, counts, min(max(len(rows) // _ROWS_TO_A_FINE_BIN, bins), _MOST_VALUES))
            if _explain_more(fine[1:].searchsorted(scaled), knots[1:].searchsorted(scaled), found, rows):
                knots = fine
    return value._replace(knots=tuple(knots.tolist()))


def _repeat(counts: NDArray[np.intp]) -> bool:
    """Whether most values do, and not just a zero."""
    return bool(counts.mean() >= _REPEATS and np.median(counts) > 1)


def _quantiles(values: NDArray[np.float64], counts: NDArray[np.intp], bins: int) -> NDArray[np.float64]:
    """Of sorted values with these counts. None counts for more than a bin, or zeros might take them all."""
    if len(values) <= bins + 1:
        return values
    shares = counts.astype(np.float64)
    for _ in range(_CAPPINGS):
        shares = np.minimum(counts, shares.sum() / bins)
    middles = np.cumsum(shares) - shares / 2
    places = np.interp(np.linspace(middles[0], middles[-1], bins + 1), middles, np.arange(len(counts)))
    return values[np.unique(places.round().astype(np.intp))]


def _explain_more(
    fine: NDArray[np.intp], coarse: NDArray[np.intp], found: Survey, rows: NDArray[np.intp]
) -> bool:
    """The F test of the analysis of variance, for two ways to put these `rows` of the sample into bins."""
    left = _unexplained(fine, found, rows)
    gain = _unexplained(coarse, found, rows) - left
    further_bins, freedom = fine.max() - coarse.max(), len(rows) - fine.max() - 1
    return bool(further_bins > 0 and gain * freedom > _LEAST_F_RATIO * further_bins * left)


def _unexplained(bins: NDArray[np.intp], found: Survey, rows: NDArray[np.intp]) -> float:
    """The squared error of each bin's mean: of one-hot classes, or of the targets' ranks, which no tail can sway."""
    sizes = np.maximum(np.bincount(bins), 1)
    if len(found.classes):
        pairs, counts = np.unique(found.classes[rows] * len(sizes) + bins, return_counts=True)
        return float(len(rows) - (counts**2 / sizes[pairs % len(sizes)]).sum())
    ranks = found.ranks[:, rows]
    return float(sum((each**2).sum() - (np.bincount(bins, each) ** 2 / sizes).sum() for each in ranks))
