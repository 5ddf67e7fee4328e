"""The gate: whether a candidate may replace the live version.

Both are scored on the same held-out rows: the new ones, and the recent ones that the live version has been
accepted on. Older history is left out, or a stream that drifts could never be followed. The score is accuracy
or r2, never the loss, which shuffled labels can improve by making a model less sure of itself.

Where classes are easy to tell apart, shuffled labels change no answer, yet replaying them would wear every later
version down. So a candidate is also rejected if the new targets have lost their link to the inputs.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tidemill.evaluation.metrics import Doubles, Scored
from tidemill.evaluation.signal import signal_in

RECENT_ROWS = 300
_MOST_RECENT_LOSS = 0.03
_MOST_POOLED_LOSS = 0.01
_MOST_DRIFT = 0.1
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


def judge(new: Pair | None, recent: Pair | None, older: Pair | None, delivered: Scored | None) -> Verdict:
    """`delivered` is the live version on the new rows, held out or not, since it has seen none of them."""
    groups = {"new": [new], "recent": [recent], "recent and new": [recent, new], "older": [older]}
    comparisons = {
        name: _compare([pair for pair in pairs if pair]) for name, pairs in groups.items() if any(pairs)
    }
    allowance = _drift_allowance(comparisons, delivered)
    for name, tolerated in (("recent", _MOST_RECENT_LOSS), ("recent and new", _MOST_POOLED_LOSS)):
        if (each := comparisons.get(name)) and each.loses(tolerated + allowance):
            reason = (
                f"it scores {each.candidate:.3f} on {each.rows:,} {name} held-out rows, "
                f"where the live version scores {each.live:.3f}"
            )
            return Verdict(reason, comparisons)
    usual, learned = signal_in(recent.live if recent else None), signal_in(new.candidate if new else None)
    if not learned.is_present() and (signal_in(delivered).is_lost(usual) or learned.is_lost(usual)):
        reason = (
            "the new rows' targets don't follow their inputs as earlier ones did, as if they were shuffled"
        )
        return Verdict(reason, comparisons)
    return Verdict(None, comparisons)


def _drift_allowance(comparisons: dict[str, Comparison], delivered: Scored | None) -> float:
    """Following a drift costs on recent rows what standing still costs on new ones. A leap is no drift."""
    new, recent = comparisons.get("new"), comparisons.get("recent")
    if not (new and recent and delivered) or new.candidate <= new.live:
        return 0.0
    decline = recent.live - float(_row_scores([delivered]).mean())
    return decline if 0 < decline <= _MOST_DRIFT else 0.0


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
