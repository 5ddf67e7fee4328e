"""Running a module as training does, and as a float64 graph to compare with."""

import numpy as np

import tidemill_kernels
from tidemill import graph as g
from tidemill import nn
from tidemill.graph.losses import Loss
from tidemill.graph.objective import Forward, Gradient

SQUARED, CROSS_ENTROPY = Loss("squared_error"), Loss("cross_entropy")


def flat_rows(x):
    return np.ascontiguousarray(x.reshape(len(x), np.prod(x.shape[1:])), np.float32)


def bound(module, input_shape, loss, kernels="reference"):
    network, backend = nn.trace(module, input_shape), tidemill_kernels.load("cpu", kernels)
    return Gradient(network, loss, backend, backend.upload(network.pack(module.state_dict())))


def summed(gradient, x, y, rows=None, noise=0):
    """The flat gradient and, last, the loss. What `out` held before must not matter."""
    out = np.full(gradient.network.size + 1, np.nan, np.float32)
    gradient(flat_rows(x), y, np.array(range(len(x)) if rows is None else rows, np.int32), noise, out)
    return out


def predict(module, x):
    network = nn.trace(module, x.shape[1:])
    weights = network.pack(module.state_dict())
    return Forward(network, tidemill_kernels.load("cpu", "reference"), weights)(flat_rows(x))


def assert_plan_equals_graph(module, x, y, loss, kernels="reference"):
    """The fused plan's loss and gradients equal those of the module's own graph on float64 rows."""
    batch = g.input("x", x.shape, "float64")
    if loss.kind == "squared_error":
        cost = nn.mse_loss(module(batch), y) * len(x)
    else:
        cost = nn.cross_entropy(module(batch), y, loss.class_weights, reduction="sum")
    keys, parameters = zip(*module.named_parameters(), strict=True)
    total, *expected = g.function([batch], [cost, *g.grad(cost, parameters)])(x)

    gradient = bound(module, x.shape[1:], loss, kernels)
    out = summed(gradient, x, y)
    np.testing.assert_allclose(out[-1], total, rtol=1e-4)
    actual = gradient.network.unpack(out)
    for key, value in zip(keys, expected, strict=True):
        np.testing.assert_allclose(actual[key], value, atol=1e-4 * max(1, abs(value).max()), err_msg=key)
