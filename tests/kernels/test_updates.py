"""Adding gradients and taking optimiser steps on every back end."""

from itertools import pairwise, starmap
from typing import get_args

import numpy as np
import pytest

import tidemill_kernels
from tests.kernels.parity import assert_close, normal
from tidemill.config.training import TrainingConfig
from tidemill_kernels import Rule, Vectors
from tidemill_kernels.reference.rules import RULES
from tidemill_kernels.reference.updates import NUMBERS, step_numbers

SLOTS = {kind: len(each.slots) for kind, each in RULES.items()}


def descend(backend, rule, start, gradients, decayed, rows=4, rate=0.1, lagging=False, cuts=()):
    """The weights and the slots after a step for each gradient."""
    weights = backend.upload(start)
    slots = [backend.upload(np.zeros_like(start)) for _ in range(SLOTS[rule.kind])]
    lag = backend.upload(np.zeros_like(start)) if lagging else None
    total, numbers = backend.upload(gradients[0]), np.empty(NUMBERS)
    parts = [
        Vectors(
            weights[span],
            [each[span] for each in slots],
            total[span.start :],
            len(range(decayed)[span]),
            lag[span] if lagging else None,
        )
        for span in starmap(slice, pairwise((0, *cuts, len(start))))
    ]
    update = backend.update(rule, numbers, total[: len(start)], parts)
    for step, gradient in enumerate(gradients):
        backend.fill(total, gradient)
        numbers[:] = step_numbers(rule, rows, rate, step, 0.5**step)
        update()
    return [backend.download(array) for array in (weights, *slots, *[lag] * lagging)]


def test_add_may_overwrite_an_operand(backend):
    a, b = normal(np.random.default_rng(0), 2, 1001)
    total = backend.upload(a)
    backend.add(total, backend.upload(b), total)
    np.testing.assert_array_equal(backend.download(total), a + b)


def test_momentum_gives_the_values_worked_out_by_hand(backend):
    # g = 2/2 + 0.5 * 1 = 1.5, v = -0.75, w = 0.25; then g = 4/2 + 0.125, v = -0.375 - 1.0625, w = -1.1875.
    # The bias takes no L2: v = -0.5, w = 0.5; then v = -0.25 - 1, w = -0.75.
    gradients = np.array([[2, 2], [4, 4]], np.float32)
    rule = Rule("momentum", momentum=0.5, l2=0.5)
    weights, velocity = descend(backend, rule, np.ones(2, np.float32), gradients, 1, rows=2, rate=0.5)
    assert weights.tolist() == [-1.1875, -0.75]
    assert velocity.tolist() == [-1.4375, -1.25]


@pytest.mark.parametrize("kind", SLOTS)
@pytest.mark.parametrize(("size", "decayed"), [(1, 0), (37, 37), (1003, 900)])
@pytest.mark.parametrize(("l2", "clip_norm"), [(0.0, None), (0.01, 1.0)])
def test_five_steps_match_the_reference(backend, kind, size, decayed, l2, clip_norm):
    rng, rule = np.random.default_rng(size), Rule(kind, 0.9, l2, clip_norm, weight_decay=3 * l2)
    start, gradients = normal(rng, size), normal(rng, 5, size + 1)
    reference = tidemill_kernels.load("cpu", "reference")
    expected = descend(
        reference, rule, start.astype(np.float64), gradients.astype(np.float64), decayed, lagging=bool(l2)
    )
    assert_close(descend(backend, rule, start, gradients, decayed, lagging=bool(l2)), expected)


def test_parts_are_clipped_by_the_norm_of_the_whole(backend):
    rng, rule = np.random.default_rng(0), Rule("momentum", l2=0.01, clip_norm=0.1)
    start, gradients = normal(rng, 300), normal(rng, 3, 300)
    np.testing.assert_array_equal(
        descend(backend, rule, start, gradients, 200, lagging=True, cuts=(7, 250)),
        descend(backend, rule, start, gradients, 200, lagging=True),
    )


def test_clipping_tames_a_gradient_whose_square_overflows(backend):
    gradients = np.array([[3e25, 4e25]], np.float32)
    (weights,) = descend(backend, Rule("sgd", clip_norm=1.0), np.zeros(2, np.float32), gradients, 0, rate=1.0)
    np.testing.assert_allclose(weights, [-0.6, -0.8], rtol=1e-5)


@pytest.mark.parametrize("kind", SLOTS)
@pytest.mark.parametrize("clip_norm", [None, 1.0])
@pytest.mark.parametrize("broken", [np.nan, np.inf])
def test_a_broken_gradient_shows_in_its_weight(backend, kind, clip_norm, broken):
    gradients = np.array([[1, broken, 1]], np.float32)
    weights, *_ = descend(backend, Rule(kind, clip_norm=clip_norm), np.ones(3, np.float32), gradients, 3)
    assert not np.isfinite(weights[1])


def test_an_unknown_optimiser_is_refused(backend):
    weights = backend.upload(np.ones(3, np.float32))
    with pytest.raises(ValueError, match="unknown optimiser 'lion'"):
        backend.update(Rule("lion"), np.zeros(NUMBERS), weights, [Vectors(weights, [], weights, 0)])()


def test_the_config_offers_every_optimiser():
    assert set(get_args(TrainingConfig.model_fields["optimiser"].annotation)) == set(RULES)
