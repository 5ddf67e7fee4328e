"""The holdout is chosen when a run is planned, and no score counts a row whose inputs were trained on."""

import numpy as np
import pytest

from tests.project import QUICK, blobs, csv
from tidemill.data.segments.segment import StoredSegment
from tidemill.engine import Engine
from tidemill.pipeline.planning import plan_run
from tidemill.pipeline.pruning import prune

HEADER = "id,key,zone,colour,day,label"


def export(rows, first_id=0):
    """The same rows each time, but for their ids. `key` tells them apart."""
    cells = [
        (first_id + n, n, f"{n % 7:03d}", ["red", "tan"][n % 2], f"2026-01-{n % 28 + 1:02d}", "ab"[n % 3 > 0])
        for n in range(rows)
    ]
    return csv(cells, HEADER)


def plan(project, settings):
    ledger = project.ledger()
    return plan_run(project.config(settings), ledger, None, ledger.usable(), Engine())


def keys(project, portions):
    batches = (
        StoredSegment(project.store, each.segment).read().take(np.flatnonzero(each.mask)) for each in portions
    )
    return [key for batch in batches for key in batch.numbers[:, batch.number_columns.index(1)].tolist()]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {}),
        ({"data.ignore": []}, {}),
        ({"data.numbers": ["zone"]}, {"data.categories": ["zone"]}),
        ({"data.categories": ["zone"]}, {"data.numbers": ["zone"]}),
        ({"data.categories": ["day"]}, {"data.dates": ["day"]}),
        ({}, {"data.holdout": 0.3}),
        ({"data.holdout": 0.3}, {}),
    ],
)
def test_equal_inputs_fall_on_one_side_whatever_they_were_stored_under(project, before, after):
    before, after = ({"data.ignore": ["id"]} | each for each in (before, after))
    project.deliver("monday.csv", export(4000))
    project.ingest(before)
    project.deliver("tuesday.csv", export(4500, 9000))
    project.ingest(after)
    planned = plan(project, after)
    trained, scored = (
        keys(project, each)
        for each in (planned.plan.sampling.new, planned.selection.scored(planned.deliveries))
    )
    assert not set(trained) & set(scored)
    assert len(set(trained + scored)) == 4500
    assert len(set(scored)) / 4500 == pytest.approx(after.get("data.holdout", 0.1), abs=0.02)
    assert bool(project.store.list("cache")) == (before != after)
    assert prune(project.ledger(), keep=0) == {}


def test_scaling_is_fitted_without_the_held_out_rows(project):
    project.deliver("a.csv", export(1000))
    project.ingest(settings := {"data.ignore": ["id"], "data.holdout": 0.5})
    planned = plan(project, settings)
    (scaling,) = (each for each in planned.plan.schema.inputs if each.column == 1)
    assert scaling.mean == pytest.approx(np.mean(keys(project, planned.plan.sampling.new)))
    assert scaling.mean != pytest.approx(499.5)


def test_a_larger_holdout_waits_for_a_fresh_training(project):
    project.deliver("1.csv", blobs(2000, 0))
    project.train()
    project.deliver("2.csv", blobs(1000, 1))
    settings = QUICK | {"data.holdout": 0.3}
    assert project.train(settings).metrics["rows"] == pytest.approx(300, rel=0.2)
    assert "data.holdout stays at 0.1" in project.said
    outcome = project.train(settings, fresh=True)
    assert (outcome.outcome, outcome.metrics["on"]) == ("promoted", "holdout")
    assert outcome.metrics["rows"] == pytest.approx(900, rel=0.1)


def test_labels_learned_by_heart_do_not_raise_the_score(project):
    random = np.random.default_rng(0)
    points = random.normal(size=(3000, 30)).round(3)
    rows = [(*row, "ab"[int(row[0] + random.normal(0, 1.5) > 0)]) for row in points]
    header = ",".join(["night", *(f"x{n}" for n in range(30)), "label"])
    settings = {"model.hidden": [128], "training.epochs": 20}
    project.deliver("1.csv", csv([(1, *row) for row in rows[:2500]], header))
    project.ingest(settings)
    project.deliver("2.csv", csv([(2, *row) for row in rows], header))
    project.ingest(settings)
    outcome = project.train(settings | {"data.ignore": ["night"]})
    assert outcome.metrics["on"] == "holdout" and outcome.metrics["accuracy"] < 0.72
