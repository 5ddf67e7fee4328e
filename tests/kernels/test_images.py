"""Convolution and pooling on every back end."""

import numpy as np
import pytest

from tests.kernels.parity import ACTIVATIONS, Out, check, coarse, exact, normal, random_window, run
from tidemill_kernels import Stencil


def random_images(rng, draw):
    count, channels = rng.choice([1, 2, 7]), rng.choice([1, 3, 16, 21, 32])
    return draw(rng, count, *rng.integers(8, 15, 2), channels)


def optional_outputs(seed, x, weight):
    """`d_x`, `d_weight` and `d_bias`, of which a plan does not always want the first and the last."""
    return Out(*x.shape) if seed % 3 else None, Out(*weight.shape), Out(weight.shape[3]) if seed % 4 else None


@pytest.mark.parametrize("seed", range(15))
def test_a_convolution_and_its_gradients_match_the_reference(backend, seed):
    rng = np.random.default_rng(seed)
    x, window, filters = random_images(rng, normal), random_window(rng), rng.choice([1, 6, 32, 37])
    weight, activation = normal(rng, *window.size, x.shape[3], filters, scale=0.1), ACTIVATIONS[seed % 5]
    bias, shape = (
        normal(rng, filters) if seed % 4 else None,
        (len(x), *window.positions(*x.shape[1:3]), filters),
    )
    (out,) = check(backend, "conv", x, weight, bias, window, activation, Out(*shape))
    gradients = optional_outputs(seed, x, weight)
    check(backend, "conv_backward", x, weight, window, activation, out, normal(rng, *shape), *gradients)


@pytest.mark.parametrize("seed", range(24))
def test_conv_relu_pool_and_its_gradients_match_the_reference_with_ties(backend, seed):
    rng = np.random.default_rng(seed)
    x, window, filters = random_images(rng, coarse), random_window(rng), rng.choice([1, 6, 32, 37])
    weight, bias = coarse(rng, *window.size, x.shape[3], filters), coarse(rng, filters) if seed % 4 else None
    positions = window.positions(*x.shape[1:3])
    pool = tuple(min(int(rng.choice([1, 2, 2, 2, 3])), side) for side in positions)
    shape = (len(x), *Stencil(pool, pool).positions(*positions), filters)

    arguments = ("conv_relu_pool", x, weight, bias, window, pool, Out(*shape), Out(*shape, dtype=np.uint8))
    (out, winners), (exact_out, exact_winners) = run(backend, *arguments), exact(*arguments)
    np.testing.assert_array_equal(out, exact_out)
    np.testing.assert_array_equal(winners[out > 0], exact_winners[out > 0])
    gradients = optional_outputs(seed, x, weight)
    check(
        backend,
        "conv_relu_pool_backward",
        x,
        weight,
        window,
        pool,
        out,
        winners,
        normal(rng, *shape),
        *gradients,
    )


@pytest.mark.parametrize("seed", range(10))
def test_pooling_and_its_gradients_match_the_reference_with_ties(backend, seed):
    rng = np.random.default_rng(seed)
    x, window = random_images(rng, coarse), random_window(rng)
    shape = (len(x), *window.positions(*x.shape[1:3]), x.shape[3])
    check(backend, "max_pool", x, window, Out(*shape))
    check(backend, "max_pool_backward", x, window, normal(rng, *shape), Out(*x.shape))
    check(backend, "average_pool", x, window, Out(*shape))
    check(backend, "average_pool_backward", window, normal(rng, *shape), Out(*x.shape))


def test_a_pool_may_cover_a_whole_image(backend):
    rng, window = np.random.default_rng(0), Stencil((20, 20))
    x = normal(rng, 2, 20, 20, 5)
    check(backend, "max_pool", x, window, Out(2, 1, 1, 5))
    check(backend, "max_pool_backward", x, window, normal(rng, 2, 1, 1, 5), Out(*x.shape))


@pytest.mark.parametrize("cell", range(4))
def test_a_nan_wins_its_pool_from_any_cell(backend, cell):
    x = np.ones((1, 2, 2, 1), np.float32)
    x.flat[cell] = np.nan
    (pooled,) = run(backend, "max_pool", x, Stencil((2, 2)), Out(1, 1, 1, 1))
    outputs = Out(1, 1, 1, 1), Out(1, 1, 1, 1, dtype=np.uint8)
    fused, _ = run(
        backend, "conv_relu_pool", x, np.ones((1,) * 4, np.float32), None, Stencil((1, 1)), (2, 2), *outputs
    )
    assert np.isnan([pooled, fused]).all()
