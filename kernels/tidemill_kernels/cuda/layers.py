"""Launches for batches, dense layers, dropout and losses. The reference's docstrings define the results."""

from __future__ import annotations

from typing import TYPE_CHECKING, get_args

import numpy as np

from tidemill_kernels.cuda.launches import COLUMNS, TILE, blocks_for
from tidemill_kernels.reference.dropout import first_counter, threshold
from tidemill_kernels.specs import Activation, Array, Call, Criterion

if TYPE_CHECKING:
    from tidemill_kernels.cuda.fused import FusedBackend

ACTIVATIONS = {name: code for code, name in enumerate(get_args(Activation))}
SLAB_ROWS = 256
"""Rows that one block sums. A taller matrix is summed in slabs, and then the slabs' sums are."""


def gather(backend: FusedBackend, source: Array, rows: Array, out: Array) -> Call:
    words = out.view(np.int32)
    return backend.launches.over("gather", source.view(np.int32), rows, words.size // len(rows), words)


def gather_images(backend: FusedBackend, source: Array, rows: Array, out: Array) -> Call:
    _, height, width, channels = out.shape
    return backend.launches.over("gather_images", source, rows, height * width, channels, out)


def activate(backend: FusedBackend, x: Array, activation: Activation, out: Array) -> Call:
    return backend.launches.over("bias_activate", x, None, 1, ACTIVATIONS[activation], out)


def activate_backward(
    backend: FusedBackend, activation: Activation, out: Array, d_out: Array, d_x: Array
) -> Call:
    return backend.launches.over("activate_backward", ACTIVATIONS[activation], out, d_out, d_x)


def dropout(backend: FusedBackend, x: Array, rate: float, noise: Array, stream: int, out: Array) -> Call:
    return backend.launches.over(
        "dropout", x, noise, first_counter(stream), threshold(rate), 1 / (1 - rate), out
    )


def matmul(backend: FusedBackend, a: Array, b: Array, out: Array) -> Call:
    return backend.products.bind(a, b, out)


def dense(
    backend: FusedBackend, x: Array, weight: Array, bias: Array | None, activation: Activation, out: Array
) -> Call:
    return backend.sequence([backend.matmul(x, weight, out), *after_product(backend, bias, activation, out)])


def dense_backward(
    backend: FusedBackend,
    x: Array,
    weight: Array,
    activation: Activation,
    out: Array,
    d_out: Array,
    d_x: Array | None,
    d_weight: Array,
    d_bias: Array | None,
) -> Call:
    d_z, calls = back_to_product(backend, activation, out, d_out, d_bias)
    calls.append(backend.matmul(x.T, d_z, d_weight))
    if d_x is not None:
        calls.append(backend.matmul(d_z, weight.T, d_x))
    return backend.sequence(calls)


def after_product(
    backend: FusedBackend, bias: Array | None, activation: Activation, out: Array
) -> list[Call]:
    """Add the bias along the last axis and activate, in place."""
    if bias is None and activation == "identity":
        return []
    return [backend.launches.over("bias_activate", out, bias, out.shape[-1], ACTIVATIONS[activation], out)]


def back_to_product(
    backend: FusedBackend, activation: Activation, out: Array, d_out: Array, d_bias: Array | None
) -> tuple[Array, list[Call]]:
    """The gradient from before `after_product`, and the calls that write it and the bias's."""
    if activation == "identity":
        return d_out, [] if d_bias is None else sum_rows(backend, d_out, d_bias)
    d_z = backend.empty(d_out.shape)
    if d_bias is None:
        return d_z, [backend.activate_backward(activation, out, d_out, d_z)]
    return d_z, sum_rows(backend, d_out, d_bias, (ACTIVATIONS[activation], out, d_z))


def sum_rows(
    backend: FusedBackend, terms: Array, sums: Array, slope: tuple[int, Array, Array] = (0, None, None)
) -> list[Call]:
    """Sum `terms`, taken as rows as long as `sums`. `slope` is the kernel's `activation, out, d_z`."""
    rows, width = terms.size // sums.size, sums.size
    slabs = blocks_for(rows, SLAB_ROWS)
    parts = sums if slabs == 1 else backend.empty((slabs, width))
    blocks = slabs * blocks_for(width, COLUMNS)
    first = backend.launches.blocks("sum_slabs", blocks, terms, *slope, rows, width, SLAB_ROWS, parts)
    return [first] if slabs == 1 else [first, *sum_rows(backend, parts, sums)]


def loss(
    backend: FusedBackend,
    criterion: Criterion,
    outputs: Array,
    targets: Array,
    total: Array,
    d_outputs: Array,
) -> Call:
    tiles = blocks_for(len(outputs), TILE)
    totals = total if tiles == 1 else backend.empty((tiles,))
    first = backend.launches.blocks(
        "loss", tiles, *loss_arguments(criterion, targets), outputs, *outputs.shape, totals, d_outputs
    )
    return first if tiles == 1 else backend.sequence([first, *sum_rows(backend, totals, total)])


def loss_arguments(criterion: Criterion, targets: Array) -> tuple[object, ...]:
    """A kernel's `kind, labels, targets, class_weights, scale`."""
    if criterion.kind == "cross_entropy":
        return 0, targets, None, criterion.class_weights, criterion.scale
    return 1, None, targets, None, criterion.scale
