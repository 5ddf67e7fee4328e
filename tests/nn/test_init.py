"""The initialisers, and the generator that they draw from."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from tidemill import nn
from tidemill.nn import init


@pytest.mark.parametrize(
    ("initialise", "mean", "variance"),
    [
        (init.zeros_, 0, 0),
        (partial(init.constant_, val=42), 42, 0),
        (partial(init.normal_, mean=1, std=0.1), 1, 0.01),
        (partial(init.uniform_, a=-1, b=1), 0, 1 / 3),
        (init.kaiming_normal_, 0, 2 / 200),
        (partial(init.kaiming_uniform_, mode="fan_out", nonlinearity="tanh"), 0, 25 / 9 / 400),
        (init.xavier_normal_, 0, 2 / 600),
        (partial(init.xavier_uniform_, gain=2), 0, 8 / 600),
    ],
)
def test_draws_have_the_stated_mean_and_variance(initialise, mean, variance):
    with nn.seeded(0):
        values = initialise(nn.Parameter(np.ones((100, 50, 2, 2)))).data
    assert values.mean() == pytest.approx(mean, abs=0.01)
    assert values.var() == pytest.approx(variance, rel=0.04)


def test_threads_dont_share_a_generator():
    together = threading.Barrier(2)

    def draw(seed):
        nn.manual_seed(seed)
        together.wait()
        return nn.Linear(3, 3).weight.data

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(*pool.map(draw, [5, 5]))
