"""Scores on stored rows."""

import numpy as np

from tests.project import csv
from tidemill.engine import Engine
from tidemill.evaluation.scoring import draw, read_samples
from tidemill.pipeline.planning import plan_run


def test_the_holdout_is_scored_on_its_targets_as_they_are_however_far_out(project):
    x = np.random.default_rng(0).normal(size=3000).round(5)
    project.deliver("a.csv", csv(zip(x, np.where(np.arange(3000) % 50, x, -9999), strict=True), "x,y"))
    metrics = project.train().metrics
    # A fiftieth of the rows are 9,999 off.
    assert 700 < metrics["rmse"] < 2100
    assert metrics["r2"] < 0.01


def test_picks_of_neighbouring_chunks_give_the_rows_that_each_would_alone(project):
    values = np.random.default_rng(0).normal(size=(6000, 300)).round(2)
    project.deliver("a.csv", csv(values, None))
    project.ingest()
    ledger = project.ledger()
    plan = plan_run(project.config(), ledger, None, ledger.usable(), Engine()).plan
    (picks,) = draw(plan.sampling.new, plan.schema, 0)
    assert len(picks) > 20
    for some in (picks, picks[::-1], picks[:3] + picks[5:]):
        together = read_samples(plan.store, plan.schema, some)
        apart = [read_samples(plan.store, plan.schema, [each]) for each in some]
        np.testing.assert_array_equal(together.x, np.concatenate([each.x for each in apart]))
        np.testing.assert_array_equal(together.y, np.concatenate([each.y for each in apart]))
