"""Rows that recur with their target are told from inputs that merely repeat."""

import numpy as np
import pytest

from tidemill.data.features.encoding import Samples
from tidemill.evaluation.copies import share_of_copies


@pytest.mark.parametrize("rate", [0.5, 0.03])
@pytest.mark.parametrize(
    ("repeats", "is_copy", "share"), [(0, True, 0), (100, True, 0.1), (900, True, 0.2), (900, False, 0)]
)
def test_only_repeats_that_keep_their_target_count_and_only_so_far(rate, repeats, is_copy, share):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2000, 3)).astype(np.float32), (random.random(2000) < rate).astype(np.int32)
    x[:repeats] = x[1000 : 1000 + repeats]
    if is_copy:
        y[:repeats] = y[1000 : 1000 + repeats]
    assert share_of_copies(Samples(x, y, None)) == pytest.approx(share)
