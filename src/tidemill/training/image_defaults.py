"""How the default net for images is trained where the config is silent."""

from __future__ import annotations

import math

from tidemill.config.training import TrainingConfig
from tidemill.data.sampling.order import Sampling
from tidemill.training import defaults
from tidemill.training.plan import Schedule
from tidemill_kernels.reference.rules import recurrence

_BATCHES = ((1_000, 32), (8_000, 64), (math.inf, 128))
_DESCENT = {"optimiser": "nesterov", "momentum": 0.85, "l2": 0.0013}
_SMOOTHING = 0.2
# The rate for a batch of 128, times what momentum multiplies a step by. It grows with the batch, up to a point.
_REACH, _USUAL_BATCH, _LARGEST_GAINING_BATCH = 4 / 3, 128, 512
_ADAPTIVE_RATE = 0.003
_WARMUP_SHARE = 0.2
# A training reads about this many values, so that its time depends little on the data. Few images get more
# epochs than the usual most, as far as it takes to make enough steps.
_VALUES = 8.5e8
_FEWEST_EPOCHS, _USUAL_MOST_EPOCHS, _MOST_EPOCHS, _ENOUGH_STEPS = 6, 15, 60, 2000
# A short training has no time to memorise, and wider shifts would only slow it.
_LONG_EPOCHS = 12


def for_convnet(training: TrainingConfig, rows: int) -> TrainingConfig:
    given = training.model_fields_set
    own = {
        "batch_size": next(batch for most, batch in _BATCHES if rows < most),
        "label_smoothing": _SMOOTHING,
        "schedule": "linear",
        **(_DESCENT if "optimiser" not in given or training.optimiser == "nesterov" else {}),
    }
    return training.model_copy(update={key: own[key] for key in own.keys() - given})


def schedule(training: TrainingConfig, sampling: Sampling, values: int, novelty: float | None) -> Schedule:
    """For images of so many `values`. `novelty` is None for a training from scratch."""
    each = sampling.steps_per_epoch
    most = min(max(_USUAL_MOST_EPOCHS, _ENOUGH_STEPS // each), _MOST_EPOCHS)
    epochs, rate = min(max(round(_VALUES / (values * sampling.rows)), _FEWEST_EPOCHS), most), _rate(training)
    if novelty is not None and novelty < 1:
        epochs = min(epochs, defaults.retraining_epochs(each, novelty))
        rate *= defaults.retraining_rate_scale(novelty)
    steps = (training.epochs or epochs) * each
    warmup = (
        training.warmup_steps if "warmup_steps" in training.model_fields_set else round(_WARMUP_SHARE * steps)
    )
    return Schedule(
        training.learning_rate or rate,
        steps,
        training.schedule == "cosine",
        warmup,
        linear=training.schedule == "linear",
    )


def shift(shape: tuple[int, ...], epochs: float) -> int:
    return max(min(shape[1:]) // (16 if epochs >= _LONG_EPOCHS else 32), 1)


def _rate(training: TrainingConfig) -> float:
    if "square" in recurrence(training.optimiser).slots:
        return _ADAPTIVE_RATE
    batch = min(training.batch_size or _USUAL_BATCH, _LARGEST_GAINING_BATCH)
    return _REACH * batch / _USUAL_BATCH * (1 if training.optimiser == "sgd" else 1 - training.momentum)
