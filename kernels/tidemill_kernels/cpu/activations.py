"""Activations and their gradients as passes over the rows of a tile."""

from collections.abc import Callable
from functools import cache
from typing import Any, get_args

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu.matrices import row_stride
from tidemill_kernels.cpu.native.compiler import Floats, inline
from tidemill_kernels.cpu.native.elementary import exp, expm1, log1p, tanh
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.programs import Program, loop
from tidemill_kernels.cpu.native.registers import load, store
from tidemill_kernels.cpu.native.vectors import where
from tidemill_kernels.specs import Activation, Array, Call

IDENTITY, RELU, TANH, SIGMOID, SOFTPLUS = range(5)
_CODES = {name: code for code, name in enumerate(get_args(Activation))}


@inline
def _value(code: int, z: Any) -> Any:
    if code == RELU:
        return where(z < 0, 0, z)
    if code == TANH:
        return tanh(z)
    if code == SIGMOID:
        power = exp(-abs(z))
        return where(z < 0, power, 1) / (1 + power)
    if code == SOFTPLUS:
        return where(z < 0, 0, z) + log1p(exp(-abs(z)))
    return z


@inline
def _gradient(code: int, out: Any, d_out: Any) -> Any:
    if code == RELU:
        return where(out > 0, d_out, d_out * out)
    if code == TANH:
        return d_out * (1 - out * out)
    if code == SIGMOID:
        return d_out * (out * (1 - out))
    if code == SOFTPLUS:
        return d_out * -expm1(-out)
    return d_out


@cache
def _loops(code: int) -> tuple[Callable[..., Program], Callable[..., Program]]:
    @loop
    def forward(z: Floats, out: Floats, stride: int, rows: int, width: int) -> None:
        for i in range(rows):
            for j in range(0, width, LANES):
                at = i * stride + j
                store(out + at, width - j, _value(code, load(z + at, width - j)))

    @loop
    def backward(
        out: Floats, d_out: Floats, stride: int, d_z: Floats, d_z_stride: int, rows: int, width: int
    ) -> None:
        for i in range(rows):
            for j in range(0, width, LANES):
                at, count = i * stride + j, width - j
                slope = _gradient(code, load(out + at, count), load(d_out + at, count))
                store(d_z + (i * d_z_stride + j), count, slope)

    return forward, backward


def apply(activation: Activation, z: Array, out: Array) -> Program:
    """`out = activation(z)` for two matrices laid out alike, or one in place."""
    return _loops(_CODES[activation])[0](z, out, row_stride(out), *out.shape)


def undo(activation: Activation, out: Array, d_out: Array, d_z: Array) -> Program:
    """The gradient of `apply`. `out` and `d_out` are laid out alike, and `d_z` may be `d_out`."""
    return _loops(_CODES[activation])[1](out, d_out, row_stride(out), d_z, row_stride(d_z), *out.shape)


def activate(backend: Backend, x: Array, activation: Activation, out: Array) -> Call:
    return apply(activation, x.reshape(1, out.size), out.reshape(1, out.size))


def activate_backward(backend: Backend, activation: Activation, out: Array, d_out: Array, d_x: Array) -> Call:
    return undo(activation, *(array.reshape(1, out.size) for array in (out, d_out, d_x)))
