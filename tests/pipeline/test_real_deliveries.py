"""Training and retraining on public data, with default settings unless a config is named."""

import numpy as np
import pytest

import tidemill
from tests.project import ROOT, Listener, csv, outside
from tidemill.config.loading import load_config
from tidemill.pipeline import runs

pytestmark = pytest.mark.slow

LETTER = {"data.target": "Letter"}


class Letters:
    """UCI's letter recognition table (Slate), with every fifth row set apart for testing."""

    def __init__(self):
        self.header, *lines = outside("../shared/data/letter-recognition.data").read_text().split()
        rows = [line.split(",") for line in lines]
        self.train, self.test = [row for n, row in enumerate(rows) if n % 5 != 4], rows[4::5]

    def deliver(self, project, name, rows):
        project.deliver(name, csv(rows, self.header))

    def accuracy(self, project, last="Z"):
        rows = [row for row in self.test if row[0] <= last]
        predicted = tidemill.load(project.config_path).predict([row[1:] for row in rows])
        return np.mean(predicted == [row[0] for row in rows])


@pytest.fixture(scope="module")
def letters():
    return Letters()


def test_the_second_half_of_the_alphabet_does_not_push_out_the_first(project, letters):
    letters.deliver(project, "a-m.csv", [row for row in letters.train if row[0] <= "M"])
    project.train(LETTER)
    before = letters.accuracy(project, last="M")
    letters.deliver(project, "n-z.csv", [row for row in letters.train if row[0] > "M"])
    assert project.train(LETTER).outcome == "promoted"
    after, everything = letters.accuracy(project, last="M"), letters.accuracy(project)
    print(f"A to M: {before:.3f}, then {after:.3f}. All letters: {everything:.3f}")
    assert everything >= 0.92
    assert after >= before - 0.03


def test_twenty_small_deliveries_are_promoted_and_improve_the_model(project, letters):
    letters.deliver(project, "first.csv", letters.train[:8000])
    project.train(LETTER)
    first, rejected = letters.accuracy(project), 0
    for start in range(8000, 16_000, 400):
        letters.deliver(project, f"{start}.csv", letters.train[start : start + 400])
        rejected += project.train(LETTER).outcome != "promoted"
    last = letters.accuracy(project)
    print(f"{rejected} rejected. Accuracy {first:.3f}, then {last:.3f}")
    assert rejected <= 1
    assert last > first


@pytest.mark.parametrize("epochs", [1, 8])
def test_a_file_sorted_by_class_scores_as_its_shuffled_rows_do(project, epochs):
    random = np.random.default_rng(0)
    centres = random.normal(size=(20, 1024)) / 10

    def rows(count):
        labels = random.integers(len(centres), size=count)
        return (centres[labels] + random.normal(size=(count, 1024))).astype(np.float32), labels

    # Rows this wide lie 64 to a block, so a shuffle buffer holds a small share of them.
    (x, y), (test_x, test_y) = rows(100_000), rows(10_000)
    settings = {"model.hidden": [32], "training.epochs": epochs, "training.l2": 0.01, "cluster.cache_mb": 0}
    scores = []
    for name, order in (("shuffled", slice(None)), ("sorted", y.argsort())):
        twin = project.sibling(name)
        np.savez(twin.incoming / "rows.npz", x=x[order], y=y[order])
        twin.train(settings)
        scores.append(np.mean(tidemill.load(twin.config_path).predict(test_x) == test_y))
    print(f"Shuffled {scores[0]:.3f}, sorted {scores[1]:.3f}")
    assert 0.7 < scores[0] <= scores[1] + 0.01


def test_the_shipped_mlp_reaches_its_accuracy_on_fashion_mnist(project):
    outside("/usr/share/datasets/fashion-mnist")
    done = project.command("train", ROOT / "conf/fashion-mlp.toml", "--store", "fashion.store", "--json")
    test = done.json["metrics"]["test"]
    print(f"Accuracy {test['accuracy']:.4f}")
    assert test["rows"] == 10_000
    assert test["accuracy"] >= 0.885


@pytest.mark.slow
def test_local_steps_come_close_to_synchronous_training_on_fashion_mnist(project):
    outside("/usr/share/datasets/fashion-mnist")

    def accuracy(replicas, local_steps):
        settings = {
            "store": project.store.location,
            "training.shards": replicas,
            "training.local_steps": local_steps,
        }
        config = load_config(ROOT / "conf/fashion-local-steps.toml", settings)
        return runs.train(config, Listener(), True, project.workers).metrics["test"]["accuracy"]

    synchronous, two, eight = accuracy(1, 1), accuracy(2, 32), accuracy(8, 32)
    print(f"Synchronous {synchronous:.4f}, two replicas {two:.4f}, eight {eight:.4f}")
    assert two >= synchronous - 0.005
    assert eight >= synchronous - 0.01
