"""The losses refuse targets that would broadcast or miss."""

import numpy as np
import pytest

from tidemill import graph as g
from tidemill import nn


def test_arrays_give_a_number():
    assert nn.cross_entropy(np.zeros((2, 4)), [0, 3]) == pytest.approx(np.log(4))
    assert nn.mse_loss([[1, 2]], [[0, 0]]) == 2.5


@pytest.mark.parametrize("label", [-1, 3, 0.5])
def test_a_label_that_is_no_class_is_an_error(label):
    with pytest.raises(ValueError, match="classes 0 to 2"):
        nn.cross_entropy(np.zeros((1, 3)), [label])


def test_targets_never_broadcast():
    logits, labels = g.matrix(), g.vector(dtype="int64")
    with pytest.raises(g.ShapeError, match=r"\(5,\), not \(1,\)"):
        nn.cross_entropy(logits, labels).eval({logits: np.zeros((5, 3)), labels: [0]})
    with pytest.raises(g.ShapeError, match=r"\(5, 1\), not \(5,\)"):
        nn.mse_loss(np.zeros((5, 1)), np.zeros(5))
