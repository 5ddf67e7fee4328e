"""Embeddings, batch norm, adaptive pooling and batched products follow PyTorch's, on every back end."""

import numpy as np
import pytest

from tests.kernels.conftest import backend  # noqa: F401
from tidemill import graph as g
from tidemill import nn
from tidemill.graph.losses import Loss
from tidemill.graph.objective import Forward, Gradient
from tidemill.graph.sums import Sums
from tidemill.nn.optimisers import Optimiser, Update

torch = pytest.importorskip("torch", reason="PyTorch is the oracle here, and isn't installed")

ROWS, RATE, CATEGORIES = 8, 0.02, 30


def coded(nn, sparse=False, mode="mean"):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(CATEGORIES, 3, padding_idx=1, sparse=sparse)
            self.bag = nn.EmbeddingBag(CATEGORIES, 5, mode=mode, padding_idx=0, sparse=sparse)
            self.heads = nn.ModuleList(nn.Linear(width, 4) for width in (2, 9, 3, 5))

        def forward(self, x, codes):
            parts = x, self.table(codes).flatten(1), self.table(codes[:, 0]), self.bag(codes)
            return sum(head(part).tanh() for head, part in zip(self.heads, parts, strict=True))

    return Net(), (5,), 3


def normed_table(nn):
    layers = (
        nn.BatchNorm1d(6, affine=False, momentum=None),
        nn.ELU(),
        nn.Linear(6, 9, bias=False),
        nn.BatchNorm1d(9),
    )
    return nn.Sequential(*layers, nn.ReLU(), nn.Linear(9, 4)), (6,), 0


def normed_images(nn):
    net = nn.Sequential(
        *(nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3), nn.ReLU(), nn.AdaptiveMaxPool2d((4, 3))),
        *(nn.AdaptiveAvgPool2d((3, None)), nn.Flatten(2), nn.BatchNorm1d(3), nn.Flatten(), nn.Linear(27, 4)),
    )
    return net, (2, 8, 7), 0


def attention(nn):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.query, self.head = nn.Linear(3, 3, bias=False), nn.Linear(3, 3)
            self.members = nn.Linear(4, 24, bias=False)

        def forward(self, x):
            mixed = (self.query(x) @ x.transpose(1, 2)).softmax(-1).bmm(x)
            return (self.head(mixed).flatten(1) @ self.members.weight.reshape(2, 12, 4)).mean(0)

    return Net(), (4, 3), 0


def batches(shape, codes):
    rng = np.random.default_rng(0)
    for _ in range(10):
        x = rng.normal(size=(ROWS, *shape)).astype(np.float32)
        if codes:
            x[:, -codes:] = rng.integers(CATEGORIES, size=(ROWS, codes))
        yield x, rng.integers(4, size=ROWS, dtype=np.int32)


def their_outputs(net, x, codes):
    x = torch.from_numpy(x)
    return net(x[:, :-codes], x[:, -codes:].long()) if codes else net(x)


def assert_ten_steps_agree(device, ours, theirs, optimiser, their_optimisers, **loss):
    (ours, shape, codes), theirs = ours, theirs[0]
    theirs.load_state_dict({key: torch.from_numpy(value) for key, value in ours.state_dict().items()})
    network = nn.trace(ours, shape, codes=codes)
    assert network.mixes_rows is None
    sums, weights = Sums(network, ROWS), device.upload(network.pack(ours.state_dict()))
    gradient, total = (
        Gradient(network, Loss("cross_entropy", **loss), device, weights, sums),
        device.empty((sums.size,)),
    )
    slots = [device.upload(np.zeros(network.size, np.float32)) for _ in optimiser.slots]
    update, rows = Update(optimiser, device, sums, weights, slots, total), np.arange(ROWS, dtype=np.int32)
    arena = device.empty((ROWS, np.prod(shape))), device.empty((ROWS,), np.int32)

    for step, (x, y) in enumerate(batches(shape, codes)):
        device.fill(arena[0], x.reshape(ROWS, -1))
        device.fill(arena[1], y)
        gradient(*arena, device.upload(rows), 0, total)
        update(ROWS, RATE, step)
        theirs.zero_grad()
        expected = torch.nn.functional.cross_entropy(
            their_outputs(theirs, x, codes), torch.from_numpy(y).long(), **loss
        )
        expected.backward()
        if optimiser.clip_norm:
            torch.nn.utils.clip_grad_norm_(theirs.parameters(), optimiser.clip_norm)
        for each in their_optimisers:
            each.step()
        assert device.download(total)[-1] / ROWS == pytest.approx(expected.item(), rel=1e-4)

    start, end = ours.state_dict(), network.unpack(device.download(weights))
    assert list(end) == list(theirs.state_dict())
    for key, value in theirs.state_dict().items():
        assert end[key].dtype == value.numpy().dtype
        assert np.linalg.norm(end[key] - value.numpy()) < 1e-3 * np.linalg.norm(value.numpy() - start[key]), (
            key
        )
    predicted = Forward(network, device, weights)(x.reshape(ROWS, -1))
    np.testing.assert_allclose(predicted, their_outputs(theirs.eval(), x, codes).detach(), atol=1e-4)


def groups(net, decay):
    weights, others = ([p for p in net.parameters() if (p.ndim > 1) == decays] for decays in (True, False))
    return [{"params": weights, "weight_decay": decay}, {"params": others, "weight_decay": 0}]


@pytest.fixture(autouse=True)
def seeded():
    with nn.seeded(0):
        yield


@pytest.mark.parametrize("build", [coded, normed_table, normed_images, attention])
def test_ten_adamw_steps_agree(backend, build):  # noqa: F811
    theirs, optimiser = build(torch.nn), Optimiser("adamw", weight_decay=0.5, clip_norm=1.0)
    assert_ten_steps_agree(
        backend, build(nn), theirs, optimiser, [torch.optim.AdamW(groups(theirs[0], 0.5), RATE)]
    )


@pytest.mark.parametrize("mode", ["sum", "max"])
def test_a_sparse_table_descends_as_a_dense_one_does(backend, mode):  # noqa: F811
    ours, theirs = coded(nn, True, mode), coded(torch.nn, False, mode)
    rule = torch.optim.SGD(theirs[0].parameters(), RATE)
    assert_ten_steps_agree(backend, ours, theirs, Optimiser("sgd", clip_norm=0.5), [rule])


def test_adam_moves_a_sparse_table_as_sparse_adam_does(backend):  # noqa: F811
    theirs = coded(torch.nn, True)
    table, bag, *dense = theirs[0].parameters()
    # SparseAdam adds its epsilon before it corrects the bias, so both sides all but drop it.
    rules = [torch.optim.SparseAdam([table, bag], RATE, eps=1e-15), torch.optim.Adam(dense, RATE, eps=1e-15)]
    assert_ten_steps_agree(backend, coded(nn, True), theirs, Optimiser("adam", epsilon=1e-15), rules)


def test_ten_steps_with_label_smoothing_agree(backend):  # noqa: F811
    theirs = normed_table(torch.nn)
    rule = torch.optim.SGD(theirs[0].parameters(), RATE)
    assert_ten_steps_agree(backend, normed_table(nn), theirs, Optimiser("sgd"), [rule], label_smoothing=0.2)


def test_calling_batch_norm_on_arrays_moves_its_statistics_only_in_training():
    ours, theirs = nn.BatchNorm2d(2), torch.nn.BatchNorm2d(2)
    for training, (x, _) in zip((True, True, False), batches((2, 3, 3), 0), strict=False):
        np.testing.assert_allclose(
            ours.train(training)(x), theirs.train(training)(torch.from_numpy(x)).detach(), atol=1e-5
        )
    for key, value in theirs.state_dict().items():
        np.testing.assert_allclose(ours.state_dict()[key], value, atol=1e-6)


def test_a_lone_row_leaves_the_running_variance_alone():
    norm = nn.BatchNorm1d(2)
    assert not norm(np.ones((1, 2))).any()
    assert norm.running_var.data.tolist() == [1, 1]


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_may_be_given_by_offsets(mode):
    ours, theirs = (each.EmbeddingBag(6, 2, mode=mode, padding_idx=2) for each in (nn, torch.nn))
    ours.load_state_dict(theirs.state_dict())
    arguments = np.array([1, 2, 4, 5, 4, 2]), np.array([0, 3, 3, 5])
    np.testing.assert_allclose(
        ours(*arguments), theirs(*map(torch.from_numpy, arguments)).detach(), atol=1e-6
    )


def test_mistakes_are_named():
    with pytest.raises(IndexError, match="code 7 is outside an embedding of 7 rows"):
        nn.Embedding(7, 2)([7])
    with pytest.raises(g.ShapeError, match=r"BatchNorm2d\(3\) needs shape \(rows, 3, height, width\)"):
        nn.BatchNorm2d(3)(np.ones((4, 3)))


def test_a_table_is_sparse_if_it_is_large_and_only_looked_up():
    class Net(nn.Module):
        def __init__(self, rows, tied=False):
            self.table, self.tied = nn.Embedding(rows, 4), tied

        def forward(self, x, codes):
            return self.table(codes[:, 0]) @ self.table.weight.T if self.tied else self.table(codes[:, 0])

    roles = [nn.trace(net, (1,), codes=1).placements[0].role for net in (Net(99), Net(9999), Net(9999, True))]
    assert roles == ["decayed", "decayed table", "decayed"]
