"""The sizes at which a GPU kernel takes another path, and the arguments that it refuses."""

from itertools import pairwise

import numpy as np
import pytest

from tests.kernels.parity import Out, check, normal
from tidemill_kernels import Criterion, DeviceError, Layer, Rule, Stencil
from tidemill_kernels.cuda import chains, images
from tidemill_kernels.cuda.launches import CHAIN_LINKS, CHAIN_WIDTH, THREADS, TILE
from tidemill_kernels.cuda.layers import SLAB_ROWS


@pytest.mark.parametrize("rows", [SLAB_ROWS, SLAB_ROWS + 1, SLAB_ROWS**2 + 1])
def test_a_bias_gradient_is_summed_over_any_number_of_slabs(gpu, rows):
    rng = np.random.default_rng(0)
    x, out, d_out = normal(rng, rows, 1), np.abs(normal(rng, rows, 2)), normal(rng, rows, 2) + 1
    check(gpu, "dense_backward", x, normal(rng, 1, 2), "relu", out, d_out, None, Out(1, 2), Out(2))


@pytest.mark.parametrize("floats", [1, 1000])
def test_a_convolution_too_large_for_its_patches_goes_in_parts(gpu, monkeypatch, floats):
    monkeypatch.setattr(images, "PATCH_FLOATS", floats)
    rng, window = np.random.default_rng(0), Stencil((3, 3), padding=(1, 0))
    x, weight, shape = normal(rng, 5, 6, 6, 2), normal(rng, 3, 3, 2, 4), (5, 6, 4, 4)
    (out,) = check(gpu, "conv", x, weight, normal(rng, 4), window, "relu", Out(*shape))
    gradients = Out(*x.shape), Out(*weight.shape), Out(4)
    check(gpu, "conv_backward", x, weight, window, "relu", out, normal(rng, *shape), *gradients)


@pytest.mark.parametrize("kind", ["cross_entropy", "squared_error"])
@pytest.mark.parametrize(
    ("widths", "count"),
    [
        ([2, 17, 15, 13, 7, 3], 2 * TILE + 1),
        ([3, 4, 2], (chains.MOST_SHARES + 1) * TILE + 5),
        ([1, 2], 1),
        ([CHAIN_WIDTH - 30, 10, 20], TILE),
        ([CHAIN_WIDTH - 29, 10, 20], TILE),
        ([5] * (CHAIN_LINKS + 1), 9),
        ([5] * (CHAIN_LINKS + 2), 9),
    ],
)
def test_a_chain_matches_the_reference_on_both_sides_of_being_narrow(gpu, widths, count, kind):
    rng, layers, classes = np.random.default_rng(count), [], widths[-1]
    for index, (inputs, outputs) in enumerate(pairwise(widths), 2):
        activation = "identity" if index == len(widths) else ("softplus", "tanh", "relu")[index % 3 - 1]
        bias, d_bias = (None, None) if index == 3 else (normal(rng, outputs), Out(outputs))
        weight = normal(rng, inputs, outputs, scale=inputs**-0.5)
        layers.append(Layer(weight, bias, activation, Out(inputs, outputs), d_bias))
    rows, noise = rng.integers(0, 300, count, np.int32), np.zeros(1, np.uint64)
    if kind == "cross_entropy":
        loss = Criterion(kind, 1 + np.abs(normal(rng, classes)), 0.5), rng.integers(0, classes, 300, np.int32)
    else:
        loss = Criterion(kind, scale=0.5), normal(rng, 300, classes)
    check(gpu, "dense_chain", normal(rng, 300, widths[0]), rows, layers, *loss, rows, noise, Out(1))
    batch = normal(rng, count, widths[0])
    check(gpu, "dense_chain", batch, None, layers, *loss, rows, noise, Out(1), Out(*batch.shape))


def test_the_norm_of_a_long_gradient_covers_all_of_it(gpu):
    gradient = np.zeros(THREADS**2 + 3, np.float32)
    gradient[[0, -1]] = 30, 40
    weights = gpu.upload(np.zeros_like(gradient))
    gpu.update(Rule("sgd", clip_norm=1.0), weights, [], gpu.upload(gradient), 0, 1, 1.0, 0)
    np.testing.assert_allclose(gpu.download(weights), gradient / -50, rtol=1e-5)


def test_an_array_that_a_kernel_would_misread_is_refused(gpu):
    good = gpu.empty((4, 4))
    for bad in (gpu.empty((4, 4), np.float64), gpu.empty((4, 8))[:, ::2], np.zeros((4, 4), np.float32)):
        with pytest.raises(
            TypeError, match="bias_activate's x must be a contiguous float32 array on the GPU"
        ):
            gpu.activate(bad, "relu", good)
        with pytest.raises(TypeError, match="must be a contiguous float32 array on the GPU"):
            gpu.matmul(bad, good, gpu.empty((4, 4)))()


def test_a_product_of_the_wrong_shapes_is_refused(gpu):
    with pytest.raises(ValueError, match=r"\(2, 3\) @ \(4, 2\) does not give \(2, 2\)"):
        gpu.matmul(gpu.empty((2, 3)), gpu.empty((4, 2)), gpu.empty((2, 2)))


def test_a_batch_too_large_to_index_is_refused(gpu):
    x = gpu.empty((1,))
    with pytest.raises(DeviceError, match=r"2,147,483,648 values.*batch_size"):
        gpu.launches.blocks("activate_backward", 1, 0, x, x, x, 2**31)
