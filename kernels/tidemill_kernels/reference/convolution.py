"""Convolution over NHWC images. A weight is (height, width, input channels, output channels)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tidemill_kernels.reference.activations import SLOPE, VALUE
from tidemill_kernels.reference.pooling import route
from tidemill_kernels.reference.windows import fold, unfold
from tidemill_kernels.specs import Activation, Array, Call, Pair, Stencil

if TYPE_CHECKING:
    from tidemill_kernels.backend import Backend


def conv(
    backend: Backend,
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Stencil,
    activation: Activation,
    out: Array,
) -> Call:
    """`out = activation(convolution(x, weight) + bias)`, where `window.size` is `weight.shape[:2]`."""
    matrix = weight.reshape(-1, weight.shape[3])

    def call() -> None:
        z = unfold(backend.xp, x, window).reshape(-1, len(matrix)) @ matrix
        out[...] = VALUE[activation](backend.xp, z if bias is None else z + bias).reshape(out.shape)

    return call


def conv_backward(
    backend: Backend,
    x: Array,
    weight: Array,
    window: Stencil,
    activation: Activation,
    out: Array,
    d_out: Array,
    d_x: Array | None,
    d_weight: Array,
    d_bias: Array | None,
) -> Call:
    """The gradients of `conv`, summed over the images. `d_out` is left as it was."""
    xp = backend.xp
    matrix = weight.reshape(-1, weight.shape[3])

    def call() -> None:
        d_z = (d_out * SLOPE[activation](xp, out)).reshape(-1, weight.shape[3])
        cells = unfold(xp, x, window)
        d_weight[...] = (cells.reshape(len(d_z), -1).T @ d_z).reshape(weight.shape)
        if d_bias is not None:
            d_bias[...] = d_z.sum(axis=0)
        if d_x is not None:
            fold(xp, (d_z @ matrix.T).reshape(cells.shape), window, d_x)

    return call


def conv_relu_pool(
    backend: Backend,
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Stencil,
    pool: Pair,
    out: Array,
    winners: Array,
) -> Call:
    """`conv`, ReLU, and a max pool over tiles of `pool` cells (at most 256) that do not overlap.

    `winners` is uint8, of `out`'s shape: each tile's first largest cell, counted in reading order.
    It means nothing where `out` is 0.
    """
    z = _unpooled(backend, x, weight, window)
    convolve = backend.conv(x, weight, bias, window, "relu", z)

    def call() -> None:
        convolve()
        cells = unfold(backend.xp, z, Stencil(pool, pool))
        out[...] = cells.max(axis=3)
        winners[...] = cells.argmax(axis=3)

    return call


def conv_relu_pool_backward(
    backend: Backend,
    x: Array,
    weight: Array,
    window: Stencil,
    pool: Pair,
    out: Array,
    winners: Array,
    d_out: Array,
    d_x: Array | None,
    d_weight: Array,
    d_bias: Array | None,
) -> Call:
    """The gradients of `conv_relu_pool`, summed over the images."""
    d_z = _unpooled(backend, x, weight, window)
    convolve = backend.conv_backward(x, weight, window, "identity", d_z, d_z, d_x, d_weight, d_bias)

    def call() -> None:
        route(backend.xp, winners, Stencil(pool, pool), d_out * SLOPE["relu"](backend.xp, out), d_z)
        convolve()

    return call


def _unpooled(backend: Backend, x: Array, weight: Array, window: Stencil) -> Array:
    return backend.empty((len(x), *window.positions(*x.shape[1:3]), weight.shape[3]), x.dtype)
