"""Matrix products and their tails on every back end."""

import numpy as np
import pytest

import tidemill_kernels
from tests.kernels.parity import Out, check, coarse, looping, normal, run, stored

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
LARGE = [(140, 600, 250), (700, 300, 410), (20, 530, 270)]


def layer(shape, bias, other):
    """A tail with a row, a column and a whole matrix among its inputs, and two outputs."""
    terms = ["product", 0, ("add", 0, 1), ("tanh", 2), 1, ("multiply", 3, 4), 2, ("subtract", 5, 6)]
    column = np.arange(shape[-2], dtype=np.float32)[:, None] / shape[-2]
    return looping(terms, [7, 2], shape, [bias, other, column], [Out(*shape), Out(*shape)])


@pytest.mark.parametrize("shape", SHAPES[2:4])
@pytest.mark.parametrize("transposed", ["", "a", "b", "abo"])
def test_either_operand_or_the_result_may_be_transposed(backend, shape, transposed):
    rng, (rows, depth, width) = np.random.default_rng(shape), shape
    a = normal(rng, depth, rows).T if "a" in transposed else normal(rng, rows, depth)
    b = normal(rng, width, depth).T if "b" in transposed else normal(rng, depth, width)
    (out,) = check(backend, "matmul", a, b, Out(rows, width, transposed="o" in transposed))
    np.testing.assert_allclose(out, a @ b, atol=1e-3)


@pytest.mark.parametrize("shape", [*SHAPES, (15, 259, 13)])
@pytest.mark.parametrize("transposed", ["", "a", "b", "ab", "o", "abo"])
def test_the_cpu_takes_every_layout_at_every_size(shape, transposed):
    test_either_operand_or_the_result_may_be_transposed(tidemill_kernels.load(), shape, transposed)


@pytest.mark.parametrize("shape", SHAPES[3:5])
def test_a_tail_gets_the_whole_sum(backend, shape, transposed="", sparse=False):
    rng, (rows, depth, width) = np.random.default_rng(shape), shape
    a = np.maximum(normal(rng, depth, rows).T if "a" in transposed else normal(rng, rows, depth), 0)
    b = (normal(rng, width, depth).T if "b" in transposed else normal(rng, depth, width)) * depth**-0.5
    check(
        backend,
        "product",
        a,
        b,
        layer((rows, width), normal(rng, width), normal(rng, rows, width)),
        sparse=sparse,
    )


@pytest.mark.parametrize("shape", SHAPES[3:] + LARGE)
@pytest.mark.parametrize("transposed", ["", "a", "b"])
@pytest.mark.parametrize("sparse", [False, True])
def test_the_cpu_may_cut_a_sum_in_any_of_its_ways(shape, transposed, sparse):
    test_a_tail_gets_the_whole_sum(tidemill_kernels.load(), shape, transposed, sparse)


@pytest.mark.parametrize(
    ("left", "right"),
    [((3, 50, 70), (70, 60)), ((4, 9, 20), (4, 20, 11)), ((9, 20), (2, 3, 20, 11)), ((70, 3, 4), (70, 4, 2))],
)
def test_stacks_broadcast(backend, left, right):
    rng = np.random.default_rng(0)
    a, b = normal(rng, *left), normal(rng, *right, scale=0.2)
    shape = (a @ b).shape
    check(
        backend,
        "product",
        a,
        b,
        layer(shape, normal(rng, shape[0], *[1] * (len(shape) - 2), shape[-1]), a @ b),
    )


def test_a_nan_is_not_skipped_as_a_zero(backend):
    rng = np.random.default_rng(0)
    a, b = np.maximum(coarse(rng, 100, 128), 0), coarse(rng, 128, 128)
    a[77, 100] = np.nan
    (out,) = run(backend, "product", a, b, stored(100, 128), sparse=True)
    assert np.isnan(out).any(1).nonzero()[0].tolist() == [77]
