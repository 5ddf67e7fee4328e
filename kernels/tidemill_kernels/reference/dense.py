"""Dense layers, alone and as a chain that ends in a loss. A weight is (inputs, outputs)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tidemill_kernels.reference.activations import SLOPE, VALUE
from tidemill_kernels.specs import Activation, Array, Call, Criterion, Layer

if TYPE_CHECKING:
    from tidemill_kernels.backend import Backend


def matmul(backend: Backend, a: Array, b: Array, out: Array) -> Call:
    """`out = a @ b` for matrices. Here alone an input may also be the `.T` of a contiguous array."""
    return lambda: backend.xp.matmul(a, b, out=out)


def dense(
    backend: Backend, x: Array, weight: Array, bias: Array | None, activation: Activation, out: Array
) -> Call:
    """`out = activation(x @ weight + bias)`."""

    def call() -> None:
        z = x @ weight
        out[...] = VALUE[activation](backend.xp, z if bias is None else z + bias)

    return call


def dense_backward(
    backend: Backend,
    x: Array,
    weight: Array,
    activation: Activation,
    out: Array,
    d_out: Array,
    d_x: Array | None,
    d_weight: Array,
    d_bias: Array | None,
) -> Call:
    """The gradients of `dense`, summed over the rows. `d_out` is left as it was."""

    def call() -> None:
        d_z = d_out * SLOPE[activation](backend.xp, out)
        d_weight[...] = x.T @ d_z
        if d_bias is not None:
            d_bias[...] = d_z.sum(axis=0)
        if d_x is not None:
            d_x[...] = d_z @ weight.T

    return call


def dense_chain(
    backend: Backend,
    x: Array,
    x_rows: Array | None,
    layers: Sequence[Layer],
    criterion: Criterion,
    targets: Array,
    rows: Array,
    noise: Array,
    total: Array,
    d_x: Array | None = None,
) -> Call:
    """The loss of `layers` on a batch, and every layer's gradients.

    The batch is `x[x_rows]`, or `x` itself when `x_rows` is None, and its targets are `targets[rows]`.
    `d_x` takes the gradient of the batch, for the layers that come before the chain.
    """
    count = len(rows)
    batch_targets = backend.empty((count, *targets.shape[1:]), targets.dtype)
    forward = [backend.gather(targets, rows, batch_targets)]
    backward: list[Call] = []
    if x_rows is not None:
        arena, x = x, backend.empty((count, x.shape[1]), x.dtype)
        forward.append(backend.gather(arena, x_rows, x))

    for layer in layers:
        out, d_out = (backend.empty((count, layer.weight.shape[1]), x.dtype) for _ in range(2))
        forward.append(backend.dense(x, layer.weight, layer.bias, layer.activation, out))
        backward.append(
            backend.dense_backward(
                x, layer.weight, layer.activation, out, d_out, d_x, layer.d_weight, layer.d_bias
            )
        )
        x, d_x = out, d_out
        if layer.dropout:
            x, d_x = (backend.empty(out.shape, out.dtype) for _ in range(2))
            forward.append(backend.dropout(out, layer.dropout, noise, layer.stream, x))
            backward.append(backend.dropout(d_x, layer.dropout, noise, layer.stream, d_out))

    forward.append(backend.loss(criterion, x, batch_targets, total, d_x))
    return backend.sequence([*forward, *reversed(backward)])
