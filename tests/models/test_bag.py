"""Sparse rows on default settings: learned, checked and predicted at a cost that follows their values."""

import json
import tracemalloc

import numpy as np
import onnxruntime
import pytest

import tidemill
from tests.project import Project
from tidemill.data.batches import Batch
from tidemill.data.features.bags import Bag, BagEncoder
from tidemill.data.sparse import sparse
from tidemill.export.files import export
from tidemill.pipeline import serving
from tidemill.progress import Progress
from tidemill.versions.snapshot import read_snapshot

APART = 1009


def documents(rows, seed, classes=2, words=3000, length=10, shift=0):
    """Each has two of its class's five words, and others at random. The indices run into the millions."""
    random, lines = np.random.default_rng(seed), []
    for label in random.integers(classes, size=rows):
        used = {*(5 * label + random.choice(5, 2, replace=False)), *random.integers(50, words, length)}
        lines.append(f"{label} " + " ".join(f"{(each + 1) * APART + shift}:1" for each in sorted(used)))
    return "\n".join(lines) + "\n"


def as_matrix(text):
    lines = [line.replace(":1", "").split() for line in text.splitlines()]
    rows, indices = np.array([(row, int(each)) for row, line in enumerate(lines) for each in line[1:]]).T
    x = sparse((np.ones(len(rows)), (rows, indices - 1)), (len(lines), 6001 * APART))
    return x, np.array([int(line[0]) for line in lines])


def scores(project, text):
    (path := project.folder / "later.svm").write_text(text)
    return serving.evaluate(project.store.location, str(path), None, Progress(), "cpu")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("bag"))
    project.deliver("1.svm", documents(1500, 0))
    project.first = project.train({})
    return project


def test_a_few_words_among_millions_of_columns_are_learned_and_named(trained):
    assert trained.first.outcome == "promoted"
    assert scores(trained, documents(300, 1))["accuracy"] > 0.97
    model = tidemill.load(trained.store.location, 1)
    assert model.schema.features == 32
    assert model.network.size < 20 * 3000
    ranked = read_snapshot(trained.store, trained.ledger().versions[1].snapshot).report["importance"]
    assert {int(name) // APART for name, _ in ranked[:5]} <= set(range(1, 11))


def test_a_matrix_gets_the_predictions_of_its_file(trained):
    text = documents(50, 5, words=6000)
    x, y = as_matrix(text)
    chances = tidemill.load(trained.store.location).predict_proba(x)
    assert -np.log(chances[np.arange(50), y]).mean() == pytest.approx(scores(trained, text)["loss"], 1e-3)


def test_records_of_indices_get_the_predictions_of_their_matrix(trained):
    text, model = documents(5, 5, words=6000), tidemill.load(trained.store.location, 1)
    records = [dict.fromkeys(line.replace(":1", "").split()[1:], 1) for line in text.splitlines()]
    expected = model.predict_proba(as_matrix(text)[0])
    np.testing.assert_allclose(model.predict_proba([*records, {}])[:-1], expected, atol=1e-6)
    np.testing.assert_allclose(model.predict_proba(records[0] | {"0": 1, "7": None}), expected[:1], atol=1e-6)
    with pytest.raises(tidemill.TidemillError, match="Row 1 of the input, column '7': 'many'"):
        model.predict([{}, {"7": "many"}])


def test_its_onnx_file_takes_dense_rows_of_any_length(trained):
    model, random = tidemill.load(trained.store.location, 1), np.random.default_rng(0)
    export(model, path := trained.folder / "model.onnx")
    session = onnxruntime.InferenceSession(path)
    indices = json.loads(session.get_modelmeta().custom_metadata_map["input_names"])
    filled = random.random((20, len(indices))) < np.linspace(0, 0.02, 20)[:, None]
    x = np.where(filled, random.choice([1, 1, 3, -2, 1e9, np.nan], filled.shape), 0).astype(np.float32)
    rows, places = x.nonzero()
    matrix = sparse((x[rows, places], (rows, np.array(indices, int)[places] - 1)), (20, 6001 * APART))
    np.testing.assert_array_equal(model.schema.expand_rows(matrix), x)
    (chances,) = session.run(["probabilities"], {"input": x})
    np.testing.assert_allclose(chances, model.predict_proba(matrix), atol=1e-5)


@pytest.mark.slow
def test_an_estimator_learns_a_wide_matrix_batch_by_batch():
    from tidemill.sklearn import Classifier

    def matrix(seed):
        return as_matrix(documents(600, seed, words=2000 + 500 * seed))

    estimator = Classifier(random_state=0).fit(*matrix(0))
    for seed in (1, 2):
        estimator.partial_fit(*matrix(seed), sample_weight=np.arange(600) % 3 + 1.0)
    assert estimator.score(*matrix(3)) > 0.95


def test_predicting_takes_memory_by_the_values(trained):
    text = documents(3000, 2, words=6000)
    tracemalloc.start()
    scores(trained, text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 3000 * 4 / 3


def test_a_delivery_is_held_if_its_indices_mean_something_else(trained):
    trained.deliver("2.svm", documents(200, 3, shift=1))
    trained.deliver("3.svm", documents(200, 4))
    ((name, reason),) = trained.train({}).held.items()
    assert name.endswith("2.svm")
    assert "a row has 0 values in columns that the live version knows" in reason


@pytest.mark.slow
def test_later_deliveries_bring_columns_classes_and_longer_rows(project):
    project.deliver("1.svm", documents(1200, 0))
    project.train({})
    project.deliver("2.svm", documents(900, 1, classes=3, words=4000, length=20))
    assert project.train({}).outcome == "promoted"
    assert project.ledger().versions[2].parent == 1
    assert tidemill.load(project.store.location).schema.bag.slots == 24
    assert scores(project, documents(300, 2, classes=3, words=5000))["accuracy"] > 0.95


@pytest.mark.slow
def test_rows_that_are_mostly_filled_keep_their_flat_inputs(project):
    x = np.random.default_rng(0).normal(size=(100, 320)).round(2)
    lines = (f"{int(row[0] > 0)} " + " ".join(f"{n}:{v}" for n, v in enumerate(row, 1)) + "\n" for row in x)
    project.deliver("1.svm", "".join(lines))
    project.train({"training.epochs": 1})
    assert tidemill.load(project.store.location, 1).schema.features == 320


def test_a_long_row_keeps_its_weightiest_values_and_odd_ones_count_for_nothing():
    table = np.array([[4, 2, 3, 1], [1, 1, 1, 1], [1, 1, 1, 9]], "<f8")
    rows = sparse(np.array([[1, -5, 2, 3, 7], [0, np.nan, 0, 0, 1e300], [0, 0, 1e300, 0, 0]]))
    x = BagEncoder(Bag(2, 1.0, table.tobytes()))(Batch(rows, (1, 2, 3, 4, 5)))
    assert x[:, 2:].tolist() == [[4, 2], [0, 0], [3, 0]]
    weighed = np.log1p([1, 5, 2, 3]) * [9, -1, 1, 1]
    np.testing.assert_allclose(x[0, :2], weighed[:2] / np.linalg.norm(weighed) ** 0.5, rtol=1e-6)
    assert np.isfinite(x).all()
    assert not x[1].any()
