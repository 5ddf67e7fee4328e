"""What a run uses where the config is silent. Each follows from the data's size and task, never from the machine."""

from __future__ import annotations

import math

from tidemill.config.training import TrainingConfig

CLIP_NORM = 5.0
# A retraining makes about this many steps, within these bounds on its epochs.
_RETRAINING_STEPS, _RETRAINING_EPOCHS = 20_000, range(1, 31)


def hidden(rows: int) -> tuple[int, ...]:
    return (256, 128) if rows >= 5_000 else (128, 64)


def batch_size(rows: int) -> int:
    for most, batch in ((2_000, 32), (50_000, 64), (1_000_000, 256)):
        if rows < most:
            return batch
    return 1024


def learning_rate(training: TrainingConfig, task: str) -> float:
    if training.optimiser == "adam":
        return 0.001
    rate = 0.03 if task == "classification" else 0.01
    # Momentum multiplies a step by 1 / (1 - momentum); the rates above are for 0.9.
    return rate * 10 * (1 if training.optimiser == "sgd" else 1 - training.momentum)


def retraining_epochs(steps_per_epoch: int) -> int:
    return min(max(_RETRAINING_STEPS // steps_per_epoch, _RETRAINING_EPOCHS[0]), _RETRAINING_EPOCHS[-1])


def block_momentum(replicas: int) -> float:
    return 0.0 if replicas == 1 else 1 - 1 / math.sqrt(2 * replicas)
