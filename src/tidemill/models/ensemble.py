"""The default net for a table: learned embeddings of its numbers and categories, and several members in one net.

The members share two hidden layers. Each scales the embeddings by a vector of its own, and has its own biases and
head, so they make different mistakes at little more than one net's weights. This is TabM-mini, by Gorishniy,
Kotelnikov and Babenko, with their piecewise-linear embeddings.
"""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from tidemill import graph as g
from tidemill import nn

EMBEDDING = 8
_CATEGORY_DEVIATION = 0.05
# Dropout's noise costs a regression its precision.
DROPOUT_OF_CLASSES, DROPOUT_OF_VALUES = 0.15, 0.05
# The share of training rows in which a seldom seen category counts as unknown. The net can't memorise it then,
# and learns what to answer for one that it has never seen.
_FORGETTING = 0.2
# A step moves all of a column's bins, so with more than these each moves less.
_FULL_PACE_BINS = 32
# The linear term bends here, in deviations, so that a skewed column's tail doesn't swamp the rest.
_SOFT_LIMIT = 3.0


@dataclass(frozen=True)
class Periods:
    """`count` days or hours of the number in `column`. They begin at `start`, and each is `length` long."""

    column: int
    start: float
    length: float
    count: int


@dataclass(frozen=True)
class TableShape:
    """What the net has to know of its inputs: the numbers' `knots`, and then the columns of codes.

    `is_seldom` says for each of those whether its categories have few rows each. Code 0 is one of the `categories`.
    A number is embedded in `number_width` values.
    """

    knots: Sequence[Sequence[float]]
    is_seldom: Sequence[bool] = ()
    categories: int = 0
    periods: Sequence[Periods] = ()
    number_width: int = EMBEDDING


class PeriodEmbedding(nn.Module):
    """What set each past day or hour apart, such as a storm. Other times get zeros. (rows, columns) -> (rows, 8)."""

    def __init__(self, periods: Periods) -> None:
        self._periods, self.forgetting = periods, nn.Dropout(_FORGETTING)
        self.table = nn.Embedding(periods.count + 1, EMBEDDING, padding_idx=0)
        self.table.weight.data[:] = 0

    def forward(self, x: g.Symbol) -> Any:
        column, start, length, count = astuple(self._periods)
        place = (x[:, column] - (start - length)) * (1 / length)
        return self.table(
            g.cast(g.where((self.forgetting(place) > 0) & (place < count + 1), place, 0), np.int32)
        )


class NumberEmbedding(nn.Module):
    """For each column, `width` learned functions that are linear between its `knots`, side by side.

    Each bin gives a value that rises from -0.5 to 0.5 across it. Their weights start at zero.
    """

    def __init__(self, knots: Sequence[Sequence[float]], width: int = EMBEDDING) -> None:
        bins = max(1, *(len(each) - 1 for each in knots))
        self._centres, self._slopes = np.zeros((2, len(knots), 1, bins), np.float32)
        for column, edges in enumerate(map(np.asarray, knots)):
            widths = np.diff(edges)
            self._centres[column, 0, : len(widths)] = edges[:-1] + widths / 2
            self._slopes[column, 0, : len(widths)] = 1 / widths
        counts = np.maximum([len(each) - 1 for each in knots], _FULL_PACE_BINS)
        self._pace = (_FULL_PACE_BINS / counts).astype(np.float32)[:, None, None] ** 0.75
        self.bins = nn.Parameter(np.zeros((len(knots), bins, width)), input_axes=[1])
        self.linear = nn.Parameter(_uniform((len(knots), width), EMBEDDING), input_axes=[])

    def forward(self, x: g.Symbol) -> Any:
        ramps = g.minimum(g.maximum((x.T[:, :, None] - self._centres) * self._slopes, -0.5), 0.5)
        softened = x / g.sqrt(1 + g.square(x / _SOFT_LIMIT))
        return g.flatten(
            g.swapaxes(ramps @ (self.bins * self._pace), 0, 1) + softened[:, :, None] * self.linear, 1
        )


class Ensemble(nn.Module):
    """In training it gives (rows, members, outputs). Otherwise their mean, which for `logits` is of probabilities."""

    def __init__(self, table: TableShape, outputs: int, members: int, width: int, *, logits: bool) -> None:
        self._logits, self._is_seldom = logits, np.array(table.is_seldom, bool)
        features = table.number_width * len(table.knots) + EMBEDDING * (
            len(table.is_seldom) + len(table.periods)
        )
        self.numbers = NumberEmbedding(table.knots, table.number_width) if table.knots else None
        self.categories = nn.Embedding(table.categories, EMBEDDING) if table.is_seldom else None
        if self.categories:
            self.categories.weight.data *= _CATEGORY_DEVIATION
            self.categories.weight.data[0] = 0
        self.periods = [PeriodEmbedding(each) for each in table.periods]
        self.forgetting = nn.Dropout(_FORGETTING)
        self.scales = nn.Parameter(
            nn.generator().choice([-1.0, 1.0], (members, features)), decays=False, input_axes=[]
        )
        self.weights = [nn.Parameter(_uniform((width, inputs), inputs)) for inputs in (features, width)]
        self.biases = [
            nn.Parameter(_uniform((members, width), inputs), decays=False) for inputs in (features, width)
        ]
        self.dropout = nn.Dropout(DROPOUT_OF_CLASSES if logits else DROPOUT_OF_VALUES)
        self.heads = nn.Parameter(_uniform((members, width, outputs), width), input_axes=[1])
        self.head_bias = nn.Parameter(np.zeros((members, outputs)), input_axes=[])

    def forward(self, x: g.Symbol, codes: g.Symbol | None = None) -> Any:
        if codes is not None and self.training and self._is_seldom.any():
            codes = g.where((self.forgetting(codes) > 0) | ~self._is_seldom, codes, 0)
        # The numbers come last, since a new column or a column's first gap adds one.
        parts = [g.flatten(self.categories(codes), 1)] if self.categories else []
        parts += [embed(x) for embed in self.periods]
        parts += [self.numbers(x)] if self.numbers else []
        hidden = (g.concatenate(parts, 1) if len(parts) > 1 else parts[0])[:, None] * self.scales
        for weight, bias in zip(self.weights, self.biases, strict=True):
            hidden = self.dropout(g.relu(hidden @ weight.T + bias))
        answers = g.swapaxes(g.swapaxes(hidden, 0, 1) @ self.heads, 0, 1) + self.head_bias
        if self.training:
            return answers
        if not self._logits:
            return answers.mean(1)
        chances = g.log_softmax(answers)
        highest = chances.max(1)
        return highest + g.log(g.exp(chances - highest[:, None]).mean(1))


def _uniform(shape: tuple[int, ...], inputs: int) -> Any:
    return nn.generator().uniform(-1, 1, shape) / math.sqrt(inputs)
