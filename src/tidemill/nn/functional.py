"""The layers as functions. Each takes symbols or arrays, and gives the same kind."""

from collections.abc import Callable, Sequence

import numpy as np

from tidemill import graph as g
from tidemill.graph.leaves import as_symbol
from tidemill.graph.ops.images import pair
from tidemill.graph.shapes import agree
from tidemill.graph.symbol import Operand
from tidemill.nn.calling import also_for_arrays
from tidemill.nn.losses import cross_entropy as cross_entropy
from tidemill.nn.losses import mse_loss as mse_loss

Size = int | Sequence[int | None]

relu = also_for_arrays(g.relu)
leaky_relu = also_for_arrays(g.leaky_relu)
elu = also_for_arrays(g.elu)
gelu = also_for_arrays(g.gelu)
silu = also_for_arrays(g.silu)
tanh = also_for_arrays(g.tanh)
sigmoid = also_for_arrays(g.sigmoid)
softplus = also_for_arrays(g.softplus)
softmax = also_for_arrays(g.softmax)
log_softmax = also_for_arrays(g.log_softmax)
conv2d = also_for_arrays(g.conv2d)
max_pool2d = also_for_arrays(g.max_pool2d)
avg_pool2d = also_for_arrays(g.avg_pool2d)
dropout = also_for_arrays(g.dropout)


@also_for_arrays
def linear(x: Operand, weight: Operand, bias: Operand | None = None) -> g.Symbol:
    """`x @ weight.T + bias`."""
    x, weight = as_symbol(x), as_symbol(weight)
    if not agree(x.shape[-1:], weight.shape[-1:]):
        raise g.ShapeError(
            f"a linear layer with a weight of shape {weight.shape} takes {weight.shape[-1]} features, "
            f"but its input has shape {x.shape}"
        )
    product = g.matmul(x, weight.T)
    return product if bias is None else g.add(product, bias)


@also_for_arrays
def layer_norm(
    x: Operand,
    normalized_shape: Sequence[int],
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> g.Symbol:
    """Give the last axes, of that shape, a mean of 0 and a variance of 1; then scale and shift."""
    x, shape = as_symbol(x), tuple(normalized_shape)
    if not agree(x.shape[-len(shape) :], shape):
        raise g.ShapeError(f"layer_norm over {shape} doesn't fit the last axes of shape {x.shape}")
    axes = range(-len(shape), 0)
    centred = x - g.mean(x, axes, keepdims=True)
    result = g.divide(centred, g.sqrt(g.mean(g.square(centred), axes, keepdims=True) + eps))
    result = result if weight is None else g.multiply(result, weight)
    return result if bias is None else g.add(result, bias)


@also_for_arrays
def embedding(codes: Operand, weight: Operand, padding_idx: int | None = None) -> g.Symbol:
    """`weight[codes]`. The row `padding_idx` gets no gradient."""
    rows = g.embedding(codes, weight)
    if padding_idx is None:
        return rows
    return g.where(g.equal(codes, padding_idx)[..., None], g.stop_gradient(rows), rows)


@also_for_arrays
def embedding_bag(
    codes: Operand,
    weight: Operand,
    offsets: Operand | None = None,
    *,
    mode: str = "mean",
    per_sample_weights: Operand | None = None,
    padding_idx: int | None = None,
) -> g.Symbol:
    """Each bag's rows of `weight`, reduced. A bag is a row of `codes`, or the stretch of them from an offset on.

    `padding_idx` counts for nothing, and an empty bag gives zeros.
    """
    if mode not in ("sum", "mean", "max") or (per_sample_weights is not None and mode != "sum"):
        raise ValueError(f'mode must be "sum", or without per_sample_weights "mean" or "max", not {mode!r}')
    codes = as_symbol(codes)
    if codes.ndim != (2 if offsets is None else 1):
        raise g.ShapeError(
            f"embedding_bag needs codes of shape (bags, length), or flat ones and offsets, not {codes.shape}"
        )
    rows = g.embedding(codes, weight)
    if per_sample_weights is not None:
        rows = rows * g.cast(per_sample_weights, rows.dtype)[..., None]
    inside = None if padding_idx is None else g.not_equal(codes, padding_idx)
    if offsets is not None:
        starts, positions = as_symbol(offsets), np.arange(len(codes))
        ends = g.concatenate([starts[1:], g.constant([len(codes)], starts.dtype)])
        between = (starts[:, None] <= positions) & (ends[:, None] > positions)
        inside = between if inside is None else between & inside
    if inside is None:
        result: g.Symbol = getattr(g, mode)(rows, 1)
        return result
    inside = inside[..., None]
    count = g.sum(g.cast(inside, rows.dtype), 1)
    if mode == "max":
        return g.where(count > 0, g.max(g.where(inside, rows, -np.inf), 1), 0)
    total = g.sum(g.where(inside, rows, 0), 1)
    return total if mode == "sum" else g.divide(total, g.maximum(count, 1))


@also_for_arrays
def adaptive_avg_pool2d(x: Operand, output_size: Size) -> g.Symbol:
    """The mean of each of `output_size` windows that cover an image. None keeps a side."""
    return _adaptive(g.avg_pool2d, as_symbol(x), output_size)


@also_for_arrays
def adaptive_max_pool2d(x: Operand, output_size: Size) -> g.Symbol:
    """The maximum of each of `output_size` windows that cover an image. None keeps a side."""
    return _adaptive(g.max_pool2d, as_symbol(x), output_size)


def _adaptive(pool: Callable[..., g.Symbol], x: g.Symbol, size: Size) -> g.Symbol:
    if x.ndim != 4:
        raise g.ShapeError(
            f"adaptive pooling needs images of shape (rows, channels, height, width), not {x.shape}"
        )
    sides = g.input(shape=x.shape[2:]).lengths
    wanted = zip(size if isinstance(size, Sequence) else [size] * 2, sides, strict=True)
    counts = pair([side if count is None else count for count, side in wanted], "output_size", 1)
    if not any(side % count for side, count in zip(sides, counts, strict=True)):
        return pool(x, [side // count for side, count in zip(sides, counts, strict=True)])
    # The windows differ in size. Across first, so that of equal maxima the first in a row-by-row reading wins.
    for axis in (3, 2):
        side, count, pooled = sides[axis - 2], counts[axis - 2], []
        for n in range(count):
            start, stop = n * side // count, -(-(n + 1) * side // count)
            strip = x[:, :, start:stop] if axis == 2 else x[..., start:stop]
            pooled.append(pool(strip, (stop - start, 1) if axis == 2 else (1, stop - start)))
        x = g.concatenate(pooled, axis)
    return x
