"""How long the default net trains on a small table."""

import numpy as np
import pytest

import tidemill
from tests.project import Listener, csv
from tidemill.training import checkpoints


def chance(rows):
    """One of eight columns tells a little of the class."""
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, 8))
    return x, (random.random(rows) < 1 / (1 + np.exp(-x[:, 0]))).astype(int)


def chequers(rows):
    """The class is certain, but takes long to learn."""
    x = np.random.default_rng(0).uniform(0, 3, (rows, 2))
    return x, np.floor(x).sum(axis=1).astype(int) % 2


def deliver(project, x, y):
    project.deliver("a.csv", csv([(*row, label) for row, label in zip(x, y, strict=True)], None))


def steps_and_loss(project, table, rows, times=1):
    x, y = table(rows + 2000)
    deliver(project, np.tile(x[:rows], (times, 1)), np.tile(y[:rows], times))
    outcome = project.train({})
    assert f"cross-validation chose how long: {outcome.steps:,} steps" in project.said
    chances = tidemill.load(project.config_path).predict_proba(x[rows:])[np.arange(2000), y[rows:]]
    return outcome.steps, -np.log(chances).mean()


@pytest.mark.parametrize("rows", [150, 600], ids=["without a holdout", "with one"])
def test_what_is_mostly_chance_is_not_memorised(project, rows):
    steps, loss = steps_and_loss(project, chance, rows)
    assert steps <= 200
    assert loss < np.log(2)


@pytest.mark.parametrize(("rows", "times"), [(200, 2), (200, 4), (400, 2)])
def test_nor_is_it_if_the_file_has_each_row_several_times(project, rows, times):
    steps, loss = steps_and_loss(project, chance, rows, times)
    assert steps <= 200
    assert loss < np.log(2)


def test_a_few_distinct_inputs_are_all_learned(project):
    x = np.random.default_rng(0).integers(2, size=(300, 3))
    deliver(project, x, x.sum(axis=1) % 2)
    assert project.train({}).metrics["accuracy"] == 1
    assert "cross-validation" not in project.said


def test_what_takes_long_to_learn_gets_that_long(project):
    steps, loss = steps_and_loss(project, chequers, 400)
    assert steps >= 800
    assert loss < 0.25


def test_neither_the_workers_nor_an_interruption_change_the_weights(project, on_dask, monkeypatch):
    alone = project.sibling("alone")
    for each in (on_dask, alone):
        deliver(each, *chance(200))
    expected = alone.train({"cluster.workers": 1})
    monkeypatch.setattr(checkpoints, "_SHORTEST_INTERVAL", 0)
    with pytest.raises(ZeroDivisionError):
        on_dask.train({}, progress=Listener(on_leg=lambda step, total: step > total / 3 and 1 / 0))
    assert on_dask.train({}).weights_sha256 == expected.weights_sha256
    assert "Resuming" in on_dask.said


@pytest.mark.parametrize(
    "settings", [{"training.epochs": 3}, {"training.batch_size": 100}, {"data.holdout": 0.98}]
)
def test_set_epochs_another_batch_or_hardly_any_training_rows_are_not_cross_validated(project, settings):
    deliver(project, *chance(150))
    assert project.train(settings).outcome == "promoted"
    assert "cross-validation" not in project.said


def test_a_class_of_one_row_needs_no_place_in_every_fold(project):
    x, y = chance(60)
    deliver(project, x, [2, *y[1:]])
    assert project.train({}).outcome == "promoted"
    assert "cross-validation" in project.said
