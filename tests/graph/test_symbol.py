"""Writing expressions: dtypes, shape mistakes, printing, and the corners of gradients."""

import re

import numpy as np
import pytest

from tidemill import graph as g

x = g.input("x", (None, 3))
images = g.input("images", (None, 2, 4, 4))


@pytest.mark.parametrize(
    ("write", "shapes"),
    [
        (lambda: x + np.ones(4), ["(None, 3)", "(4,)"]),
        (lambda: x @ np.ones((4, 2)), ["(None, 3)", "(4, 2)"]),
        (lambda: x @ np.ones(4), ["(None, 3)", "(4,)"]),
        (lambda: g.concatenate([x, np.ones((2, 4))]), ["(None, 3)", "(2, 4)"]),
        (lambda: g.concatenate([x, np.ones(3)]), ["(None, 3)", "(3,)"]),
        (lambda: x.reshape(None, 2), ["(None, 3)", "(None, 2)"]),
        (lambda: g.reshape(np.ones(6), (4, -1)), ["(6,)", "(4, -1)"]),
        (lambda: g.where(x > 0, x, np.ones(2)), ["(None, 3)", "(2,)"]),
        (lambda: g.conv2d(images, np.ones((5, 3, 2, 2))), ["(None, 2, 4, 4)", "(5, 3, 2, 2)"]),
        (lambda: g.max_pool2d(images, 5), ["(None, 2, 4, 4)", "(5, 5)"]),
        (lambda: g.pick(x, np.ones((2, 2))), ["(None, 3)", "(2, 2)"]),
        (lambda: x[:, 3], ["(None, 3)"]),
        (lambda: x.sum(2), ["(None, 3)"]),
        (lambda: g.grad(x, x), ["(None, 3)"]),
        (lambda: g.shared(np.ones(2)).set_value(np.ones(3)), ["(2,)", "(3,)"]),
        (lambda: g.function([x], x)(np.ones((2, 4))), ["(None, 3)", "(2, 4)"]),
    ],
)
def test_a_shape_mistake_is_reported_with_the_shapes(write, shapes):
    with pytest.raises(g.ShapeError) as caught:
        write()
    assert all(shape in str(caught.value) for shape in shapes)


def test_lengths_that_were_open_are_checked_when_values_arrive():
    a, b = g.matrix("a"), g.matrix("b")
    with pytest.raises(g.ShapeError, match=re.escape("(2, 3) and (4, 5)")):
        (a @ b).eval({a: np.ones((2, 3)), b: np.ones((4, 5))})


def test_an_open_length_may_turn_out_to_broadcast():
    a, b = g.matrix("a"), g.matrix("b")
    assert g.grad(g.sum(a * b), b).eval({a: np.ones((3, 2)), b: np.ones((1, 2))}).tolist() == [[3, 3]]


def test_the_open_length_can_move_in_a_reshape():
    assert images.reshape(2, None, -1).shape == (2, None, 16)


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        (x * 0.5 + 1, "float32"),
        (np.sqrt(2) * x, "float32"),
        (x * np.arange(3), "float32"),
        (x * np.ones(3), "float64"),
        (x.argmax(1) + 1, "int64"),
        (x.argmax(1) / 2, "float32"),
        ((x > 0).sum(), "int64"),
        ((x > 0).mean(), "float32"),
        ((x > 0) & (x < 1), "bool"),
    ],
)
def test_plain_numbers_and_integers_dont_widen_a_symbol(expression, dtype):
    assert expression.dtype == expression.eval({x: np.ones((2, 3))}).dtype == dtype


def test_pytorchs_spellings_work():
    assert images.mean(dim=(2, 3), keepdim=True).shape == (None, 2, 1, 1)
    assert images.view(images.size(0), -1).shape == (None, 32)
    assert images.transpose(1, -1).unsqueeze(-1).shape == (None, 4, 4, 2, 1)
    assert images.permute(0, 2, 3, 1)[:, :1].squeeze().shape == (None, 4, 2)
    assert g.cat([(x > 0).float().t().contiguous(), x.T], dim=0).shape == (6, None)
    assert (images.dim(), g.shared(np.ones((2, 3))).numel()) == (4, 6)


def test_a_variable_can_be_found_in_a_list():
    variables = [g.shared(np.ones(2)), g.shared(np.ones(3))]
    assert variables.index(variables[1]) == 1
    assert variables[0] != variables[1]


@pytest.mark.parametrize(
    ("write", "advice"),
    [
        (lambda: 1 if x > 0 else 2, "use where"),
        (lambda: list(x), "first length must be known"),
        (lambda: x / x.shape[0], "use mean"),
        (lambda: np.sort(x), "np.sort needs an array.*tidemill.graph"),
        (lambda: x[x > 0], "a symbol can't be an index"),
    ],
)
def test_what_needs_values_is_refused_with_advice(write, advice):
    with pytest.raises(TypeError, match=advice):
        write()


def test_pp_reads_like_the_source():
    w = g.shared(np.ones((3, 2), np.float32), "w")
    assert g.pp(g.mean(g.square(x @ w))) == "mean(square((x @ w)))"
    assert g.pp(2 * x[:, 1:].sum(-1)) == "(2.0 * sum(x[:, 1:], axes=(1,)))"


def test_pp_of_a_graph_that_reuses_its_parts_stays_short():
    y = x
    for _ in range(50):
        y = y * y
    assert len(g.pp(y)) < 2000


def test_stop_gradient_hides_a_path():
    assert g.grad(g.sum(x * x.detach()), x).eval({x: [[1, 2, 3]]}).tolist() == [[1, 2, 3]]


def test_a_gradient_can_be_taken_for_an_inner_node():
    inner = x.T
    assert g.grad(g.sum(3 * inner.T), inner).eval({x: np.ones((1, 3))}).tolist() == [[3], [3], [3]]


def test_a_gradient_for_a_stranger_is_an_error():
    with pytest.raises(ValueError, match="doesn't depend on <images"):
        g.grad(x.sum(), images)


def test_ties_share_the_gradient():
    values = {x: [[1, 1, 0]]}
    assert g.grad(x.max(), x).eval(values).tolist() == [[0.5, 0.5, 0]]
    assert g.grad(g.maximum(x, 1).sum(), x).eval(values).tolist() == [[0.5, 0.5, 0]]


@pytest.mark.parametrize("function", [g.softmax, g.log_softmax, g.sigmoid, g.softplus, g.elu, g.gelu])
def test_huge_inputs_give_finite_values_and_gradients(function):
    cost = g.sum(function(x) * np.arange(3))
    assert np.isfinite(np.append(*g.function([x], [cost, g.grad(cost, x)])([[1e4, -1e4, 0]]))).all()


def test_cross_entropy_after_softmax_stays_exact():
    assert g.categorical_crossentropy(g.softmax(x), [[0, 1, 0]]).eval({x: [[500, 0, 0]]}).tolist() == [500]
