"""The recipe for a dense net, and for any that the config describes. The default nets' recipes build on it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from tidemill.config.training import TrainingConfig
from tidemill.data.features.schema import Schema
from tidemill.data.sampling.order import Sampling
from tidemill.nn.optimisers import Optimiser
from tidemill.training.plan import Schedule
from tidemill.training.plateau import Stopping
from tidemill.training.strategies import LocalSteps, Strategy, Synchronous
from tidemill_kernels.reference.rules import recurrence

WEIGHT_DECAY = 0.01
_CLIP_NORM = 5.0
_BATCHES = ((2_000, 32), (50_000, 64), (1_000_000, 256), (math.inf, 1024))
_RETRAINING_STEPS = 20_000
_LEAST_RATE_SCALE = 0.2

Choice = TypeVar("Choice")


def by_rows(choices: Sequence[tuple[float, Choice]], rows: int) -> Choice:
    """The first choice whose bound lies above the rows."""
    return next(choice for bound, choice in choices if rows < bound)


class Retraining(NamedTuple):
    """How a parent learns new rows. `novelty` is their share of all rows, and `replay` the old rows for each."""

    novelty: float
    epochs: int
    replay: float
    rate_scale: float


class Recipe:
    """For a store of so many `rows`. `training` is the config's table, with the recipe's `settings` filled in.

    A `retraining` is None for a training from scratch.
    """

    adaptive_rate = 0.001
    full_batches = False
    pace = 1
    """How many times sooner than a dense net it learns new rows."""

    def __init__(
        self, training: TrainingConfig, schema: Schema, rows: int, holds_out: bool, on_gpu: bool = False
    ) -> None:
        self.schema, self.rows, self.holds_out, self.on_gpu = schema, rows, holds_out, on_gpu
        own = self.settings(training)
        self.training = training.model_copy(
            update={key: own[key] for key in own.keys() - training.model_fields_set}
        )

    def settings(self, given: TrainingConfig) -> dict[str, Any]:
        """Those that stand in for the config's own defaults."""
        return {}

    def batch(self, epoch_rows: int) -> int:
        training = self.training
        return (
            training.window.rows if training.window else training.batch_size or by_rows(_BATCHES, epoch_rows)
        )

    def cross_validates(self) -> bool:
        """Whether folds of the rows decide how long a training from scratch is."""
        return False

    def fewest_shards(self) -> int:
        """Whatever they cost."""
        return 1

    def strategy(self) -> Strategy:
        training = self.training
        if training.local_steps == 1:
            return Synchronous()
        replicas, given = training.shards or 1, training.block_momentum
        usual = 0.0 if replicas == 1 else 1 - 1 / math.sqrt(2 * replicas)
        return LocalSteps(training.local_steps, usual if given is None else given)

    def optimiser(self, batch: int) -> Optimiser:
        training = self.training
        decay = WEIGHT_DECAY if training.weight_decay is None else training.weight_decay
        return Optimiser(
            kind=training.optimiser,
            momentum=training.momentum,
            l2=training.l2,
            clip_norm=training.clip_norm or (None if training.learning_rate else _CLIP_NORM),
            weight_decay=decay if training.optimiser == "adamw" else 0.0,
        )

    def retraining(self, novelty: float, replay: float | None, first_epochs: float) -> Retraining:
        """`replay` is the config's. The net took `first_epochs` from scratch, which is 0 if that isn't known."""
        epochs = round(min(10 + 40 * novelty, 30) / self.pace)
        # At the full rate, a small delivery would be memorised.
        return Retraining(novelty, epochs, 1.0 if replay is None else replay, math.sqrt(novelty))

    def schedule(self, sampling: Sampling, retraining: Retraining | None) -> Schedule:
        training, each = self.training, sampling.steps_per_epoch
        epochs = training.epochs or self._epochs(sampling, retraining)
        scale = max(retraining.rate_scale, _LEAST_RATE_SCALE) if retraining else 1.0
        return Schedule(
            training.learning_rate or self._rate() * scale,
            epochs and epochs * each,
            training.schedule == "cosine",
            training.warmup_steps,
            self._stopping(sampling),
            training.schedule == "linear",
        )

    def _epochs(self, sampling: Sampling, retraining: Retraining | None) -> int | None:
        """None leaves it to the holdout. That can't stop a retraining, whose best weights might be its first."""
        if retraining is None:
            return None
        return max(min(retraining.epochs, _RETRAINING_STEPS // sampling.steps_per_epoch), 1)

    def _rate(self) -> float:
        training = self.training
        # A rule that divides by the gradient's running square moves each weight by about the rate.
        if "square" in recurrence(training.optimiser).slots:
            return self.adaptive_rate
        return self._reach() * (1 if training.optimiser == "sgd" else 1 - training.momentum)

    def _reach(self) -> float:
        """The rate of plain descent. Momentum multiplies a step by 1 / (1 - momentum), so its rate is less."""
        return (0.03 if self.schema.task == "classification" else 0.005) * 10

    def _stopping(self, sampling: Sampling) -> Stopping:
        return Stopping()
