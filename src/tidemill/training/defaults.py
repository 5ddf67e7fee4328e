"""What a run uses where the config is silent. Each follows from the data's size and task, never from the machine."""

from __future__ import annotations

import math
from dataclasses import replace

from tidemill.config.training import TrainingConfig
from tidemill.training.plateau import Stopping
from tidemill_kernels.reference.rules import recurrence

CLIP_NORM = 5.0
WEIGHT_DECAY = 0.01
ENSEMBLE_SQUARE_DECAY = 0.99
# Averaging does most of what a lower rate would, so one cut is enough. The more rows, the less a check is left to
# chance, and the more an epoch has to gain to be worth its time.
_PATIENT = Stopping(5, 3, wait=0.3, cuts=1, least_gain=0.001, fewest_steps=20, most_checks=100)
_ENSEMBLE_STOPPING = (
    (25_000, _PATIENT),
    (200_000, replace(_PATIENT, patience=4, later_patience=2, most_checks=60)),
    (math.inf, replace(_PATIENT, patience=2, later_patience=1, wait=0, least_gain=0.005, most_checks=30)),
)
_ENSEMBLE_BATCHES = ((1_000, 32), (2_000, 64), (8_000, 128), (200_000, 256), (math.inf, 1024))
_ENSEMBLE_PACE = 2
# Over the batch's rows. Adam then moves a rare column by its gradient, where a full step would memorise its rows.
BAG_EPSILON = 1.25
_BLIND_EPOCHS, _BLIND_STEPS = 15, 250
_BLIND_DECAY_ROWS, _MOST_BLIND_DECAY = 500, 3.0
_RETRAINING_STEPS = 20_000
_LEAST_RATE_SCALE = 0.2


def batch_size(rows: int) -> int:
    for most, batch in ((2_000, 32), (50_000, 64), (1_000_000, 256)):
        if rows < most:
            return batch
    return 1024


def for_ensemble(training: TrainingConfig, rows: int, holds_out: bool) -> TrainingConfig:
    """The settings, with those of the default net for a table where the config is silent."""
    batch = next(batch for most, batch in _ENSEMBLE_BATCHES if rows < most)
    own = {"optimiser": "adamw", "average": 0.15, "batch_size": None if training.window else batch}
    if not (holds_out or training.learning_rate):
        # Nothing tells when the net begins to memorise, so the fewer the rows, the harder it is held back.
        own["weight_decay"] = min(max(_BLIND_DECAY_ROWS / rows, WEIGHT_DECAY), _MOST_BLIND_DECAY)
    return training.model_copy(update={key: own[key] for key in own.keys() - training.model_fields_set})


def for_bag(training: TrainingConfig, rows: int) -> TrainingConfig:
    """Likewise for sparse rows. A column's momentum would lie idle until the next batch that has it."""
    batch = None if training.window else 32 if rows < 2_000 else 128 if rows < 200_000 else 512
    own = {"optimiser": "adamw", "momentum": 0.0, "average": 0.15, "batch_size": batch}
    return training.model_copy(update={key: own[key] for key in own.keys() - training.model_fields_set})


def stopping(rows: int, is_ensemble: bool) -> Stopping:
    return next(rule for most, rule in _ENSEMBLE_STOPPING if rows < most) if is_ensemble else Stopping()


def learning_rate(training: TrainingConfig, task: str, is_ensemble: bool = False) -> float:
    # A rule that divides by the gradient's running square moves each weight by about the rate.
    if "square" in recurrence(training.optimiser).slots:
        return 0.006 if is_ensemble else 0.001
    rate = 0.03 if task == "classification" else 0.005
    # Momentum multiplies a step by 1 / (1 - momentum); the rates above are for 0.9.
    return rate * 10 * (1 if training.optimiser == "sgd" else 1 - training.momentum)


def retraining_rate_scale(novelty: float) -> float:
    """`novelty` is the new rows' share of all. At the full rate, a small delivery would be memorised."""
    return max(math.sqrt(novelty), _LEAST_RATE_SCALE)


def retraining_epochs(steps_per_epoch: int, novelty: float, is_ensemble: bool = False) -> int:
    """10 to 30 by the novelty, or half for the ensemble, which learns sooner. Fewer for a large delivery."""
    epochs = min(10 + 40 * novelty, 30) / (_ENSEMBLE_PACE if is_ensemble else 1)
    return max(min(round(epochs), _RETRAINING_STEPS // steps_per_epoch), 1)


def epochs_without_holdout(steps_per_epoch: int) -> int:
    """The loss on the training rows can't stop the ensemble, which would go on until it had memorised them."""
    return max(_BLIND_EPOCHS, -(-_BLIND_STEPS // steps_per_epoch))


def block_momentum(replicas: int) -> float:
    return 0.0 if replicas == 1 else 1 - 1 / math.sqrt(2 * replicas)
