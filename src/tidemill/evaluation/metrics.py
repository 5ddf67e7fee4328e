"""Scores of a model's outputs against the true targets, added up batch by batch in bounded memory."""

from collections.abc import Iterable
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

    def __len__(self) -> int:
        return len(self.targets)

    def losses(self) -> Doubles:
        return task_of(self.schema).losses(self.outputs, self.targets)

    def values(self) -> tuple[Doubles, Doubles]:
        """Predictions and targets in their own units, outliers cut off; for classes, probabilities and one-hot rows."""
        return task_of(self.schema).values(self.outputs, self.targets)


def summarise(schema: Schema, batches: Iterable[Scored]) -> dict[str, Any]:
    """`rows`, `loss`, `accuracy` or `r2`, and the `baseline` that a constant answer scores; and more for each task."""
    return task_of(schema).scores((batch.outputs, batch.targets) for batch in batches if batch)
