"""`data.weight`: a row counts by its weight in the loss and in the scores."""

import numpy as np
import pytest

import tidemill
from tests.project import QUICK, csv
from tidemill.errors import InputError
from tidemill.pipeline import serving
from tidemill.progress import Progress

HEADER = "x,y,w"
WEIGHTED = {"data.weight": "w"}


def mixture(rows, seed, labels=None, unit=1):
    """Half of the rows weigh 9 and have y = x + 10, and the others weigh 1 and have y = x."""
    random = np.random.default_rng(seed)
    x, heavy = random.normal(size=rows).round(4), random.random(rows) < 0.5
    y = np.where(heavy, *labels) if labels else (x + 10 * heavy).round(4)
    return list(zip(x, y, unit * np.where(heavy, 9, 1), strict=True))


def evaluated(project, rows, header=HEADER):
    (path := project.folder / "test.csv").write_text(csv(rows, header))
    return serving.evaluate(project.store.location, str(path), None, Progress())


def assert_scored_like_copies(project, rows, names):
    """A file without the column has rows of equal weight."""
    weighted = evaluated(project, rows)
    copied = evaluated(project, [(x, y) for x, y, weight in rows for _ in range(weight)], "x,y")
    assert weighted["rows"] == len(rows) < copied["rows"]
    for name in names:
        assert weighted[name] == pytest.approx(copied[name], rel=1e-4), name


@pytest.mark.parametrize(
    "settings",
    [
        {"model.members": 2, "model.width": 16},
        QUICK,
        {**QUICK, "training.local_steps": 4, "training.shards": 2, "training.epochs": 10},
    ],
)
def test_a_regression_learns_the_weighted_mean_and_is_scored_by_it(project, settings):
    project.deliver("a.csv", csv(mixture(3000, 0), HEADER))
    outcome = project.train({**settings, **WEIGHTED})
    model = tidemill.load(project.store.location)
    assert outcome.outcome == "promoted" and model.schema.input_names == ("x",)
    np.testing.assert_allclose(model.predict([[-1], [1]]), [8, 10], atol=0.6)
    assert outcome.metrics["rmse"] == pytest.approx(3, abs=0.5)

    assert model.predict({"x": [1], "w": [5]}) == model.predict([[1]])
    assert_scored_like_copies(project, mixture(500, 1), ["loss", "r2", "rmse", "mae"])

    project.deliver("b.csv", csv(mixture(1000, 2), HEADER))
    assert project.train({**settings, **WEIGHTED}).outcome == "promoted"


def test_scores_of_classes_are_weighted(project):
    def rows(count, seed):
        drawn = mixture(count, seed, ("yes", "no"))
        return [(round(x + (y == "yes"), 4), y, w) for x, y, w in drawn]

    project.deliver("a.csv", csv(rows(3000, 0), HEADER))
    project.train({**QUICK, **WEIGHTED})
    assert tidemill.load(project.store.location).predict_proba([[0.5]])[0, 0] == pytest.approx(0.1, abs=0.04)
    names = ["loss", "accuracy", "baseline", "recall", "auc", "average_precision", "brier"]
    assert_scored_like_copies(project, rows(800, 1), names)


def test_neither_the_unit_of_the_weights_nor_the_workers_change_a_bit(project):
    digests = set()
    for unit, more in ((1, {}), (1024, {}), (1, {"cluster.workers": 2})):
        other = project.sibling(f"{unit}-{len(more)}")
        other.deliver("a.csv", csv(mixture(3000, 0, unit=unit), HEADER))
        digests.add(other.train({**QUICK, **WEIGHTED, "training.shards": 2, **more}).weights_sha256)
    assert len(digests) == 1


@pytest.mark.parametrize("weight", ["", "-1", "heavy"])
def test_a_bad_weight_is_a_bad_row_unless_there_is_no_target(project, weight):
    project.deliver("a.csv", csv([*mixture(50, 0), (1, "", ""), (0.5, 3, weight), (1, 2, 0)], HEADER))
    with pytest.raises(InputError, match=r"line 53, column 'w'"):
        project.ingest(WEIGHTED)
    project.ingest({**WEIGHTED, "data.max_bad_rows": 1})
    assert sum(each.rows for each in project.ledger().active()) == 51


def test_a_stored_column_becomes_the_weight_with_a_fresh_training(project):
    settings = {**QUICK, "data.target": "y"}
    project.deliver("a.csv", csv(mixture(3000, 0), HEADER))
    project.train(settings)
    project.deliver("b.csv", csv(mixture(300, 1), HEADER))
    with pytest.raises(InputError, match=r"changes data\.weight.*--fresh"):
        project.train({**settings, **WEIGHTED})
    outcome = project.train({**settings, **WEIGHTED}, fresh=True)
    model = tidemill.load(project.store.location, outcome.version)
    np.testing.assert_allclose(model.predict([[0]]), [9], atol=0.6)


@pytest.mark.parametrize(
    ("first", "unit", "message"),
    [({"data.ignore": ["w"]}, 1, "ignored when they came"), ({}, -1, "negative"), ({}, 0, "0 in every row")],
)
def test_stored_rows_without_usable_weights_are_refused(project, first, unit, message):
    project.deliver("a.csv", csv(mixture(100, 0, unit=unit), HEADER))
    project.ingest({"data.target": "y", **first})
    with pytest.raises(InputError, match=message):
        project.train({**QUICK, **WEIGHTED})


def test_a_file_without_the_column_and_a_column_with_another_use_are_refused(project):
    project.deliver("a.csv", csv(mixture(100, 0), HEADER))
    with pytest.raises(InputError, match="'y', which is the target"):
        project.ingest({"data.target": "y", "data.weight": "y"})
    project.ingest(WEIGHTED)
    project.deliver("b.csv", csv([row[:2] for row in mixture(100, 1)], "x,y"))
    (reason,) = project.ingest(WEIGHTED).refused.values()
    assert "lacks the column 'w', which data.weight names" in reason
