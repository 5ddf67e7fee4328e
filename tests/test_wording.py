"""Results in words."""

import pytest

from tidemill.wording import main_score, net_of

METRICS = {"accuracy": 0.95, "auc": 0.88, "average_precision": 0.3, "loss": 0.14, "recall": {"a": 1, "b": 0}}


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({}, "default"),
        ({"hidden": []}, "hidden none"),
        ({"hidden": [64, 32], "activation": "tanh"}, "hidden 64, 32; activation tanh"),
        ({"layers": [{"conv": 8}, "relu", {"dropout": 0.5}]}, "layers conv 8, relu, dropout 0.5"),
        ({"factory": "/srv/jobs/nets.py:build"}, "factory nets.py:build"),
    ],
)
def test_a_net_is_told_by_its_config(model, words):
    assert net_of({"config": {"model": model}}) == words


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        (None, "accuracy 0.950, AUC 0.880"),
        ("accuracy", "accuracy 0.950"),
        ("average_precision", "accuracy 0.950, average precision 0.300"),
        ("log_loss", "accuracy 0.950, loss 0.14"),
    ],
)
def test_the_main_score_is_the_one_that_the_gate_goes_by(metric, words):
    assert main_score({"metrics": METRICS, "config": {"gate": {"metric": metric}}}) == words
