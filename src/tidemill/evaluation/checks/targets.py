"""Whether a delivery's target has lost its usual level, or a class its usual rate.

It takes two witnesses. A season moves the target away from the last delivery's, but the inputs account for that.
A model that extrapolates badly is far off, but the target is where it was.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tidemill.evaluation.checks.faults import Fault
from tidemill.evaluation.checks.rows import Rows
from tidemill.evaluation.metrics import Doubles

_STANDARD_ERRORS = 3.3
_FEWEST_ROWS = 10
# The factors by which a level must differ from the last period's, and from the live version's prediction.
_LEVEL_FALL, _LEVEL_RISE = (1.25, 1.35), (1.45, 1.6)
_RATE_FALL, _RATE_MISSED, _RATE_RISE = 2.5, 1.5, 5.0
# With independent noise, 2.1 median second differences are 2.5 deviations of a first difference.
_SWINGS = 2.1
# A class matters if its share of the rows is at least this share of the loss.
_MATERIAL = 0.05


def target_faults(new: Rows, periods: Sequence[Rows], learned: Rows) -> Iterator[Fault]:
    periods = [each for each in periods if len(each.values[1])]
    if len(new.values[1]) < _FEWEST_ROWS or not periods:
        return
    # A model that was trained with class weights predicts too much of a rare class on any rows.
    predicted, true = map(_size, learned.values)
    expected = _size(new.values[0]) * (true + 1e-300) / (predicted + 1e-300)
    if new.scored.schema.classes and _is_selection(new, learned):
        return
    find = _rates if new.scored.schema.task == "classification" else _levels
    yield from find(new, periods, expected)


def _levels(new: Rows, periods: Sequence[Rows], expected: Doubles) -> Iterator[Fault]:
    for index, name in enumerate(new.scored.schema.target_names):
        raw, before = _raw(new, index), [_raw(each, index) for each in periods]
        if not np.ptp(raw):
            if all(np.ptp(each) for each in before):
                yield Fault(f"{name} is {raw[0]:g} in every row, and averaged {before[-1].mean():.4g} before")
            continue
        # With outliers cut off, so that a few neither raise the alarm nor drown it.
        true, earlier = new.values[1][:, index], [each.values[1][:, index] for each in periods]
        size, sizes = abs(true).mean(), np.array([abs(each).mean() for each in earlier])
        error = max(abs(true).std(), abs(earlier[-1]).std()) / math.sqrt(len(true))
        if not sizes.all() or abs(size - sizes[-1]) < _STANDARD_ERRORS * error:
            continue
        fell = size < sizes[-1]
        moved, missed = (each / size if fell else size / each for each in (sizes[-1], expected[index]))
        least_moved, least_missed = _LEVEL_FALL if fell else _LEVEL_RISE
        witnesses = [moved > max(least_moved, _swing(sizes)), missed > least_missed]
        # Counts that turn into fractions have been converted.
        converted = np.mean(raw % 1 > 0) > 0.2 and not any((each % 1).any() for each in before)
        if all(witnesses) or (converted and any(witnesses)):
            yield Fault(
                f"{name} averages {abs(raw).mean():.4g}{' in size' * bool(true.min() < 0)}, where the rows "
                f"before averaged {abs(before[-1]).mean():.4g} and the live version expects "
                f"{expected[index]:.4g}",
                f"{name} {'fell' if fell else 'rose'}",
            )


def _rates(new: Rows, periods: Sequence[Rows], expected: Doubles) -> Iterator[Fault]:
    schema, rows = new.scored.schema, len(new.values[1])
    rates, earlier = _size(new.values[1]), np.array([_size(each.values[1]) for each in periods])
    material = _MATERIAL * min(new.scored.losses().mean(), periods[-1].scored.losses().mean())
    for index in np.argsort(-abs(rates - expected)):
        rate, last = rates[index], earlier[-1, index]
        swing = _swing(earlier[:, index] + 1 / rows)
        if rate < last:
            # Rows whose label was left blank are not stored, so a sharp model misses none of a rare class.
            vanished = not rate and len(rates) == 2 and last < 0.5
            usual = last if vanished else min(last, expected[index])
            # A file may well hold only some classes, but then its inputs show it.
            is_missed = 4 * usual >= last and rate * _RATE_MISSED < usual
            broke = is_missed and rate * _RATE_FALL < math.sqrt(last * usual) and rate * swing < last
        else:
            usual = max(last, expected[index])
            broke = rate > usual * _RATE_RISE and rate > last * swing and rate > 1 / 5
        error = math.sqrt(max(each * (1 - each) for each in (rate, min(usual, 1 - 1 / rows))) / rows)
        if broke and abs(rate - usual) > max(_STANDARD_ERRORS * error, material):
            what = f"{new.target} is {schema.classes[index]!r}"
            yield Fault(
                f"{what} in {rate:.2%} of {rows:,} rows, where the rows before had {last:.2%} and the live "
                f"version expects {min(expected[index], 1):.2%}",
                f"{what} {'less' if rate < last else 'more'} often" if rates.max() < 1 else None,
            )
            return


def _is_selection(new: Rows, learned: Rows) -> bool:
    """Whether it has only a few of many classes, which the live version recognises about as well as ever."""
    (chances, true), (earlier, known) = new.values, learned.values
    present = true.any(axis=0)
    if 2 * present.sum() >= known.any(axis=0).sum():
        return False
    usual = (earlier * known).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    return bool((chances * true).sum() > 0.6 * usual @ true.sum(axis=0))


def _size(values: Doubles) -> Doubles:
    return np.asarray(abs(values).mean(axis=0))


def _swing(sizes: Doubles) -> float:
    """The factor by which this stream's level may change from one period to the next, its trend aside."""
    if len(sizes) < 4:
        return 1.0
    # Two or three turns may all be those of one season.
    typical = np.median if len(sizes) > 5 else np.min
    return math.exp(_SWINGS * typical(abs(np.diff(np.log(sizes), 2))))


def _raw(rows: Rows, index: int) -> Doubles:
    return np.asarray(rows.batch.targets, np.float64)[:, index]
