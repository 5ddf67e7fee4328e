"""Small nets that between them use every kind of op, with samples to train them on."""

from dataclasses import dataclass

import numpy as np

from tidemill import graph as g
from tidemill import nn
from tidemill.graph.losses import Loss
from tidemill.graph.network import Network


class Attention(nn.Module):
    """A user's layer, with no fused kernel: slices, batched products, reductions and a choice."""

    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(4, 4)
        self.gain = nn.Parameter(np.linspace(0.5, 1.5, 4, dtype=np.float32))

    def forward(self, x):
        tokens = x.reshape(-1, 3, 4)
        attended = g.softmax(self.mix(tokens) @ g.swapaxes(tokens, 1, 2), -1) @ tokens
        pooled = g.max(attended, 1) * self.gain
        return g.concatenate([pooled, g.where(x[:, ::3] > 0, g.sin(x[:, :4]), 0.1)], 1)


def _conv():
    block = [nn.Conv2d(2, 5, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    other = [nn.Conv2d(5, 4, 2), nn.Tanh(), nn.MaxPool2d(2, 1), nn.AvgPool2d(2)]
    return [*block, *other, nn.Flatten(), nn.Dropout(0.2), nn.Linear(4, 3)]


LAYERS = {
    "narrow": ((12,), lambda: [nn.Linear(12, 9), nn.ReLU(), nn.Linear(9, 7), nn.Tanh(), nn.Linear(7, 3)]),
    "wide": ((12,), lambda: [nn.Linear(12, 200), nn.ReLU(), nn.Linear(200, 40), nn.Linear(40, 3)]),
    "dropout": ((12,), lambda: [nn.Linear(12, 20), nn.Sigmoid(), nn.Dropout(0.3), nn.Linear(20, 3)]),
    "layer_norm": ((12,), lambda: [nn.Linear(12, 20), nn.LayerNorm(20), nn.GELU(), nn.Linear(20, 3)]),
    "custom": ((12,), lambda: [nn.Linear(12, 12), nn.ELU(), Attention(), nn.Linear(8, 3)]),
    "conv": ((2, 8, 8), _conv),
}


@dataclass(frozen=True)
class Problem:
    network: Network
    loss: Loss
    weights: np.ndarray
    x: np.ndarray
    y: np.ndarray


def problem(name, kind="cross_entropy", rows=90):
    shape, layers = LAYERS[name]
    with nn.seeded(0):
        module = nn.Sequential(*layers())
    network = nn.trace(module, shape)
    x = np.random.default_rng(0).standard_normal((rows, np.prod(shape)), np.float32)
    if kind == "cross_entropy":
        loss, y = Loss(kind, (1.0, 0.5, 2.0)), x[:, :3].argmax(axis=1).astype(np.int32)
    else:
        loss, y = Loss(kind), np.tanh(x[:, :3])
    return Problem(network, loss, network.pack(module.state_dict()), x, y)
