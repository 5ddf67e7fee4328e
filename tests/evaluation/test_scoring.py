"""Scores on stored rows."""

import numpy as np

from tests.project import csv


def test_the_holdout_is_scored_on_its_targets_as_they_are_however_far_out(project):
    x = np.random.default_rng(0).normal(size=3000).round(5)
    project.deliver("a.csv", csv(zip(x, np.where(np.arange(3000) % 50, x, -9999), strict=True), "x,y"))
    metrics = project.train().metrics
    # A fiftieth of the rows are 9,999 off.
    assert 700 < metrics["rmse"] < 2100
    assert metrics["r2"] < 0.01
