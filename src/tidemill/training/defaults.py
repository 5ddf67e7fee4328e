"""What a run uses where the config is silent. Each follows from the data's size and task, never from the machine."""

from __future__ import annotations

import math

from tidemill.config.training import TrainingConfig

CLIP_NORM = 5.0
WEIGHT_DECAY = 0.01
_RETRAINING_STEPS = 20_000
_LEAST_RATE_SCALE = 0.2


def batch_size(rows: int) -> int:
    for most, batch in ((2_000, 32), (50_000, 64), (1_000_000, 256)):
        if rows < most:
            return batch
    return 1024


def learning_rate(training: TrainingConfig, task: str) -> float:
    if training.optimiser in ("adam", "adamw"):
        return 0.001
    rate = 0.03 if task == "classification" else 0.005
    # Momentum multiplies a step by 1 / (1 - momentum); the rates above are for 0.9.
    return rate * 10 * (1 if training.optimiser == "sgd" else 1 - training.momentum)


def retraining_rate_scale(novelty: float) -> float:
    """`novelty` is the new rows' share of all. At the full rate, a small delivery would be memorised."""
    return max(math.sqrt(novelty), _LEAST_RATE_SCALE)


def retraining_epochs(steps_per_epoch: int, novelty: float) -> int:
    """10 to 30, by the novelty; and fewer for a large delivery, down to one."""
    return max(min(round(10 + 40 * novelty), 30, _RETRAINING_STEPS // steps_per_epoch), 1)


def block_momentum(replicas: int) -> float:
    return 0.0 if replicas == 1 else 1 - 1 / math.sqrt(2 * replicas)
