"""Initialisers. Each fills a parameter in place from the thread's generator, and returns it."""

import math
from typing import Literal

from tidemill.graph import Shared
from tidemill.graph.randomness import generator

Mode = Literal["fan_in", "fan_out"]


def constant_(parameter: Shared, val: float) -> Shared:
    parameter.data[...] = val
    return parameter


def zeros_(parameter: Shared) -> Shared:
    return constant_(parameter, 0)


def ones_(parameter: Shared) -> Shared:
    return constant_(parameter, 1)


def normal_(parameter: Shared, mean: float = 0.0, std: float = 1.0) -> Shared:
    parameter.set_value(generator().normal(mean, std, parameter.lengths))
    return parameter


def uniform_(parameter: Shared, a: float = 0.0, b: float = 1.0) -> Shared:
    parameter.set_value(generator().uniform(a, b, parameter.lengths))
    return parameter


def kaiming_normal_(
    parameter: Shared, a: float = 0.0, mode: Mode = "fan_in", nonlinearity: str = "leaky_relu"
) -> Shared:
    """He's initialiser: by default a variance of 2 / fan_in. `a` is a leaky ReLU's slope."""
    return normal_(parameter, std=calculate_gain(nonlinearity, a) / math.sqrt(_fans(parameter)[mode]))


def kaiming_uniform_(
    parameter: Shared, a: float = 0.0, mode: Mode = "fan_in", nonlinearity: str = "leaky_relu"
) -> Shared:
    """Uniform, with the variance of `kaiming_normal_`."""
    return _uniform(parameter, std=calculate_gain(nonlinearity, a) / math.sqrt(_fans(parameter)[mode]))


def xavier_normal_(parameter: Shared, gain: float = 1.0) -> Shared:
    """Glorot's initialiser: a variance of 2 / (fan_in + fan_out), times `gain` squared."""
    return normal_(parameter, std=gain * math.sqrt(2 / sum(_fans(parameter).values())))


def xavier_uniform_(parameter: Shared, gain: float = 1.0) -> Shared:
    """Uniform, with the variance of `xavier_normal_`."""
    return _uniform(parameter, std=gain * math.sqrt(2 / sum(_fans(parameter).values())))


def calculate_gain(nonlinearity: str, param: float = 0.01) -> float:
    """The factor that restores the spread after an activation. `param` is a leaky ReLU's slope."""
    gains = {
        "linear": 1,
        "sigmoid": 1,
        "tanh": 5 / 3,
        "relu": math.sqrt(2),
        "leaky_relu": math.sqrt(2 / (1 + param**2)),
    }
    if nonlinearity not in gains:
        raise ValueError(f"nonlinearity must be one of {', '.join(gains)}, not {nonlinearity!r}")
    return gains[nonlinearity]


def _uniform(parameter: Shared, std: float) -> Shared:
    return uniform_(parameter, -math.sqrt(3) * std, math.sqrt(3) * std)


def _fans(parameter: Shared) -> dict[Mode, int]:
    if parameter.ndim < 2:
        raise ValueError(f"this initialiser is for weights of shape (out, in, ...), not {parameter.shape}")
    outputs, inputs, *window = parameter.lengths
    return {"fan_in": inputs * math.prod(window), "fan_out": outputs * math.prod(window)}
