"""A net of custom, nested and tied modules. modules.toml trains it; run this file to look at it."""

import numpy as np

from tidemill import graph as g
from tidemill import nn


class Gate(nn.Module):
    """A custom layer: parameters in `__init__`, a formula in `forward`, and no backward pass to write."""

    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(nn.generator().normal(0, width**-0.5, (width, width)))
        self.bias = nn.Parameter(np.ones(width))

    def forward(self, x):
        return x * g.sigmoid(x @ self.weight + self.bias)


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.branch = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), Gate(width))

    def forward(self, x):
        return x + self.branch(x)


def initialise(module):
    if isinstance(module, nn.Linear):
        nn.init.xavier_normal_(module.weight)
        nn.init.constant_(module.bias, 0.1)


def build(input_shape, outputs):
    block = Residual(24)
    net = nn.Sequential(nn.Linear(input_shape[0], 24), nn.ReLU(), block, block, nn.Linear(24, outputs))
    return net.apply(initialise)


if __name__ == "__main__":
    net, rows = build((2,), 3), np.array([[0.5, -1.0], [0.0, 2.0]])
    print(net)
    for key, parameter in net.named_parameters():
        print(key, parameter.shape)

    nn.save(net, "modules.safetensors")
    clone = build((2,), 3)
    clone.load_state_dict(nn.load("modules.safetensors"))
    print("the clone agrees:", np.array_equal(clone(rows), net(rows)))
