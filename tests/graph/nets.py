"""Small nets that between them meet every layout and pattern, and every reason not to apply one."""

import numpy as np

from tidemill import graph as g
from tidemill import nn


class Custom(nn.Module):
    def __init__(self, forward, *parts):
        self.function, self.parts = forward, parts

    def forward(self, x):
        return self.function(x, *self.parts)


def by_hand(x, filters, bias, weight, shift):
    pooled = g.max_pool2d(g.maximum(0, g.conv2d(x, filters) + bias[:, None, None]), 2)
    return g.dot(pooled.flatten(1), weight) + shift


def residual(x, first, second, last):
    inner = first(x)
    return last((inner + g.relu(second(g.tanh(inner)))).flatten(1))


def tied():
    twice = nn.Linear(6, 6)
    return nn.Sequential(nn.Linear(5, 6), nn.ReLU(), twice, nn.Tanh(), twice, nn.Linear(6, 3))


def zeros(*shapes):
    return [nn.Parameter(np.zeros(shape)) for shape in shapes]


IMAGE = (2, 9, 8)

# name: (input shape, builder)
NETS = {
    "dense": ((5,), lambda: nn.Sequential(nn.Linear(5, 7), nn.Sigmoid(), nn.Linear(7, 3, bias=False))),
    "dense on images": (IMAGE, lambda: nn.Sequential(nn.Flatten(), nn.Linear(144, 3))),
    "tied": ((5,), tied),
    "tied and transposed": (
        (3,),
        lambda: Custom(lambda x, layer: g.softplus(layer(x)) @ layer.weight, nn.Linear(3, 4)),
    ),
    "convolutional": (
        IMAGE,
        lambda: nn.Sequential(
            *(nn.Conv2d(2, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(4, 3, 2), nn.MaxPool2d((1, 2)), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(9, 3)),
        ),
    ),
    "grey": (
        (1, 6, 6),
        lambda: nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 3)),
    ),
    "convolutional, by hand": (IMAGE, lambda: Custom(by_hand, *zeros((4, 2, 2, 3), (4,), (48, 3), (1, 3)))),
    "other pools": (
        IMAGE,
        lambda: nn.Sequential(
            *(nn.Conv2d(2, 3, 2, stride=(2, 1)), nn.ReLU(), nn.MaxPool2d(2, 1)),
            *(nn.AvgPool2d(2), nn.Tanh(), nn.Flatten(), nn.Linear(9, 3)),
        ),
    ),
    "residual": (
        IMAGE,
        lambda: Custom(residual, nn.Conv2d(2, 2, 1), nn.Conv2d(2, 2, 3, padding="same"), nn.Linear(144, 3)),
    ),
    "no dense end": (IMAGE, lambda: Custom(lambda x, conv: conv(x).mean((2, 3)), nn.Conv2d(2, 3, 3))),
}


def drawn(name):
    """The net's input shape, and the net with random biases as well as weights."""
    input_shape, build = NETS[name]
    with nn.seeded(1):
        module = build()
        for parameter in module.parameters():
            nn.init.normal_(parameter, std=0.4)
    return input_shape, module
