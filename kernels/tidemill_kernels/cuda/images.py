"""Launches for augmentation, convolution and pooling. The reference's docstrings define the results."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tidemill_kernels.cuda.arithmetic import landing
from tidemill_kernels.loops import Loop, storing
from tidemill_kernels.specs import Array, Augmentation, Call, Stencil, Winners

if TYPE_CHECKING:
    from tidemill_kernels.cuda.fused import FusedBackend

PATCH_FLOATS = 16 << 20
"""Patches take many times the room of their images, so a large batch is unfolded a part at a time."""

SLIDE = np.dtype([("numbers", np.int32, (11,))])


def gather_images(
    backend: FusedBackend, source: Array, rows: Array, draws: Array, augmentation: Augmentation, out: Array
) -> Call:
    varying = *augmentation.shape, augmentation.shift, augmentation.mirror
    return backend.launches.over("gather_images", source, rows, draws, *varying, out)


def conv(backend: FusedBackend, x: Array, weight: Array, window: Stencil, tail: Loop) -> Call:
    (out, adding, after), slide = landing(backend, tail), _slide(x, window)
    calls = []
    for part, patches in _parts(backend, x, window):
        calls.append(backend.launches.over("im2col", x[part], slide, patches))
        calls.append(backend.products.bind(patches, _matrix(weight), _matrix(out[part]), adding=adding))
    return backend.sequence([*calls, *after])


def conv_relu_pool(
    backend: FusedBackend,
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Stencil,
    out: Array,
    winners: Winners,
) -> Call:
    z = _unpooled(backend, x, window, weight.shape[3])
    slide = _slide(z, Stencil(winners.pool, winners.pool))
    shrink = backend.launches.over("bias_relu_pool", z, bias, slide, winners.cells, out)
    return backend.sequence([backend.conv(x, weight, window, storing(z)), shrink])


def conv_input_gradient(
    backend: FusedBackend, d_out: Array, weight: Array, window: Stencil, winners: Winners | None, d_x: Array
) -> Call:
    d_z, calls = _before_pooling(backend, d_out, d_x, window, winners)
    for part, patches in _parts(backend, d_x, window):
        calls.append(backend.products.bind(_matrix(d_z[part]), _matrix(weight).T, patches))
        calls.append(backend.launches.over("col2im", patches, _slide(d_x, window), d_x[part]))
    return backend.sequence(calls)


def conv_weight_gradient(
    backend: FusedBackend,
    x: Array,
    d_out: Array,
    window: Stencil,
    winners: Winners | None,
    d_weight: Array,
    adding: bool,
) -> Call:
    d_z, calls = _before_pooling(backend, d_out, x, window, winners)
    for part, patches in _parts(backend, x, window):
        calls.append(backend.launches.over("im2col", x[part], _slide(x, window), patches))
        operands = patches.T, _matrix(d_z[part]), _matrix(d_weight)
        calls.append(backend.products.bind(*operands, adding=adding or part.start > 0))
    return backend.sequence(calls)


def _before_pooling(
    backend: FusedBackend, d_out: Array, x: Array, window: Stencil, winners: Winners | None
) -> tuple[Array, list[Call]]:
    """The gradient of the convolution's own result, and the calls that write it."""
    if winners is None:
        return d_out, []
    d_z = _unpooled(backend, x, window, d_out.shape[3])
    slide = _slide(d_z, Stencil(winners.pool, winners.pool))
    return d_z, [backend.launches.over("unpool", winners.cells, d_out, slide, d_z)]


def max_pool(backend: FusedBackend, x: Array, window: Stencil, out: Array) -> Call:
    return backend.launches.over("max_pool", x, _slide(x, window), out)


def max_pool_backward(backend: FusedBackend, x: Array, window: Stencil, d_out: Array, d_x: Array) -> Call:
    slide, winners = _slide(x, window), backend.scratch("winners", d_out.shape)
    find = backend.launches.over("max_pool_winners", x, slide, winners)
    return backend.sequence([find, backend.launches.over("unpool", winners, d_out, slide, d_x)])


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
    room = backend.scratch("patches", (step * positions, width))
    for start in range(0, len(x), step):
        yield slice(start, start + step), room[: min(step, len(x) - start) * positions]


def _unpooled(backend: FusedBackend, x: Array, window: Stencil, filters: int) -> Array:
    return backend.scratch("unpooled", (len(x), *window.positions(*x.shape[1:3]), filters))
