"""The standard layers. Weights start from He's uniform initialiser, and biases from zero."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tidemill import graph as g
from tidemill.graph.ops.images import Extent, pair
from tidemill.nn import functional, init
from tidemill.nn.module import Module, Parameter


class Layer(Module):
    """A module whose `repr` lists the attributes in `shown`."""

    shown: tuple[str, ...] = ()

    def extra_repr(self) -> str:
        values = {name: getattr(self, name) for name in self.shown}
        if "bias" in values:
            values["bias"] = values["bias"] is not None
        return ", ".join(f"{name}={value!r}" for name, value in values.items())


def _weight_and_bias(shape: Sequence[int], bias: bool) -> tuple[Parameter, Parameter | None]:
    if min(map(operator.index, shape)) < 1:
        raise ValueError(f"a layer's sizes must be at least 1, but its weight would have shape {shape}")
    weight = Parameter(np.zeros(shape, np.float32))
    init.kaiming_uniform_(weight)
    return weight, Parameter(np.zeros(shape[0])) if bias else None


class Linear(Layer):
    """`x @ weight.T + bias`, over the last axis."""

    shown = ("in_features", "out_features", "bias")

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight, self.bias = _weight_and_bias((out_features, in_features), bias)

    def forward(self, x: g.Symbol) -> Any:
        return functional.linear(x, self.weight, self.bias)


class Conv2d(Layer):
    """A convolution over (rows, channels, height, width). `padding` may also be "same" or "valid"."""

    shown = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "bias")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Extent,
        stride: Extent = 1,
        padding: Extent | str = 0,
        *,
        bias: bool = True,
    ) -> None:
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride = pair(kernel_size, "kernel_size", 1), pair(stride, "stride", 1)
        self.padding = padding if isinstance(padding, str) else pair(padding, "padding", 0)
        self.weight, self.bias = _weight_and_bias((out_channels, in_channels, *self.kernel_size), bias)

    def forward(self, x: g.Symbol) -> g.Symbol:
        return g.conv2d(x, self.weight, self.bias, self.stride, self.padding)


class _Pool2d(Layer):
    shown = ("kernel_size", "stride", "padding")

    def __init__(self, kernel_size: Extent, stride: Extent | None = None, padding: Extent = 0) -> None:
        self.kernel_size, self.padding = kernel_size, padding
        self.stride = kernel_size if stride is None else stride


class MaxPool2d(_Pool2d):
    def forward(self, x: g.Symbol) -> g.Symbol:
        return g.max_pool2d(x, self.kernel_size, self.stride, self.padding)


class AvgPool2d(_Pool2d):
    """Padding counts as zeros."""

    def forward(self, x: g.Symbol) -> g.Symbol:
        return g.avg_pool2d(x, self.kernel_size, self.stride, self.padding)


class AdaptiveAvgPool2d(Layer):
    """Averages images of any size down to `output_size`."""

    shown = ("output_size",)

    def __init__(self, output_size: functional.Size) -> None:
        self.output_size = output_size

    def forward(self, x: g.Symbol) -> Any:
        return functional.adaptive_avg_pool2d(x, self.output_size)


class AdaptiveMaxPool2d(AdaptiveAvgPool2d):
    """Takes the maxima of images of any size, down to `output_size`."""

    def forward(self, x: g.Symbol) -> Any:
        return functional.adaptive_max_pool2d(x, self.output_size)


class Flatten(Layer):
    shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: g.Symbol) -> g.Symbol:
        return g.flatten(x, self.start_dim, self.end_dim)


class Dropout(Layer):
    """Does nothing after `eval()`, and in predictions."""

    shown = ("p",)

    def __init__(self, p: float = 0.5) -> None:
        self.p = p

    def forward(self, x: g.Symbol) -> g.Symbol:
        return g.dropout(x, self.p, self.training)


class LayerNorm(Layer):
    shown = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        shape = tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.weight = Parameter(np.ones(shape)) if elementwise_affine else None
        self.bias = Parameter(np.zeros(shape)) if elementwise_affine and bias else None

    def forward(self, x: g.Symbol) -> Any:
        return functional.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class Identity(Layer):
    def forward(self, x: g.Symbol) -> g.Symbol:
        return x
