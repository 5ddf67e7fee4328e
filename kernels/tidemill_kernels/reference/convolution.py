"""Convolution over NHWC images. A weight is (height, width, input channels, output channels)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tidemill_kernels.loops import Loop
from tidemill_kernels.reference.loops import finish
from tidemill_kernels.reference.pooling import route
from tidemill_kernels.reference.windows import fold, unfold
from tidemill_kernels.specs import Array, Call, Stencil, Winners

if TYPE_CHECKING:
    from tidemill_kernels.backend import Backend


def conv(backend: Backend, x: Array, weight: Array, window: Stencil, tail: Loop) -> Call:
    """Run `tail` on the convolution of `x`, as `product` does. `window.size` is `weight.shape[:2]`."""
    return lambda: finish(backend.xp, tail, _convolved(backend.xp, x, weight, window))


def conv_relu_pool(
    backend: Backend,
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Stencil,
    out: Array,
    winners: Winners,
) -> Call:
    """Convolution, bias, ReLU, and a max pool whose windows do not overlap. It writes `winners.cells` too.

    Without a bias there is no ReLU either, as before a batch norm.
    """
    xp = backend.xp

    def call() -> None:
        cells = unfold(xp, _convolved(xp, x, weight, window), Stencil(winners.pool, winners.pool))
        out[...] = cells.max(axis=3) if bias is None else xp.maximum(cells.max(axis=3) + bias, 0)
        winners.cells[...] = cells.argmax(axis=3)

    return call


def conv_input_gradient(
    backend: Backend, d_out: Array, weight: Array, window: Stencil, winners: Winners | None, d_x: Array
) -> Call:
    """The gradient of the images. With `winners`, `d_out` is the gradient of the cells that won a pool."""
    xp, filters = backend.xp, weight.reshape(-1, weight.shape[3])

    def call() -> None:
        d_z = _unpooled(xp, d_out, d_x, window, winners)
        d_cells = d_z.reshape(-1, weight.shape[3]) @ filters.T
        fold(xp, d_cells.reshape(*d_z.shape[:3], len(filters) // d_x.shape[3], d_x.shape[3]), window, d_x)

    return call


def conv_weight_gradient(
    backend: Backend,
    x: Array,
    d_out: Array,
    window: Stencil,
    winners: Winners | None,
    d_weight: Array,
    adding: bool,
) -> Call:
    """The gradient of the weight, summed over the images, and written or added to `d_weight`."""
    xp, filters = backend.xp, d_weight.reshape(-1, d_weight.shape[3])

    def call() -> None:
        d_z = _unpooled(xp, d_out, x, window, winners).reshape(-1, filters.shape[1])
        share = unfold(xp, x, window).reshape(-1, len(filters)).T @ d_z
        filters[...] = filters + share if adding else share

    return call


def _convolved(xp: Any, x: Array, weight: Array, window: Stencil) -> Array:
    cells, filters = unfold(xp, x, window), weight.reshape(-1, weight.shape[3])
    return (cells.reshape(-1, len(filters)) @ filters).reshape(*cells.shape[:3], weight.shape[3])


def _unpooled(xp: Any, d_out: Array, x: Array, window: Stencil, winners: Winners | None) -> Array:
    if winners is None:
        return d_out
    d_z = xp.empty((len(x), *window.positions(*x.shape[1:3]), d_out.shape[3]), d_out.dtype)
    route(xp, winners.cells, Stencil(winners.pool, winners.pool), d_out, d_z)
    return d_z
