"""The activations as modules."""

from collections.abc import Callable

from tidemill import graph as g
from tidemill.nn.layers import Layer


class Activation(Layer):
    """Applies `function` to its input and to the attributes in `shown`."""

    function: Callable[..., g.Symbol]

    def forward(self, x: g.Symbol) -> g.Symbol:
        return type(self).function(x, *(getattr(self, name) for name in self.shown))


class ReLU(Activation):
    function = g.relu

    def __init__(self, inplace: bool = False) -> None:
        """`inplace` is for code written for PyTorch, and changes nothing."""


class Tanh(Activation):
    function = g.tanh


class Sigmoid(Activation):
    function = g.sigmoid


class Softplus(Activation):
    function = g.softplus


class GELU(Activation):
    function = g.gelu


class SiLU(Activation):
    function = g.silu


class LeakyReLU(Activation):
    function, shown = g.leaky_relu, ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope


class ELU(Activation):
    function, shown = g.elu, ("alpha",)

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha


class Softmax(Activation):
    function, shown = g.softmax, ("dim",)

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim


class LogSoftmax(Softmax):
    function = g.log_softmax
