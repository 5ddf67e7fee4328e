"""onnxruntime computes every op as Tidemill does."""

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.graph.cases import CASES, Around
from tidemill import graph as g
from tidemill import nn
from tidemill.errors import InputError
from tidemill.export.onnx_model import IR_VERSION, OPSET
from tidemill.export.onnx_ops import Writer


def translated(module, row_shape):
    network, x = nn.trace(module, row_shape), g.input("x", (None, *row_shape))
    output, leaves = network.graph(x, training=False)
    writer = Writer({x: "x"})
    writer.names |= {leaf: writer.constant(module.state_dict()[leaf.name]) for leaf in leaves}
    writer.add("Identity", writer.write(output), output="y")
    inputs, outputs = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, symbol.shape)]
        for name, symbol in (("x", x), ("y", output))
    )
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_model(writer.graph(inputs, outputs), ir_version=IR_VERSION, opset_imports=opsets)


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].expect])
def test_onnxruntime_agrees(name):
    module, x = Around(CASES[name]), CASES[name].arrays()[0].astype(np.float32)
    model = translated(module, x.shape[1:])
    onnx.checker.check_model(model, full_check=True)
    (y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(y, module(x), atol=1e-4)


def test_images_stay_channels_first():
    net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Dropout(), nn.MaxPool2d(2), nn.Flatten())
    kinds = [node.op_type for node in translated(net, (1, 6, 6)).graph.node]
    assert kinds == ["Conv", "Relu", "MaxPool", "Reshape", "Identity"]


def test_an_op_that_onnx_lacks_is_refused():
    x = g.input("x", (None, 4))
    with pytest.raises(InputError, match="has no form in ONNX"):
        Writer({x: "x"}).write(g.dropout(x))
