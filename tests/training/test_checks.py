"""Checks of the holdout inside legs give what checks between legs would."""

import pytest

from tests.project import Listener, blobs
from tidemill.pipeline.evaluating import stage
from tidemill.training import loop
from tidemill.versions.snapshot import read_snapshot

# It overfits, so the best state often lies inside a leg.
SETTINGS = {"model.hidden": [32], "training.batch_size": 128, "training.shards": 2}


def trained(project, workers, rows=300, settings={}):  # noqa: B006
    """All that the checks decide, and where the legs ended."""
    project.deliver("a.csv", blobs(rows, 0, spread=1.5))
    ends = []
    listener = Listener(lambda step, _: ends.append(step))
    outcome = project.train(SETTINGS | settings | {"cluster.workers": workers}, progress=listener)
    checks = read_snapshot(project.store, project.ledger().version(None).snapshot).report["checks"]
    return (outcome.weights_sha256, outcome.steps, checks), ends


def test_neither_the_workers_nor_the_ends_of_legs_nor_the_place_of_the_checks_matter(project, on_dask):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stage, "MOST_KEPT_WEIGHTS", 0)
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


@pytest.mark.parametrize("kernels", ["fused", "reference"])
def test_ranks_that_share_the_holdout_score_it_as_one_would(project, kernels):
    """Its 300 rows or so are three blocks, so of five ranks some have none."""
    settings = {"training.shards": 6, "cluster.kernels": kernels}
    alone, *shared = (trained(project.sibling(str(n)), n, 3_000, settings)[0] for n in (1, 2, 5))
    assert shared == [alone, alone]
