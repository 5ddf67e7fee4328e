"""The layers as functions. Each takes symbols or arrays, and gives the same kind."""

from collections.abc import Sequence

from tidemill import graph as g
from tidemill.graph.leaves import as_symbol
from tidemill.graph.shapes import agree
from tidemill.graph.symbol import Operand
from tidemill.nn.calling import also_for_arrays
from tidemill.nn.losses import cross_entropy as cross_entropy
from tidemill.nn.losses import mse_loss as mse_loss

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
