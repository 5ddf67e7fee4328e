"""Scores of a model's outputs against the true targets, added up batch by batch in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemill.data.features.schema import Schema
from tidemill.versions.model import log_softmax

# With more classes than this, a confusion matrix is unreadable and the AUC's histograms are large.
MOST_DETAILED_CLASSES = 64
# The AUC comes from histograms of the log-odds, through asinh; rows that share a bin count as ties.
_BINS, _WIDEST = 4096, 5.0

Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class Scored:
    """The net's outputs on some rows, with their encoded targets. A class that the model lacks is -1."""

    schema: Schema
    outputs: NDArray[np.float32]
    targets: Any

    def __len__(self) -> int:
        return len(self.targets)

    def losses(self) -> Doubles:
        """Each row's loss, leaving out those of unknown classes, whose loss would be infinite."""
        if self.schema.task == "regression":
            return np.asarray(np.square(self.outputs - self.targets, dtype=np.float64).mean(axis=1))
        known = self.targets >= 0
        return -np.take_along_axis(log_softmax(self.outputs[known]), self.targets[known, None], 1)[:, 0]

    def values(self) -> tuple[Doubles, Doubles]:
        """A regression's predictions and targets, in their own units."""
        return self.schema.decode_targets(self.outputs), self.schema.decode_targets(self.targets)


def summarise(schema: Schema, batches: Iterable[Scored]) -> dict[str, Any]:
    """`rows`, `loss`, `accuracy` or `r2`, and the `baseline` that a constant answer scores; and more for each task."""
    tally = _Classes(schema) if schema.task == "classification" else _Values(schema)
    rows = counted = 0
    loss = 0.0
    for batch in filter(None, batches):
        losses = batch.losses()
        rows, counted, loss = rows + len(batch), counted + len(losses), loss + float(losses.sum())
        tally.add(batch)
    return {
        "rows": rows,
        "loss": loss / counted if counted else None,
        **(tally.summary(rows) if rows else {}),
    }


def headline(metrics: dict[str, Any]) -> tuple[str, float]:
    name = "accuracy" if "accuracy" in metrics else "r2"
    return name, metrics[name]


class _Classes:
    def __init__(self, schema: Schema) -> None:
        self._names = schema.classes
        count = len(self._names)
        self._true, self._right = np.zeros(count, np.int64), np.zeros(count, np.int64)
        detailed = count if count <= MOST_DETAILED_CLASSES else 0
        self._confusion = np.zeros((detailed, detailed), np.int64)
        self._histograms = np.zeros((detailed, 2, _BINS), np.int64)

    def add(self, batch: Scored) -> None:
        known = batch.targets >= 0
        outputs, true = batch.outputs[known], batch.targets[known]
        predicted = outputs.argmax(axis=1)
        np.add.at(self._true, true, 1)
        np.add.at(self._right, true[predicted == true], 1)
        if self._confusion.size:
            np.add.at(self._confusion, (true, predicted), 1)
            log_p = log_softmax(outputs)
            odds = np.nan_to_num(log_p - np.log(np.maximum(-np.expm1(log_p), 1e-300)))
            bins = ((np.arcsinh(odds) / _WIDEST + 1) * (_BINS / 2)).clip(0, _BINS - 1).astype(np.intp)
            classes = np.arange(len(self._names))
            np.add.at(self._histograms, (classes, (true[:, None] == classes).astype(np.intp), bins), 1)

    def summary(self, rows: int) -> dict[str, Any]:
        seen = np.flatnonzero(self._true)
        summary = {
            "accuracy": int(self._right.sum()) / rows,
            "baseline": int(self._true.max()) / rows,
            "recall": {self._names[index]: float(self._right[index] / self._true[index]) for index in seen},
        }
        if unknown := rows - int(self._true.sum()):
            summary["unknown_class_rows"] = unknown
        if self._confusion.size:
            summary["confusion"] = self._confusion.tolist()
            if len(seen) > 1:
                others, own = self._histograms[seen].astype(np.float64).transpose(1, 0, 2)
                beaten = (own * (others.cumsum(axis=1) - others / 2)).sum(axis=1)
                summary["auc"] = float((beaten / own.sum(axis=1) / others.sum(axis=1)).mean())
        return summary


class _Values:
    def __init__(self, schema: Schema) -> None:
        self._origin: Doubles | None = None
        # Per target: the sums of the target less the origin, of its square, and of the error's square and size.
        self._sums = np.zeros((4, schema.outputs))

    def add(self, batch: Scored) -> None:
        predicted, true = batch.values()
        if self._origin is None:
            self._origin = true[0]
        shifted, error = true - self._origin, predicted - true
        self._sums += np.sum([shifted, shifted**2, error**2, abs(error)], axis=1)

    def summary(self, rows: int) -> dict[str, Any]:
        mean, square, squared_error, error = self._sums / rows
        variance = square - mean**2
        # A constant target has no r2; like scikit-learn, count it as 0.
        unexplained = np.divide(squared_error, variance, out=np.ones_like(variance), where=variance > 0)
        return {
            "r2": float(1 - unexplained.mean()),
            "baseline": 0.0,
            "rmse": float(np.sqrt(squared_error.mean())),
            "mae": float(error.mean()),
        }
