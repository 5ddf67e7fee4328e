"""The default net for a table: what it computes, who gets it, and how it grows with the data."""

from dataclasses import replace

import numpy as np
import pytest

import tidemill
from tests.project import Listener, blobs, csv
from tidemill import nn
from tidemill.engine import Engine
from tidemill.errors import InputError
from tidemill.evaluation.gate import Verdict
from tidemill.export.files import export
from tidemill.models.ensemble import Ensemble, NumberEmbedding, TableShape
from tidemill.models.sizing import Size
from tidemill.pipeline.evaluating.stage import Evaluator
from tidemill.pipeline.lifecycle import retry
from tidemill.pipeline.planning import plan_run
from tidemill.training import checkpoints
from tidemill.versions.snapshot import read_snapshot

SHORT = {"training.epochs": 3}


def shops(rows, seed, names=40):
    """A price that steps with `x` and differs by shop."""
    random = np.random.default_rng(seed)
    x, shop = random.uniform(0, 1, rows), random.integers(names, size=rows)
    y = np.floor(4 * x) % 2 + np.sin(shop) + random.normal(0, 0.05, rows)
    return csv(zip(x, (f"shop {each}" for each in shop), y, strict=True), "x,shop,y")


def size_of(project):
    return read_snapshot(project.store, project.ledger().version(None).snapshot).size


def test_a_number_is_embedded_by_a_function_that_is_linear_between_its_knots():
    layer = NumberEmbedding([(0, 1, 3), ()])
    layer.linear.data[:] = 0
    layer.bins.data[0, :, 0], layer.bins.data[1] = (2, -4), 9
    x = np.float32([-5, 0, 0.5, 1, 2, 3, 8])
    embedded = layer(np.stack([x, x], axis=1))
    np.testing.assert_allclose(embedded[:, 0], np.interp(x, (0, 1, 3), (1, 3, -1)), atol=1e-6)
    assert not embedded[:, 1:].any()


@pytest.mark.parametrize("logits", [False, True])
def test_a_prediction_is_the_members_mean_value_or_probability(logits):
    with nn.seeded(0):
        net = Ensemble(TableShape([(0, 1)], [False], 5), 3, members=4, width=16, logits=logits)
    net.dropout.p, inputs = 0.0, (np.float32([[0.2], [7]]), np.int32([[1], [4]]))
    each, mean = net.train()(*inputs), net.eval()(*inputs)
    assert each.shape == (2, 4, 3) and np.ptp(each, axis=1).min() > 0
    if logits:
        each, mean = np.exp(each) / np.exp(each).sum(axis=2, keepdims=True), np.exp(mean)
    np.testing.assert_allclose(mean, each.mean(axis=1), atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "members"),
    [
        ({}, 12),
        ({"model.members": 2, "training.learning_rate": 0.01}, 2),
        ({"model.hidden": [8]}, 0),
        ({"training.optimiser": "momentum"}, 0),
        ({"data.shape": [2]}, 0),
    ],
)
def test_a_table_gets_it_unless_the_config_describes_another_net(project, settings, members):
    project.deliver("a.csv", blobs(100, 0))
    project.ingest(settings)
    ledger = project.ledger()
    planned = plan_run(project.config(settings), ledger, None, ledger.usable(), Engine())
    assert (planned.size.members, planned.plan.optimiser.kind) == (
        members,
        "adamw" if members else "momentum",
    )


def test_two_workers_give_one_workers_weights_also_after_an_interruption(project, monkeypatch):
    alone = project.sibling("alone")
    for each in (project, alone):
        each.deliver("a.csv", shops(5000, 0))
    expected = alone.train(SHORT | {"cluster.workers": 1})
    monkeypatch.setattr(checkpoints, "_SHORTEST_INTERVAL", 0)
    with pytest.raises(ZeroDivisionError):
        project.train(SHORT, progress=Listener(on_leg=lambda step, total: step > total / 3 and 1 / 0))
    outcome = project.train(SHORT | {"cluster.workers": 2})
    assert "Resuming" in project.said
    assert (outcome.workers, outcome.weights_sha256) == (2, expected.weights_sha256)
    assert outcome.metrics["r2"] > 0.9


def test_it_is_retrained_with_new_categories_and_built_anew_when_the_rows_have_doubled(project):
    outcomes = []
    for number, rows in enumerate([1000, 600, 600, 600]):
        project.deliver(f"{number}.csv", shops(rows, number, 40 + number))
        outcomes.append(project.train({"training.epochs": 8}))
    assert [(each.parent, each.new_rows) for each in outcomes] == [
        (None, 1000),
        (1, 600),
        (None, 600),
        (3, 600),
    ]
    assert size_of(project).rows == 2200
    assert tidemill.load(project.config_path).predict([[0.1, "shop 42"]]) == pytest.approx(
        np.sin(42), abs=0.3
    )
    with pytest.raises(InputError, match="--fresh"):
        project.deliver("more.csv", shops(100, 9))
        project.train({"model.members": 2})


def test_rows_that_were_replaced_are_no_growth(project):
    parents = []
    for day in range(3):
        project.deliver(
            f"{day}.csv", csv([(key, *row) for key, row in enumerate(blobs(400, day))], "id,x,y,label")
        )
        parents.append(project.train(SHORT | {"data.key": ["id"]}).parent)
    assert parents == [None, 1, 2]


def test_it_is_built_anew_for_its_first_number(project):
    rows = [(f"kind {label}", round(float(x), 3), label) for x, _, label in blobs(500, 0)]
    project.deliver("1.csv", csv([(kind, "", label) for kind, _, label in rows[:400]], "kind,x,label"))
    project.train(SHORT)
    project.deliver("2.csv", csv(rows[400:], "kind,x,label"))
    outcome = project.train(SHORT)
    assert (outcome.version, outcome.parent) == (2, None)


def test_a_correction_is_learned_though_the_net_was_built_anew_on_the_spoilt_rows(project):
    random = np.random.default_rng(0)
    x = random.uniform(1, 2, 1700).round(6)
    y = (5 * x + random.normal(0, 0.2, 1700)).round(3)
    project.deliver("1.csv", csv(zip(x[:800], y[:800], strict=True), "x,y"))
    project.train(SHORT)
    project.deliver("2.csv", csv(zip(x[800:], 10 * y[800:], strict=True), "x,y"))
    project.train(SHORT)
    retry(project.ledger())
    spoilt = project.train(SHORT)
    assert (spoilt.outcome, spoilt.parent) == ("promoted", None)
    project.deliver("3.csv", csv(zip(x[800:], y[800:], strict=True), "x,y"))
    assert not project.train(SHORT).held


def test_after_many_small_deliveries_it_is_built_anew_sooner():
    size = Size((8, 8), 2, rows=10_000)
    assert [size.is_outgrown(*each) for each in ((14_000, 7), (14_000, 8), (12_000, 50))] == [
        False,
        True,
        False,
    ]
    size = Size((8, 8), 2, rows=1000)
    assert [size.is_outgrown(*each) for each in ((1400, 3), (1200, 4), (1100, 50))] == [False, True, False]


def stormy_days(days):
    """Every hour's level, which is 1 or -1 for a whole day."""
    hours = np.arange(24 * days.start, 24 * days.stop)
    levels = np.random.default_rng(0).choice([-1, 1], 200)[hours // 24]
    return list(zip((np.datetime64("2024-01-01T00:00") + 60 * hours).astype(str), levels + 0.5, strict=True))


def test_it_knows_each_past_day_and_takes_none_of_them_for_a_later_one(project):
    project.deliver("1.csv", csv(stormy_days(range(100)), "time,level"))
    project.train({"training.epochs": 15, "model.members": 2})
    project.deliver("2.csv", csv(stormy_days(range(100, 130)), "time,level"))
    assert project.train({"training.epochs": 40}).parent == 1
    assert "all rows are replayed" not in project.said
    model = tidemill.load(project.config_path)
    for days, is_known in ((range(99), True), (range(100, 129), True), (range(130, 200), False)):
        times, levels = zip(*stormy_days(days), strict=True)
        answers = model.predict({"time": list(map(str, times))})
        assert (np.mean(np.sign(answers - 0.5) == np.sign(levels)) > 0.95) == is_known


def test_a_wide_table_has_one_value_for_a_number_and_is_retrained_so(project):
    names, random = [f"x{each}" for each in range(301)], np.random.default_rng(0)
    x = random.normal(size=(3000, len(names))).round(2)
    rows = np.c_[x, np.abs(x[:, 7]) > 0.7]
    project.deliver("1.csv", csv(rows[:2200], ",".join([*names, "y"])))
    project.train({"training.epochs": 10})
    project.deliver("2.csv", csv(rows[2200:2500], ",".join([*names, "y"])))
    assert project.train(SHORT).parent == 1
    model = tidemill.load(project.config_path)
    assert model.state_dict()["numbers.bins"].shape == (301, 8, 1)
    assert np.mean(model.predict(x[2500:]).astype(float) == rows[2500:, -1]) > 0.85


def test_an_older_default_goes_on_if_the_new_net_fails_the_gate_and_moves_once_it_passes(
    project, monkeypatch
):
    project.deliver("1.csv", blobs(600, 1))
    project.train(SHORT | {"training.optimiser": "momentum"})
    evaluate = Evaluator.evaluate

    def failing_new_nets(evaluator, *arguments):
        evaluation = evaluate(evaluator, *arguments)
        return (
            evaluation if evaluator._planned.parent else replace(evaluation, verdict=Verdict("it is worse"))
        )

    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, "evaluate", failing_new_nets)
        project.deliver("2.csv", blobs(200, 2))
        outcome = project.train(SHORT)
    assert (outcome.outcome, outcome.version, outcome.parent, size_of(project).members) == (
        "promoted",
        2,
        1,
        0,
    )
    project.deliver("3.csv", blobs(200, 3))
    assert project.train(SHORT).parent == 2
    project.deliver("4.csv", blobs(700, 4))
    assert (project.train(SHORT).parent, size_of(project).members) == (None, 12)


def test_its_onnx_file_predicts_the_same(project):
    onnxruntime = pytest.importorskip("onnxruntime")
    project.deliver(
        "a.csv", csv([(x, f"kind {round(float(y))}", label) for x, y, label in blobs(400, 0)], "x,kind,label")
    )
    project.train(SHORT)
    model, rows = tidemill.load(project.config_path), [[0.5, "kind 1"], [-2, "unseen"]]
    export(model, path := project.folder / "model.onnx")
    given = {"x": np.array([0.5, -2]), "kind": np.array(["kind 1", "unseen"], object)}
    (chances,) = onnxruntime.InferenceSession(path).run(["probabilities"], given)
    np.testing.assert_allclose(chances, model.predict_proba(rows), atol=1e-5)


def retraining_plan(project, first_epochs, settings):
    """For 100 new rows after 1,500, and a net that took so many epochs at first."""
    project.deliver("1.csv", shops(1500, 0))
    project.train({"training.epochs": first_epochs, "model.members": 1})
    assert size_of(project).epochs == first_epochs
    project.deliver("2.csv", shops(100, 1))
    project.ingest()
    ledger = project.ledger()
    parent = read_snapshot(project.store, ledger.version(None).snapshot)
    plan = plan_run(project.config(settings), ledger, parent, ledger.usable()[1:], Engine()).plan
    new_rows = plan.sampling.rows - plan.sampling.replayed_rows
    return plan.schedule.steps / plan.sampling.steps_per_epoch, plan.sampling.replayed_rows / new_rows


@pytest.mark.parametrize("first_epochs", [2, 15])
def test_a_retraining_works_on_a_new_row_in_proportion_to_what_a_row_took_at_first(project, first_epochs):
    epochs, replay = retraining_plan(project, first_epochs, {})
    assert epochs * (1 + replay) == pytest.approx(3.5 * first_epochs, rel=0.15)
    assert replay >= 1


def test_a_replay_in_the_config_holds_however_long_the_first_training_was(project):
    assert retraining_plan(project, 15, {"retrain.replay": 2}) == (6, 2)
