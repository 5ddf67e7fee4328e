"""Batch normalisation. In training, each shard takes the statistics of its own rows."""

from typing import Any

import numpy as np

from tidemill import graph as g
from tidemill.graph.ops.arrangement import inverse
from tidemill.graph.ops.reductions import COUNT
from tidemill.graph.ops.statistics import INCREMENT, SHARD_STATISTIC
from tidemill.nn.layers import Layer
from tidemill.nn.module import Buffer, Parameter


class _BatchNorm(Layer):
    shown = ("num_features", "eps", "momentum", "affine", "track_running_stats")
    forms: dict[int, str]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        """With `momentum` None, the running statistics are the mean of all batches'."""
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self.weight = Parameter(np.ones(num_features)) if affine else None
        self.bias = Parameter(np.zeros(num_features)) if affine else None
        if track_running_stats:
            self.running_mean, self.running_var = (
                Buffer(np.zeros(num_features)),
                Buffer(np.ones(num_features)),
            )
            self.num_batches_tracked = Buffer(0)

    def forward(self, x: g.Symbol) -> Any:
        if x.ndim not in self.forms or x.shape[1] not in (None, self.num_features):
            forms = " or ".join(self.forms.values()).format(self.num_features)
            raise g.ShapeError(
                f"{type(self).__name__}({self.num_features}) needs shape {forms}, not {x.shape}"
            )
        # Channels last, as convolutions keep them.
        order = (0, *range(2, x.ndim), 1)
        x, axes = g.transpose(x, order), tuple(range(x.ndim - 1))
        if self.training or not self.track_running_stats:
            mean = g.Symbol(SHARD_STATISTIC, g.mean(x, axes))
            centred = x - mean
            variance = g.Symbol(SHARD_STATISTIC, g.mean(g.square(centred), axes))
            if self.track_running_stats:
                count = g.Symbol(SHARD_STATISTIC, g.Symbol(COUNT, x, axes=axes))
                variance = self._tracked(mean, variance, count)
        else:
            centred, variance = x - self.running_mean, self.running_var
        scaled = centred * ((1 if self.weight is None else self.weight) / g.sqrt(variance + self.eps))
        return g.transpose(scaled if self.bias is None else scaled + self.bias, inverse(order))

    def _tracked(self, mean: g.Symbol, variance: g.Symbol, count: g.Symbol) -> g.Symbol:
        """`variance`, made to move the running statistics whenever it is computed."""
        share = 1 / (self.num_batches_tracked + 1) if self.momentum is None else self.momentum
        unbiased = variance * (count / g.maximum(count - 1, 1))
        # The last batch of an epoch may leave a shard one row, which says nothing of the variance.
        informative = g.minimum(count - 1, 1)
        for buffer, change in (
            (self.running_mean, share * (mean - self.running_mean)),
            (self.running_var, share * informative * (unbiased - self.running_var)),
            (self.num_batches_tracked, g.constant(1, np.float32)),
        ):
            variance = g.Symbol(INCREMENT, variance, buffer, change)
        return variance


class BatchNorm1d(_BatchNorm):
    """Gives each feature a mean of 0 and a variance of 1 over the batch; then scales and shifts it."""

    forms = {2: "(rows, {0})", 3: "(rows, {0}, length)"}  # noqa: RUF012


class BatchNorm2d(_BatchNorm):
    """Gives each channel a mean of 0 and a variance of 1 over the batch's pixels; then scales and shifts it."""

    forms = {4: "(rows, {0}, height, width)"}  # noqa: RUF012
