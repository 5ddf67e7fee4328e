"""One line for each op. The checks of values, gradients, sharding, storage and export all follow from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tidemill import graph as g
from tidemill import nn


@dataclass(frozen=True)
class Case:
    """`build` takes symbols of these shapes; `expect` takes arrays. Axis 0 of the first is a batch of 5."""

    build: Callable
    expect: Callable | None
    shapes: tuple
    mixes: bool

    def arrays(self):
        generator = np.random.default_rng(7)
        return [generator.normal(size=shape) for shape in self.shapes]


def case(build, expect, *shapes, mixes=False):
    return Case(build, expect, shapes or (X,), mixes)


def same(formula, *shapes, mixes=False):
    """A formula that reads alike for symbols and for arrays."""
    return case(formula, formula, *shapes, mixes=mixes)


def logistic(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def windows(x, size, stride, padding, fill=0.0):
    x = np.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in padding)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(x, size, (2, 3))[:, :, :: stride[0], :: stride[1]]


def conv(x, w, stride=(1, 1), padding=(0, 0)):
    return np.einsum("nchwij,ocij->nohw", windows(x, w.shape[2:], stride, padding), w)


def max_pool(x, size, stride, padding=(0, 0)):
    return windows(x, size, stride, padding, -np.inf).max((4, 5))


def normal_share(x):
    return np.vectorize(lambda value: (1 + math.erf(value / math.sqrt(2))) / 2)(x)


X, CUBE, IMAGES, FILTERS = (5, 4), (5, 3, 4), (5, 2, 7, 6), (3, 2, 3, 2)

# ruff: noqa: E501
# fmt: off
CASES = {
    "embedding": case(lambda x, t: g.embedding(x > 0, t) * x[..., None], lambda x, t: t[1 * (x > 0)] * x[..., None], X, (2, 3)),
    "add": same(lambda x, y: x + y, CUBE, (3, 1)),
    "subtract": same(lambda x, y: y - x, X, (4,)),
    "multiply": same(lambda x, y: x * y, X, ()),
    "divide": same(lambda x, y: x / (y * y + 1), X, (1, 4)),
    "numbers on the left": same(lambda x: (2 - x) * (1 / (3 + x * x)) + 2**x),
    "arrays on the left": same(lambda x: np.arange(4) * x - np.float64(2) + np.ones(4) / (x * x + 1)),
    "power": same(lambda x, y: (x**2 + 1) ** y + x**3, X, (4,)),
    "negative": same(lambda x: -x),
    "abs": same(abs),
    "sign": same(lambda x: np.sign(x) * x),
    "exp": case(g.exp, np.exp),
    "log": same(lambda x: np.log(abs(x) + 1)),
    "log1p": same(lambda x: np.log1p(abs(x))),
    "sqrt": same(lambda x: np.sqrt(abs(x) + 1)),
    "sin": case(g.sin, np.sin),
    "cos": case(g.cos, np.cos),
    "maximum": case(g.maximum, np.maximum, X, (4,)),
    "maximum as relu": same(lambda x, w: np.maximum(0, x @ w), X, (4, 3)),
    "minimum": case(g.minimum, np.minimum, X, (4,)),
    "clip": same(lambda x: x.clip(-0.5, 0.7)),
    "where": case(lambda x, y: g.where(x > y, x, 2 * y), lambda x, y: np.where(x > y, x, 2 * y), X, (4,)),
    "comparisons": same(lambda x: x * ((x < 1) & (x >= -1) | ~(x <= 2)) + (x == x) * x + x * (x != 0)),
    "cast": same(lambda x: x * (3 * x).astype("int32")),
    "ones and zeros": case(lambda x: x * g.ones_like(x) + g.zeros_like(x), lambda x: x),
    "relu": case(g.relu, lambda x: np.maximum(x, 0)),
    "tanh": case(g.tanh, np.tanh),
    "sigmoid": case(g.sigmoid, logistic),
    "softplus": case(g.softplus, lambda x: np.log1p(np.exp(x))),
    "leaky_relu": case(g.leaky_relu, lambda x: np.maximum(x, 0.01 * x)),
    "elu": case(g.elu, lambda x: np.where(x > 0, x, np.expm1(x))),
    "silu": case(g.silu, lambda x: x * logistic(x)),
    "gelu": case(g.gelu, lambda x: x * normal_share(x)),
    "softmax": case(lambda x: g.softmax(x, dim=1), lambda x: softmax(x, 1), CUBE),
    "softmax of rows": case(lambda x: g.softmax(x, 0), lambda x: softmax(x, 0), mixes=True),
    "log_softmax": case(g.log_softmax, lambda x: np.log(softmax(x))),
    "sum": same(lambda x: x.sum(axis=(-1, 1)), CUBE),
    "mean": same(lambda x: x.mean(-2, keepdims=True), CUBE),
    "mean of all": same(lambda x: x - x.mean(), mixes=True),
    "max": same(lambda x: x.max(1), CUBE),
    "min": same(lambda x: x.min(axis=-1, keepdims=True)),
    "var": same(lambda x: x.var(1, ddof=1)),
    "std of rows": same(lambda x: x / x.std(0), mixes=True),
    "argmax": same(lambda x: x * x.argmax(1, keepdims=True)),
    "argmin of all": same(lambda x: x * x.argmin(), mixes=True),
    "matmul": same(lambda x, w: x @ w, X, (4, 3)),
    "matmul from the left": same(lambda x, w: (w @ x.T).T, X, (3, 4)),
    "matmul by a vector": same(lambda x, v: x @ v, X, (4,)),
    "matmul of a vector": same(lambda x, v: v @ x, CUBE, (3,)),
    "matmul of a stack": same(lambda x, w: x @ w, CUBE, (4, 2)),
    "matmul of stacks": same(lambda x: x @ x.transpose((0, 2, 1)), CUBE),
    "matmul over rows": same(lambda x: x @ (x.T @ x), mixes=True),
    "matmul of rows by rows": same(lambda x: (x @ x.T).sum(1), mixes=True),
    "dot": case(g.dot, np.dot, X, (4, 2)),
    "reshape": same(lambda x: x.reshape(x.shape[0], -1), CUBE),
    "reshape into the rows": same(lambda x, w: (x.reshape(-1, 2) @ w).reshape(-1, 6), X, (2, 3)),
    "reshape across the rows": same(lambda x: x.T.reshape(-1, 4), mixes=True),
    "flatten": case(lambda x: x.flatten(1), lambda x: x.reshape(5, -1), IMAGES),
    "transpose": same(lambda x: x.transpose(1, 2, 0).transpose(-1, 1, 0), CUBE),
    "slice": same(lambda x: x[:, 1:, ::-2], CUBE),
    "slice with a new axis": same(lambda x: x[..., None, -1], CUBE),
    "slice by a list": same(lambda x: x[:, [3, 0, 0]]),
    "slice of rows": same(lambda x: x + x[0], mixes=True),
    "rows reversed": same(lambda x: x[::-1], mixes=True),
    "concatenate": case(lambda x: g.concatenate([x, x[:, 1:]], -1), lambda x: np.hstack([x, x[:, 1:]])),
    "concatenate rows": case(lambda x: g.concatenate([x[1:], x[:1]]), lambda x: np.roll(x, -1, 0), mixes=True),
    "chunk": case(lambda x: g.multiply(*x.chunk(2, -1)), lambda x: x[:, :2] * x[:, 2:]),
    "NumPy's functions": same(lambda x: np.where(x > 0, np.mean(x, axis=1, keepdims=True), +x)),
    "stack": case(lambda x: g.stack([x, -x], 1), lambda x: np.stack([x, -x], 1)),
    "pick": case(lambda x: g.pick(x, x.argmin(1)), lambda x: x.min(1)),
    "one_hot": case(lambda x: x * g.one_hot(x.argmax(1), 4), lambda x: x * np.eye(4)[x.argmax(1)]),
    "cross-entropy": case(lambda x: nn.cross_entropy(x, x.argmax(1), reduction="none"), lambda x: -np.log(softmax(x).max(1))),
    "soft cross-entropy": case(lambda x: g.categorical_crossentropy(g.softmax(x), x * x), lambda x: -(x * x * np.log(softmax(x))).sum(1)),
    "conv2d": case(g.conv2d, lambda x, w, b: conv(x, w) + b[:, None, None], IMAGES, FILTERS, (3,)),
    "conv2d in strides": case(lambda x, w: g.conv2d(x, w, None, (2, 3), (1, 2)), lambda x, w: conv(x, w, (2, 3), (1, 2)), IMAGES, FILTERS),
    "max_pool2d": case(lambda x: g.max_pool2d(x, 2), lambda x: max_pool(x, (2, 2), (2, 2)), IMAGES),
    "max_pool2d, overlapping": case(lambda x: g.max_pool2d(x, 3, 2, 1), lambda x: max_pool(x, (3, 3), (2, 2), (1, 1)), IMAGES),
    "avg_pool2d": case(lambda x: g.avg_pool2d(x, (3, 2), 1, 1), lambda x: windows(x, (3, 2), (1, 1), (1, 1)).mean((4, 5)), IMAGES),
    "layer_norm": case(lambda x: nn.functional.layer_norm(x, [4], eps=0), lambda x: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)),
    "dropout": case(lambda x: g.dropout(x, 0.4), None),
}
# fmt: on


class Around(nn.Module):
    """A case as a net: its first input is the scaled batch, and the others are parameters."""

    def __init__(self, case):
        first, *others = case.arrays()
        self.case = case
        self.scale = nn.Parameter(np.linspace(0.5, 1.5, first[0].size).reshape(first.shape[1:]))
        self.others = [nn.Parameter(array) for array in others]

    def forward(self, x):
        y = self.case.build(x * self.scale, *self.others)
        return y[:, None] if y.ndim == 1 else y.flatten(1)
