"""Scores against values worked out by hand, or from their definitions."""

from types import SimpleNamespace

import numpy as np
import pytest

from tidemill.data.features.schema import TargetScale
from tidemill.evaluation.metrics import Scored, summarise

CLASSES = SimpleNamespace(task="classification", classes=("no", "yes"))


def test_classes_get_accuracy_recall_and_a_baseline_and_unknown_ones_count_as_wrong():
    outputs = np.log(np.float32([[0.9, 0.1], [0.6, 0.4], [0.2, 0.8], [0.3, 0.7], [0.5, 0.5]]))
    metrics = summarise(CLASSES, [Scored(CLASSES, outputs, np.array([0, 0, 0, 1, -1]))])
    assert metrics == {
        "rows": 5,
        "loss": pytest.approx(-np.log([0.9, 0.6, 0.2, 0.7]).mean()),
        "accuracy": 3 / 5,
        "baseline": 3 / 5,
        "recall": {"no": 2 / 3, "yes": 1},
        "confusion": [[2, 1], [0, 1]],
        "auc": pytest.approx(2 / 3),
        "unknown_class_rows": 1,
        "average_precision": 1 / 2,
        "brier": pytest.approx((0.1**2 + 0.4**2 + 0.8**2 + 0.3**2) / 4),
        "positive_class": "yes",
        "calibration": [(0.5, 0.25, 4)],
    }


def test_a_check_has_the_loss_and_the_accuracy_of_the_full_scores():
    outputs = np.random.default_rng(0).normal(size=(6, 2)).astype(np.float32)
    scored = Scored(CLASSES, outputs, np.array([0, 1, 0, 1, -1, 1]), np.float32([1, 2, 0, 4, 5, 0.5]))
    metrics = summarise(CLASSES, [scored])
    assert scored.loss_and_score() == pytest.approx((metrics["loss"], metrics["accuracy"]))


@pytest.mark.parametrize("confidence", [0.1, 1, 8])
def test_the_auc_from_histograms_is_that_of_all_pairs(confidence):
    random = np.random.default_rng(0)
    true = (random.random(3000) < 0.2).astype(int)
    odds = np.float32(confidence * (random.normal(size=3000) + true))
    outputs = np.stack([0 * odds, odds], axis=1)
    batches = [Scored(CLASSES, outputs[start:][:700], true[start:][:700]) for start in range(0, 3000, 700)]
    exact = (odds[true == 1, None] > odds[true == 0]).mean()
    assert summarise(CLASSES, batches)["auc"] == pytest.approx(exact, abs=1e-3)


def test_a_regression_is_scored_in_its_own_units_however_far_from_zero():
    schema = SimpleNamespace(task="regression", target_names=("y",), target_scales=[TargetScale(1e9, 2, 9)])
    true, predicted = np.float32([[-1], [0], [1]]), np.float32([[-1], [0.5], [1]])
    metrics = summarise(
        schema, [Scored(schema, predicted[:1], true[:1]), Scored(schema, predicted[1:], true[1:])]
    )
    expected = {"rows": 3, "loss": 0.25 / 3, "r2": 1 - 1 / 8, "baseline": 0, "rmse": 3**-0.5, "mae": 1 / 3}
    assert metrics == pytest.approx(expected)


def logits(chances):
    return np.log(np.float32(chances))


@pytest.mark.parametrize("rare", [0, 1])
def test_average_precision_is_that_of_the_rarer_of_two_classes(rare):
    random = np.random.default_rng(0)
    chances = random.beta(0.5, 10, 4000)
    happened = random.random(4000) < chances
    outputs = logits([1 - chances, chances] if rare else [chances, 1 - chances]).T
    metrics = summarise(CLASSES, [Scored(CLASSES, outputs, np.where(happened, rare, 1 - rare))])
    ranked = happened[np.argsort(-chances)]
    exact = (ranked.cumsum() / np.arange(1, 4001))[ranked].mean()
    assert metrics["average_precision"] == pytest.approx(exact, abs=2e-3)
    assert metrics["brier"] == pytest.approx(np.mean((chances - happened) ** 2))
    assert metrics["positive_class"] == CLASSES.classes[rare]


def test_more_classes_get_the_mean_precision_and_the_summed_brier_score():
    schema = SimpleNamespace(task="classification", classes=("a", "b", "c"))
    outputs = logits([[0.5, 0.3, 0.2], [0.6, 0.2, 0.2], [0.1, 0.1, 0.8]])
    metrics = summarise(schema, [Scored(schema, outputs, np.arange(3))])
    assert metrics["average_precision"] == pytest.approx((1 / 2 + 1 / 2 + 1) / 3)
    assert metrics["brier"] == pytest.approx((0.38 + 1.04 + 0.06) / 3)
    assert metrics["calibration"] == [(0.6333, 0.6667, 3)]


@pytest.mark.parametrize("factor", [1, 0.5])
def test_calibration_sets_the_true_rate_against_the_probability(factor):
    random = np.random.default_rng(0)
    chances = random.random(50_000) * 0.6
    true = (random.random(50_000) < factor * chances).astype(int)
    points = summarise(CLASSES, [Scored(CLASSES, logits([1 - chances, chances]).T, true)])["calibration"]
    given, found, rows = np.array(points).T
    assert (len(rows), rows.sum()) == (10, 50_000)
    np.testing.assert_allclose(found, factor * given, atol=0.025)


def test_an_outlier_counts_in_full_in_the_scores_and_cut_off_in_the_loss():
    schema = SimpleNamespace(task="regression", target_names=("y",), target_scales=[TargetScale(0, 1, 10)])
    metrics = summarise(schema, [Scored(schema, np.zeros((2, 1), np.float32), np.float32([[0], [1000]]))])
    assert (metrics["mae"], metrics["loss"]) == (500, 50)
