"""Every declared op: its values, its gradients, and its life inside a network."""

import json

import numpy as np
import pytest

from tests.graph.cases import CASES, Around
from tests.graph.running import SQUARED, assert_plan_equals_graph, predict
from tidemill import graph as g
from tidemill import nn
from tidemill.graph.network import Network
from tidemill.graph.op import OPS
from tidemill.graph.traversal import ordered

each_case = pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
each_exact_case = pytest.mark.parametrize(
    "case", [pytest.param(case, id=name) for name, case in CASES.items() if case.expect]
)


def inputs_of(case, dtype="float64", rows=None):
    first, *others = case.shapes
    return [g.input(shape=shape, dtype=dtype) for shape in [(rows, *first[1:]), *others]]


def assert_gradient_matches_differences(inputs, output, arrays):
    """Along a random direction in each input, with a random weight on each element of the output."""
    generator = np.random.default_rng(0)
    weights = generator.normal(size=g.function(inputs, output)(*arrays).shape)
    cost = g.sum(output * weights)
    evaluate = g.function(inputs, [cost, *g.grad(cost, inputs)])

    def at(position, shift):
        with nn.seeded(0):
            return evaluate(*(array + shift if n == position else array for n, array in enumerate(arrays)))

    for position, array in enumerate(arrays):
        step = 1e-6 * generator.normal(size=array.shape)
        gradient = at(position, 0)[1 + position]
        assert (gradient.shape, gradient.dtype) == (array.shape, np.float64)
        difference = (at(position, step)[0] - at(position, -step)[0]) / 2
        assert np.sum(gradient * step) == pytest.approx(difference, rel=1e-6, abs=1e-13)


@each_exact_case
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("float32", 1e-4)])
def test_values_equal_numpys(case, dtype, tolerance):
    inputs, expected = inputs_of(case, dtype), case.expect(*case.arrays())
    output = case.build(*inputs)
    actual = g.function(inputs, output)(*case.arrays())
    assert actual.shape == expected.shape
    assert output.shape[1:] == expected.shape[1:]
    np.testing.assert_allclose(actual, expected, atol=tolerance)


@each_case
@pytest.mark.parametrize("rows", [5, None])
def test_gradient_matches_finite_differences(case, rows):
    inputs = inputs_of(case, rows=rows)
    assert_gradient_matches_differences(inputs, case.build(*inputs), case.arrays())


@pytest.mark.parametrize("name", [name for name in CASES if "2d" not in name])
def test_gradient_of_a_gradient_matches_finite_differences(name):
    inputs = inputs_of(CASES[name])
    slope = g.grad(g.sum(g.sin(CASES[name].build(*inputs))), inputs[0])
    assert_gradient_matches_differences(inputs, slope, CASES[name].arrays())


def test_the_cases_reach_every_op():
    reached = set()
    for case in CASES.values():
        inputs = inputs_of(case, "float32")
        cost = g.sum(case.build(*inputs))
        reached |= {node.op.name for node in ordered([cost, *g.grad(cost, inputs)])}
    made_by_the_compiler = {
        "conv_relu_pool",
        "with_winners",
        "gather",
        "gather_images",
        "checked",
        "checked_lookup",
        "bitwise_xor",
        "right_shift",
    }
    without_a_true_gradient = {"shared", "stop_gradient"}
    # These have tests of their own, against PyTorch.
    of_batch_norm = {"increment", "shard_statistic"}
    assert set(OPS) - reached == made_by_the_compiler | without_a_true_gradient | of_batch_norm


@each_case
def test_mixing_of_rows_is_seen(case):
    assert (nn.trace(Around(case), case.shapes[0][1:]).mixes_rows is not None) == case.mixes


@each_exact_case
def test_a_network_computes_what_its_module_does(case):
    module, x = Around(case), case.arrays()[0]
    outputs = module(x)
    np.testing.assert_allclose(predict(module, x), outputs, atol=1e-4)
    assert_plan_equals_graph(module, x, np.ones_like(outputs), SQUARED, "fused")


@each_case
def test_a_network_survives_json(case):
    network = nn.trace(Around(case), case.shapes[0][1:])
    copy = Network.from_json(json.loads(json.dumps(network.to_json(), allow_nan=False)))
    assert copy == network
    assert hash(copy) == hash(network)
