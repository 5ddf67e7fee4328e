"""The losses that a run trains on, each as a formula over symbols, from which every back end's code is compiled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tidemill import graph as g


@dataclass(frozen=True)
class Loss:
    """`kind` is a key of `LOSSES`. The share `label_smoothing` of each label is spread evenly over the classes."""

    kind: str
    class_weights: tuple[float, ...] | None = None
    label_smoothing: float = 0.0

    @property
    def takes_labels(self) -> bool:
        return LOSSES[self.kind].takes_labels

    def total(self, outputs: g.Symbol, targets: g.Symbol, row_weights: g.Symbol | None = None) -> g.Symbol:
        """The sum of the rows' losses. If `outputs` are (rows, members, outputs), a row's is its members' mean."""
        if outputs.ndim == 2:
            losses: g.Symbol = LOSSES[self.kind].formula(self, outputs, targets)
        else:
            losses = LOSSES[self.kind].formula(self, outputs, targets[:, None]).mean(1)
        total: g.Symbol = (losses if row_weights is None else losses * row_weights).sum()
        return total


def _squared_error(loss: Loss, outputs: g.Symbol, targets: g.Symbol) -> Any:
    return g.square(outputs - targets).sum(-1) * (1 / outputs.lengths[-1])


def _cross_entropy(loss: Loss, logits: g.Symbol, labels: g.Symbol) -> Any:
    """Times the class's weight. A label that the net has no output for makes it NaN."""
    width = logits.lengths[-1]
    is_label = g.equal(labels[..., None], np.arange(width, dtype=np.int32))
    weights = g.where((labels >= 0) & (labels < width), g.constant(-1, logits.dtype), np.nan)
    if loss.class_weights is not None:
        weights = weights * g.where(is_label, np.array(loss.class_weights, np.float32), 0).sum(-1)
    log_chances = g.log_softmax(logits)
    losses = weights * g.where(is_label, log_chances, 0).sum(-1)
    if not (share := loss.label_smoothing):
        return losses
    spread = np.array(loss.class_weights or 1, np.float32) * np.float32(share / width)
    return losses * (1 - share) - (log_chances * spread).sum(-1)


class LossFunction(NamedTuple):
    """A loss summed over the outputs' last axis. Its targets are int32 labels, or else values like the outputs."""

    formula: Callable[[Loss, g.Symbol, g.Symbol], Any]
    takes_labels: bool


LOSSES = {
    "cross_entropy": LossFunction(_cross_entropy, True),
    "squared_error": LossFunction(_squared_error, False),
}
