"""From the same weights and batches, training follows PyTorch's."""

import numpy as np
import pytest

from tests.graph.running import CROSS_ENTROPY, bound, summed
from tests.nn.twins import INPUT_SHAPES, mlp
from tidemill import nn
from tidemill.graph.losses import Loss
from tidemill.nn.optimisers import Optimiser

torch = pytest.importorskip("torch", reason="PyTorch is the oracle here, and isn't installed")

STEPS, ROWS, RATE = 10, 8, 0.01


def their_step(net, optimiser):
    weights, others = ([p for p in net.parameters() if (p.ndim > 1) == decays] for decays in (True, False))
    groups = [{"params": weights, "weight_decay": optimiser.l2}, {"params": others}]
    if optimiser.kind == "adam":
        rule = torch.optim.Adam(groups, RATE)
    else:
        momentum = 0 if optimiser.kind == "sgd" else optimiser.momentum
        rule = torch.optim.SGD(groups, RATE, momentum, nesterov=optimiser.kind == "nesterov")

    def step(x, y):
        rule.zero_grad()
        loss = torch.nn.functional.cross_entropy(net(torch.from_numpy(x)), torch.from_numpy(y).long())
        loss.backward()
        if optimiser.clip_norm:
            torch.nn.utils.clip_grad_norm_(net.parameters(), optimiser.clip_norm)
        rule.step()
        return loss.item()

    return step


def assert_ten_steps_agree(build, optimiser, kernels):
    with nn.seeded(0):
        ours, theirs = build(nn), build(torch.nn)
    theirs.load_state_dict({key: torch.from_numpy(value) for key, value in ours.state_dict().items()})
    step_theirs = their_step(theirs, optimiser)
    gradient = bound(ours, INPUT_SHAPES[build], CROSS_ENTROPY, kernels)
    network, weights = gradient.network, gradient.weights
    slots = tuple(np.zeros_like(weights) for _ in optimiser.slots)

    generator = np.random.default_rng(0)
    for step in range(STEPS):
        x = generator.normal(size=(ROWS, *INPUT_SHAPES[build])).astype(np.float32)
        y = generator.integers(10, size=ROWS, dtype=np.int32)
        out = summed(gradient, x, y)
        optimiser.update(gradient.backend, network, weights, slots, out, ROWS, RATE, step)
        assert out[-1] / ROWS == pytest.approx(step_theirs(x, y), rel=1e-4)

    # Measured against the distance moved, which is stricter than against the weights.
    start, end = ours.state_dict(), network.unpack(weights)
    for key, expected in theirs.state_dict().items():
        assert np.linalg.norm(end[key] - expected.numpy()) < 1e-4 * np.linalg.norm(
            expected.numpy() - start[key]
        ), key


@pytest.mark.parametrize("build", INPUT_SHAPES)
@pytest.mark.parametrize("kernels", ["reference", "fused"])
def test_ten_momentum_steps_agree(build, kernels):
    assert_ten_steps_agree(build, Optimiser("momentum", 0.9), kernels)


@pytest.mark.parametrize("kind", ["sgd", "momentum", "nesterov", "adam"])
def test_each_optimiser_agrees_under_l2_and_clipping(kind):
    assert_ten_steps_agree(mlp, Optimiser(kind, 0.9, l2=0.05, clip_norm=2.0), "fused")


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("weight", [None, np.array([1.0, 2.0, 5.0])])
@pytest.mark.parametrize("labels", [np.array([2, 0]), np.array([[0.5, 0.5, 0], [0.1, 0.2, 0.7]])])
@pytest.mark.parametrize("smoothing", [0.0, 0.3])
def test_cross_entropy_agrees(labels, weight, reduction, smoothing):
    arguments = np.array([[1.0, -2.0, 3.0], [0.0, 0.5, 0.1]]), labels, weight
    tensors = [None if array is None else torch.from_numpy(array) for array in arguments]
    expected = torch.nn.functional.cross_entropy(*tensors, reduction=reduction, label_smoothing=smoothing)
    np.testing.assert_allclose(
        nn.cross_entropy(*arguments, reduction=reduction, label_smoothing=smoothing), expected.numpy()
    )


def test_training_smooths_weighted_labels_as_pytorch_does():
    net, weights = nn.Linear(4, 3), (1.0, 2.0, 5.0)
    x, y = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32), np.arange(6, dtype=np.int32) % 3
    arguments = torch.from_numpy(net(x)), torch.from_numpy(y).long(), torch.tensor(weights)
    expected = torch.nn.functional.cross_entropy(*arguments, reduction="sum", label_smoothing=0.1)
    found = summed(bound(net, (4,), Loss("cross_entropy", weights, 0.1)), x, y)[-1]
    assert found == pytest.approx(expected.item(), rel=1e-5)
