"""Activations, each with its slope written in terms of its own output."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tidemill_kernels.specs import Activation, Array, Call

if TYPE_CHECKING:
    from tidemill_kernels.backend import Backend

Formula = Callable[[Any, Array], Array]

# `maximum` hands a NaN on, where a comparison would turn it into 0 and hide a diverged run.
VALUE: dict[Activation, Formula] = {
    "identity": lambda xp, z: z,
    "relu": lambda xp, z: xp.maximum(z, 0),
    "tanh": lambda xp, z: xp.tanh(z),
    "sigmoid": lambda xp, z: xp.exp(xp.minimum(z, 0)) / (1 + xp.exp(-xp.abs(z))),
    "softplus": lambda xp, z: xp.maximum(z, 0) + xp.log1p(xp.exp(-xp.abs(z))),
}
SLOPE: dict[Activation, Formula] = {
    "identity": lambda xp, out: 1,
    "relu": lambda xp, out: xp.sign(out),
    "tanh": lambda xp, out: 1 - out * out,
    "sigmoid": lambda xp, out: out * (1 - out),
    "softplus": lambda xp, out: -xp.expm1(-out),
}


def activate(backend: Backend, x: Array, activation: Activation, out: Array) -> Call:
    """`out = activation(x)`, for any shape."""

    def call() -> None:
        out[...] = VALUE[activation](backend.xp, x)

    return call


def activate_backward(backend: Backend, activation: Activation, out: Array, d_out: Array, d_x: Array) -> Call:
    """The gradient of `activate`, from its result."""

    def call() -> None:
        d_x[...] = d_out * SLOPE[activation](backend.xp, out)

    return call
