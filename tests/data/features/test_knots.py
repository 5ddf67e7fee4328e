"""How many bins the default net gets for a number."""

import numpy as np
import pytest

from tests.project import csv
from tidemill.engine import Engine
from tidemill.pipeline.planning import plan_run

ROWS = 3000


def bins(project, *columns):
    """Those of the first column. The last is the target."""
    project.deliver("a.csv", csv(zip(*columns, strict=True), ",".join("abc"[: len(columns)])))
    project.ingest()
    ledger = project.ledger()
    schema = plan_run(project.config(), ledger, None, ledger.usable(), Engine()).plan.schema
    return len(schema.inputs[0].knots) - 1


def test_a_column_of_mostly_zeros_has_bins_for_its_other_values(project):
    x = np.where(np.arange(ROWS) % 10, 0, np.random.default_rng(0).lognormal(size=ROWS))
    assert bins(project, x, np.arange(ROWS), x > 1) >= 14


def test_its_zeros_alone_get_it_no_fine_bins(project):
    random = np.random.default_rng(0)
    x = np.where(np.arange(ROWS) % 10, 0, random.lognormal(size=ROWS))
    assert bins(project, x, (x > 0) & (random.random(ROWS) < 0.5)) <= 16


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize(("own_effect", "expected"), [(0, 16), (3, 128)])
def test_numbers_that_repeat_get_fine_bins_only_if_each_tells_of_the_target(
    project, classes, own_effect, expected
):
    random = np.random.default_rng(0)
    route = random.integers(300, size=ROWS)
    y = route / 300 + own_effect * random.normal(size=300)[route] + random.normal(size=ROWS)
    assert bins(project, route, np.where(y > 0.5, "late", "early") if classes else y) == expected
