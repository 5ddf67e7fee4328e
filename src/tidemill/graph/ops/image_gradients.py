"""The gradients of convolution and pooling, each of which is one kernel of the back end."""

from collections.abc import Sequence

from tidemill.graph.compiler.emitter import Emitter
from tidemill.graph.op import MIXED, SUMMED, Op, RowAxis
from tidemill.graph.ops.broadcasting import Like
from tidemill.graph.symbol import Symbol
from tidemill_kernels import Array, Stencil, Winners


def window_of(node: Symbol) -> Stencil:
    return Stencil(node.settings["size"], node.settings["stride"], node.settings["padding"])


class OnImages(Op):
    """A kernel on contiguous NHWC images. Its first `batches` inputs have rows; the others are parameters."""

    batches = 1
    is_float32_only = True

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        return 0 if set(axes[: self.batches]) == {0} and set(axes[self.batches :]) <= {None} else MIXED


class _Gradient(Like, OnImages):
    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        raise NotImplementedError("convolution and pooling have first derivatives only")


def _winners(node: Symbol, cells: Sequence[Array]) -> Winners | None:
    return Winners(node.settings["pool"], *cells) if cells else None


class ConvInputGradient(_Gradient):
    """Inputs: the result's gradient, the winners if there is a `pool`, and the weight."""

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        (d_out, *cells, weight), d_x = map(code.contiguous, arrays), code.buffer(node)
        code.add(code.backend.conv_input_gradient(d_out, weight, window_of(node), _winners(node, cells), d_x))
        return d_x

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        return 0 if set(axes[:-1]) == {0} and axes[-1] is None else MIXED


class ConvWeightGradient(_Gradient):
    """Inputs: the images, the result's gradient, and the winners if there is a `pool`."""

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        (x, d_out, *cells), d_weight = map(code.contiguous, arrays), code.buffer(node)
        sliding = window_of(node), _winners(node, cells)
        code.add(code.backend.conv_weight_gradient(x, d_out, *sliding, d_weight, code.is_adding(node)))
        return d_weight

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        return SUMMED if set(axes) == {0} else MIXED


class PoolingGradient(_Gradient):
    """Inputs: the result's gradient, and for a max pool the images."""

    batches = 2

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        (d_out, *images), d_x = map(code.contiguous, arrays), code.buffer(node)
        if images:
            code.add(code.backend.max_pool_backward(images[0], window_of(node), d_out, d_x))
        else:
            code.add(code.backend.average_pool_backward(window_of(node), d_out, d_x))
        return d_x


CONV_INPUT_GRADIENT = ConvInputGradient("conv2d_input_gradient")
CONV_WEIGHT_GRADIENT = ConvWeightGradient("conv2d_weight_gradient")
POOLING_GRADIENT = PoolingGradient("pooling_gradient")


def conv_gradients(node: Symbol, upstream: Symbol, *winners: Symbol) -> list[Symbol]:
    """Those of the images, the weight and the bias."""
    x, weight, *_ = node.inputs
    return [
        Symbol(CONV_INPUT_GRADIENT, upstream, *winners, weight, x, **node.settings),
        Symbol(CONV_WEIGHT_GRADIENT, x, upstream, *winners, weight, **node.settings),
        upstream.sum((0, 1, 2)),
    ]
