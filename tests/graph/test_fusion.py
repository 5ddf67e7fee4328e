"""Fusion and the choice of layouts change the kernels, and nothing else."""

import numpy as np
import pytest

from tests.graph.nets import NETS, drawn
from tests.graph.running import CROSS_ENTROPY, SQUARED, assert_plan_equals_graph, predict
from tidemill import graph as g
from tidemill import nn
from tidemill.graph.compiler.fusion import fuse, fuse_loss
from tidemill.graph.objective import Loss
from tidemill.graph.ops.batches import GATHER
from tidemill.graph.traversal import ordered


def kernels_of(module, input_shape):
    """The ops of the training plan's forward pass, less the leaves and the reshapes, which cost nothing."""
    rows, features = g.input("rows", (4,), "int32"), int(np.prod(input_shape))
    batch = g.Symbol(GATHER, g.input("x", (None, features)), rows, row_shape=(features,))
    output, _ = nn.trace(module, input_shape).laid_out(batch, training=True)
    total, _ = fuse_loss(fuse(output), g.vector("y", "int32"), rows)
    return [node.op.name for node in ordered([total]) if node.inputs and node.op.name != "reshape"]


@pytest.mark.parametrize("name", NETS)
def test_each_pattern_becomes_its_kernel(name):
    input_shape, module = drawn(name)
    kernels = kernels_of(module, input_shape)
    # A transposition is a copy, and only a weight that is read both ways or a reduction of images needs one.
    assert kernels.count("transpose") == (name in ("tied and transposed", "no dense end"))
    assert [kernel for kernel in kernels if kernel != "transpose"] == NETS[name][2].split()


def test_dropout_doesnt_break_the_patterns():
    net = nn.Sequential(
        *(nn.Conv2d(1, 2, 3), nn.Dropout(), nn.Flatten(), nn.Dropout()),
        *(nn.Linear(8, 4), nn.ReLU(), nn.Dropout(), nn.Linear(4, 2)),
    )
    assert kernels_of(net, (1, 4, 4)) == ["gather", "conv2d", "dropout", "dropout", "chain"]


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize(("rows", "kernels"), [(1, "reference"), (7, "reference"), (7, "fused")])
def test_the_fused_plan_equals_the_float64_graph(name, rows, kernels):
    input_shape, module = drawn(name)
    generator = np.random.default_rng(2)
    x, labels = generator.normal(size=(rows, *input_shape)), generator.integers(3, size=rows, dtype=np.int32)
    np.testing.assert_allclose(predict(module, x), module(x), atol=1e-4)
    assert_plan_equals_graph(module, x, labels, CROSS_ENTROPY, kernels)
    assert_plan_equals_graph(module, x, labels, Loss("cross_entropy", (0.5, 2, 3)), kernels)
    assert_plan_equals_graph(module, x, np.eye(3, dtype=np.float32)[labels], SQUARED, kernels)
