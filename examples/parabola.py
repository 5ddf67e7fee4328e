"""Fits y = x² - 0.5 with symbols alone: shared weights, `grad`, and a function that updates them."""

import numpy as np

from tidemill import graph as g
from tidemill import nn

generator = np.random.default_rng(0)
points = np.linspace(-1, 1, 300)[:, None]
heights = points**2 - 0.5 + generator.normal(0, 0.05, points.shape)

shapes = {"inner": (1, 10), "knees": (10,), "outer": (10, 1), "level": (1,)}
weights = {name: g.shared(generator.normal(0, 0.5, shape), name) for name, shape in shapes.items()}
inner, knees, outer, level = weights.values()

x, y, rate = g.matrix("x", "float64"), g.matrix("y", "float64"), g.scalar("rate", "float64")
curve = g.relu(x @ inner + knees) @ outer + level
cost = g.mean((curve - y) ** 2)
print("cost =", g.pp(cost))

descent = {weight: weight - rate * g.grad(cost, weight) for weight in weights.values()}
train = g.function([x, y, rate], cost, updates=descent, defaults={rate: 0.1})
for step in range(1001):
    error = train(points, heights)
    if step % 250 == 0:
        print(f"step {step:4}: mean squared error {error:.4f}")

nn.save({name: weight.get_value() for name, weight in weights.items()}, "parabola.safetensors")
for name, value in nn.load("parabola.safetensors").items():
    weights[name].set_value(value)

predict = g.function([x], curve)
print("at -1, 0 and 1:", predict([[-1], [0], [1]]).ravel().round(2))
