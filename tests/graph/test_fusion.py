"""Fusion and the choice of layouts change the kernels, and nothing else."""

import numpy as np
import pytest

import tidemill_kernels
from tests.graph.nets import NETS, Custom, drawn
from tests.graph.running import CROSS_ENTROPY, SQUARED, assert_plan_equals_graph, bound, predict, summed
from tidemill import graph as g
from tidemill import nn
from tidemill.graph.compiler.executable import Executable
from tidemill.graph.losses import Loss
from tidemill_kernels.cpu.native.programs import Program


def steps_of(module, input_shape, rows=4):
    """The kernels of a training step, less the leaves and the views, which cost nothing."""
    steps = bound(module, input_shape, SQUARED)._compile(rows).code._last.steps
    return [step for step in steps if step.results[0].inputs and step.results[0].op.role != "view"]


def ops_of(step):
    return {term.op for term in step.formula.terms} if step.formula else {step.results[0].op.name}


@pytest.mark.parametrize(
    ("name", "count"), [("convolutional", 2), ("convolutional, by hand", 1), ("other pools", 0)]
)
def test_a_convolution_relu_and_a_pool_in_either_order_are_one_kernel(name, count):
    input_shape, module = drawn(name)
    assert sum("with_winners" in ops_of(step) for step in steps_of(module, input_shape)) == count


@pytest.mark.parametrize(("activation", "stored"), [(nn.ReLU, 1), (nn.Tanh, 1), (nn.GELU, 2), (nn.SiLU, 3)])
def test_an_activation_is_the_tail_of_a_product_both_ways(activation, stored):
    steps = steps_of(nn.Sequential(nn.Linear(5, 9), activation(), nn.Linear(9, 3)), (5,))
    forward, backward, bias = (step for step in steps if step.formula and step.shape == (4, 9))
    assert forward.product is not None and backward.product is not None
    assert len(forward.results) == stored
    assert not ops_of(backward) & {"exp", "tanh"}
    assert ops_of(bias) == {"input"}


def test_a_step_with_branches_is_one_native_call_over_tiles_that_share_their_buffers():
    def branching(x, first, norm, second, last):
        inner = first(x)
        return last(g.concatenate([inner + second(g.dropout(g.gelu(norm(inner)))), g.softmax(inner)], 1))

    with nn.seeded(0):
        net = Custom(branching, nn.Linear(5, 96), nn.LayerNorm(96), nn.Linear(96, 96), nn.Linear(192, 3))
    x, y = np.random.default_rng(0).normal(size=(1001, 5)), np.arange(1001, dtype=np.int32) % 3
    gradient = bound(net, (5,), CROSS_ENTROPY, "fused")
    expected = summed(bound(net, (5,), CROSS_ENTROPY), x, y, noise=7)
    np.testing.assert_allclose(summed(gradient, x, y, noise=7), expected, atol=1e-5 * abs(expected).max())

    step = gradient._steps[1001]
    ((call, _),) = step.bindings.values()
    assert isinstance(call, Program)
    assert len(step.code._tiled._spans) > 4
    _, emitter = next(iter(step.code._tiled._emitters.values()))
    assert len({id(array) for _, array in emitter._lent.values()}) < 0.8 * len(emitter._lent)


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize(("rows", "kernels"), [(1, "reference"), (7, "reference"), (7, "fused")])
def test_the_compiled_step_equals_the_float64_graph(name, rows, kernels):
    input_shape, module = drawn(name)
    generator = np.random.default_rng(2)
    x, labels = generator.normal(size=(rows, *input_shape)), generator.integers(3, size=rows, dtype=np.int32)
    np.testing.assert_allclose(predict(module, x), module(x), atol=1e-4)
    assert_plan_equals_graph(module, x, labels, CROSS_ENTROPY, kernels)
    assert_plan_equals_graph(module, x, labels, Loss("cross_entropy", (0.5, 2, 3)), kernels)
    assert_plan_equals_graph(module, x, np.eye(3, dtype=np.float32)[labels], SQUARED, kernels)


@pytest.mark.parametrize("kernels", ["reference", "fused"])
@pytest.mark.parametrize(("logit", "label"), [(np.nan, 0), (np.inf, 0), (0, -1), (0, 3)])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_broken_logit_or_label_makes_the_loss_nan(kernels, logit, label):
    gradient = bound(
        Custom(lambda x, shift: x + shift, nn.Parameter(np.zeros(3))), (3,), CROSS_ENTROPY, kernels
    )
    assert summed(gradient, np.array([[1e4, -1e4, 0], [-300, -200, -100]]), np.int32([1, 2]))[-1] == 2e4
    assert np.isnan(summed(gradient, np.array([[0, 1, 2], [1, logit, 0]]), np.int32([1, label]))[-1])


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_keeps_the_mean_and_neighbouring_masks_are_unrelated(rate):
    x, backend = g.input(shape=(300, 200)), tidemill_kernels.load()
    code, outs = (
        Executable([g.dropout(x, rate), g.dropout(x, rate)], backend),
        np.empty((2, 300, 200), np.float32),
    )
    call, masks = code.bind({x: np.ones(x.shape, np.float32)}, list(outs)), []
    for seed in range(2):
        code.noise[0] = seed
        call()
        assert outs.mean() == pytest.approx(1, abs=0.03)
        masks += list(outs == 0)
    shifted = [np.roll(masks[0], shift) for shift in (1, 2, 200)]
    assert np.mean(masks) == pytest.approx(rate, abs=0.005)
    assert np.abs(np.corrcoef(np.reshape(masks + shifted, (7, -1))) - np.eye(7)).max() < 0.02
