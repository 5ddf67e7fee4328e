"""The ops that fusion makes. They appear only in a network's executables, where every length is known."""

from collections.abc import Sequence

import numpy as np

from tidemill.graph.compiler.executable import Executable
from tidemill.graph.ops.images import Conv, window_of
from tidemill.graph.ops.kernels import BackwardArrays, Kernel, with_bias
from tidemill.graph.shapes import Shape
from tidemill.graph.symbol import Symbol
from tidemill_kernels import Array, Call


class Activate(Kernel):
    def forward(self, code: Executable, node: Symbol, inputs: Sequence[Array], out: Array) -> Call:
        return code.backend.activate(inputs[0], node.settings["activation"], out)

    def backward(self, code: Executable, node: Symbol, back: BackwardArrays) -> Call:
        return code.backend.activate_backward(
            node.settings["activation"], back.out, back.d_out, back.d_inputs[0]
        )


class Dense(Kernel):
    """`activation(x @ weight + bias)`."""

    def shape(self, node: Symbol) -> Shape:
        return node.inputs[0].shape[0], node.inputs[1].shape[1]

    def forward(self, code: Executable, node: Symbol, inputs: Sequence[Array], out: Array) -> Call:
        return code.backend.dense(*with_bias(inputs), node.settings["activation"], out)

    def backward(self, code: Executable, node: Symbol, back: BackwardArrays) -> Call:
        activation = node.settings["activation"]
        return code.backend.dense_backward(
            back.inputs[0], back.inputs[1], activation, back.out, back.d_out, *with_bias(back.d_inputs)
        )


class ConvReluPool(Conv):
    """A convolution, ReLU, and a max pool over tiles of `pool` cells."""

    def shape(self, node: Symbol) -> Shape:
        rows, height, width, channels = super().shape(node)
        down, across = node.settings["pool"]
        return rows, height // down, width // across, channels

    def forward(self, code: Executable, node: Symbol, inputs: Sequence[Array], out: Array) -> Call:
        winners = code.scratch(node.lengths, np.uint8)
        code.remembered[node] = [*inputs, winners]
        return code.backend.conv_relu_pool(
            *with_bias(inputs), window_of(node), node.settings["pool"], out, winners
        )

    def backward(self, code: Executable, node: Symbol, back: BackwardArrays) -> Call:
        x, weight, *_, winners = back.inputs
        return code.backend.conv_relu_pool_backward(
            x,
            weight,
            window_of(node),
            node.settings["pool"],
            back.out,
            winners,
            back.d_out,
            *with_bias(back.d_inputs),
        )


ACTIVATE, DENSE, CONV_RELU_POOL = Activate("activate"), Dense("dense"), ConvReluPool("conv_relu_pool")
