"""Rows that are encoded value by value get the very inputs that columns give them."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tidemill
from tests.project import blobs, csv
from tests.tables import NAMES, ORDINARY, trained
from tidemill.data.features.records import RecordEncoder
from tidemill.errors import InputError

ODD = [
    *(
        None,
        np.nan,
        np.inf,
        True,
        False,
        0,
        1,
        1.0,
        -0.0,
        7,
        -999,
        -999.0,
        2**70,
        10**400,
        1e308,
        -1e308,
        0.1,
    ),
    *(np.float64(2.5), np.int64(7), np.float32(0.1), np.True_, b"oslo", [1], {"a": 1}, timedelta(1)),
    *(
        "",
        " ",
        "NA",
        "?",
        "none",
        "-999",
        "1",
        "1.0",
        " 07 ",
        "1,5",
        "1,500",
        "$3",
        "12%",
        "yes",
        "TRUE",
        "inf",
    ),
    *("oslo", " OSLO", "new  york", "MÜNCHEN", "Mu\u0308nchen", "a", "A", "x" * 300, "\ud800"),
    *(
        "2024-03-05",
        " 2024-03-05T10:20:30.5+02:00",
        "2024-03-05 10",
        "5 Mar 1969",
        "13/01/2024",
        "2024-02-30",
    ),
    *(date(2024, 3, 5), datetime(2024, 3, 5, 10, 20, 30, 5), datetime(1950, 1, 1, tzinfo=UTC)),
    datetime(2024, 3, 5, tzinfo=timezone(timedelta(hours=-5))),
]


@pytest.fixture(scope="module", params=["codes", "flags"])
def encoders(request, tmp_path_factory):
    schema = trained(tmp_path_factory, request.param).schema
    return RecordEncoder(schema), schema.encode_rows


def assert_agree(encoders, rows):
    """Whether the quick one took the rows."""
    quick, general = encoders
    if (x := quick(rows)) is not None:
        np.testing.assert_array_equal(x, general(rows), strict=True, err_msg=repr(rows))
    return x is not None


def test_ordinary_rows_take_the_quick_way_in_every_form(encoders):
    record, values = ORDINARY, list(ORDINARY.values())
    shuffled = {name.upper(): value for name, value in reversed(record.items())} | {"extra": 1}
    forms = [
        record,
        [record] * 20,
        (record | {"note": ""}, shuffled),
        values,
        [values, values],
        [(*values, "label")],
    ]
    for rows in [*forms, np.array(values, object), np.array([values], object)]:
        assert assert_agree(encoders, rows)


@pytest.mark.parametrize("name", NAMES)
def test_any_value_is_read_alike_or_left_to_the_columns(encoders, name):
    taken = [assert_agree(encoders, [ORDINARY | {name: value}]) for value in ODD]
    assert sum(taken) > 10


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(st.sampled_from(NAMES), st.sampled_from(ODD), max_size=1), max_size=12))
def test_rows_are_read_alike_beside_others(encoders, changes):
    assert_agree(encoders, [ORDINARY | each for each in changes])


@pytest.mark.parametrize(
    "rows",
    [
        [ORDINARY, {"size": 1}],
        [ORDINARY | {"city": f"town {n}"} for n in range(20)],
        [[*ORDINARY.values()], [*ORDINARY.values(), "label"]],
        [[1, 2]],
        [{}],
    ],
)
def test_what_the_columns_refuse_is_left_to_them(encoders, rows):
    quick, general = encoders
    assert quick(rows) is None
    with pytest.raises(InputError):
        general(rows)


def test_a_flat_list_is_several_rows_where_a_row_is_one_value(project):
    project.deliver("a.csv", csv([(x, label) for x, _, label in blobs(100, 0)], "x,label"))
    project.train()
    model = tidemill.load(project.config_path, 1)
    np.testing.assert_array_equal(
        model.predict_proba([0.5, 2]), model.predict_proba([[0.5], [2]]), strict=True
    )
