"""Scores of a model's outputs against the true targets, added up batch by batch in bounded memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemill.data.features.schema import Schema
from tidemill.tasks import task_of

Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class Scored:
    """The net's outputs on some rows, with their encoded targets, unclipped. A class that the model lacks is -1."""

    schema: Schema
    outputs: NDArray[np.float32]
    targets: Any
    row_weights: NDArray[np.float32] | None = None

    @classmethod
    def joined(cls, parts: Sequence["Scored"]) -> "Scored":
        outputs, targets = zip(*((each.outputs, each.targets) for each in parts), strict=True)
        weights = [each.row_weights for each in parts if each.row_weights is not None]
        return cls(
            parts[0].schema,
            np.concatenate(outputs),
            np.concatenate(targets),
            np.concatenate(weights) if weights else None,
        )

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: slice | NDArray[Any]) -> "Scored":
        weights = None if self.row_weights is None else self.row_weights[rows]
        return Scored(self.schema, self.outputs[rows], self.targets[rows], weights)

    def weights(self) -> Doubles:
        return np.ones(len(self)) if self.row_weights is None else self.row_weights.astype(np.float64)

    def losses(self) -> Doubles:
        return task_of(self.schema).losses(self.outputs, self.targets)

    def loss_and_score(self) -> tuple[float, float]:
        return task_of(self.schema).loss_and_score(self.outputs, self.targets, self.weights())

    def values(self) -> tuple[Doubles, Doubles]:
        """Predictions and targets in their own units, outliers cut off; for classes, probabilities and one-hot rows."""
        return task_of(self.schema).values(self.outputs, self.targets)


def summarise(schema: Schema, batches: Iterable[Scored]) -> dict[str, Any]:
    """`rows`, `loss`, `accuracy` or `r2`, and the `baseline` that a constant answer scores; and more for each task."""
    return task_of(schema).scores((each.outputs, each.targets, each.weights()) for each in batches if each)
