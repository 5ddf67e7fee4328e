"""Drift against a year of monthly deliveries, with a month, a season and a rare flag among the columns."""

import numpy as np
import pytest

from tidemill.data.batches import Batch
from tidemill.data.columns import Columns
from tidemill.evaluation.drift import drift
from tidemill.readers.blocks import Coded

NUMBERS, TEXTS = ("month", "warmth", "load", "flag", "spare"), ("month name", "site", "visitor")
COLUMNS = Columns(
    (*NUMBERS, *TEXTS, "y"), True, ("number",) * 5 + ("category",) * 3 + ("number",), (8,), "regression"
)


def delivery(month, rows=400, /, **changes):
    random = np.random.default_rng(month)
    table = {
        "month": np.full(rows, month % 12 + 1.0),
        "warmth": 10 - 9 * np.cos(month * np.pi / 6) + random.normal(0, 4, rows),
        "load": random.normal(50, 5, rows),
        "flag": (random.random(rows) < 0.004) * 1.0,
        "spare": np.zeros(rows),
        "month name": np.full(rows, f"m{month % 12}"),
        "site": random.choice(["oslo", "lima", "pune"], rows),
        "visitor": random.integers(100_000, size=rows).astype(str),
        "y": random.gamma(4, 1 + month / 20, rows),
    }
    table |= {name: np.broadcast_to(change(table[name]), rows) for name, change in changes.items()}
    texts = (np.unique(table[name], return_inverse=True) for name in TEXTS)
    categories = {5 + place: Coded(codes, values.tolist()) for place, (values, codes) in enumerate(texts)}
    return Batch(np.c_[*(table[name] for name in NUMBERS)], (0, 1, 2, 3, 4), categories, table["y"][:, None])


@pytest.mark.parametrize("rows", [1, 20, 400])
def test_months_seasons_growth_and_sampling_noise_are_no_drift(rows):
    months = [delivery(month, rows) for month in range(26)]
    alarms = [drift(months[each], months[:each][-12:], COLUMNS) for each in range(1, 26)]
    assert [(each, alarm) for each, alarm in enumerate(alarms) if alarm] == []


@pytest.mark.parametrize("history", [1, 12])
@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("load", lambda x: x + 10, "its mean moved from"),
        ("load", lambda x: 50 + 5 * (x - 50), "its deviation went from"),
        ("load", lambda x: 50, "it used to vary, and is 50 in every row"),
        ("load", lambda x: np.nan, "it is empty"),
        ("load", lambda x: np.where(x > 50, np.nan, x), "it is empty in"),
        ("warmth", lambda x: 32 + 1.8 * x, "its mean moved from"),
        ("month", lambda x: np.nan, "it is empty"),
        ("spare", lambda x: np.arange(400) % 3, "it was always 0, and no longer is"),
        ("site", lambda x: "", "it is empty"),
        ("site", lambda x: np.char.add(x, "-1"), "it has new categories in 100% of the new rows"),
        ("y", lambda x: 100 * x, "its mean moved from"),
    ],
)
def test_a_real_change_is_the_only_warning(column, change, words, history):
    earlier = [delivery(month) for month in range(12 - history, 12)]
    ((name, told),) = drift(delivery(12, **{column: change}), earlier, COLUMNS)
    assert name == column
    assert told.startswith(words)


def test_a_change_is_told_once_and_an_outlier_never():
    earlier = [*map(delivery, range(5)), delivery(5, load=lambda x: x + 10)]
    assert not drift(delivery(6, load=lambda x: np.append(x[1:] + 10, 1e9)), earlier, COLUMNS)
