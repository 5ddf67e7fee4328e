"""A column that is new in every sampled row: ignored while it is an identifier, and learned once its values repeat."""

import numpy as np
import pytest

import tidemill
from tests.data.storing import Shelf
from tests.project import csv
from tidemill.data.columns import Columns
from tidemill.errors import InputError
from tidemill.pipeline import serving
from tidemill.progress import Progress

HEADER = "shop,x,floor,y"


def sales(shops, seed):
    """Odd shops sell more."""
    random = np.random.default_rng(seed)
    return [
        (f"s{n}", f"{x:.9f}", n // 2 % 3, f"{n % 2 * 3 + x:.3f}")
        for n, x in zip(shops, random.random(len(shops)), strict=True)
    ]


def kind(project):
    return Columns.from_json(project.ledger().columns).kinds[0]


def test_values_that_repeat_only_far_apart_in_one_file_are_categories(project):
    project.deliver("1.csv", csv(sales(np.random.default_rng(0).integers(100_000, size=30_000), 0), HEADER))
    project.ingest()
    columns = Columns.from_json(project.ledger().columns)
    assert (columns.identifiers, columns.kinds[0]) == ((0,), "category")
    assert "shop" not in project.said


@pytest.mark.parametrize("settings", [{}, {"data.key": ["x"]}])
def test_an_identifier_stays_ignored_through_repeated_and_corrected_rows(project, settings):
    rows = sales(range(3000), 0)
    project.deliver("1.csv", csv(rows[:1000] + rows[:10], HEADER))
    project.ingest(settings)
    assert "ignored the column 'shop'" in project.said
    project.deliver("2.csv", csv(rows[::-1], HEADER))
    project.deliver("3.csv", csv([(*row[:3], 7) for row in rows], HEADER))
    project.ingest(settings)
    assert (kind(project), len(project.ledger().usable())) == ("ignored", 3)


@pytest.mark.parametrize(
    ("settings", "expected"), [({"data.key": ["x"]}, "category"), ({"data.ignore": ["shop"]}, "ignored")]
)
def test_values_that_come_again_in_a_later_file_are_categories_unless_the_config_says_no(
    project, settings, expected
):
    for night in range(2):
        project.deliver(f"{night}.csv", csv(sales(range(600), night), HEADER))
        project.ingest(settings)
    assert kind(project) == expected


def test_with_no_other_input_they_are_categories_at_once(project):
    project.deliver("1.csv", csv([row[::3] for row in sales(range(600), 0)], "shop,y"))
    project.ingest()
    assert kind(project) == "category"


@pytest.mark.slow
@pytest.mark.parametrize("shops", [300, 600])
def test_a_shop_that_comes_once_a_night_is_learned_and_still_copied(project, shops):
    for night in range(6):
        project.deliver(f"{night}.csv", csv(sales(range(shops), night), HEADER))
        assert project.train({}).outcome == "promoted"
    model = tidemill.load(project.store.location)
    predicted = model.predict(
        {"shop": [f"s{n}" for n in range(shops)], "x": [0.5] * shops, "floor": [1] * shops}
    )
    assert predicted[1::2].mean() - predicted[::2].mean() > 2
    serving.predict(
        project.store.location, str(project.incoming / "5.csv"), project.folder / "out.csv", None, Progress()
    )
    if shops > 500:
        assert "s599" in (project.folder / "out.csv").read_text()
        assert 1 < model.predict({"shop": [None], "x": [0.5], "floor": [1]})[0] < 3


def test_a_prediction_needs_the_column_once_the_version_uses_it(tmp_path):
    shelf, row = Shelf(tmp_path), {"x": 0.5, "floor": 1}
    shelf.ingest(csv(sales(range(600), 0), HEADER))
    assert len(shelf.schema().encode_rows(row)) == 1
    (tmp_path / "other").mkdir()
    shelf = Shelf(tmp_path / "other")
    shelf.ingest(csv(sales(np.random.default_rng(0).integers(100_000, size=30_000), 0), HEADER))
    assert shelf.columns.identifiers == (0,)
    assert shelf.ingest("x,floor,y\n0.5,1,2.5\n").rows == 1
    schema = shelf.schema()
    for rows, message in ((row | {"shop_name": "s1"}, "lacks the column 'shop'"), ([0.5, 1], "2 columns")):
        with pytest.raises(InputError, match=message):
            schema.encode_rows(rows)
