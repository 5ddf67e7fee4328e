"""The gate's thresholds, on models that are wrong on a chosen number of rows."""

from types import SimpleNamespace

import numpy as np
import pytest

from tidemill.evaluation.gate import Pair, judge
from tidemill.evaluation.metrics import Scored

SCHEMA = SimpleNamespace(task="classification", classes=("a", "b"), outputs=2)


def scored(rows, accuracy):
    true = np.arange(rows) % 2
    answers = np.where(np.arange(rows) < round(rows * accuracy), true, 1 - true)
    return Scored(SCHEMA, 2 * np.eye(2, dtype=np.float32)[answers], true)


def pair(rows, candidate, live):
    return Pair(scored(rows, candidate), scored(rows, live))


def reason(new, recent, older=None):
    return judge(new, recent, older, new.live).reason


@pytest.mark.parametrize(("rows", "passes"), [(40, True), (4000, False)])
def test_a_loss_counts_only_beyond_sampling_noise(rows, passes):
    assert (reason(pair(rows, 0.9, 0.9), pair(rows, 0.85, 0.9)) is None) == passes


def test_a_gain_on_new_rows_pays_for_a_small_loss_on_recent_ones():
    recent = pair(9000, 0.87, 0.9)
    assert reason(pair(9000, 0.95, 0.9), recent) is None
    assert "recent and new" in reason(pair(9000, 0.89, 0.9), recent)


def test_a_drift_may_be_followed_and_a_leap_may_not():
    recent = pair(9000, 0.84, 0.9)
    assert reason(pair(9000, 0.9, 0.84), recent) is None
    assert "scores 0.840 on 9,000 recent held-out rows" in reason(pair(9000, 0.9, 0.1), recent)


def test_older_rows_are_reported_and_decide_nothing():
    same = pair(1000, 0.9, 0.9)
    verdict = judge(same, same, pair(1000, 0.5, 0.9), same.live)
    assert verdict.reason is None
    assert verdict.comparisons["older"].candidate == 0.5


def test_shuffled_labels_are_rejected_even_if_no_answer_changes():
    assert "shuffled" in reason(pair(1000, 0.5, 0.5), pair(1000, 0.9, 0.9))
