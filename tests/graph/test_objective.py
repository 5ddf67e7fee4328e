"""A network's gradient and predictions, as training calls them."""

import dataclasses
import pickle

import numpy as np
import pytest

from tests.graph.nets import NETS, Custom, drawn
from tests.graph.running import CROSS_ENTROPY, bound, predict, summed
from tidemill import graph as g
from tidemill import nn
from tidemill.errors import DamageError

x = np.random.default_rng(0).normal(size=(12, 5)).astype(np.float32)
y = np.arange(12, dtype=np.int32) % 3


def noisy():
    with nn.seeded(0):
        layers = (
            nn.Dropout(0.3),
            nn.Linear(5, 9),
            nn.Tanh(),
            nn.LayerNorm(9),
            nn.Linear(9, 9),
            nn.Dropout(0.3),
        )
        return bound(nn.Sequential(*layers, nn.Linear(9, 3)), (5,), CROSS_ENTROPY)


def test_shards_add_up_to_the_batch():
    gradient = bound(drawn("tied")[1], (5,), CROSS_ENTROPY)
    shards = [summed(gradient, x, y, rows) for rows in ([7], [2, 11, 2], [0, 5])]
    np.testing.assert_allclose(sum(shards), summed(gradient, x, y, [0, 2, 2, 5, 7, 11]), atol=1e-5)


def test_the_same_arguments_give_the_same_bits_whatever_ran_before():
    gradient = noisy()
    first = summed(gradient, x, y, noise=2**64 - 1)
    for count in range(1, 13):
        summed(gradient, -x, y, range(count), noise=count)
    assert summed(gradient, x, y, noise=2**64 - 1).tobytes() == first.tobytes()
    assert summed(noisy(), x, y, noise=2**64 - 1).tobytes() == first.tobytes()
    assert summed(gradient, x, y, noise=1).tobytes() != first.tobytes()


def test_the_gradient_under_dropout_follows_the_loss_as_weights_change_in_place():
    gradient = noisy()
    slope = summed(gradient, x, y)[:-1]
    step = 1e-3 * slope / np.linalg.norm(slope)
    gradient.weights += step
    above = summed(gradient, x, y)[-1]
    gradient.weights -= 2 * step
    assert (above - summed(gradient, x, y)[-1]) / 2 == pytest.approx(slope @ step, rel=1e-2)


def test_a_frozen_parameter_gets_neither_gradient_nor_decay():
    net = nn.Sequential(nn.Linear(5, 4).requires_grad_(False), nn.Linear(4, 3))
    gradient = bound(net, (5,), CROSS_ENTROPY)
    slopes = gradient.network.unpack(summed(gradient, x, y))
    assert [bool(value.any()) for value in slopes.values()] == [False, False, True, True]
    assert gradient.network.decayed == 12


def test_an_arena_of_the_wrong_kind_never_reaches_a_kernel():
    with pytest.raises(g.ShapeError, match="int64"):
        summed(noisy(), x, y.astype(np.int64))


@pytest.mark.parametrize("rows", [0, 1, 2500])
def test_prediction_takes_any_number_of_rows_and_has_no_dropout(rows):
    net, many = nn.Sequential(nn.Linear(5, 3), nn.Dropout()), np.random.default_rng(0).normal(size=(rows, 5))
    np.testing.assert_allclose(predict(net, many), net[0](many), atol=1e-5)


def test_prediction_by_a_net_that_mixes_rows_takes_the_call_as_its_batch():
    net = Custom(lambda x, layer: layer(x - x.mean(0)), nn.Linear(1, 2))
    many = np.linspace(0, 1, 3000)[:, None]
    np.testing.assert_allclose(predict(net, many), net.parts[0](many - 0.5), atol=1e-4)


@pytest.mark.parametrize("name", NETS)
def test_unpacking_undoes_packing_in_a_pickled_network(name):
    input_shape, module = drawn(name)
    network = nn.trace(module, input_shape)
    flat = network.pack(module.state_dict())
    assert len(flat) == sum(parameter.data.size for parameter in module.parameters())
    np.testing.assert_equal(pickle.loads(pickle.dumps(network)).unpack(flat), module.state_dict())


def test_flops_count_the_products():
    net = nn.Sequential(nn.Conv2d(2, 4, 3, bias=False), nn.Flatten(), nn.Linear(16, 5, bias=False))
    assert nn.trace(net, (2, 4, 4)).flops_per_row == 3 * 2 * (16 * 18 + 16 * 5)


def test_an_op_from_a_newer_release_asks_for_an_upgrade():
    network = nn.trace(nn.Linear(2, 2), (2,))
    newer = dataclasses.replace(network, records=(network.records[0]._replace(op="attention"),))
    with pytest.raises(DamageError, match=r"attention.*upgrade"):
        newer.graph(g.input(shape=(1, 2)), training=False)
