"""Whole runs: what they commit, and what decides their weights."""

import numpy as np
import pytest

import tidemill
from tests.project import QUICK, Project, blobs, csv, held_out, outside
from tidemill.cluster.dask.embedded import EmbeddedCluster
from tidemill.config.cluster import ClusterConfig
from tidemill.config.loading import load_config
from tidemill.errors import InputError, TidemillError
from tidemill.pipeline import runs
from tidemill.pipeline.context import RunContext
from tidemill.progress import Progress
from tidemill_flows.regions import regions_of, write_regions


def test_a_second_file_continues_from_the_live_version_and_nothing_new_starts_no_cluster(
    project, monkeypatch
):
    project.deliver("a.csv", blobs(1000, 0))
    first = project.train()
    project.deliver("b.csv", blobs(500, 1))
    second = project.train()
    assert (first.outcome, first.version, first.parent, first.new_rows) == ("promoted", 1, None, 1000)
    assert (second.outcome, second.version, second.parent, second.new_rows) == ("promoted", 2, 1, 500)
    assert first.replayed_rows == 0 < second.replayed_rows < 500
    monkeypatch.delattr(RunContext, "executor")
    third = project.train()
    assert (third.outcome, third.version, third.weights_sha256) == ("nothing-new", 2, second.weights_sha256)
    assert len(project.ledger().versions) == 2


def test_one_two_and_three_workers_give_the_same_weights_even_with_a_last_batch_of_one_row(tmp_path):
    settings = {"model.hidden": [9, 7], "training.epochs": 3, "training.shards": 4, "data.holdout": 0}
    digests = set()
    with EmbeddedCluster(ClusterConfig(workers=1, device="cpu")) as cluster:
        for workers in (1, 2, 3):
            cluster.scale(workers)
            project = Project(tmp_path / str(workers), cluster.access)
            project.deliver("a.csv", blobs(20 * 32 + 1, 0))
            outcome = project.train(settings | {"training.batch_size": 32})
            assert outcome.steps == 3 * 21
            assert outcome.workers == sum(rows > 0 for rows in outcome.rows_read.values()) == workers
            digests.add(outcome.weights_sha256)
    assert len(digests) == 1


def test_the_seed_decides_the_weights_and_the_names_of_files_do_not(project):
    def digest(folder, names, seed):
        twin = project.sibling(folder)
        for index, name in enumerate(names):
            twin.deliver(name, blobs(300, index))
        return twin.train(QUICK | {"seed": seed}).weights_sha256

    usual = digest("usual", ["a.csv", "b.csv"], 0)
    assert digest("renamed", ["z.csv", "y.csv"], 0) == usual != digest("reseeded", ["a.csv", "b.csv"], 1)


def test_a_test_file_is_scored_and_steers_nothing(project):
    twin = project.sibling("twin")
    for each in (project, twin):
        each.deliver("a.csv", blobs(600, 0))
    (test := project.folder / "test.csv").write_text(csv([(x, y, "a") for x, y, _ in blobs(200, 1, "b")]))
    outcome = project.train({"model.hidden": [8], "data.test": str(test)})
    assert (outcome.metrics["test"]["rows"], outcome.metrics["test"]["accuracy"]) == (200, 0)
    assert outcome.weights_sha256 == twin.train({"model.hidden": [8]}).weights_sha256


def test_a_loss_that_diverges_names_its_step_and_commits_no_version(project):
    project.deliver("a.csv", [(x, y, float(x) * float(y)) for x, y, _ in blobs(600, 0)])
    with pytest.raises(TidemillError, match=r"The loss became (NaN|infinite) at step \d+.*learning_rate"):
        project.train(QUICK | {"training.learning_rate": 1000})
    assert not project.ledger().versions
    assert not project.store.list("snapshots") + project.store.list("checkpoints")
    assert project.train().new_rows == 600


def test_a_changed_model_asks_for_a_fresh_start_which_takes_all_rows_and_keeps_the_history(project):
    project.deliver("a.csv", blobs(800, 0))
    project.train()
    project.deliver("b.csv", blobs(400, 1))
    for change in ({"model.hidden": [24]}, {"model.activation": "tanh"}):
        with pytest.raises(InputError, match="--fresh"):
            project.train(QUICK | change)
    outcome = project.train(QUICK | {"model.hidden": [24]}, fresh=True)
    assert (outcome.outcome, outcome.version, outcome.parent, outcome.new_rows) == ("promoted", 2, None, 1200)
    assert [len(tidemill.load(project.config_path, n).state_dict()["0.bias"]) for n in (1, 2)] == [16, 24]


def test_a_handful_of_rows_much_repeated_are_all_learned(project):
    rows = [(a, b, c, "odd" if (a + b + c) % 2 else "even") for a in (0, 1) for b in (0, 1) for c in (0, 1)]
    project.deliver("parity.csv", csv(rows * 200, "a,b,c,parity"))
    project.train({"data.holdout": 0.3})
    assert held_out(project, project.ledger().active(), 0.3) > 0
    predicted = tidemill.load(project.config_path).predict([row[:3] for row in rows])
    assert predicted.tolist() == [row[3] for row in rows]


def test_a_few_dozen_rows_train_on_defaults(project):
    project.deliver("a.csv", blobs(36, 0))
    assert project.train({}).metrics["on"] == "training rows"
    fresh = blobs(300, 1)
    predicted = tidemill.load(project.config_path).predict([row[:2] for row in fresh])
    assert np.mean(predicted == [row[2] for row in fresh]) > 0.95


def test_the_task_file_learns_the_three_regions_on_both_workers(on_dask):
    write_regions(samples := on_dask.folder / "train_input.txt", 12_345, 0)
    given = {"data.train": str(samples), "store": on_dask.store.location, "retrain.settle_seconds": 0}
    config = load_config(outside("../shared/background/train_task.cfg"), given)
    assert runs.train(config, Progress(), False, on_dask.workers).workers == 2
    points = np.random.default_rng(1).uniform(-1, 1, (10_000, 2))
    predicted = tidemill.load(on_dask.store.location).predict_proba(points).argmax(axis=1)
    assert np.mean(predicted == regions_of(points)) >= 0.99


def test_a_row_that_falls_in_the_holdout_or_a_blank_line_is_a_harmless_delivery(project):
    project.deliver("a.csv", blobs(900, 0))
    project.train()
    for seed in range(1, 100):
        log = project.deliver(f"{seed}.csv", blobs(1, seed))
        project.ingest()
        if held_out(project, project.ledger().pending()):
            break
        project.train()
    assert project.train().metrics["on"] == "holdout"

    log.write_text(log.read_text() + "\n")
    assert project.train(fresh=True).outcome == "promoted"
