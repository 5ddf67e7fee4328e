"""Whether a delivery's target has lost its usual level, or a class its usual rate.

A rate, like a level, must differ both from the last delivery's and from what the live version predicts.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tidemill.evaluation.checks.faults import Fault
from tidemill.evaluation.checks.levels import STANDARD_ERRORS, level_faults, swing
from tidemill.evaluation.checks.rows import Rows
from tidemill.evaluation.metrics import Doubles

_FEWEST_ROWS = 10
_RATE_FALL, _RATE_MISSED, _RATE_RISE = 2.5, 1.5, 5.0
_BLANKED_LEEWAY = 3.0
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
    find = _rates if new.scored.schema.task == "classification" else level_faults
    yield from find(new, periods, expected)


def blanked_class(new: Rows, periods: Sequence[Rows], blanked: float) -> Iterator[Fault]:
    """A class that is gone, while about as many more rows as it had have no label.

    Those rows are not stored, so the live version, which sees only the others, may not miss the class.
    """
    classes, periods = new.scored.schema.classes, [each for each in periods if len(each.values[1])]
    if not (classes and periods and len(new.values[1])):
        return
    rates, last = _size(new.values[1]), _size(periods[-1].values[1])
    is_gone = (rates == 0) & (last * new.total >= _FEWEST_ROWS) & (last < _BLANKED_LEEWAY * blanked)
    if is_gone.any() and last[index := int(np.argmax(last * is_gone))] * _BLANKED_LEEWAY > blanked:
        yield Fault(
            f"{new.target} is never {classes[index]!r}, as it was in {last[index]:.2%} of the rows before, and is "
            f"blank in {blanked:.2%} more of the rows",
            is_broken=True,
        )


def _rates(new: Rows, periods: Sequence[Rows], expected: Doubles) -> Iterator[Fault]:
    schema, rows = new.scored.schema, len(new.values[1])
    rates, earlier = _size(new.values[1]), np.array([_size(each.values[1]) for each in periods])
    material = _MATERIAL * min(new.scored.losses().mean(), periods[-1].scored.losses().mean())
    for index in np.argsort(-abs(rates - expected)):
        rate, last = rates[index], earlier[-1, index]
        leeway = swing(earlier[:, index] + 1 / rows)
        if rate < last:
            # Rows whose label was left blank are not stored, so a sharp model misses none of a rare class.
            vanished = not rate and len(rates) == 2 and last < 0.5
            usual = last if vanished else min(last, expected[index])
            # A file may well hold only some classes, but then its inputs show it.
            is_missed = 4 * usual >= last and rate * _RATE_MISSED < usual
            broke = is_missed and rate * _RATE_FALL < math.sqrt(last * usual) and rate * leeway < last
        else:
            usual = max(last, expected[index])
            broke = rate > usual * _RATE_RISE and rate > last * leeway and rate > 1 / 5
        error = math.sqrt(max(each * (1 - each) for each in (rate, min(usual, 1 - 1 / rows))) / rows)
        if broke and abs(rate - usual) > max(STANDARD_ERRORS * error, material):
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
