"""The estimators keep scikit-learn's contract, and take the data that its users have."""

import datetime
import enum
import pickle
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import tidemill
from tests.interface.frames import customers
from tidemill.sklearn import Classifier, Regressor

QUICK = {"hidden": [16], "epochs": 8, "learning_rate": 0.03, "settings": {"optimiser": "adam"}}
BATCHES = "Repeating a row changes what every batch holds, and a weight doesn't."
EXCEPTIONS = {f"check_sample_weight_equivalence_on_{kind}_data": BATCHES for kind in ("dense", "sparse")}


class Colour(enum.Enum):
    RED, BLUE = 1, 2


def table(rows=300, seed=0):
    X = customers(rows, seed)
    return X, X.pop("churned")


def line(rows=200, seed=0):
    X = np.random.default_rng(seed).normal(size=(rows, 2))
    return X, (X[:, 0] > 0).astype(int)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator", [Classifier(**QUICK), Regressor(**QUICK)], ids=["classifier", "regressor"]
)
def test_scikit_learns_own_checks_pass(estimator):
    results = check_estimator(estimator, expected_failed_checks=EXCEPTIONS)
    assert {each["check_name"] for each in results if each["status"] == "xfail"} == EXCEPTIONS.keys()
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_the_default_net_is_the_one_that_train_gives_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    X, y = table(500)
    fitted = Classifier(epochs=3).fit(X, y)
    model = tidemill.train(X.assign(y=y), epochs=3, progress=False).model
    assert np.allclose(fitted.predict_proba(X), model.predict_proba(X), atol=1e-5)
    assert fitted.metrics_["on"] == "holdout"
    assert not list(tmp_path.iterdir())


def test_they_work_in_pipelines_searches_and_inspection():
    X, y = table()
    encoder = make_column_transformer(
        (OneHotEncoder(), ["plan"]), ("passthrough", ["calls"]), sparse_threshold=1
    )
    grid = {"classifier__epochs": np.array([1, 8]), "classifier__hidden": [(8,)]}
    search = GridSearchCV(make_pipeline(encoder, Classifier(**QUICK)), grid, cv=2, scoring="neg_log_loss")
    assert search.fit(X, y).best_params_["classifier__epochs"] == 8
    found = permutation_importance(Classifier(**QUICK).fit(X, y), X, y, n_repeats=2, random_state=0)
    assert X.columns[found.importances_mean.argmax()] == "calls"
    amounts = 1e6 * X["calls"] + 1e6 * (X["plan"] == "basic")
    assert cross_val_score(Regressor(**QUICK), X, amounts, cv=2).min() > 0.9


def test_every_kind_of_frame_gives_the_same_model():
    X, y = table()
    expected = Classifier(**QUICK).fit(X, y).predict_proba(X)
    for other in (pl.from_pandas(X), pa.table(X), X.astype(object).to_numpy()):
        assert np.array_equal(Classifier(**QUICK).fit(other, y).predict_proba(other), expected)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([-1.0, 2.0]),
        np.array([7, 200], np.uint8),
        np.array(["NA", " a"]),
        np.array(["1", "1.0"], object),
        np.array(["2024-01-01", "2025-01-01"], "datetime64[ns]"),
        np.array([datetime.date(2024, 1, 1), datetime.date(2025, 1, 1)]),
        np.array([Colour.RED, Colour.BLUE]),
    ],
    ids=lambda labels: str(labels[0]),
)
def test_labels_come_back_as_they_went_in(labels):
    X, codes = line()
    predicted = Classifier(**QUICK).fit(X, labels[codes]).predict([[-2, 0], [2, 0]])
    assert predicted.dtype == labels.dtype
    assert predicted.tolist() == labels.tolist()


def test_weights_count_and_rows_of_weight_zero_do_not():
    X, y = line(400)
    doubled, opposed = np.vstack([X, X]), np.concatenate([y, 1 - y])
    for weights, right in (([9, 1], y), ([1, 9], 1 - y)):
        fitted = Classifier(**QUICK).fit(doubled, opposed, sample_weight=np.repeat(weights, 400))
        assert fitted.score(X, right) > 0.9
    without, zeroed = Regressor(**QUICK).fit(X, y, np.ones(400)), Regressor(**QUICK)
    assert np.array_equal(zeroed.fit(doubled, opposed, np.repeat([1, 0], 400)).predict(X), without.predict(X))
    rare = X[:, 0] + np.random.default_rng(1).normal(size=400) > 2
    plain, balanced = (Classifier(**QUICK, class_weight=each).fit(X, rare) for each in (None, "balanced"))
    assert balanced.predict(X).sum() > 2 * plain.predict(X).sum()


def test_a_wide_sparse_matrix_stays_sparse_with_weights_and_several_targets():
    random = np.random.default_rng(0)
    X = sparse.hstack([random.normal(size=(600, 2)), sparse.csr_array((600, 3000))], "csc")
    y, weights = X[:, :2].toarray() * [1, -50], random.uniform(1, 2, 600)
    fitted = Regressor(**QUICK).fit(X, y, weights)
    assert fitted.score(X, y) > 0.9
    assert np.allclose(fitted.predict(X[:5].toarray()), fitted.predict(X[:5]))
    classifier = Classifier(**QUICK).fit(X, y[:, 0] > 0)
    assert classifier.partial_fit(X[:100].toarray(), y[:100, 0] > 0).score(X, y[:, 0] > 0) > 0.9


def test_partial_fit_learns_new_classes_and_categories_without_forgetting():
    classifier, random = Classifier(**QUICK), np.random.default_rng(0)
    batches = {
        label: pd.DataFrame(
            {"x": random.normal(place, 0.3, 150), "kind": pd.Categorical([label.upper()] * 150)}
        )
        for place, label in enumerate("cab")
    }
    for label, batch in batches.items():
        classifier = pickle.loads(pickle.dumps(classifier.partial_fit(batch, [label] * 150)))
    assert classifier.classes_.tolist() == ["a", "b", "c"]
    assert all(classifier.score(batch, [label] * 150) > 0.9 for label, batch in batches.items())


def test_partial_fit_learns_the_same_rows_again_and_keeps_only_so_many():
    X, y = line(1000)
    classifier = Classifier(hidden=[8], epochs=1, learning_rate=0.002, replay_rows=1200)
    losses, sizes = [], []
    for _ in range(4):
        losses.append(classifier.partial_fit(X, y, classes=[0, 1, 5]).metrics_["loss"])
        sizes.append(len(pickle.dumps(classifier)))
    assert losses == sorted(losses, reverse=True) and losses[-1] < 0.8 * losses[0]
    assert sizes[-1] < 1.05 * sizes[1]
    assert classifier.predict_proba(X[:1])[0, 2] == 0
    with pytest.raises(ValueError, match="label 2, which is not among the classes"):
        classifier.partial_fit(X, y + 1, classes=[0, 1, 5])


def test_a_column_may_change_its_type_between_batches():
    classifier, (X, y) = Classifier(**QUICK), line(40)
    for values in ([np.nan] * 40, ["a", "b"] * 20, [1, 2] * 20, pd.Categorical(["a", "c"] * 20)):
        classifier.partial_fit(frame := pd.DataFrame({"kind": values, "x": X[:, 0]}), y)
    assert classifier.score(frame, y) > 0.9


def test_a_few_more_rows_leave_a_fitted_model_sound():
    X, y = table(2000)
    fitted = Classifier(members=1, width=32, epochs=6).fit(X, y)
    before, (more, labels) = fitted.score(X, y), table(20, 1)
    assert fitted.partial_fit(more, labels).score(X, y) > before - 0.02


@pytest.mark.slow
def test_a_pickle_holds_no_rows_and_predicts_in_another_process(tmp_path):
    X, y = line(2000)
    fitted = Regressor(**QUICK).fit(X, y)
    pickled = pickle.dumps(fitted)
    assert len(pickled) < X.nbytes / 2
    script = "import pickle, sys; print(float(pickle.load(sys.stdin.buffer).predict([[1.0, 2.0]])[0]))"
    printed = subprocess.run([sys.executable, "-c", script], input=pickled, capture_output=True, cwd=tmp_path)
    assert float(printed.stdout) == fitted.predict([[1.0, 2.0]])[0]


def test_the_seed_decides_and_the_threads_do_not():
    X, y = line()
    base = Regressor(**QUICK).set_params(settings={"shards": 2})
    one, two, other = (
        clone(base).set_params(**each).fit(X, y).predict(X)
        for each in ({}, {"n_jobs": 2}, {"random_state": 1})
    )
    assert np.array_equal(one, two)
    assert not np.array_equal(one, other)


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"epochs": 0}, [0, 1], "training.epochs is 0"),
        ({"settings": {"epoch": 1}}, [0, 1], "Did you mean epochs"),
        ({"settings": {"seed": 1}}, [0, 1], "use random_state"),
        ({"epochs": 1, "settings": {"epochs": 2}}, [0, 1], "both a parameter and in settings"),
        ({"class_weight": {"x": 2}}, [0, 1], "class_weight names 'x'"),
        ({}, ["a", None], "without a label"),
        ({}, pd.Series(["a", None], dtype="string"), "without a label"),
    ],
)
def test_bad_input_is_a_value_error_and_leaves_no_model(parameters, y, message):
    classifier = Classifier(**parameters)
    with pytest.raises(ValueError, match=message):
        classifier.fit([[0.0], [1.0]], y)
    with pytest.raises(NotFittedError):
        classifier.predict([[0.0]])


def test_a_columns_index_counts_among_those_of_x():
    x = np.c_[np.linspace(0, 1, 60), np.arange(60) % 5]
    fitted = Regressor(hidden=[4], epochs=1, categories=[-1]).fit(x, x[:, 0])
    assert fitted._model.schema.columns.kinds == ("number", "category", "number")
    with pytest.raises(ValueError, match="X has the columns 0 to 1"):
        Regressor(categories=[2]).fit(x, x[:, 0])
