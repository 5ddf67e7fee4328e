"""Compiled functions: arguments, shared variables, updates and givens."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tidemill_kernels
from tests.kernels.cuda import double
from tidemill import graph as g
from tidemill import nn
from tidemill.graph.compiler import rows
from tidemill.graph.compiler.bound import PLAIN_CALLS


def test_one_function_takes_any_lengths_and_gives_several_outputs():
    a, b = g.matrix("a"), g.matrix("b")
    compare = g.function([a, b], [a - b, abs(a - b).sum()])
    for size in range(8):
        difference, total = compare(np.zeros((size, 2)), np.ones((size, 2)))
        assert difference.shape == (size, 2)
        assert total == 2 * size


def test_inputs_have_defaults_and_names():
    x, y, z = (g.scalar(name, "float64") for name in "xyz")
    f = g.function([x, y, z], (x + y) * z, defaults={y: 1, "z": 2})
    assert [f(2), f(2, 2, 3), f(2, z=3), f(z=1, x=0)] == [6, 12, 9, 1]


@pytest.mark.parametrize(
    ("arguments", "named", "message"),
    [
        ((), {}, "no value for .*<x"),
        ((1, 2), {}, "got 2 values"),
        ((1,), {"x": 1}, "two values for input x"),
        ((1,), {"y": 1}, "'y' must stand for exactly one"),
        ((1.5,), {}, "int32, which can't hold 1.5"),
        (("one",), {}, "expected numbers"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(arguments, named, message):
    x = g.scalar("x", "int32")
    with pytest.raises(TypeError, match=message):
        g.function([x], x + 1)(*arguments, **named)


def test_a_result_outlives_the_next_call():
    x = g.vector("x")
    twice = g.function([x], 2 * x)
    first = twice([1, 2])
    twice([3, 4])
    assert first.tolist() == [2, 4]


def test_outputs_come_before_updates_and_see_set_values():
    state, step = g.shared(0.0, "state"), g.scalar("step", "float64")
    accumulate = g.function([step], state, updates=[(state, state + step)])
    assert [accumulate(1), accumulate(10), state.get_value()] == [0, 1, 11]
    state.set_value(-1)
    assert [accumulate(1), state.get_value()] == [-1, 0]


def test_all_updates_come_from_the_old_values():
    a, b = g.shared([[1.0, 2.0], [3.0, 4.0]]), g.shared(np.zeros((2, 2)))
    g.function([], updates={a: b, b: a.T})()
    assert not a.get_value().any()
    assert b.get_value().tolist() == [[1, 3], [2, 4]]


def test_an_update_of_the_wrong_shape_changes_nothing():
    a, b, x = g.shared([0.0]), g.shared([0.0, 0.0]), g.vector("x")
    with pytest.raises(g.ShapeError, match=r"\(2,\), not \(1,\)"):
        g.function([x], updates={a: x, b: x})([1, 2])
    assert not b.get_value().any()


def test_a_shared_variable_copies_its_value_both_ways():
    start = np.ones(2)
    variable = g.shared(start)
    start[0] = variable.get_value()[1] = 5
    assert variable.get_value().tolist() == [1, 1]


def test_givens_replace_a_variable_without_changing_it():
    state, step, other = g.shared(7.0), g.scalar("step"), g.scalar("other")
    assert g.function([step, other], 2 * state + step, givens={state: other})(2, 3) == 8
    assert state.get_value() == 7


def test_givens_can_feed_an_input_from_a_variable():
    data, x = g.shared(np.arange(6.0)), g.vector("x")
    assert g.function([], x.sum(), givens=[(x, data[2:4])])() == 5


def test_mistakes_in_a_definition_are_reported_at_once():
    x, y, count = g.scalar("x"), g.scalar("y"), g.shared(0, "count")
    with pytest.raises(ValueError, match=r"need <y.*add it to the inputs"):
        g.function([x], x + y)
    with pytest.raises(TypeError, match="only a shared variable"):
        g.function([x], x, updates={x: x + 1})
    with pytest.raises(TypeError, match="is of type float32"):
        g.function([x], x, updates={count: count + x})
    with pytest.raises(ValueError, match="twice"):
        g.function([], updates=[(count, 1), (count, 2)])
    with pytest.raises(ValueError, match="no output or update uses"):
        g.function([x], x, givens={y: x})


@pytest.mark.parametrize(("axis", "most_rows_planned"), [(1, 2), (0, 9)])
def test_many_rows_go_in_blocks_unless_they_mix(monkeypatch, axis, most_rows_planned):
    monkeypatch.setattr(rows, "BLOCK_FLOATS", 8)
    x, values = g.matrix("x"), np.arange(36).reshape(9, 4) ** 2
    centre = g.function([x], x - x.mean(axis, keepdims=True))
    np.testing.assert_allclose(centre(values), values - values.mean(axis, keepdims=True), atol=1e-3)
    assert max(shape[0] for (shape,) in centre._compiled) == most_rows_planned


def test_threads_can_share_a_function():
    x = g.matrix("x")
    f = g.function([x], (x @ x).sum())
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: f(np.full((64, 64), n % 2)), range(40))) == [0, 64**3] * 20


def test_depth_is_no_limit():
    x = y = g.scalar("x")
    for _ in range(1500):
        y = y + x
    assert g.grad(y, x).eval({x: 1}) == 1501


def test_only_a_repeated_call_compiles(monkeypatch):
    loaded, load = [], tidemill_kernels.load
    monkeypatch.setattr(tidemill_kernels, "load", lambda *choice: loaded.append(choice[1]) or load(*choice))
    net, x = nn.Sequential(nn.Linear(3, 4), nn.Tanh()), np.ones((2, 3))
    first = net(x)
    net(x[:1])
    assert loaded == ["reference"] * 2
    net[0].weight.data *= -1
    net[0].bias.data *= -1
    for _ in range(PLAIN_CALLS + 2):
        np.testing.assert_allclose(net(x), -first, atol=1e-6)
    assert loaded[2:] == ["fused"]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_compiled_updates_come_from_the_old_values_too(monkeypatch, device, dtype):
    if device == "cuda":
        monkeypatch.setattr(tidemill_kernels, "load", lambda device, kernels: double.load(kernels))

    def step(x, a, b, c):
        return [a - x.T @ (x @ b) / 999, b.T + a[::-1] / 9, c / 2 + c.mean()]

    rng = np.random.default_rng(0)
    rows, values = rng.normal(size=(300, 20)), list(rng.normal(size=(3, 20, 20)).astype(dtype))
    x, variables = g.matrix("x", dtype), list(map(g.shared, values))
    move = g.function([x], updates=zip(variables, step(x, *variables), strict=True), device=device)
    for _ in range(4):
        move(rows)
        values = step(rows, *values)
    np.testing.assert_allclose([variable.data for variable in variables], values, atol=1e-4)


def test_an_update_on_a_gpu_waits_for_the_sums_that_share_its_loop(monkeypatch):
    monkeypatch.setattr(tidemill_kernels, "load", lambda device, kernels: double.load(kernels))
    grid = g.shared(np.ones((9, 5), np.float32))
    step = g.function([], [grid.sum(0), grid.sum(1)], updates={grid: 2 * grid}, device="cuda")
    assert [[each[0] for each in step()] for _ in range(3)] == [[9, 5], [18, 10], [36, 20]]


def test_compiled_code_takes_integers_and_truth_values_and_still_checks_labels():
    n = g.vector("n", "int32")
    f = g.function([n], [(n**2 - abs(n - 9)).max(), (n > 1) & (n != 3), g.one_hot(n, 5).sum(0), n.argmin()])
    for _ in range(PLAIN_CALLS + 1):
        assert [each.tolist() for each in f([3, 1, 4, 1])] == [11, [0, 0, 1, 0], [0, 2, 0, 1, 1], 1]
    with pytest.raises(ValueError, match="label 5"):
        f([3, 1, 5, 1])


def test_compiled_code_still_refuses_a_code_outside_its_table():
    embedding = nn.Embedding(3, 2)
    for _ in range(PLAIN_CALLS + 1):
        embedding([2, 0])
    with pytest.raises(IndexError, match="code 3 is outside"):
        embedding([3, 0])


def test_an_unknown_device_is_refused():
    with pytest.raises(ValueError, match="not 'gpu'"):
        g.function([], 1, device="gpu")
