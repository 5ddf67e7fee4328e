"""Launches for convolution and pooling. The reference's docstrings define the results."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tidemill_kernels.cuda.layers import after_product, back_to_product
from tidemill_kernels.specs import Activation, Array, Call, Pair, Stencil

if TYPE_CHECKING:
    from tidemill_kernels.cuda.fused import FusedBackend

PATCH_FLOATS = 16 << 20
"""Patches take many times the room of their images, so a large batch is unfolded a part at a time."""

SLIDE = np.dtype([("numbers", np.int32, (11,))])


def conv(
    backend: FusedBackend,
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Stencil,
    activation: Activation,
    out: Array,
) -> Call:
    matrix, slide = _matrix(weight), _slide(x, window)
    calls = []
    for part, patches in _parts(backend, x, window):
        calls.append(backend.launches.over("im2col", x[part], slide, patches))
        calls.append(backend.matmul(patches, matrix, _matrix(out[part])))
    return backend.sequence([*calls, *after_product(backend, bias, activation, out)])


def conv_backward(
    backend: FusedBackend,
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
    slide = _slide(x, window)
    d_z, calls = back_to_product(backend, activation, out, d_out, d_bias)
    for part, patches in _parts(backend, x, window):
        d_part = _matrix(d_z[part])
        calls.append(backend.launches.over("im2col", x[part], slide, patches))
        calls.append(backend.products.bind(patches.T, d_part, _matrix(d_weight), adding=part.start > 0))
        if d_x is not None:
            calls.append(backend.matmul(d_part, _matrix(weight).T, patches))
            calls.append(backend.launches.over("col2im", patches, slide, d_x[part]))
    return backend.sequence(calls)


def conv_relu_pool(
    backend: FusedBackend,
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Stencil,
    pool: Pair,
    out: Array,
    winners: Array,
) -> Call:
    z = _unpooled(backend, x, weight, window)
    shrink = backend.launches.over("bias_relu_pool", z, bias, _slide(z, Stencil(pool, pool)), winners, out)
    return backend.sequence([backend.conv(x, weight, None, window, "identity", z), shrink])


def conv_relu_pool_backward(
    backend: FusedBackend,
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
    # The bias's gradient is summed before unpooling, which only adds zeros.
    d_pooled, calls = back_to_product(backend, "relu", out, d_out, d_bias)
    d_z = _unpooled(backend, x, weight, window)
    calls.append(backend.launches.over("unpool", winners, d_pooled, _slide(d_z, Stencil(pool, pool)), d_z))
    calls.append(backend.conv_backward(x, weight, window, "identity", d_z, d_z, d_x, d_weight, None))
    return backend.sequence(calls)


def max_pool(backend: FusedBackend, x: Array, window: Stencil, out: Array) -> Call:
    return backend.launches.over("max_pool", x, _slide(x, window), out)


def max_pool_backward(backend: FusedBackend, x: Array, window: Stencil, d_out: Array, d_x: Array) -> Call:
    slide, winners = _slide(x, window), backend.empty(d_out.shape, np.int32)
    find = backend.launches.over("max_pool_winners", x, slide, winners)
    return backend.sequence([find, backend.launches.over("max_pool_backward", winners, d_out, slide, d_x)])


def average_pool(backend: FusedBackend, x: Array, window: Stencil, out: Array) -> Call:
    return backend.launches.over("average_pool", x, _slide(x, window), out)


def average_pool_backward(backend: FusedBackend, window: Stencil, d_out: Array, d_x: Array) -> Call:
    return backend.launches.over("average_pool_backward", d_out, _slide(d_x, window), d_x)


def _slide(images: Array, window: Stencil) -> NDArray[Any]:
    """The `Slide` of `windows.cuh`."""
    positions = window.positions(*images.shape[1:3])
    return np.array(
        [((*images.shape[1:], *positions, *window.size, *window.stride, *window.padding),)], SLIDE
    )


def _matrix(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])


def _parts(backend: FusedBackend, x: Array, window: Stencil) -> Iterator[tuple[slice, Array]]:
    """Runs of images, each with room for its patches. They all share that room."""
    positions, width = math.prod(window.positions(*x.shape[1:3])), math.prod(window.size) * x.shape[3]
    step = min(len(x), max(1, PATCH_FLOATS // (positions * width)))
    room = backend.empty((step * positions, width))
    for start in range(0, len(x), step):
        yield slice(start, start + step), room[: min(step, len(x) - start) * positions]


def _unpooled(backend: FusedBackend, x: Array, weight: Array, window: Stencil) -> Array:
    return backend.empty((len(x), *window.positions(*x.shape[1:3]), weight.shape[3]))
