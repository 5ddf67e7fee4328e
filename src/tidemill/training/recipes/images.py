"""The recipe for the default net of images."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from tidemill.config.training import TrainingConfig
from tidemill.data.sampling.order import Sampling
from tidemill.training.plan import Schedule
from tidemill.training.recipes.dense import Recipe, Retraining, by_rows

_BATCHES = ((1_000, 32), (8_000, 64), (math.inf, 128))
FEWEST_SHARD_ROWS = 8
"""For batch norm's statistics."""
_DESCENT = {"optimiser": "nesterov", "momentum": 0.85, "l2": 0.0013}
_SMOOTHING = 0.2
# The rate for a batch of 128, times what momentum multiplies a step by. It grows with the batch, up to a point.
_REACH, _USUAL_BATCH, _LARGEST_GAINING_BATCH = 4 / 3, 128, 512
_WARMUP_SHARE = 0.2
# A training reads about this many values, so that its time depends little on the data. Few images get more
# epochs than the usual most, as far as it takes to make enough steps.
_VALUES = 8.5e8
_FEWEST_EPOCHS, _USUAL_MOST_EPOCHS, _MOST_EPOCHS, _ENOUGH_STEPS = 6, 15, 60, 2000
# A short training has no time to memorise, and wider shifts would only slow it.
_LONG_EPOCHS = 12


class ConvnetRecipe(Recipe):
    adaptive_rate = 0.003

    def settings(self, given: TrainingConfig) -> dict[str, Any]:
        descends = "optimiser" not in given.model_fields_set or given.optimiser == "nesterov"
        return {
            "batch_size": max(by_rows(_BATCHES, self.rows), FEWEST_SHARD_ROWS * (given.shards or 1)),
            "label_smoothing": smoothing(given),
            "schedule": "linear",
            **(_DESCENT if descends else {}),
        }

    def schedule(self, sampling: Sampling, retraining: Retraining | None) -> Schedule:
        schedule = super().schedule(sampling, retraining)
        if "warmup_steps" in self.training.model_fields_set:
            return schedule
        return replace(schedule, warmup=round(_WARMUP_SHARE * (schedule.steps or 0)))

    def _epochs(self, sampling: Sampling, retraining: Retraining | None) -> int:
        most = min(max(_USUAL_MOST_EPOCHS, _ENOUGH_STEPS // sampling.steps_per_epoch), _MOST_EPOCHS)
        epochs = min(max(round(_VALUES / (self.schema.features * sampling.rows)), _FEWEST_EPOCHS), most)
        if retraining and retraining.novelty == 1:
            return epochs
        return min(epochs, super()._epochs(sampling, retraining) or epochs)

    def _reach(self) -> float:
        return _REACH * min(self.batch(self.rows), _LARGEST_GAINING_BATCH) / _USUAL_BATCH


def smoothing(given: TrainingConfig) -> float:
    return given.label_smoothing if "label_smoothing" in given.model_fields_set else _SMOOTHING


def shift(shape: tuple[int, ...], epochs: float) -> int:
    return max(min(shape[1:]) // (16 if epochs >= _LONG_EPOCHS else 32), 1)
