"""Tracing a module into a network."""

import numpy as np
import pytest

from tests.graph.nets import Custom
from tidemill import graph as g
from tidemill import nn
from tidemill.graph.traversal import ordered

stray = g.shared(np.ones(2))


def test_tracing_records_both_modes_and_restores_the_modules_own():
    net = nn.Sequential(nn.Linear(3, 2), nn.Dropout()).eval()
    network, x = nn.trace(net, (3,)), g.input(shape=(1, 3))
    assert [network.graph(x, training=mode)[0].op.name for mode in (True, False)] == ["dropout", "add"]
    assert not net[1].training


def test_a_last_softmax_is_left_to_the_loss_when_classifying():
    layer = nn.Linear(3, 2)
    with_softmax, without = nn.Sequential(layer, nn.Softmax(1)), nn.Sequential(layer)
    assert nn.trace(with_softmax, (3,), logits=True) == nn.trace(without, (3,))
    assert nn.trace(with_softmax, (3,)) != nn.trace(without, (3,))


def test_numpys_constants_dont_widen_the_network():
    network = nn.trace(Custom(lambda x, layer: layer(x * np.ones(3)), nn.Linear(3, 2)), (3,))
    output, _ = network.graph(g.input(shape=(1, 3)), training=True)
    assert {node.dtype.name for node in ordered([output])} == {"float32"}


def test_one_number_a_row_is_one_output():
    assert nn.trace(Custom(lambda x, layer: layer(x).squeeze(-1), nn.Linear(3, 1)), (3,)).outputs == 1


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda x, layer: x @ layer.weight.data.T + layer.bias, r"parameter parts.0.weight.*\.data"),
        (lambda x, layer: layer(x) * stray, "make it an nn.Parameter"),
        (lambda x, layer: layer(x) * g.scalar("t"), "input <t"),
        (lambda x, layer: (layer(x), x), "must return one symbol"),
        (lambda x, layer: layer(x).sum(0, keepdims=True), r"\(n, outputs\), not \(1, 2\)"),
        (lambda x, layer: layer(x).reshape(-1, 7), r"shape \(n, 2\) can't become \(-1, 7\)"),
        (lambda x, layer: layer(x + x[1]), "with a batch of size 1: index 1"),
    ],
)
def test_a_module_that_cant_be_trained_is_refused(forward, message):
    with pytest.raises(ValueError, match=message):
        nn.trace(Custom(forward, nn.Linear(3, 2)), (3,))


def test_functional_dropout_is_off_in_predictions():
    class Net(nn.Linear):
        def forward(self, x):
            return nn.functional.dropout(super().forward(x))

    network, x = nn.trace(Net(3, 2), (3,)), g.input(shape=(1, 3))
    assert [network.graph(x, training=mode)[0].op.name for mode in (True, False)] == ["dropout", "add"]
