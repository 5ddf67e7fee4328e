"""Products, dense layers and chains on every back end."""

from itertools import pairwise

import numpy as np
import pytest

from tests.kernels.parity import ACTIVATIONS, Out, check, coarse, exact, normal, run
from tidemill_kernels import Criterion, Layer

SHAPES = [
    (1, 1, 1),
    (1, 7, 33),
    (5, 1, 16),
    (50, 130, 100),
    (97, 17, 47),
    (301, 9, 3),
    (13, 64, 129),
    (3, 1100, 20),
]
NOISE = np.array([2**63 + 12345], np.uint64)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("transposed", ["", "a", "b", "ab"])
def test_matmul_takes_either_operand_transposed(backend, shape, transposed):
    rng, (rows, depth, width) = np.random.default_rng(shape), shape
    a = normal(rng, depth, rows).T if "a" in transposed else normal(rng, rows, depth)
    b = normal(rng, width, depth).T if "b" in transposed else normal(rng, depth, width)
    check(backend, "matmul", a, b, Out(rows, width))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_dense_layer_and_its_gradients_match_the_reference(backend, shape, activation):
    rng, (rows, inputs, outputs) = np.random.default_rng(shape), shape
    x, weight = normal(rng, rows, inputs), normal(rng, inputs, outputs, scale=inputs**-0.5)
    bare = activation == "tanh"
    bias, d_bias, d_x = (None,) * 3 if bare else (normal(rng, outputs), Out(outputs), Out(rows, inputs))
    (out,) = check(backend, "dense", x, weight, bias, activation, Out(rows, outputs))
    d_out = normal(rng, rows, outputs)
    check(backend, "dense_backward", x, weight, activation, out, d_out, d_x, Out(inputs, outputs), d_bias)


def random_chain(seed, count=None):
    """The arguments of `dense_chain`, with every option drawn at random."""
    rng = np.random.default_rng(seed)
    count = count or int(rng.choice([1, 2, 17, 50, 131, 601]))
    widths = [int(width) for width in rng.choice([1, 2, 3, 7, 16, 17, 40, 70], rng.integers(2, 6))]
    layers = []
    for index, (inputs, outputs) in enumerate(pairwise(widths)):
        bias = normal(rng, outputs, scale=0.3) if rng.random() < 0.8 else None
        weight, d_bias = (
            normal(rng, inputs, outputs, scale=inputs**-0.5),
            None if bias is None else Out(outputs),
        )
        activation, dropout = str(rng.choice(["relu", *ACTIVATIONS])), float(rng.choice([0, 0, 0.3]))
        layers.append(Layer(weight, bias, activation, Out(inputs, outputs), d_bias, dropout, stream=index))

    rows, classes = rng.integers(0, 700, count).astype(np.int32), widths[-1]
    if classes > 1 and rng.random() < 0.6:
        class_weights = rng.uniform(0.5, 2, classes).astype(np.float32) if rng.random() < 0.5 else None
        criterion, targets = (
            Criterion("cross_entropy", class_weights),
            rng.integers(0, classes, 700, np.int32),
        )
    else:
        criterion, targets = Criterion("squared_error", scale=1 / classes), normal(rng, 700, classes)
    if rng.random() < 0.6:
        x, x_rows, d_x = normal(rng, 700, widths[0]), rows, None
    else:
        x, x_rows, d_x = normal(rng, count, widths[0]), None, Out(count, widths[0])
    return x, x_rows, layers, criterion, targets, rows, NOISE, Out(1), d_x


@pytest.mark.parametrize("seed", range(60))
def test_a_chain_matches_the_reference(backend, seed):
    check(backend, "dense_chain", *random_chain(seed))


def relu_chain(x, widths):
    """Weights of few bits keep the sums exact, so no rounding can tip a ReLU that is near zero."""
    rng, rows = np.random.default_rng(widths), np.arange(len(x), dtype=np.int32)
    layers = [
        Layer(coarse(rng, *shape) * 4, coarse(rng, shape[1]), "relu", Out(*shape), Out(shape[1]))
        for shape in pairwise([x.shape[1], *widths])
    ]
    return x, rows, layers, Criterion("squared_error"), normal(rng, len(x), widths[-1]), rows, NOISE, Out(1)


@pytest.mark.parametrize(
    ("count", "widths"), [(9, [20, 1100, 18]), (97, [128, 128, 3]), (301, [131, 200, 145]), (130, [64, 300])]
)
def test_a_wide_relu_chain_matches_the_reference(backend, count, widths):
    check(backend, "dense_chain", *relu_chain(coarse(np.random.default_rng(0), count, 4), widths))


def test_one_nan_among_the_inputs_of_a_wide_relu_chain_reaches_the_loss(backend):
    x = coarse(np.random.default_rng(0), 100, 4)
    x[77, 1] = np.nan
    *_, total = run(backend, "dense_chain", *relu_chain(x, [128, 128]))
    assert np.isnan(total).all()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_one_nan_among_the_inputs_reaches_the_loss(backend, activation):
    rng = np.random.default_rng(0)
    x, rows = normal(rng, 40, 5), np.arange(40, dtype=np.int32)
    x[33, 2] = np.nan
    layers = [
        Layer(normal(rng, 5, 9), None, activation, Out(5, 9), None),
        Layer(normal(rng, 9, 3), None, "identity", Out(9, 3), None),
    ]
    chain = (x, rows, layers, Criterion("cross_entropy"), rows % 3, rows, NOISE, Out(1))
    *_, total = run(backend, "dense_chain", *chain)
    assert np.isnan(total).all()


def test_a_relu_passes_no_gradient_at_exactly_zero(backend):
    rng = np.random.default_rng(1)
    x, weight, d_out = coarse(rng, 30, 2), coarse(rng, 2, 20), coarse(rng, 30, 20)
    (out,) = exact("dense", x, weight, None, "relu", Out(30, 20))
    arguments = (x, weight, "relu", out.astype(np.float32), d_out, None, Out(2, 20), None)
    (d_weight,) = run(backend, "dense_backward", *arguments)
    assert (x @ weight == 0).any()
    np.testing.assert_array_equal(d_weight, x.T @ (d_out * (x @ weight > 0)))
