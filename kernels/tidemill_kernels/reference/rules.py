"""Each optimiser's formula, written once. Every back end's update is made from `RULES`.

A formula maps a weight, its gradient and two slots to their next values. It may use arithmetic, `fma` and
`sqrt`. To add one, put it in `RULES`, and its name in the config's `training.optimiser`.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from numpy import sqrt

from tidemill_kernels.specs import Rule

Next = tuple[Any, Any, Any]
Formula = Callable[[Any, Any, Any, Any, "Constants"], Next]


def fma(a: Any, b: Any, c: Any) -> Any:
    return a * b + c


class Constants(NamedTuple):
    """A step's numbers. Each gain is 1 less a decay rate, worked out before rounding to float32."""

    rate: float
    momentum: float
    mean_gain: float
    square_gain: float
    corrected_rate: float
    square_correction: float
    epsilon: float


def constants(rule: Rule, rate: float, step: int) -> Constants:
    """The corrections undo the pull of Adam's running means towards their start at 0. `step` counts from 0."""
    first, second = rule.momentum, rule.square_decay
    corrections = rate * (1 / (1 - first ** (step + 1))), 1 / (1 - second ** (step + 1))
    return Constants(float(rate), float(first), 1.0 - first, 1.0 - second, *corrections, rule.epsilon)


def sgd(w: Any, g: Any, first: Any, second: Any, c: Constants) -> Next:
    return fma(-c.rate, g, w), first, second


def momentum(w: Any, g: Any, velocity: Any, second: Any, c: Constants) -> Next:
    velocity = fma(c.momentum, velocity, -c.rate * g)
    return w + velocity, velocity, second


def nesterov(w: Any, g: Any, velocity: Any, second: Any, c: Constants) -> Next:
    velocity = fma(c.momentum, velocity, -c.rate * g)
    return w + fma(c.momentum, velocity, -c.rate * g), velocity, second


def adam(w: Any, g: Any, mean: Any, square: Any, c: Constants) -> Next:
    mean = fma(c.momentum, mean, c.mean_gain * g)
    square = fma(c.square_gain, g * g - square, square)
    return fma(-c.corrected_rate, mean / (sqrt(c.square_correction * square) + c.epsilon), w), mean, square


class Recurrence(NamedTuple):
    """`slots` name the state that the formula keeps for each weight, which starts as zeros."""

    formula: Formula
    slots: tuple[str, ...] = ()


RULES = {
    "sgd": Recurrence(sgd),
    "momentum": Recurrence(momentum, ("velocity",)),
    "nesterov": Recurrence(nesterov, ("velocity",)),
    "adam": Recurrence(adam, ("mean", "square")),
    # Adam with a `weight_decay`, which the update applies before any formula.
    "adamw": Recurrence(adam, ("mean", "square")),
}


def recurrence(kind: str) -> Recurrence:
    if kind not in RULES:
        raise ValueError(f"unknown optimiser {kind!r}: use one of {', '.join(RULES)}")
    return RULES[kind]


def with_functions(kind: str, **functions: Callable[..., Any]) -> Formula:
    """An optimiser's formula over a back end's own `fma` and `sqrt`."""
    return FunctionType(recurrence(kind).formula.__code__, globals() | functions)
