"""Regression: outputs and targets are scaled values, (rows, targets)."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemill import graph as g
from tidemill.data.features.schema import Schema
from tidemill.errors import InputError
from tidemill.graph.losses import Loss


class Regression:
    score = "r2"

    def __init__(self, schema: Schema) -> None:
        self._mean, self._deviation, self._limit = np.array([each[:3] for each in schema.target_scales]).T
        self._floor = np.array(
            [-np.inf if each.floor is None else each.floor for each in schema.target_scales]
        )
        self.target_shape, names = self._mean.shape, schema.target_names
        self.columns = ["prediction"] if len(names) == 1 else [f"prediction_{name}" for name in names]

    def loss(self, class_weights: object, label_smoothing: float = 0.0) -> Loss:
        if class_weights or label_smoothing:
            key = "class_weights" if class_weights else "label_smoothing"
            raise InputError(f"training.{key} is set, but the task is a regression. Remove it.")
        return Loss("squared_error", None)

    def decode(self, outputs: Any) -> dict[str, Any]:
        """Of an array or a symbol. With one target, the prediction is (rows,)."""
        values = self._predicted(outputs)
        return {"prediction": values[:, 0] if len(self._mean) == 1 else values}

    def losses(self, outputs: NDArray[Any], targets: NDArray[Any]) -> NDArray[np.float64]:
        """Each row's loss as training has it, with outliers among the targets cut off."""
        return np.asarray(np.square(outputs - self._clipped(targets), dtype=np.float64).mean(axis=1))

    def values(self, outputs: NDArray[Any], targets: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The predictions and the targets in their own units, with outliers cut off so that none swamps the rest."""
        return self._predicted(outputs), self._unscaled(self._clipped(targets))

    def scores(self, batches: Iterable[tuple[NDArray[Any], ...]]) -> dict[str, Any]:
        """Of outputs, targets and weights. All but the loss take the targets as they are, outliers too."""
        origin, rows, weight, loss, sums = None, 0, 0.0, 0.0, np.zeros((4, len(self._mean)))
        for outputs, targets, weights in batches:
            predicted, true = self._predicted(outputs), self._unscaled(targets)
            origin = true[0] if origin is None else origin
            shifted, error = true - origin, predicted - true
            rows, weight = rows + len(true), weight + float(weights.sum())
            sums += (np.array([shifted, shifted**2, error**2, abs(error)]) * weights[:, None]).sum(axis=1)
            loss += float((self.losses(outputs, targets) * weights).sum())
        if not rows:
            return {"rows": 0, "loss": None}
        mean, square, squared_error, error = sums / weight
        variance = square - mean**2
        # A constant target has no r2; like scikit-learn, count it as 0.
        unexplained = np.divide(squared_error, variance, out=np.ones_like(variance), where=variance > 0)
        r2, rmse, mae = float(1 - unexplained.mean()), float(squared_error.mean() ** 0.5), float(error.mean())
        return {"rows": rows, "loss": loss / weight, "r2": r2, "baseline": 0.0, "rmse": rmse, "mae": mae}

    def loss_and_score(
        self, outputs: NDArray[Any], targets: NDArray[Any], weights: NDArray[np.float64]
    ) -> tuple[float, float]:
        scores = self.scores([(outputs, targets, weights)])
        return scores["loss"], scores[self.score]

    def _clipped(self, targets: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray(targets.clip(-self._limit, self._limit), np.float32)

    def _predicted(self, outputs: Any) -> Any:
        maximum: Any = g.maximum if isinstance(outputs, g.Symbol) else np.maximum
        return maximum(self._unscaled(outputs), self._floor)

    def _unscaled(self, scaled: Any) -> Any:
        return scaled * self._deviation + self._mean
