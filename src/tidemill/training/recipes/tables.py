"""The recipes for the default nets of a table and of sparse rows."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from tidemill.config.training import TrainingConfig
from tidemill.data.sampling.order import Sampling
from tidemill.nn.optimisers import Optimiser
from tidemill.training.plateau import Stopping
from tidemill.training.recipes.dense import WEIGHT_DECAY, Recipe, Retraining, by_rows

_SQUARE_DECAY = 0.99
_BATCHES = ((1_000, 32), (2_000, 64), (8_000, 128), (200_000, 256), (math.inf, 1024))
# A GPU takes hardly longer for a batch of these than for a small one.
_GPU_BATCHES = (*_BATCHES[:3], (25_000, 512), (200_000, 1024), (1_000_000, 2048), (math.inf, 4096))
_FEWEST_SHARDS = ((5_000, 1), (200_000, 2), (math.inf, 8))
_FEWEST_SHARD_ROWS = 32
# Averaging does most of what a lower rate would, so one cut is enough. The more rows, the less a check is left to
# chance, and the more an epoch has to gain to be worth its time.
# A net may also stand still for ten epochs before it finds more to learn, and with few rows that wait is cheap.
_PATIENT = Stopping(12, 3, wait=0.3, cuts=1, least_gain=0.001, fewest_steps=20, most_checks=100)
_STOPPING = (
    (25_000, _PATIENT),
    (200_000, replace(_PATIENT, patience=4, later_patience=2, most_checks=60)),
    (math.inf, replace(_PATIENT, patience=3, later_patience=1, wait=0, least_gain=0.002, most_checks=30)),
)
_BLIND_EPOCHS, _BLIND_STEPS = 15, 250
# A table of few rows is soon memorised, so the fewer they are, the harder the net is held back.
_FEW_ROWS, _DECAY_ROWS, _MOST_DECAY = 1_000, 500, 3.0
_FEWEST_FOLDED_ROWS = 50
_RETRAINING_WORK, _RETRAINING_EPOCHS = 3.5, 4
_BAG_BATCHES = ((2_000, 32), (200_000, 128), (math.inf, 512))
# Over the batch's rows. Adam then moves a rare column by its gradient, where a full step would memorise its rows.
_BAG_EPSILON = 1.25


class _AveragingRecipe(Recipe):
    """What the two have in common: AdamW at a high rate, and a running average of the weights."""

    adaptive_rate = 0.006
    pace = 2

    def optimiser(self, batch: int) -> Optimiser:
        return replace(super().optimiser(batch), square_decay=_SQUARE_DECAY)

    def _epochs(self, sampling: Sampling, retraining: Retraining | None) -> int | None:
        if retraining is None and not self.holds_out:
            # The loss on the training rows would keep it going until it had memorised them.
            return max(_BLIND_EPOCHS, -(-_BLIND_STEPS // sampling.steps_per_epoch))
        return super()._epochs(sampling, retraining)

    def _stopping(self, sampling: Sampling) -> Stopping:
        return by_rows(_STOPPING, sampling.rows)


class EnsembleRecipe(_AveragingRecipe):
    # Compiling for an epoch's last few rows would take as long as the epoch.
    full_batches = True

    def settings(self, given: TrainingConfig) -> dict[str, Any]:
        batch = by_rows(_GPU_BATCHES if self.on_gpu else _BATCHES, self.rows)
        own = {"optimiser": "adamw", "average": 0.15, "batch_size": batch}
        if not given.epochs:
            own["schedule"] = "constant"
        if (self.rows < _FEW_ROWS or not self.holds_out) and not given.learning_rate:
            own["weight_decay"] = min(max(_DECAY_ROWS / self.rows, WEIGHT_DECAY), _MOST_DECAY)
        return own

    def cross_validates(self) -> bool:
        """The steps that are tried suit only the recipe's own batch."""
        training = self.training
        is_own = training.batch_size == _BATCHES[0][1] and training.schedule == "constant"
        is_plain = not (training.epochs or training.window or training.local_steps > 1)
        return _FEWEST_FOLDED_ROWS <= self.rows < _FEW_ROWS and is_own and is_plain

    def fewest_shards(self) -> int:
        if self.on_gpu:
            return 1
        return max(min(by_rows(_FEWEST_SHARDS, self.rows), self.batch(self.rows) // _FEWEST_SHARD_ROWS), 1)

    def retraining(self, novelty: float, replay: float | None, first_epochs: float) -> Retraining:
        """Some tables take a hundred epochs to learn, and others are memorised after two.

        So the work for a new row follows what a row took at first. Most of it goes to old rows, since the net would
        otherwise lean to the new ones, and the more of all rows an epoch has, the higher the rate can be.
        """
        if replay is not None or self.training.epochs or not first_epochs or novelty == 1:
            return super().retraining(novelty, replay, first_epochs)
        work = _RETRAINING_WORK * first_epochs
        epochs = max(round(max(min(_RETRAINING_EPOCHS, work / 2), work * novelty)), 1)
        rows = max(work / epochs, 2.0)
        return Retraining(novelty, epochs, rows - 1, math.sqrt(min(novelty * rows, 1)))


class BagRecipe(_AveragingRecipe):
    def settings(self, given: TrainingConfig) -> dict[str, Any]:
        """A column's momentum would lie idle until the next batch that has it."""
        batch = by_rows(_BAG_BATCHES, self.rows)
        return {"optimiser": "adamw", "momentum": 0.0, "average": 0.15, "batch_size": batch}

    def optimiser(self, batch: int) -> Optimiser:
        return replace(super().optimiser(batch), epsilon=_BAG_EPSILON / batch)
