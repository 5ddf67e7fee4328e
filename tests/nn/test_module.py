"""Modules: nesting, keys, tied weights, modes, and weights in files."""

import copy

import numpy as np
import pytest

from tidemill import graph as g
from tidemill import nn
from tidemill.errors import InputError

rows = np.random.default_rng(0).normal(size=(6, 2))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(np.ones(2))
        self.steps = [nn.Linear(2, 2, bias=False), nn.Tanh()]
        self.heads = {"main": nn.ModuleList([nn.Linear(2, 2)])}

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return self.gain * self.heads["main"][0](x)


def tied():
    twice = nn.Linear(2, 2)
    return nn.Sequential(twice, nn.ReLU(), twice)


def test_keys_follow_the_attributes():
    keys = ["0.gain", "0.steps.0.weight", "0.heads.main.0.weight", "0.heads.main.0.bias"]
    assert [key for key, _ in nn.Sequential(Block()).named_parameters()] == keys


def test_an_array_gives_an_array_and_a_symbol_a_symbol():
    net, x = Block(), g.input("x", (None, 2))
    assert net(rows).dtype == np.float32
    assert net(rows[0].tolist()).shape == (2,)
    np.testing.assert_array_equal(net(x).eval({x: rows}), net(rows))


def test_a_layer_that_is_given_an_array_inside_forward_still_trains():
    class Table(nn.Module):
        def __init__(self):
            self.inner = nn.Linear(2, 2)

        def forward(self, x):
            return x @ self.inner(np.eye(2))

    net, x = Table(), g.input("x", (None, 2))
    assert g.grad(net(x).sum(), net.inner.weight).eval({x: rows}).any()


def test_a_sequential_is_indexed_sliced_and_changed_like_a_list():
    net = nn.Sequential({"first": nn.Linear(2, 3), "bend": nn.ReLU()}).append(nn.Linear(3, 1))
    net[1] = nn.Tanh()
    assert (len(net), net[0], net[-1].out_features) == (3, net.first, 1)
    assert list(net[1:].state_dict()) == ["2.weight", "2.bias"]
    np.testing.assert_array_equal(net[2:](net[:2](rows)), net(rows))
    with pytest.raises(TypeError, match=r"write ReLU\(\)"):
        nn.Sequential(nn.ReLU)


def test_repr_shows_the_tree():
    assert repr(nn.Sequential(nn.Sequential(nn.Linear(5, 2), nn.ReLU()), nn.Dropout(0.1))).splitlines() == [
        "Sequential(",
        "  (0): Sequential(",
        "    (0): Linear(in_features=5, out_features=2, bias=True)",
        "    (1): ReLU()",
        "  )",
        "  (1): Dropout(p=0.1)",
        ")",
    ]


def test_a_tied_layer_is_one_set_of_parameters_under_two_keys():
    net = copy.deepcopy(tied())
    net[0].weight.data[0, 0] = 100
    assert len(net.parameters()) == 2
    assert net.state_dict()["2.weight"][0, 0] == 100


def test_apply_visits_each_module_inner_first():
    seen = []
    nn.Sequential(tied(), nn.Tanh()).apply(lambda module: seen.append(type(module).__name__))
    assert seen == ["Linear", "ReLU", "Sequential", "Tanh", "Sequential"]


def test_dropout_draws_new_masks_until_eval():
    net, ones = nn.Sequential(nn.Dropout(0.25)), np.ones((100, 100))
    first = net(ones)
    assert np.unique(first).tolist() == pytest.approx([0, 4 / 3])
    assert first.mean() == pytest.approx(1, abs=0.05)
    assert (net(ones) != first).any()
    assert (net.eval()(ones) == 1).all()


def test_two_dropouts_have_masks_of_their_own():
    twice = nn.Dropout(0.5)
    assert (nn.Sequential(twice, twice)(np.ones(10_000)) > 0).mean() == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"extra": 1}, r"unexpected keys \['extra'\]"),
        ({"2.bias": np.zeros(3)}, r"2.bias has shape \(2,\).*\(3,\)"),
        ({"2.bias": np.ones(2)}, "0.bias and 2.bias are tied"),
    ],
)
def test_a_state_that_doesnt_fit_changes_nothing(change, message):
    net = tied()
    before = net.state_dict()
    with pytest.raises(ValueError, match=message):
        net.load_state_dict(tied().state_dict() | change)
    np.testing.assert_equal(net.state_dict(), before)


def test_a_partial_state_needs_strict_off():
    net = nn.Linear(2, 1)
    with pytest.raises(ValueError, match=r"missing keys \['weight'\]"):
        net.load_state_dict({"bias": [3]})
    net.load_state_dict({"bias": [3]}, strict=False)
    assert net.bias.data.tolist() == [3]


def test_weights_come_back_from_a_file(tmp_path):
    net, clone, path = Block(), Block(), tmp_path / "net.safetensors"
    nn.save(net, path)
    clone.load_state_dict(nn.load(path))
    np.testing.assert_array_equal(clone(rows), net(rows))


def test_any_arrays_come_back_from_a_file(tmp_path):
    arrays = {"strided": rows.T, "number": np.array(3)}
    nn.save(arrays, tmp_path / "arrays")
    np.testing.assert_equal(nn.load(tmp_path / "arrays"), arrays)


def test_a_cut_file_is_an_input_error(tmp_path):
    nn.save(Block(), path := tmp_path / "net.safetensors")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"net\.safetensors isn't a whole"):
        nn.load(path)


def test_a_layer_of_the_wrong_width_names_both_shapes():
    with pytest.raises(g.ShapeError, match=r"\(4, 3\).*\(6, 2\)"):
        nn.Linear(3, 4)(rows)
