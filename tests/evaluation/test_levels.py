"""What tells a converted target from one that the world has moved, and a column's new unit from its season."""

from types import SimpleNamespace

import numpy as np
import pytest

from tidemill.data.batches import Batch
from tidemill.data.columns import Columns
from tidemill.data.features.inputs import Input
from tidemill.data.features.schema import Schema, TargetScale
from tidemill.evaluation.checks.inspection import Checker
from tidemill.evaluation.checks.rows import rows_of

HOURS = 168
SCHEMA = Schema(
    Columns(("heat", "wind", "y"), True, ("number",) * 3, (2,), "regression"),
    (Input(0, "value", gain=0.1), Input(1, "value", gain=0.1)),
    target_scales=(TargetScale(0, 1, 1e9),),
)
LIVE = SimpleNamespace(schema=SCHEMA, outputs=lambda x: 100 + 30 * x[:, :1] - 40 * x[:, 1:])


def weeks(count, smog):
    """Rows of heat, wind and y, where `smog` of the hour is a factor that the inputs don't show."""
    hours, random = np.arange(count * HOURS), np.random.default_rng(0)
    heat, wind = 10 * np.sin(hours / 11), random.choice([1.0, 1, 1, 2, 2, 3], len(hours))
    y = (100 + 3 * heat - 4 * wind + random.normal(0, 1, len(hours))) * smog(hours)
    return np.split(np.column_stack([heat, wind, y.round()]), count)


def faults(*tables):
    *history, new = (
        rows_of([Batch(each[:, :2], (0, 1), {}, each[:, 2:])], LIVE, len(each)) for each in tables
    )
    return Checker(history, history, LIVE).faults(new)


def test_a_level_that_falls_within_a_smooth_series_is_real():
    assert not faults(*weeks(2, lambda hours: np.interp(hours, [HOURS, HOURS + 20], [1, 0.4])))


def test_a_jump_between_two_files_shows_even_where_levels_swing():
    *earlier, last = weeks(
        8, lambda hours: np.exp(0.6 * np.sin(hours * np.pi / HOURS)) * np.where(hours < 7 * HOURS, 1, 0.5)
    )
    (fault,) = faults(*earlier, last)
    assert "where the file begins" in fault.message
    assert not fault.is_broken


def test_a_jump_means_nothing_if_the_inputs_jump_too():
    *earlier, _, last = weeks(9, lambda hours: np.exp(0.6 * np.sin(hours * np.pi / HOURS + 2.5)))
    assert not faults(*earlier[:-1], earlier[-1][:-20], last)


@pytest.mark.parametrize(
    ("factor", "said"), [(0.75, "between those that it used to have"), (2, "2 times as far apart")]
)
def test_counts_that_change_their_spacing_have_been_converted(factor, said):
    first, second = weeks(2, np.ones_like)
    (fault,) = faults(first, second * [1, 1, factor])
    assert said in fault.message
    assert fault.is_broken


def test_further_decimals_alone_are_no_fault():
    first, second = weeks(2, np.ones_like)
    second[:, 2] += np.arange(HOURS) % 10 / 10
    assert not faults(first, second)


def test_a_column_is_in_other_units_only_if_its_small_values_have_moved_too():
    first, second = weeks(2, np.ones_like)
    assert "wind seems to be in other units" in faults(first, second * [1, 12, 1])[0].message
    second[:, 1] = np.random.default_rng(0).choice([1, 4, 5, 6], HOURS)
    assert not faults(first, second)
