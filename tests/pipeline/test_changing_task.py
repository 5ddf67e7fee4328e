"""A store goes on under another task, from the rows that it has."""

import numpy as np
import pytest

import tidemill
from tests.project import QUICK, blobs, csv
from tidemill.errors import InputError
from tidemill.pipeline.lifecycle import rollback

SETTINGS = QUICK | {"training.epochs": 20}


def table(seed, target, rows=600):
    x = np.random.default_rng(seed).uniform(0, 1, rows).round(5)
    return csv(zip(x, target(x), strict=True), "x,y")


def steps(count):
    return lambda x: (count * x).astype(int)


def test_a_target_that_never_varied_becomes_a_regression_once_it_has_fractions(project):
    project.deliver("a.csv", table(0, lambda x: 0 * x, 60))
    with pytest.raises(InputError, match="in every row"):
        project.train(SETTINGS)
    project.deliver("b.csv", table(1, lambda x: (50 + 30 * x).round(2)))
    outcome = project.train(SETTINGS)
    assert (outcome.version, outcome.new_rows, "r2" in outcome.metrics) == (1, 660, True)
    assert "so the task is a regression from now on" in project.said


@pytest.mark.parametrize(
    ("later", "finding"),
    [
        (lambda x: (40 * x**4 + 10 * x).astype(int), "different whole numbers"),
        (lambda x: (10 * x).round(1), "fractions"),
    ],
)
def test_whole_numbers_that_turn_out_to_be_amounts_are_learned_afresh_as_a_regression(
    project, later, finding
):
    first = table(0, steps(10))
    project.deliver("a.csv", first)
    assert "accuracy" in project.train(SETTINGS).metrics
    project.deliver("b.csv", table(1, later))
    outcome = project.train(SETTINGS)
    assert (outcome.outcome, outcome.parent, outcome.new_rows) == ("promoted", None, 1200)
    assert outcome.metrics["r2"] > 0.3
    assert finding in project.said
    assert "all stored rows are learned afresh" in project.said
    assert tidemill.load(project.config_path, 1).predict_proba([[0.5]]).shape == (1, 10)

    # Rows that were stored as labels are known again as numbers, and are replayed as such.
    project.deliver("c.csv", first + table(2, later, 900).partition("\n")[2])
    outcome = project.train(SETTINGS)
    assert (outcome.outcome, outcome.parent) == ("promoted", 2)
    assert 880 < outcome.new_rows <= 900

    rollback(project.ledger(), 1)
    assert project.train(SETTINGS).outcome == "nothing-new"


@pytest.mark.parametrize(
    "broken",
    [lambda x: np.where(x == x[7], 2.5, steps(5)(x)), lambda x: steps(100_000)(x), lambda x: 900 + x],
)
def test_a_file_that_may_just_be_broken_changes_no_task(project, broken):
    project.deliver("a.csv", table(0, steps(5)))
    project.train(SETTINGS)
    project.deliver("b.csv", table(1, broken))
    outcome = project.train(SETTINGS)
    assert outcome.outcome == "nothing-new"
    assert "set data.task" in next(iter(outcome.refused.values()))
    assert project.ledger().columns["task"] == "classification"


def test_classes_that_the_config_asks_for_stay_classes(project):
    for seed, count in enumerate((10, 40)):
        project.deliver(f"{seed}.csv", table(seed, steps(count)))
        project.ingest({"data.task": "classification"})
    assert project.ledger().columns["task"] == "classification"


@pytest.mark.parametrize(
    ("count", "task", "score"), [(8, "regression", "r2"), (35, "classification", "accuracy")]
)
def test_setting_the_task_retrains_the_same_store_and_lasts(project, count, task, score):
    project.deliver("a.csv", table(0, steps(count), 2000))
    assert score not in project.train(SETTINGS).metrics
    outcome = project.train(SETTINGS | {"data.task": task})
    assert (outcome.outcome, outcome.version, score in outcome.metrics) == ("promoted", 2, True)
    assert f"The task is now a {task}" in project.said
    assert tidemill.load(project.config_path).predict([[0.51]])[0] == pytest.approx(count // 2, abs=count / 8)
    assert project.train(SETTINGS).outcome == "nothing-new"


def test_words_make_no_regression_and_leave_the_store_as_it_was(project):
    project.deliver("a.csv", blobs(300, 0))
    project.train()
    with pytest.raises(InputError, match="the label 'a'"):
        project.train(QUICK | {"data.task": "regression"})
    project.deliver("b.csv", [(1, 2, 3)])
    assert "the label 'a'" in "".join(project.ingest({"data.task": "regression"}).refused.values())
    assert project.ledger().columns["task"] == "classification"
