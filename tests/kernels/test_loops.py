"""Gathering and loops on every back end."""

import numpy as np
import pytest

from tests.kernels.parity import Out, check, exact, looping, normal, run

ROWS = np.array([8, 0, 8, 3, 5], np.int32)


@pytest.mark.parametrize("width", [1, 2, 16, 37])
def test_gather_takes_rows_in_the_given_order(backend, width):
    source = normal(np.random.default_rng(width), 9, width)
    np.testing.assert_array_equal(run(backend, "gather", source, ROWS, Out(5, width))[0], source[ROWS])


def test_gather_takes_labels(backend):
    labels = np.arange(-1, 8, dtype=np.int32)
    np.testing.assert_array_equal(
        run(backend, "gather", labels, ROWS, Out(5, dtype=np.int32))[0], labels[ROWS]
    )


def test_functions_are_accurate_from_tiny_to_infinite_inputs(backend):
    names = ["exp", "log", "log1p", "tanh", "sqrt", "abs", "negative"]
    sizes = np.concatenate([np.geomspace(1e-12, 87, 2000), [0, 1, 88.5, 200, 1e-37, 1e30, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    outputs = [Out(len(x)) for _ in names]
    loop = looping([0, *((name, 0) for name in names)], range(1, len(names) + 1), x.shape, [x], outputs)
    with np.errstate(all="ignore"):
        for name, found, expected in zip(names, run(backend, "loop", loop), exact("loop", loop), strict=True):
            np.testing.assert_allclose(found, np.float32(expected), rtol=5e-7, atol=2e-38, err_msg=name)


@pytest.mark.parametrize("shape", [(3, 5, 7), (70, 1, 37), (2, 3, 5000), (1100, 2, 3)])
def test_one_loop_combines_along_any_axes(backend, shape):
    rng, (rows, members, width) = np.random.default_rng(shape), shape
    inputs = [normal(rng, width, members, rows).T, normal(rng, members, 1)]
    results = [2, (2, "add"), (2, "maximum"), (0, "minimum"), (3, "add")]
    outputs = [Out(*shape), Out(rows, 1, width), Out(rows, members, 1), Out(members, width), Out(1)]
    check(backend, "loop", looping([0, 1, ("multiply", 0, 1), ("abs", 2)], results, shape, inputs, outputs))


def test_a_long_sum_loses_little(backend):
    x = np.full(3_000_000 if backend.device == "cpu" else 1000, 0.1, np.float32)
    (total,) = run(backend, "loop", looping([0], [(0, "add")], x.shape, [x], [Out(1)]))
    assert total[0] == pytest.approx(0.1 * len(x), rel=2e-5)


def test_a_nan_wins_every_extreme(backend):
    x = np.where(np.eye(19), np.nan, 1).astype(np.float32)
    terms, results = [0, 1, ("maximum", 0, 1), ("minimum", 1, 0)], [(0, "maximum"), (0, "minimum"), 2, 3]
    outputs = [Out(19, 1), Out(19), Out(19, 19), Out(19, 19)]
    *extremes, larger, smaller = run(
        backend, "loop", looping(terms, results, x.shape, [x, x[0, 1:2]], outputs)
    )
    assert all(np.isnan(each).all() for each in extremes)
    np.testing.assert_array_equal([larger, smaller], [x, x])
