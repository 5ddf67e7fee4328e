"""The default net for sparse rows: a weighted sum of their columns' vectors, read by a linear and a ReLU branch.

The vectors start at zero, so a column that was never trained adds nothing. The linear branch does the work of a
logistic regression, and the other, which starts silent and learns slowly, adds what columns mean together.
"""

import math
from typing import Any

import numpy as np

from tidemill import graph as g
from tidemill import nn
from tidemill.graph.network import Network

_WIDTHS = ((2, 16), (16, 32), (math.inf, 64))  # by the most outputs
_HIDDEN = 64
# One rate serves all weights, so these factors set how fast each part learns. A column is in few of a batch's rows.
_TABLE_PACE, _LINEAR_PACE, _RELU_PACE = 8.0, 0.25, 0.2


class BagNet(nn.Module):
    """Takes each row's values and their codes, which run from 1 to `columns`. An empty slot has the value 0."""

    def __init__(self, columns: int, outputs: int) -> None:
        width = next(width for most, width in _WIDTHS if outputs <= most)
        self.table = nn.Parameter(np.zeros((columns + 1, width)), sparse=True)
        self.linear = nn.Parameter(
            nn.generator().normal(0, 1 / _LINEAR_PACE / math.sqrt(width), (outputs, width))
        )
        self.hidden, self.head = nn.Linear(width, _HIDDEN), nn.Linear(_HIDDEN, outputs, bias=False)
        self.head.weight.data[...] = 0
        self.bias = nn.Parameter(np.zeros(outputs))

    def forward(self, values: g.Symbol, codes: g.Symbol) -> Any:
        summed = _TABLE_PACE * g.sum(g.embedding(codes, self.table) * values[..., None], 1)
        joint = self.head(g.relu(self.hidden(summed)))
        return _LINEAR_PACE * (summed @ self.linear.T) + _RELU_PACE * joint + self.bias


def build_bag(slots: int, columns: int, outputs: int, seed: int) -> tuple[nn.Module, Network]:
    """The net for rows of that many slots, with weights that the seed decides."""
    with nn.seeded(seed):
        net = BagNet(columns, outputs)
    return net, nn.trace(net, (2 * slots,), codes=slots)
