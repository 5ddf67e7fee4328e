"""The proof that a graph doesn't mix rows is sound."""

import contextlib
import random

import numpy as np

from tidemill import graph as g
from tidemill import nn
from tidemill.graph.compiler.rows import mixing
from tidemill.graph.op import PROBE_ROWS
from tidemill.graph.traversal import substitute

STEPS = [
    lambda x, other, axis: x.transpose(axis, -1),
    lambda x, other, axis: x.T,
    lambda x, other, axis: x.reshape(-1, 2),
    lambda x, other, axis: x.reshape(2, -1),
    lambda x, other, axis: x.reshape(-1, 2, 2),
    lambda x, other, axis: x.reshape(2, -1, 2),
    lambda x, other, axis: x.reshape(-1, 4),
    lambda x, other, axis: x.sum(axis),
    lambda x, other, axis: x.max(axis, keepdims=True),
    lambda x, other, axis: g.softmax(x, axis),
    lambda x, other, axis: x.unsqueeze(axis),
    lambda x, other, axis: x[(*[slice(None)] * axis, slice(None, None, -1))],
    lambda x, other, axis: x[(*[slice(None)] * axis, 0)],
    lambda x, other, axis: x + g.sin(other),
    lambda x, other, axis: x @ g.sin(other),
    lambda x, other, axis: g.concatenate([x, other], axis),
    lambda x, other, axis: g.pick(x + other, other.argmax(-1)),
    lambda x, other, axis: g.max_pool2d(x, (2, 1), 1),
]


def random_graph(choices):
    nodes = [g.input("x", (None, 2, 2), "float64")]
    while len(nodes) < 5:
        step, axis = choices.choice(STEPS), choices.randrange(3)
        with contextlib.suppress(g.ShapeError):
            nodes.append(step(nodes[-1], choices.choice(nodes), axis))
    return nodes[0], nodes[-1]


def test_a_graph_that_is_said_not_to_mix_gives_the_same_rows_alone():
    choices, rows = random.Random(0), np.random.default_rng(0).normal(size=(4, 2, 2))
    cleared = 0
    for _ in range(2500):
        x, output = random_graph(choices)
        probe = g.input(shape=(PROBE_ROWS, 2, 2))
        try:
            (probed,) = substitute([output], {x: probe})
        except g.ShapeError:
            continue
        if mixing(probe, probed) is None:
            compute = g.function([x], output)
            np.testing.assert_allclose(
                np.concatenate([compute(row[None]) for row in rows]), compute(rows), atol=1e-12
            )
            cleared += 1
    assert cleared > 100


def test_mixing_only_while_training_counts_and_the_reason_names_the_op():
    class Centred(nn.Linear):
        def forward(self, x):
            return super().forward(x - x.mean(0) if self.training else x)

    assert nn.trace(Centred(3, 2), (3,)).mixes_rows == "mean(..., axes=(0,)) mixes the rows of a batch"
