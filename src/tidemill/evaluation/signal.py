"""How closely some rows' targets follow a model's predictions: the slope of the one on the other.

It is about 1 on any rows that a calibrated model understands, however easy or hard they are, and 0 where the
targets have been shuffled. For classes, the predictions are probabilities and the targets one-hot rows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tidemill.evaluation.metrics import Scored

_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class Signal:
    slope: float = 0.0
    error: float = math.inf

    def is_present(self) -> bool:
        return self.slope > _STANDARD_ERRORS * self.error

    def is_lost(self, usual: Signal) -> bool:
        """Whether it can't be told from none, and can be told from the usual."""
        expected = min(usual.slope, 1)
        shortfall = max(_STANDARD_ERRORS * math.hypot(self.error, usual.error), expected / 2)
        return not self.is_present() and expected - self.slope > shortfall


def signal_in(rows: Scored | None) -> Signal:
    if not rows:
        return Signal()
    predicted, true = rows.values() if rows.schema.classes else (rows.outputs.astype(float), rows.targets)
    # Rows that all have the commonest target would look the same shuffled, so only the others are evidence.
    telling = len(true) - np.unique(true, axis=0, return_counts=True)[1].max(initial=0)
    if not telling or not (spread := predicted.var(axis=0).sum()):
        return Signal()
    terms = ((predicted - predicted.mean(axis=0)) * (true - true.mean(axis=0))).sum(axis=1) / spread
    return Signal(
        float(terms.mean()), max(float(terms.std()) / math.sqrt(len(terms)), 1 / math.sqrt(telling))
    )
