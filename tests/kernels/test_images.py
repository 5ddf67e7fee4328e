"""Convolution and pooling on every back end."""

import numpy as np
import pytest

from tests.kernels.parity import Out, check, coarse, exact, looping, normal, random_window, run, stored
from tidemill_kernels import Augmentation, Stencil, Winners


def random_images(rng, draw):
    count, channels = rng.choice([1, 2, 7]), rng.choice([1, 3, 16, 21, 32])
    return draw(rng, count, *rng.integers(8, 15, 2), channels)


def check_gradients(backend, x, weight, window, winners, d_out):
    check(backend, "conv_input_gradient", d_out, weight, window, winners, Out(*x.shape))
    check(backend, "conv_weight_gradient", x, d_out, window, winners, Out(*weight.shape), False)


@pytest.mark.parametrize("seed", range(15))
def test_a_convolution_and_its_gradients_match_the_reference(backend, seed):
    rng = np.random.default_rng(seed)
    x, window, filters = random_images(rng, normal), random_window(rng), int(rng.choice([1, 6, 32, 37]))
    weight = normal(rng, *window.size, x.shape[3], filters, scale=0.1)
    shape = (len(x), *window.positions(*x.shape[1:3]), filters)
    layer = looping(
        ["product", 0, ("add", 0, 1), ("tanh", 2)], [3], shape, [normal(rng, filters)], [Out(*shape)]
    )
    check(backend, "conv", x, weight, window, stored(*shape) if seed % 4 else layer)
    check_gradients(backend, x, weight, window, None, normal(rng, *shape))


@pytest.mark.parametrize("seed", range(24))
def test_conv_relu_pool_and_its_gradients_match_the_reference_with_ties(backend, seed):
    rng = np.random.default_rng(seed)
    x, window, filters = random_images(rng, coarse), random_window(rng), int(rng.choice([1, 6, 32, 37]))
    weight, bias = coarse(rng, *window.size, x.shape[3], filters), coarse(rng, filters) if seed % 4 else None
    positions = window.positions(*x.shape[1:3])
    pool = tuple(min(int(rng.choice([1, 2, 2, 2, 3])), side) for side in positions)
    shape = (len(x), *Stencil(pool, pool).positions(*positions), filters)

    arguments = ("conv_relu_pool", x, weight, bias, window, Out(*shape), Winners(pool, Out(*shape)))
    out, cells = run(backend, *arguments)
    np.testing.assert_array_equal([out, cells], exact(*arguments))
    check_gradients(backend, x, weight, window, Winners(pool, cells), normal(rng, *shape) * (out > 0))


@pytest.mark.parametrize("seed", range(10))
def test_pooling_and_its_gradients_match_the_reference_with_ties(backend, seed):
    rng = np.random.default_rng(seed)
    x, window = random_images(rng, coarse), random_window(rng)
    shape = (len(x), *window.positions(*x.shape[1:3]), x.shape[3])
    check(backend, "max_pool", x, window, Out(*shape))
    check(backend, "max_pool_backward", x, window, normal(rng, *shape), Out(*x.shape))
    check(backend, "average_pool", x, window, Out(*shape))
    check(backend, "average_pool_backward", window, normal(rng, *shape), Out(*x.shape))


@pytest.mark.parametrize(
    ("shape", "shift", "mirror"), [((3, 6, 5), 2, True), ((1, 4, 9), 1, False), ((2, 3, 3), 0, True)]
)
def test_a_draw_picks_a_crop_of_the_padded_image_or_its_mirror_image(backend, shape, shift, mirror):
    images, span = normal(np.random.default_rng(0), 4, *shape), 2 * shift + 1
    padded = np.pad(images, [(0, 0), (0, 0), (shift, shift), (shift, shift)], "edge")
    draws = np.arange(3 * span**2, dtype=np.int32)
    rows, crops = 3 - draws % 4, []
    for row, (turn, top, left) in zip(rows, np.ndindex(3, span, span), strict=True):
        crop = padded[row, :, top : top + shape[1], left : left + shape[2]]
        crops.append((crop[..., ::-1] if mirror and turn == 1 else crop).ravel())
    varying, out = Augmentation(shape, shift, mirror), Out(len(rows), images[0].size)
    (gathered,) = run(backend, "gather_images", images.reshape(4, -1), rows, draws, varying, out)
    np.testing.assert_array_equal(gathered, crops)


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
    layer = np.ones((1,) * 4, np.float32), np.zeros(1, np.float32), Stencil((1, 1))
    fused, _ = run(backend, "conv_relu_pool", x, *layer, Out(1, 1, 1, 1), Winners((2, 2), Out(1, 1, 1, 1)))
    assert np.isnan([pooled, fused]).all()
