"""The gate: whether a candidate may replace the live version.

Both are scored on the same held-out rows: the new ones, and the recent ones that the live version has been
accepted on. Older history is left out, or a stream that drifts could never be followed. The score is accuracy
or r2, never the loss, which shuffled labels can improve by making a model less sure of itself.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tidemill.training.metrics import Doubles, Scored

RECENT_ROWS = 300
_MOST_RECENT_LOSS = 0.03
_MOST_POOLED_LOSS = 0.01
_STANDARD_ERRORS = 2


@dataclass(frozen=True)
class Pair:
    """The two models' outputs on the same rows."""

    candidate: Scored
    live: Scored


@dataclass(frozen=True)
class Comparison:
    rows: int
    candidate: float
    live: float
    error: float
    """The standard error of the difference, row against row."""

    def loses(self, tolerated: float) -> bool:
        return not self.live - self.candidate - _STANDARD_ERRORS * self.error <= tolerated


@dataclass(frozen=True)
class Verdict:
    """`reason` is None if the candidate passes."""

    reason: str | None
    comparisons: dict[str, Comparison]


def judge(new: Pair | None, recent: Pair | None, older: Pair | None) -> Verdict:
    groups = {"new": [new], "recent": [recent], "recent and new": [recent, new], "older": [older]}
    comparisons = {
        name: _compare([pair for pair in pairs if pair]) for name, pairs in groups.items() if any(pairs)
    }
    for name, tolerated in (("recent", _MOST_RECENT_LOSS), ("recent and new", _MOST_POOLED_LOSS)):
        if (each := comparisons.get(name)) and each.loses(tolerated):
            reason = (
                f"it scores {each.candidate:.3f} on {each.rows:,} {name} held-out rows, "
                f"where the live version scores {each.live:.3f}"
            )
            return Verdict(reason, comparisons)
    return Verdict(None, comparisons)


def _compare(pairs: list[Pair]) -> Comparison:
    candidate = _row_scores([pair.candidate for pair in pairs])
    live = _row_scores([pair.live for pair in pairs])
    error = (candidate - live).std(ddof=1) / math.sqrt(len(live)) if len(live) > 1 else 0.0
    return Comparison(len(live), float(candidate.mean()), float(live.mean()), float(error))


def _row_scores(batches: list[Scored]) -> Doubles:
    """Each row's share of the score: their mean is the accuracy or the r2."""
    if batches[0].schema.task == "classification":
        right = [batch.outputs.argmax(axis=1) == batch.targets for batch in batches]
        return np.concatenate(right, dtype=np.float64)
    predicted, true = map(np.concatenate, zip(*(batch.values() for batch in batches), strict=True))
    variance = true.var(axis=0)
    return np.asarray(1 - ((predicted - true) ** 2 / np.where(variance > 0, variance, 1)).mean(axis=1))
