"""Deliveries after the first: growth, drift, and what the gate lets through."""

import numpy as np
import pytest

import tidemill
from tests.project import QUICK, blobs, csv
from tidemill.engine import Engine
from tidemill.pipeline.planning import plan_run
from tidemill.versions.snapshot import read_snapshot

SMALL = {"model.hidden": [16]}


def shuffled(rows):
    targets = np.random.default_rng(0).permutation([row[-1] for row in rows])
    return [(*row[:-1], target) for row, target in zip(rows, targets, strict=True)]


def shifted(rows):
    return [(x, y, "abca"["abc".index(label) + 1]) for x, y, label in rows]


def classes(rows, seed):
    return blobs(rows, seed, spread=0.6)


def values(rows, seed):
    return [(x, y, round(float(x) - np.sin(float(y)), 4)) for x, y, _ in blobs(rows, seed, spread=1)]


def accuracy(model, rows):
    return np.mean(model.predict([row[:-1] for row in rows]) == [row[-1] for row in rows])


def next_job(project, settings):
    project.ingest()
    ledger = project.ledger()
    live = read_snapshot(project.store, ledger.version(None).snapshot)
    return live, plan_run(project.config(settings), ledger, live, ledger.pending(), Engine())


@pytest.mark.parametrize(
    ("table", "spoil"),
    [(classes, shuffled), (classes, shifted), (values, shuffled)],
    ids=lambda f: f.__name__,
)
def test_a_bad_file_is_rejected_and_leaves_no_trace_in_the_next_version(project, table, spoil):
    twin = project.sibling("twin")
    for each in (project, twin):
        each.deliver("first.csv", table(3000, 0))
        each.train(SMALL | {"training.epochs": 8})
    project.deliver("bad.csv", spoil(table(1500, 1)))
    bad = project.train(SMALL)
    assert (bad.outcome, bad.version, bad.exit_status) == ("rejected", None, 3)
    assert tidemill.load(project.config_path).version == 1
    assert project.train(SMALL).outcome == "nothing-new"

    for each in (project, twin):
        each.deliver("good.csv", table(1000, 2))
    good = project.train(SMALL)
    assert (good.outcome, good.version, good.parent, good.new_rows) == ("promoted", 2, 1, 1000)
    assert good.weights_sha256 == twin.train(SMALL).weights_sha256


def test_a_boundary_that_drifts_keeps_being_promoted_and_beats_the_first_version(project):
    def day(number, rows=1500):
        points = np.random.default_rng([number, rows]).normal(size=(rows, 2)).round(4)
        angle = np.radians(9 * number)
        return [(x, y, "yes" if x * np.cos(angle) + y * np.sin(angle) > 0 else "no") for x, y in points]

    for number in range(7):
        project.deliver(f"{number}.csv", day(number))
        assert project.train(QUICK | {"retrain.replay": 0.5}).reason is None
    first, last = (accuracy(tidemill.load(project.config_path, n), day(6, 2000)) for n in (1, 7))
    assert last > 0.9 > 0.75 > first


def test_new_classes_alone_in_a_file_are_learned_and_the_old_ones_kept(project):
    project.deliver("a.csv", blobs(1500, 0, "cde"))
    project.train(SMALL | {"training.epochs": 8})
    project.deliver("b.csv", blobs(1000, 1, "ab"))
    assert project.train(SMALL).outcome == "promoted"
    model = tidemill.load(project.config_path)
    assert model.classes.tolist() == list("cdeab")
    assert min(accuracy(model, blobs(500, 2, some)) for some in ("cde", "ab")) > 0.98


def test_a_retraining_starts_from_the_live_weights_velocity_and_scaling_in_a_grown_net(project):
    def table(rows, seed, letters, colours):
        cells = enumerate(blobs(rows, seed, letters))
        return csv([(x, y, colours[i % 2], label) for i, (x, y, label) in cells], "x,y,colour,label")

    project.deliver("a.csv", table(600, 0, "abc", ["red", "tan"]))
    project.train()
    project.deliver("b.csv", table(600, 1, "cd", ["red", "blue"]))
    live, job = next_job(project, QUICK)
    schema, network = job.plan.schema, job.plan.network
    assert (schema.inputs[:4], schema.input_names[4:]) == (live.schema.inputs, ("colour = blue",))
    for before, after in (
        (live.weights, job.start.weights),
        (*live.slots.values(), *job.start.slots.values()),
    ):
        old, new = live.network.unpack(before), network.unpack(after)
        assert (new["0.weight"].shape, new["2.weight"].shape) == ((16, 5), (4, 16))
        assert old["0.weight"].any()
        np.testing.assert_array_equal(new["0.weight"], np.pad(old["0.weight"], [(0, 0), (0, 1)]))
        np.testing.assert_array_equal(new["2.weight"][:3], old["2.weight"])


def test_the_budget_of_steps_follows_the_new_rows_and_not_the_history(project):
    steps = []
    for history in (3000, 30_000):
        twin = project.sibling(str(history))
        twin.deliver("old.csv", blobs(history, 0))
        twin.train(SMALL | {"training.epochs": 1})
        twin.deliver("new.csv", blobs(200, 1))
        steps.append(next_job(twin, SMALL)[1].plan.schedule.steps)
    assert 0 < steps[1] <= steps[0]


def test_a_drifted_column_is_reported(project):
    """One that the model doesn't rely on, or its file would be held."""
    for name, rows, seed, level in (("a.csv", 800, 0, 0), ("b.csv", 400, 1, 3)):
        noise = np.random.default_rng(seed).normal(level, 1, rows).round(4)
        table = [(each, *row) for each, row in zip(noise, blobs(rows, seed), strict=True)]
        project.deliver(name, csv(table, "noise,x,y,label"))
        project.train()
    assert "Column noise has drifted" in project.said
    assert [column for column, _ in project.ledger().versions[2].details["drift"]] == ["noise"]


def test_a_label_in_another_spelling_waits_for_an_alias(project):
    project.deliver("a.csv", blobs(600, 0))
    project.train()
    project.deliver("b.csv", [(x, y, f"{label.upper()}.") for x, y, label in blobs(300, 1)])
    refused = project.train()
    assert (refused.outcome, refused.exit_status) == ("nothing-new", 2)
    assert "data.aliases" in next(iter(refused.refused.values()))
    settled = project.train(QUICK | {"data.aliases": {"A.": "a", "B.": "b", "C.": "c"}})
    assert (settled.outcome, settled.new_rows) == ("promoted", 300)
    assert tidemill.load(project.config_path).classes.tolist() == list("abc")


SKIPPING = """
from tidemill import graph as g, nn

class Net(nn.Module):
    def __init__(self, inputs, outputs):
        self.first, self.last = nn.Linear(inputs, 8), nn.Linear(inputs + 8, outputs)
        self.first.requires_grad_({learns})

    def forward(self, x):
        return self.last(g.concatenate([x, g.relu(self.first(x))], axis=1))

def build(input_shape, outputs):
    return Net(input_shape[0], outputs)
"""


def skipping(project, learns=True):
    (path := project.folder / "nets.py").write_text(SKIPPING.format(learns=learns))
    return {"model.factory": f"{path}:build", "training.epochs": 6}


def test_growth_that_disturbs_a_net_replays_everything(project):
    def table(rows, seed, colours):
        cells = enumerate(blobs(rows, seed))
        return csv([(x, y, colours[i % 2], label) for i, (x, y, label) in cells], "x,y,colour,label")

    project.deliver("a.csv", table(2000, 0, ["red", "tan"]))
    project.train(skipping(project))
    project.deliver("b.csv", table(100, 1, ["red", "blue"]))
    outcome = project.train(skipping(project))
    assert (outcome.outcome, "all rows are replayed" in project.said) == ("promoted", True)
    assert outcome.replayed_rows > 1700


def test_a_parameter_that_is_frozen_later_stays_where_it_was(project):
    for number, learns in enumerate([True, False]):
        project.deliver(f"{number}.csv", blobs(600, number))
        project.train(skipping(project, learns))
    first, second = (tidemill.load(project.config_path, n).state_dict() for n in (1, 2))
    assert [(first[key] == second[key]).all() for key in ("first.weight", "last.weight")] == [True, False]


def test_a_folder_that_has_vanished_is_mentioned(project):
    path = project.deliver("a.csv", blobs(300, 0))
    project.train()
    path.unlink()
    project.incoming.rmdir()
    assert project.train().outcome == "nothing-new"
    assert "check that it is mounted" in project.said
