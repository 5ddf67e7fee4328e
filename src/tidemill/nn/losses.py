"""Losses for graphs that you train yourself, with PyTorch's definitions."""

from typing import Literal

from tidemill import graph as g
from tidemill.graph.leaves import as_symbol
from tidemill.graph.ops.labels import negative_log_likelihood, paired
from tidemill.graph.symbol import Operand
from tidemill.nn.calling import also_for_arrays

Reduction = Literal["mean", "sum", "none"]


@also_for_arrays
def cross_entropy(
    logits: Operand,
    labels: Operand,
    weight: Operand | None = None,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> g.Symbol:
    """Of (rows, classes) logits, against a class for each row or a probability for each logit.

    `weight` has a factor for each class. With classes as labels, the mean is then a weighted one.
    The share `label_smoothing` of each label is spread evenly over the classes.
    """
    logits, labels = as_symbol(logits), as_symbol(labels)
    if logits.ndim not in (1, 2):
        raise g.ShapeError(f"cross_entropy needs logits of shape (rows, classes), not {logits.shape}")
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {label_smoothing}")
    factors = None if weight is None else g.broadcast_like(g.cast(weight, logits.dtype), logits)
    terms = g.log_softmax(logits) if factors is None else factors * g.log_softmax(logits)
    losses = negative_log_likelihood(terms, labels)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * g.mean(terms, -1)
    if factors is not None and reduction == "mean" and labels.ndim < logits.ndim:
        return g.divide(g.sum(losses), g.sum(g.pick(factors, labels)))
    return _reduced(losses, reduction)


@also_for_arrays
def mse_loss(outputs: Operand, targets: Operand, reduction: Reduction = "mean") -> g.Symbol:
    """The squared error. The shapes must be equal, since (n, 1) against (n,) would broadcast to nonsense."""
    outputs = as_symbol(outputs)
    return _reduced(g.square(outputs - paired(targets, outputs)), reduction)


def _reduced(losses: g.Symbol, reduction: Reduction) -> g.Symbol:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    return g.mean(losses) if reduction == "mean" else g.sum(losses) if reduction == "sum" else losses
