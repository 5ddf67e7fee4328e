"""Max and average pooling over NHWC images."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from tidemill_kernels.reference.windows import fold, unfold
from tidemill_kernels.specs import Array, Call, Stencil

if TYPE_CHECKING:
    from tidemill_kernels.backend import Backend


def max_pool(backend: Backend, x: Array, window: Stencil, out: Array) -> Call:
    """The largest cell of each window, or NaN if it holds one."""

    def call() -> None:
        out[...] = unfold(backend.xp, x, window, -math.inf).max(axis=3)

    return call


def max_pool_backward(backend: Backend, x: Array, window: Stencil, d_out: Array, d_x: Array) -> Call:
    """The gradient of `max_pool`. Of equal cells the first in reading order takes it all, as in PyTorch."""

    def call() -> None:
        winners = unfold(backend.xp, x, window, -math.inf).argmax(axis=3)
        route(backend.xp, winners, window, d_out, d_x)

    return call


def route(xp: Any, winners: Array, window: Stencil, d_out: Array, d_x: Array) -> None:
    """Hand each window's gradient to the cell that won it."""
    chosen = winners[:, :, :, None] == xp.arange(math.prod(window.size))[:, None]
    fold(xp, xp.where(chosen, d_out[:, :, :, None], 0), window, d_x)


def average_pool(backend: Backend, x: Array, window: Stencil, out: Array) -> Call:
    """The mean of each window, in which padding counts as zeros."""

    def call() -> None:
        out[...] = unfold(backend.xp, x, window).mean(axis=3)

    return call


def average_pool_backward(backend: Backend, window: Stencil, d_out: Array, d_x: Array) -> Call:
    """The gradient of `average_pool`."""
    cells = math.prod(window.size)

    def call() -> None:
        fold(backend.xp, backend.xp.repeat(d_out[:, :, :, None] / cells, cells, axis=3), window, d_x)

    return call
