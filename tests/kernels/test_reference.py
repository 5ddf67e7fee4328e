"""The reference kernels against PyTorch, in float64. The other back ends are held to the reference."""

import numpy as np
import pytest

import tidemill_kernels
from tests.kernels.parity import Out, assert_close, coarse, exact, normal, random_window, stored
from tests.kernels.test_updates import SLOTS, descend
from tidemill_kernels import Rule, Stencil, Winners

torch = pytest.importorskip("torch", reason="PyTorch is the oracle")
F = torch.nn.functional


def leaves(*arrays):
    return [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]


def channels_last(function, x, *arguments):
    return function(x.permute(0, 3, 1, 2), *arguments).permute(0, 2, 3, 1)


def convolve(x, weight, bias, window):
    return channels_last(F.conv2d, x, weight.permute(3, 2, 0, 1), bias, window.stride, window.padding)


def assert_equal(results, tensors):
    assert_close(results, [tensor.detach().numpy() for tensor in tensors], tolerance=1e-9)


def gradients(out, inputs, d_out):
    return torch.autograd.grad(out, inputs, torch.tensor(d_out, dtype=torch.float64))


def conv_gradients(x, weight, window, winners, d_out):
    d_x = exact("conv_input_gradient", d_out, weight, window, winners, Out(*x.shape))
    return d_x + exact("conv_weight_gradient", x, d_out, window, winners, Out(*weight.shape), False)


@pytest.mark.parametrize("seed", range(10))
def test_a_convolution_gives_pytorchs_values_and_gradients(seed):
    rng = np.random.default_rng(seed)
    window = random_window(rng)
    x, weight = normal(rng, 2, 9, 7, 3), normal(rng, *window.size, 3, 4, scale=0.3)
    tensors = leaves(x, weight)
    expected = convolve(*tensors, None, window)
    (out,) = exact("conv", x, weight, window, stored(*expected.shape))
    results = conv_gradients(x, weight, window, None, d_out := normal(rng, *out.shape))
    assert_equal([out, *results], [expected, *gradients(expected, tensors, d_out)])


@pytest.mark.parametrize("pool", [(2, 2), (3, 2), (1, 3)])
def test_conv_relu_pool_breaks_ties_as_pytorch_does(pool):
    rng, window = np.random.default_rng(pool), Stencil((2, 2), padding=(1, 0))
    x, weight, bias = arrays = coarse(rng, 3, 10, 9, 1), coarse(rng, 2, 2, 1, 5), coarse(rng, 5)
    tensors = leaves(*arrays)
    expected = channels_last(F.max_pool2d, convolve(*tensors, window).relu(), pool)
    shape, d_out = expected.shape, normal(rng, *expected.shape)
    out, cells = exact("conv_relu_pool", x, weight, bias, window, Out(*shape), Winners(pool, Out(*shape)))
    results = conv_gradients(x, weight, window, Winners(pool, cells), d_out * (out > 0))
    assert_equal([out, *results], [expected, *gradients(expected, tensors[:2], d_out)])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("kernel", "oracle"), [("max_pool", "max_pool2d"), ("average_pool", "avg_pool2d")])
def test_pooling_gives_pytorchs_values_and_gradients_with_ties(seed, kernel, oracle):
    rng = np.random.default_rng(seed)
    x, window = coarse(rng, 2, 9, 7, 3), random_window(rng)
    tensors = leaves(x)
    expected = channels_last(getattr(F, oracle), *tensors, window.size, window.stride, window.padding)
    d_out, inputs = coarse(rng, *expected.shape).astype(np.float64), [x] if kernel == "max_pool" else []
    results = exact(kernel, x, window, Out(*expected.shape))
    results += exact(f"{kernel}_backward", *inputs, window, d_out, Out(*x.shape))
    assert_equal(results, [expected, *gradients(expected, tensors, d_out)])


@pytest.mark.parametrize("kind", SLOTS)
def test_an_optimiser_takes_pytorchs_steps(kind):
    rng = np.random.default_rng(0)
    start, sums = rng.standard_normal(9), rng.standard_normal((6, 9))
    weight, bias = parameters = leaves(start[:6], start[6:])
    groups = [{"params": [weight], "weight_decay": 0.01}, {"params": [bias]}]
    if kind in ("adam", "adamw"):
        optimiser = torch.optim.Adam(groups, 0.1)
    else:
        optimiser = torch.optim.SGD(groups, 0.1, 0 if kind == "sgd" else 0.9, nesterov=kind == "nesterov")
    for total in sums:
        weight.grad, bias.grad = torch.tensor(total / 4).split(6)
        torch.nn.utils.clip_grad_norm_(parameters, 0.7)
        optimiser.step()

    reference = tidemill_kernels.load("cpu", "reference")
    weights, *_ = descend(reference, Rule(kind, 0.9, 0.01, 0.7), start, sums, decayed=6)
    assert_equal([weights], [torch.cat(parameters)])
