"""Checks of the holdout inside legs give what checks between legs would."""

import pytest

from tests.project import Listener, blobs
from tidemill.pipeline.evaluating.stage import Evaluator
from tidemill.training import loop
from tidemill.versions.snapshot import read_snapshot

# It overfits, so the best state often lies inside a leg.
SETTINGS = {"model.hidden": [32], "training.batch_size": 128, "training.shards": 2}


def trained(project, workers):
    """All that the checks decide, and where the legs ended."""
    project.deliver("a.csv", blobs(300, 0, spread=1.5))
    ends = []
    listener = Listener(lambda step, _: ends.append(step))
    outcome = project.train(SETTINGS | {"cluster.workers": workers}, progress=listener)
    checks = read_snapshot(project.store, project.ledger().version(None).snapshot).report["checks"]
    return (outcome.weights_sha256, outcome.steps, checks), ends


def test_neither_the_workers_nor_the_ends_of_legs_nor_the_place_of_the_checks_matter(project, on_dask):
    light = Evaluator.holdout
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Evaluator, "holdout", lambda self: light(self)._replace(is_light=False))
        between, ends = trained(project.sibling("between"), 1)
    steps = [step for step, _, _ in between[2]]
    assert set(steps) <= set(ends)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "_LEG_SECONDS", 1e9)
        inside, ends = trained(on_dask, 2)
    assert inside == between
    assert len(ends) < len(steps) / 2

    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"_LEG_SECONDS": 1e9, "_GROWTH": 1, "_MOST_FIRST_STEPS": 270}.items():
            patch.setattr(loop, name, value)
        assert trained(project.sibling("odd"), 1)[0] == between
