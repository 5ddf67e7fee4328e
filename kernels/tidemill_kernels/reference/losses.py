"""Losses, each with its gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tidemill_kernels.specs import Array, Call, Criterion

if TYPE_CHECKING:
    from tidemill_kernels.backend import Backend


def loss(
    backend: Backend, criterion: Criterion, outputs: Array, targets: Array, total: Array, d_outputs: Array
) -> Call:
    """Write the loss of `outputs` (n, k) to `total` (1,), and its gradient to `d_outputs`.

    `targets` is int32 (n,) for cross-entropy and (n, k) for squared error. A label outside 0..k-1 makes
    the loss NaN.
    """

    def call() -> None:
        if criterion.kind == "cross_entropy":
            terms, slopes = _cross_entropy(backend.xp, outputs, targets, criterion.class_weights)
        else:
            errors = outputs - targets
            terms, slopes = errors * errors, 2 * errors
        total[...] = criterion.scale * terms.sum(dtype=np.float64)
        d_outputs[...] = criterion.scale * slopes

    return call


def _cross_entropy(xp: Any, logits: Array, labels: Array, class_weights: Array | None) -> tuple[Array, Array]:
    classes = logits.shape[1]
    known = xp.clip(labels, 0, classes - 1)
    shifted = logits - logits.max(axis=1, keepdims=True)
    powers = xp.exp(shifted)
    sums = powers.sum(axis=1)
    weights = xp.ones_like(sums) if class_weights is None else class_weights[known]
    terms = weights * (xp.log(sums) - shifted[xp.arange(len(labels)), known])
    slopes = weights[:, None] * (powers / sums[:, None] - (labels[:, None] == xp.arange(classes)))
    return xp.where(known == labels, terms, np.nan), slopes
