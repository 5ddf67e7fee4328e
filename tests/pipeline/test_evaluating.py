"""First versions, candidates from scratch, the named metric, and trials."""

import numpy as np
import pytest

import tidemill
from tests.project import QUICK, Listener, blobs, csv
from tidemill.errors import InputError
from tidemill.pipeline import overview, runs
from tidemill.pipeline.lifecycle import promote
from tidemill.training import checkpoints

UNTRAINED = {"model.hidden": [1], "training.epochs": 1, "training.learning_rate": 1e-7}


def rare(rows, seed):
    random = np.random.default_rng(seed)
    points = random.normal(size=(rows, 2)).round(4)
    return [(x, y, "yes" if 2 * x - y + random.logistic() > 5 else "no") for x, y in points]


def trial(project, settings):
    return runs.trial(project.config(settings), Listener(), False, project.workers)


def contents(project):
    return {each.key: bytes(project.store.get(each.key)) for each in project.store.list("")}


def test_a_first_version_that_learned_nothing_is_rejected_and_its_files_stay_usable(project):
    project.deliver("a.csv", rare(3000, 0))
    first = project.train(QUICK | {"training.learning_rate": 30, "model.hidden": [16, 16]})
    assert (first.outcome, first.exit_status, first.held) == ("rejected", 3, {})
    assert "doesn't beat a constant answer" in first.reason
    with pytest.raises(InputError, match="has passed the gate"):
        tidemill.load(project.config_path)
    assert overview.status(project.ledger())["live"] is None
    second = project.train()
    assert (second.outcome, second.version, second.parent, second.new_rows) == ("promoted", 2, None, 3000)


def test_a_rejected_first_version_can_be_promoted(project):
    project.deliver("a.csv", blobs(600, 0))
    assert project.train(UNTRAINED).outcome == "rejected"
    promote(project.ledger(), 1)
    assert tidemill.load(project.config_path).version == 1


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_target_that_never_varies_makes_no_version(project, task):
    settings = QUICK | {"data.task": task}
    project.deliver("a.csv", [(x, y, 0) for x, y, _ in blobs(200, 0)])
    with pytest.raises(InputError, match="label is '0' in every row"):
        project.train(settings)
    assert not project.ledger().versions
    project.deliver("b.csv", [(x, y, int(label == "a")) for x, y, label in blobs(2000, 1)])
    outcome = project.train(settings)
    assert (outcome.outcome, outcome.new_rows) == ("promoted", 2200)


def test_on_a_rare_event_a_useless_net_is_rejected_and_a_weighted_one_is_not(project):
    project.deliver("a.csv", rare(6000, 0))
    project.train()
    assert project.train(UNTRAINED, fresh=True).outcome == "rejected"
    assert project.train(QUICK | {"training.class_weights": "balanced"}, fresh=True).reason is None


def test_a_metric_of_the_other_task_is_refused_before_training(project):
    project.deliver("a.csv", blobs(300, 0))
    with pytest.raises(InputError, match=r"gate\.metric is 'rmse', but the task is a classification"):
        project.train(QUICK | {"gate.metric": "rmse"})


@pytest.mark.parametrize(
    ("settings", "parent", "passes"),
    [
        (QUICK, 1, True),
        ({"model.hidden": [24, 8], "training.epochs": 12}, None, True),
        (UNTRAINED, None, False),
    ],
)
def test_a_trial_leaves_the_store_as_it_was(project, monkeypatch, settings, parent, passes):
    monkeypatch.setattr(checkpoints, "_SHORTEST_INTERVAL", 0)
    project.deliver("a.csv", blobs(1000, 0))
    project.train()
    project.deliver("b.csv", blobs(500, 1))
    project.deliver("spoilt.csv", [(x, y, "a") for x, y, _ in blobs(500, 2)])
    project.deliver("torn.csv", csv(blobs(50, 3)) + "1,2,a,4\n")
    before = contents(project)
    outcome = trial(project, settings)
    assert (outcome.outcome, outcome.version, outcome.parent) == ("trial", None, parent)
    assert (outcome.reason is None, len(outcome.held), len(outcome.refused)) == (passes, 1, 1)
    assert contents(project) == before


@pytest.mark.slow
def test_the_run_after_a_trial_is_the_run_without_it(project):
    twin = project.sibling("twin")
    for each in (project, twin):
        each.deliver("a.csv", blobs(600, 0))
        each.train()
    done = project.command(
        "train", "job.toml", "--trial", "--workers=1", "--set=model.hidden=[8]", "--set=training.epochs=9"
    )
    assert "changes nothing" in done.stdout and "(live " in done.stdout
    for each in (project, twin):
        each.deliver("b.csv", blobs(300, 1))
    trial(project, QUICK | {"data.ignore": ["y"]})
    assert project.train().weights_sha256 == twin.train().weights_sha256
