"""Random graphs give NumPy's values and the reference's gradients, however they are fused, laid out and tiled."""

import copy

import numpy as np
import pytest

import tidemill_kernels
from tests.graph import cases
from tests.kernels.cuda.backends import LOADERS
from tidemill import graph as g
from tidemill.graph.compiler.executable import Executable

WIDTHS = [1, 2, 3, 7, 16, 21, 56, 70]
UNARY = [
    (g.relu, lambda x: np.maximum(x, 0)),
    (g.tanh, np.tanh),
    (g.sigmoid, cases.logistic),
    (g.gelu, lambda x: x * cases.normal_share(x)),
    (g.softplus, lambda x: np.log1p(np.exp(x))),
    (g.softmax, cases.softmax),
    (g.log_softmax, lambda x: np.log(cases.softmax(x))),
    (g.sin, np.sin),
    (g.elu, lambda x: np.where(x > 0, x, np.expm1(x))),
]


class Net:
    """Builds the same random net on symbols or on arrays. It asks `parameter` for each weight that it needs."""

    def __init__(self, seed, parameter):
        self.rng, self.parameter = np.random.default_rng(seed), parameter
        self.widths = WIDTHS[: self.rng.choice([5, 8, 8])]

    def __call__(self, x):
        values = [x]
        for _ in range(self.rng.integers(4, 12)):
            x = values[-1] if self.rng.random() < 0.8 else self.pick(values)
            values.append(self.pick(self.LAYERS)(self, x, self.pick(values)))
        return np.concatenate([value.reshape(len(x), -1) for value in (values[-1], self.pick(values))], 1)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def dense(self, x, other, width=None):
        width = width or self.pick(self.widths)
        shape, scale = (x.shape[-1], width), x.shape[-1] ** -0.5
        weight = (
            self.parameter(shape, scale) if self.rng.random() < 0.6 else self.parameter(shape[::-1], scale).T
        )
        return x @ weight + self.parameter((*x.shape[1:-1], width)) if self.rng.random() < 0.8 else x @ weight

    def activation(self, x, other):
        return self.pick(UNARY)[isinstance(x, np.ndarray)](x)

    def rectified(self, x, other):
        return self.dense(np.maximum(self.dense(x, other), 0), other)

    def branch(self, x, other):
        if other.shape != x.shape:
            other = self.dense(other.reshape(len(x), -1), None, x.shape[-1]).reshape(
                len(x), *[1] * (x.ndim - 2), -1
            )
        return self.pick(
            [np.add, np.subtract, lambda a, b: a * np.tanh(b), lambda a, b: np.where(a > 0.1, a, b)]
        )(x, other)

    def normalised(self, x, other):
        axis = 0 if self.rng.random() < 0.15 else -1
        centred = x - x.mean(axis, keepdims=True)
        return centred / np.sqrt((centred**2).mean(axis, keepdims=True) + 0.1) * self.parameter(x.shape[-1:])

    def reduced(self, x, other):
        return (
            x
            - self.pick([np.max, np.min, np.mean])(x, axis=int(self.rng.integers(1, x.ndim)), keepdims=True)
            / 2
        )

    def members(self, x, other):
        return x[:, None] * self.parameter((3, x.shape[-1])) if x.ndim == 2 else x.sum(1) / 2

    def attention(self, x, other):
        return x if x.ndim == 2 else np.tanh(x @ np.swapaxes(x, 1, 2) / x.shape[-1]) @ x / 2

    def sliced(self, x, other):
        return np.concatenate([x[..., ::-2], x[..., : 1 + x.shape[-1] // 3] ** 2 / 4], -1)

    def convolved(self, x, other):
        images = self.dense(x.reshape(len(x), -1), None, 40).reshape(len(x), 2, 5, 4)
        weight, stride = self.parameter((9, 2, 3, 2), 0.3), (int(self.rng.integers(1, 4)), 2)
        if isinstance(x, np.ndarray):
            return cases.max_pool(
                np.tanh(cases.conv(images, weight, stride, (1, 1))), (2, 2), (1, 2)
            ).reshape(len(x), -1)
        return g.max_pool2d(g.tanh(g.conv2d(images, weight, None, stride, 1)), 2, (1, 2)).flatten(1)

    LAYERS = (dense, dense, activation, activation, rectified, branch, branch, normalised)
    LAYERS += (reduced, members, attention, sliced, convolved)


def drawn(seed):
    """The batch and the parameters, and the net's output on them, from NumPy."""
    rng = np.random.default_rng([seed, 1])
    arrays = [rng.normal(size=(rng.choice([1, 6, 67, 150]), rng.choice(WIDTHS[1:5])))]

    def parameter(shape, scale=1.0):
        arrays.append(scale * rng.normal(size=shape))
        return arrays[-1]

    return arrays, Net(seed, parameter)(arrays[0])


def computed(seed, arrays, backend, dtype):
    """The output, the cost and its gradients. The third call counts, which on a GPU is a replay."""
    leaves = [g.input(shape=array.shape, dtype=dtype) for array in arrays]
    parameters = iter(leaves[1:])
    output = Net(seed, lambda *_: next(parameters))(leaves[0])
    cost = g.sum(g.sin(output))
    results = [output, cost, *g.derivatives.backpropagate(cost, leaves)]
    with backend.session():
        given = [backend.upload(np.full(array.shape, np.nan, dtype)) for array in arrays]
        homes = [backend.empty(result.shape, dtype) for result in results]
        call = Executable(results, backend, leaves[:1]).bind(dict(zip(leaves, given, strict=True)), homes)
        call(), call()
        for buffer, array in zip(given, arrays, strict=True):
            backend.fill(buffer, array.astype(dtype))
        call()
        return [backend.download(home) for home in homes]


def check(seed, backend):
    arrays, expected = drawn(seed)
    output, _, *gradients = exact = computed(
        seed, arrays, tidemill_kernels.load("cpu", "reference"), np.float64
    )
    np.testing.assert_allclose(output, expected, atol=1e-5)

    steps = [1e-7 * np.random.default_rng(n).normal(size=array.shape) for n, array in enumerate(arrays)]
    x, *parameters = (array + step for array, step in zip(arrays, steps, strict=True))
    change = np.sin(Net(seed, lambda *_: parameters.pop(0))(x)).sum() - np.sin(expected).sum()
    slopes = [np.sum(gradient * step) for gradient, step in zip(gradients, steps, strict=True)]
    assert sum(slopes) == pytest.approx(change, abs=1e-3 * np.abs(slopes).sum() + 1e-12)

    for found, wanted in zip(computed(seed, arrays, backend, np.float32), exact, strict=True):
        np.testing.assert_allclose(found, wanted, atol=3e-4 * max(1, np.abs(wanted).max()))


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, slow))]


@pytest.mark.parametrize("seed", seeds(6, 40))
def test_on_the_cpu_in_tiles_of_any_size(seed):
    backend = copy.copy(tidemill_kernels.load("cpu", "fused"))
    backend.tile_floats = [300, 5000, backend.tile_floats][seed % 3]
    check(seed, backend)


@pytest.mark.parametrize("seed", seeds(2, 12))
@pytest.mark.parametrize("gpu", LOADERS)
def test_on_a_gpu(gpu, seed):
    check(seed, LOADERS[gpu]("fused"))
