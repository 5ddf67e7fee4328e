"""Convolution and pooling. The functions take NCHW images; the ops inside them work in NHWC."""

import operator
from collections.abc import Sequence

from tidemill.graph.compiler.emitter import Emitter
from tidemill.graph.op import MIXED, RowAxis
from tidemill.graph.ops.arrangement import transpose
from tidemill.graph.ops.broadcasting import as_float, promote
from tidemill.graph.ops.elementwise import add, where
from tidemill.graph.ops.image_gradients import POOLING_GRADIENT, OnImages, conv_gradients, window_of
from tidemill.graph.shapes import Shape, ShapeError, agree
from tidemill.graph.symbol import Operand, Symbol
from tidemill_kernels import Array, Winners
from tidemill_kernels.loops import Loop

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
TO_HWIO, TO_OIHW = (2, 3, 1, 0), (3, 2, 0, 1)

Extent = int | Sequence[int]
"""One number for both directions, or (down, across)."""


def _seen(images: Symbol) -> Shape:
    """The shape as the user wrote it."""
    return tuple(images.shape[axis] for axis in TO_NCHW)


def _slide(node: Symbol) -> Shape:
    """The rows, height and width of the result."""
    images, window = node.inputs[0], window_of(node)
    rows, height, width, _ = images.shape
    down, across = window.positions(window.size[0] if height is None else height, width or window.size[1])
    if min(down, across) < 1:
        raise ShapeError(
            f"{node.op.name}: a window of {window.size} doesn't fit images of shape {_seen(images)}"
        )
    return rows, None if height is None else down, None if width is None else across


class Conv(OnImages):
    """Inputs: images, an HWIO weight and perhaps a bias."""

    role = "product"

    def shape(self, node: Symbol) -> Shape:
        images, weight, *bias = node.inputs
        filters = tuple(weight.shape[axis] for axis in TO_OIHW)
        if not agree(images.shape[3:], filters[1:2]):
            raise ShapeError(
                f"conv2d: images of shape {_seen(images)} and a weight of shape {filters} differ in channels"
            )
        if bias and not agree(bias[0].shape, filters[:1]):
            raise ShapeError(
                f"conv2d: a bias of shape {bias[0].shape} doesn't fit a weight of shape {filters}"
            )
        return (*_slide(node), filters[0])

    def lower(self, node: Symbol) -> Symbol:
        images, weight, *bias = node.inputs
        return add(Symbol(self, images, weight, **node.settings), *bias) if bias else node

    def emit_with_tail(self, code: Emitter, node: Symbol, arrays: Sequence[Array], tail: Loop) -> None:
        images, weight = map(code.contiguous, arrays)
        code.add(code.backend.conv(images, weight, window_of(node), tail))

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return conv_gradients(node, upstream)


class ConvReluPool(Conv):
    """A convolution with a bias, ReLU, and a max pool whose windows, of `pool` cells, do not overlap.

    Without a bias, it has no ReLU either.
    """

    def shape(self, node: Symbol) -> Shape:
        rows, height, width, channels = super().shape(node)
        down, across = node.settings["pool"]
        return rows, height // down, width // across, channels

    def lower(self, node: Symbol) -> Symbol:
        pooled: Symbol = Symbol(WITH_WINNERS, *node.inputs, **node.settings)[0]
        return pooled

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        winners = Symbol(WITH_WINNERS, *node.inputs, **node.settings)[1]
        if len(node.inputs) == 2:
            return conv_gradients(node, upstream, winners)[:2]
        return conv_gradients(node, where(node <= 0, 0, upstream), winners)


class WithWinners(OnImages):
    """The result of `ConvReluPool`, stacked on the number of the cell that won each window."""

    def shape(self, node: Symbol) -> Shape:
        return 2, *CONV_RELU_POOL.shape(node)

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        (images, weight, *biases), out = map(code.contiguous, arrays), code.buffer(node)
        bias, winners = biases[0] if biases else None, Winners(node.settings["pool"], out[1])
        code.add(code.backend.conv_relu_pool(images, weight, bias, window_of(node), out[0], winners))
        return out

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        return 1 if super().row_axis(node, axes) == 0 else MIXED


class Pooling(OnImages):
    """The instance is the public function."""

    def __call__(
        self, x: Operand, kernel_size: Extent, stride: Extent | None = None, padding: Extent = 0
    ) -> Symbol:
        """By default the windows don't overlap. One that would hang over the edge is left out."""
        size, margin = pair(kernel_size, "kernel_size", 1), pair(padding, "padding", 0)
        if any(2 * pad > length for pad, length in zip(margin, size, strict=True)):
            raise ValueError(f"padding {padding} must be at most half of kernel_size {kernel_size}")
        steps = size if stride is None else pair(stride, "stride", 1)
        images = _channels_last(self.name, as_float(x))
        return transpose(Symbol(self, images, size=size, stride=steps, padding=margin), TO_NCHW)

    def shape(self, node: Symbol) -> Shape:
        return (*_slide(node), node.inputs[0].shape[3])

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        pool = code.backend.max_pool if self is max_pool2d else code.backend.average_pool
        code.add(pool(code.contiguous(arrays[0]), window_of(node), out := code.buffer(node)))
        return out

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        images = node.inputs if self is max_pool2d else ()
        return [Symbol(POOLING_GRADIENT, upstream, *images, *node.inputs, **node.settings)]


CONV, CONV_RELU_POOL, WITH_WINNERS = (
    Conv("conv2d"),
    ConvReluPool("conv_relu_pool"),
    WithWinners("with_winners"),
)
max_pool2d, avg_pool2d = Pooling("max_pool2d"), Pooling("avg_pool2d")


def pair(extent: Extent, name: str, least: int) -> tuple[int, int]:
    values = [operator.index(value) for value in (extent if isinstance(extent, Sequence) else [extent] * 2)]
    if len(values) != 2 or min(values) < least:
        raise ValueError(f"{name} must be one or two whole numbers of at least {least}, not {extent}")
    return values[0], values[1]


def _channels_last(what: str, x: Symbol) -> Symbol:
    if x.ndim != 4:
        raise ShapeError(f"{what} needs images of shape (rows, channels, height, width), not {x.shape}")
    return transpose(x, TO_NHWC)


def conv2d(
    x: Operand, weight: Operand, bias: Operand | None = None, stride: Extent = 1, padding: Extent | str = 0
) -> Symbol:
    """PyTorch's convolution, which doesn't flip the (out, in, height, width) filters.

    `padding` may also be "valid", for none, or "same", which needs odd filters and a stride of 1.
    """
    x, weight, *biases = promote(x, weight, *([] if bias is None else [bias]), least=float)
    if weight.ndim != 4 or weight.shape[2] is None or weight.shape[3] is None:
        raise ShapeError(f"conv2d needs a weight of shape (out, in, height, width), not {weight.shape}")
    size, steps = (weight.shape[2], weight.shape[3]), pair(stride, "stride", 1)
    if isinstance(padding, str):
        if padding != "valid" and (padding != "same" or steps != (1, 1) or size[0] * size[1] % 2 == 0):
            raise ValueError(f'padding {padding!r} must be "valid", or "same" with odd filters and stride 1')
        padding = 0 if padding == "valid" else (size[0] // 2, size[1] // 2)
    inputs = _channels_last("conv2d", x), transpose(weight, TO_HWIO), *biases
    node = Symbol(CONV, *inputs, size=size, stride=steps, padding=pair(padding, "padding", 0))
    return transpose(node, TO_NCHW)
