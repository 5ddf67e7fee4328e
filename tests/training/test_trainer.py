"""A leg's arithmetic, with the workers as threads that are linked by queues."""

from dataclasses import replace

import numpy as np
import pytest

from tests.project import blobs, customers
from tidemill.cluster import threads
from tidemill.data.features.encoding import Samples, SegmentReader
from tidemill.engine import Engine
from tidemill.pipeline.planning import plan_run
from tidemill.training.plan import Leg
from tidemill.training.trainer import Trainer

LINEAR = {"model.hidden": [], "training.epochs": 9, "training.schedule": "constant"}


def planned_for(project, settings, rows=403, engine=Engine(), table=blobs):  # noqa: B008
    project.deliver("a.csv", table(rows, 0))
    project.ingest()
    ledger = project.ledger()
    return plan_run(project.config(settings), ledger, None, ledger.pending(), engine)


def run(planned, stops, workers=1):
    """The state after legs that end at `stops`."""
    group, state = threads.ThreadProcessGroup(planned.plan, workers), planned.start
    for stop in stops:
        state = group.run_leg(Leg(state.step, stop), state).state
    return state


def whole_gradient(planned, weights):
    """The mean gradient of a linear classifier's cross-entropy over all training rows, in float64."""
    plan = planned.plan
    read = [
        SegmentReader(plan.store, part.segment, plan.schema).read(0, part.rows_of(0))[:2]
        for part in plan.sampling.new
    ]
    x, y = map(np.concatenate, zip(*read, strict=True))
    (weight_key, weight), (bias_key, bias) = plan.network.unpack(weights).items()
    exp = np.exp(x.astype(np.float64) @ weight.T + bias)
    delta = (exp / exp.sum(axis=1, keepdims=True) - np.eye(3)[y]) / len(y)
    return plan.network.pack({weight_key: delta.T @ x, bias_key: delta.sum(axis=0)})


@pytest.mark.parametrize("shards", [1, 3, 4, 7])
def test_the_sharded_gradient_is_that_of_the_whole_batch(project, shards):
    settings = {"training.batch_size": 1000, "training.learning_rate": 1, "training.shards": shards}
    planned = planned_for(project, LINEAR | settings)
    velocity = run(planned, [1], workers=2).slots["velocity"]
    np.testing.assert_allclose(
        -velocity, whole_gradient(planned, planned.start.weights), rtol=1e-5, atol=1e-7
    )


def test_the_coordinator_follows_the_momentum_recurrence(project):
    planned = planned_for(project, LINEAR | {"training.batch_size": 1000, "training.learning_rate": 0.5})
    weights, velocity = planned.start.weights, 0
    for _ in range(3):
        velocity = 0.9 * velocity - 0.5 * whole_gradient(planned, weights)
        weights = weights + velocity
    np.testing.assert_allclose(run(planned, [3]).weights, weights, atol=1e-6)


def test_block_momentum_is_nesterovs_rule_on_the_replicas_change(project):
    settings = {"training.batch_size": 1000, "training.learning_rate": 0.5, "training.optimiser": "sgd"}
    local = {"training.local_steps": 2, "training.shards": 1, "training.block_momentum": 0.25}
    planned = planned_for(project, LINEAR | settings | local)
    weights, block = planned.start.weights, 0
    for _ in range(2):
        moved = weights - 0.5 * whole_gradient(planned, weights)
        change = moved - 0.5 * whole_gradient(planned, moved) - weights
        block = 0.25 * block + change
        weights = weights + 0.25 * block + change
    np.testing.assert_allclose(run(planned, [4]).weights, weights, atol=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {"training.batch_size": 16},
        {"training.batch_size": 3, "training.optimiser": "adam"},
        {"training.batch_size": 4, "training.local_steps": 5},
        {"training.window": {"rows": 50, "stride": 30, "iterations": 3}},
    ],
    ids=["momentum", "empty shards", "local steps", "window"],
)
def test_the_weights_depend_on_neither_the_workers_nor_the_ends_of_legs(project, settings):
    model = {"model.layers": [{"dense": 9}, "relu", {"dropout": 0.2}], "training.epochs": 9}
    planned = planned_for(project, model | settings | {"training.shards": 6})
    alone = run(planned, [70])
    assert not np.array_equal(alone.weights, planned.start.weights)
    for workers, stops in ((2, [5, 70]), (4, [25, 30, 70]), (6, [70])):
        np.testing.assert_array_equal(run(planned, stops, workers).weights, alone.weights)


def test_streamed_samples_give_the_weights_of_cached_ones(project):
    planned = planned_for(project, LINEAR | {"training.batch_size": 50, "training.shards": 2}, rows=3000)
    # Chunks of four rows make this a data set of many buffers.
    (part,) = planned.plan.sampling.new
    small = replace(part, segment=replace(part.segment, chunk_rows=4))
    x, y, _ = SegmentReader(planned.plan.store, part.segment, planned.plan.schema).read(0)

    def read(self, chunk, picked, out=None):
        rows = 4 * chunk + picked
        if out is not None:
            out[:] = x[rows]
        return Samples(x[rows], y[rows], None)

    results = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SegmentReader, "read", read)
        for cache_bytes in (0, 2**30):
            plan = replace(planned.plan, sampling=replace(planned.plan.sampling, new=(small,)))
            plan = replace(plan, engine=Engine(cache_bytes=cache_bytes))
            assert (len(Trainer(plan, range(2)).feed.x) < part.rows) == (cache_bytes == 0)
            results.append(run(replace(planned, plan=plan), [7, 61, 150]).weights)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("kernels", ["fused", "reference"])
def test_warming_up_again_leaves_a_sparse_table_alone(project, kernels):
    """A group that forms anew keeps its trainers, which still hold the rows of their last step."""
    planned = planned_for(project, {"training.shards": 2}, 20_000, Engine(kernels=kernels), customers)
    assert planned.plan.sums.tables
    group = threads.ThreadProcessGroup(planned.plan, 2)
    first = group.run_leg(Leg(0, 5), planned.start).state
    expected = group.run_leg(Leg(5, 10), first).state
    group.machines.clear()
    np.testing.assert_equal(group.run_leg(Leg(5, 10), first).state.collections, expected.collections)


@pytest.mark.parametrize(("epochs", "is_whole"), [(1, False), (2, True)])
def test_a_worker_reads_a_small_table_whole_if_more_epochs_follow(project, epochs, is_whole):
    planned = planned_for(project, {"training.shards": 2, "training.epochs": epochs}, 20_000, table=customers)
    feed = Trainer(planned.plan, range(1)).feed
    feed._load(feed._order.stretch(0), None)
    assert (feed.rows_read == planned.plan.sampling.rows) == is_whole
