"""Whether a regression's target has lost its usual level.

It takes two witnesses. A season moves the target away from the last delivery's, but the inputs account for that.
A model that extrapolates badly is far off, but the target is where it was. Where rows are a smooth series, the seam
between two files is a third: the world moves from row to row, and a conversion all at once.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tidemill.evaluation.checks.faults import Fault
from tidemill.evaluation.checks.link import autocorrelation
from tidemill.evaluation.checks.rows import Rows
from tidemill.evaluation.checks.values import is_clock
from tidemill.evaluation.metrics import Doubles

STANDARD_ERRORS = 3.3
# The factors by which a level must differ from the last period's, and from the live version's prediction.
_FALL, _RISE = (1.25, 1.35), (1.45, 1.6)
_LEANS = 1.1
# With independent noise, 2.1 median second differences are 2.5 deviations of a first difference.
_SWINGS, _DEVIATIONS = 2.1, 2.5
# A series is smooth if it moves from row to row by under this share of its deviation.
_SMOOTH = 0.3
_ORDINARY_STEPS, _ODD_STEPS = 2.0, 3.0  # at the seam, in mean steps
_FEWEST_FOR_A_GRID, _FINEST_GRID = 15, 1e-4
_MOST_COLUMNS = 200


def level_faults(new: Rows, periods: Sequence[Rows], expected: Doubles) -> Iterator[Fault]:
    """`expected` is the mean size of each target that the live version predicts."""
    for index, name in enumerate(new.scored.schema.target_names):
        raw, before = _raw(new, index), [_raw(each, index) for each in periods]
        if not np.ptp(raw):
            if all(np.ptp(each) for each in before):
                yield Fault(f"{name} is {raw[0]:g} in every row, and averaged {before[-1].mean():.4g} before")
            continue
        if finding := _finding(new, periods, index, float(expected[index])):
            fell, remark, is_broken = finding
            yield Fault(
                f"{name} averages {abs(raw).mean():.4g}{' in size' * bool(raw.min() < 0)}, where the rows "
                f"before averaged {abs(before[-1]).mean():.4g} and the live version expects "
                f"{expected[index]:.4g}{remark}",
                f"{name} {'fell' if fell else 'rose'}",
                is_broken,
            )


def swing(sizes: Doubles) -> float:
    """The factor by which this stream's level may change from one period to the next, its trend aside."""
    if len(sizes) < 4:
        return 1.0
    # Two or three turns may all be those of one season.
    typical = np.median if len(sizes) > 5 else np.min
    return math.exp(_SWINGS * typical(abs(np.diff(np.log(sizes), 2))))


def _finding(
    new: Rows, periods: Sequence[Rows], index: int, expected: float
) -> tuple[bool, str, bool] | None:
    """Whether the level fell or rose, what else shows it, and whether that is proof of a conversion."""
    # With outliers cut off, so that a few neither raise the alarm nor drown it.
    (predicted, true), last = (
        (abs(each[:, index]) for each in new.values),
        abs(periods[-1].values[1][:, index]),
    )
    size, sizes = true.mean(), np.array([abs(each.values[1][:, index]).mean() for each in periods])
    if not (size and expected and sizes.all()):
        return None
    raw, before = _raw(new, index), [_raw(each, index) for each in periods]
    regridding, seam = _regridding(raw, before), _seam(new, periods[-1], index)
    error = max(true.std(), last.std()) / math.sqrt(len(true))
    is_sure = abs(size - sizes[-1]) > STANDARD_ERRORS * error
    # A few steps alternate by chance, and their second differences then overstate them.
    steps = np.diff(np.log(sizes))
    usual = min(swing(sizes), math.exp(_DEVIATIONS * math.sqrt(np.square(steps).sum() / max(len(steps), 1))))
    for sign, (least_moved, least_missed) in ((-1, _FALL), (1, _RISE)):
        moved, missed = ((size / each) ** sign for each in (sizes[-1], expected))
        has_moved, has_missed = is_sure and moved > max(least_moved, usual), missed > least_missed
        if sign * math.log(regridding) > 0:
            # A new power of ten may just be a change of precision.
            is_decimal = math.isclose(math.log10(regridding), round(math.log10(regridding)), abs_tol=1e-6)
            if is_sure and (has_moved or has_missed) if is_decimal else max(moved, missed) > _LEANS:
                return sign < 0, f", and its values lie {_spacing(regridding)}", True
        if seam is not None and sign * seam > _ODD_STEPS and has_missed and moved > 1:
            return (
                sign < 0,
                f", and it jumps from {before[-1][-1]:.4g} to {raw[0]:.4g} where the file begins",
                False,
            )
        is_seamless = seam is not None and sign * seam < _ORDINARY_STEPS
        is_far = (
            has_moved and has_missed and math.log(missed) > STANDARD_ERRORS * _relative_error(predicted, true)
        )
        if is_far and not is_seamless:
            return sign < 0, "", False
    return None


def _relative_error(predicted: Doubles, true: Doubles) -> float:
    """Of the level against the predictions'. A spell of days that the model can't explain counts about once."""
    residuals = true / true.mean() - predicted / max(predicted.mean(), 1e-300)
    alike = min(max(autocorrelation(residuals), 0), 0.99)
    return float(
        min(residuals.std(), true.std() / true.mean()) * math.sqrt((1 + alike) / (1 - alike) / len(true))
    )


def _seam(new: Rows, last: Rows, index: int) -> float | None:
    """The target's step from the last learned row to the first new one, in mean steps.

    None unless the target is a smooth series, and its smooth inputs show that the file goes on where the last ended.
    """
    before, raw = _raw(last, index), _raw(new, index)
    if (
        len(new) < new.total
        or len(last) < last.total
        or new.scored.schema.bag
        or min(before.min(), raw.min()) < 0
    ):
        return None
    pairs = zip(last.batch.numbers.T[:_MOST_COLUMNS], new.batch.numbers.T, strict=False)
    steps = [abs(step) for pair in pairs if not is_clock(pair[1]) and (step := _step(*pair)) is not None]
    if not steps or np.median(steps) > _ODD_STEPS:
        return None
    # Steps are in proportion to the level, except near zero.
    floor = before.mean() / 10 + 1e-300
    return _step(np.log(before + floor), np.log(raw + floor))


def _step(before: Doubles, after: Doubles) -> float | None:
    before, after = before.astype(np.float64), after.astype(np.float64)
    if len(before) < 2 or not np.isfinite([before[-1], after[0]]).all():
        return None
    own = [each[np.isfinite(each)] for each in (before, after)]
    steps = abs(np.concatenate([np.diff(each) for each in own]))
    is_smooth = len(steps) and 0 < steps.mean() < _SMOOTH * np.mean([each.std() for each in own])
    return float((after[0] - before[-1]) / steps.mean()) if is_smooth else None


def _regridding(raw: Doubles, before: Sequence[Doubles]) -> float:
    """The factor by which the spacing of the values has changed, as when counts turn into halves or into tens."""
    grids = {_grid(each) for each in before[-3:]}
    if len(grids) > 1 or not (old := grids.pop()) or (new := _grid(raw)) is None:
        return 1.0
    # A few odd values set the spacing too, and may come and go by chance.
    steps = (before[-1] if new > old else raw) / max(new, old)
    is_off = abs(steps - steps.round()) > _FINEST_GRID
    # Values on no grid at all count like further decimals.
    return (new / old or 0.1) if is_off.mean() > 0.2 else 1.0


def _grid(values: Doubles) -> float | None:
    """The largest number of which all are multiples; 0 if there is none to speak of, and None if they are too few."""
    scaled = np.unique(values) / _FINEST_GRID
    if len(scaled) < _FEWEST_FOR_A_GRID:
        return None
    if abs(scaled).max() > 2**50 or abs(scaled - scaled.round()).max() > 0.01:
        return 0.0
    return float(np.gcd.reduce(scaled.round().astype(np.int64))) * _FINEST_GRID


def _spacing(factor: float) -> str:
    return f"{factor:.4g} times as far apart" if factor > 1 else "between those that it used to have"


def _raw(rows: Rows, index: int) -> Doubles:
    return np.asarray(rows.batch.targets, np.float64)[:, index]
