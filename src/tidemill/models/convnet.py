"""The default net for images: stages of a convolution, a max pool and batch norm, of which the last two are residual.

It is built to learn in few epochs, by the means of Page's "How to Train Your ResNet" and Jordan's airbench: the
first filters see whitened patches, batch norm learns no scale but a quick bias, and the outputs are scaled down.
The pool comes straight after its convolution, so that the backward pass visits only the cells that won.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tidemill import graph as g
from tidemill import nn
from tidemill.graph.network import Network
from tidemill.models.sizing import Size

_FILTER = 3
_RESIDUAL_STAGES = 2
# A bias that counts this many times over learns at the square of that times the rate.
_BIAS_GAIN = 8.0
_OUTPUT_GAIN = 1 / 8
_STATISTICS_MOMENTUM = 0.2
# Directions with less variance than this are mostly noise, and aren't raised to the level of the rest.
_LEAST_VARIANCE = 0.01
_MOST_PATCH_VALUES = 4_000_000
# Smoothed labels make a net too modest. Its logits grow by this times their share, which about undoes that.
_SHARPENING = 2.5


class Normalised(nn.Module):
    """Batch norm, a bias and SiLU."""

    def __init__(self, channels: int) -> None:
        self.norm = nn.BatchNorm2d(channels, momentum=_STATISTICS_MOMENTUM, affine=False)
        self.bias = nn.Parameter(np.zeros(channels))

    def forward(self, x: g.Symbol) -> Any:
        return g.silu(self.norm(x) + (self.bias * _BIAS_GAIN).reshape(-1, 1, 1))


class Stage(nn.Module):
    """Halves an image's sides."""

    def __init__(self, inputs: int, channels: int, *, residual: bool) -> None:
        self.weight, self.pooled = _weight(channels, inputs, _FILTER, _FILTER), Normalised(channels)
        self.branch_weight = _weight(channels, channels, _FILTER, _FILTER) if residual else None
        self.branch = Normalised(channels) if residual else None

    def forward(self, x: g.Symbol, whitening: g.Symbol | None = None) -> Any:
        filters = self.weight
        # Whitening the filters gives what whitening every patch would, for next to nothing.
        weight = (
            filters if whitening is None else (g.flatten(filters, 1) @ whitening).reshape(filters.lengths)
        )
        x = self.pooled(g.max_pool2d(g.conv2d(x, weight, padding="same"), 2))
        if self.branch is None or self.branch_weight is None:
            return x
        return x + self.branch(g.conv2d(x, self.branch_weight, padding="same"))


class ConvNet(nn.Module):
    """If `mirrored`, it predicts by the mean of its logits for an image and for the mirror image."""

    def __init__(self, inputs: int, channels: Sequence[int], classes: int, *, mirrored: bool) -> None:
        self._mirrored, first_residual = mirrored, len(channels) - _RESIDUAL_STAGES
        self.whitening, self.sharpness = nn.Buffer(np.eye(inputs * _FILTER**2)), nn.Buffer([1.0])
        self.stages = nn.ModuleList(
            Stage(before, after, residual=index >= first_residual)
            for index, (before, after) in enumerate(zip((inputs, *channels), channels, strict=False))
        )
        self.head = _weight(classes, channels[-1])

    def forward(self, x: g.Symbol) -> Any:
        if self.training:
            return self._features(x) @ self.head.T * _OUTPUT_GAIN
        features = (
            (self._features(x) + self._features(x[..., ::-1])) / 2 if self._mirrored else self._features(x)
        )
        return features @ self.head.T * (_OUTPUT_GAIN * self.sharpness)

    def _features(self, x: g.Symbol) -> g.Symbol:
        for index, stage in enumerate(self.stages):
            x = stage(x, None if index else self.whitening)
        return g.flatten(nn.functional.adaptive_max_pool2d(x, 1), 1)


def build_convnet(
    size: Size,
    shape: Sequence[int],
    classes: int,
    seed: int,
    sample: NDArray[np.float32] | None = None,
    label_smoothing: float = 0.0,
) -> tuple[nn.Module, Network]:
    """The last two fill its buffers, unless those are to come from a parent. `sample` has scaled images."""
    with nn.seeded(seed):
        net = ConvNet(shape[0], size.channels, classes, mirrored=size.mirrored)
    if sample is not None:
        net.whitening.data[...] = whitening_of(sample)
        net.sharpness.data[...] = 1 + _SHARPENING * label_smoothing
    return net, nn.trace(net, shape)


def whitening_of(images: NDArray[np.float32]) -> NDArray[np.float64]:
    """The symmetric matrix that makes the values of their patches uncorrelated, and of about unit variance."""
    step = images.size * _FILTER**2 // _MOST_PATCH_VALUES + 1
    windows = sliding_window_view(images[::step], (_FILTER, _FILTER), axis=(2, 3)).transpose(0, 2, 3, 1, 4, 5)
    patches = windows.astype(np.float64, order="C").reshape(-1, images.shape[1] * _FILTER**2)
    variances, directions = np.linalg.eigh(patches.T @ patches / len(patches))
    # Rounded, so that the first weights don't depend on the threads that the product ran on.
    return np.asarray((directions / np.sqrt(variances + _LEAST_VARIANCE) @ directions.T).round(3) + 0.0)


def _weight(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.generator().uniform(-1, 1, shape) / math.sqrt(math.prod(shape[1:])))
