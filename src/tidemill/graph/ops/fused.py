"""The ops that fusion makes. They appear only in a network's plans, where every length is known."""

from collections.abc import Sequence

import numpy as np

from tidemill.graph.ops.images import Conv, window_of
from tidemill.graph.ops.kernels import Kernel, WayBack, with_bias
from tidemill.graph.plan import Plan
from tidemill.graph.shapes import Shape
from tidemill.graph.symbol import Symbol
from tidemill_kernels import Array, Call


class Activate(Kernel):
    def forward(self, plan: Plan, node: Symbol, inputs: Sequence[Array], out: Array) -> Call:
        return plan.backend.activate(inputs[0], node.settings["activation"], out)

    def backward(self, plan: Plan, node: Symbol, way: WayBack) -> Call:
        return plan.backend.activate_backward(
            node.settings["activation"], way.out, way.d_out, way.d_inputs[0]
        )


class Dense(Kernel):
    """`activation(x @ weight + bias)`."""

    def shape(self, node: Symbol) -> Shape:
        return node.inputs[0].shape[0], node.inputs[1].shape[1]

    def forward(self, plan: Plan, node: Symbol, inputs: Sequence[Array], out: Array) -> Call:
        return plan.backend.dense(*with_bias(inputs), node.settings["activation"], out)

    def backward(self, plan: Plan, node: Symbol, way: WayBack) -> Call:
        activation = node.settings["activation"]
        return plan.backend.dense_backward(
            way.inputs[0], way.inputs[1], activation, way.out, way.d_out, *with_bias(way.d_inputs)
        )


class ConvReluPool(Conv):
    """A convolution, ReLU, and a max pool over tiles of `pool` cells."""

    def shape(self, node: Symbol) -> Shape:
        rows, height, width, channels = super().shape(node)
        down, across = node.settings["pool"]
        return rows, height // down, width // across, channels

    def forward(self, plan: Plan, node: Symbol, inputs: Sequence[Array], out: Array) -> Call:
        winners = plan.scratch(node.lengths, np.uint8)
        plan.remembered[node] = [*inputs, winners]
        return plan.backend.conv_relu_pool(
            *with_bias(inputs), window_of(node), node.settings["pool"], out, winners
        )

    def backward(self, plan: Plan, node: Symbol, way: WayBack) -> Call:
        x, weight, *_, winners = way.inputs
        return plan.backend.conv_relu_pool_backward(
            x,
            weight,
            window_of(node),
            node.settings["pool"],
            way.out,
            winners,
            way.d_out,
            *with_bias(way.d_inputs),
        )


ACTIVATE, DENSE, CONV_RELU_POOL = Activate("activate"), Dense("dense"), ConvReluPool("conv_relu_pool")
