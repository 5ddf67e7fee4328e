"""Dropout. A mask is a hash of a seed, of which dropout it belongs to and of each element's position.

So it needs no state, and is the same on every back end and however the rows are cut into tiles.
"""

import math
from collections.abc import Sequence

import numpy as np

from tidemill.graph.leaves import Declared, constant
from tidemill.graph.ops.broadcasting import Broadcasting, as_float, cast, zeros_like
from tidemill.graph.ops.elementwise import Ufunc, where
from tidemill.graph.symbol import Operand, Symbol
from tidemill.graph.traversal import ordered, substitute

_xor, _shift = Ufunc("bitwise_xor", 2, lambda *_: []), Ufunc("right_shift", 2, lambda *_: [])


def _stirred(bits: Symbol, shift: int, factor: int) -> Symbol:
    stirred: Symbol = _xor(bits, _shift(bits, shift)) * constant(factor, bits.dtype)
    return stirred


def _hashed(bits: Symbol, key: Symbol) -> Symbol:
    # Half of the key enters midway, or two masks would be shifted copies of each other.
    return _stirred(_xor(_stirred(bits, 16, 0x21F0AAAD), cast(_shift(key, 32), np.uint32)), 15, 0x735A2D97)


class Dropout(Broadcasting):
    """The second input is the mask's key, which a dropout and its gradient share."""

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return [node.on(upstream, node.inputs[1])]

    def lower(self, node: Symbol) -> Symbol:
        (x, key), rate = node.inputs, node.settings["rate"]
        bits = cast(key, np.uint32)
        for axis, length in enumerate(x.lengths):
            step = np.uint32(math.prod(x.lengths[axis + 1 :]) * 0x9E3779B9 % 2**32)
            bits = bits + (np.arange(length, dtype=np.uint32) * step).reshape(-1, *[1] * (x.ndim - axis - 1))
        dropped: Symbol = x * where(
            _hashed(bits, key) < int(rate * 2**32), constant(0, x.dtype), 1 / (1 - rate)
        )
        return dropped


NOISE, DROPOUT = Declared("noise"), Dropout("dropout")


def keyed(outputs: Sequence[Symbol], seed: Symbol) -> list[Symbol]:
    """The outputs with a key for each mask: the numbers of SplitMix64 that follow the one in `seed`."""
    keys: dict[Symbol, Symbol] = {}
    for node in ordered(outputs):
        if node.op is NOISE:
            bits = seed[0] + constant((len(keys) + 1) * 0x9E3779B97F4A7C15 % 2**64, np.uint64)
            bits = _stirred(_stirred(bits, 30, 0xBF58476D1CE4E5B9), 27, 0x94D049BB133111EB)
            keys[node] = _xor(bits, _shift(bits, 31))
    return substitute(outputs, keys) if keys else list(outputs)


def draws(positions: Symbol) -> Symbol:
    """For each position an int32 below 2**24, afresh at every call."""
    key = Symbol(NOISE, shape=(), dtype="uint64")
    bits = cast(key, np.uint32) + cast(positions, np.uint32) * constant(0x9E3779B9, np.uint32)
    return cast(_shift(_hashed(bits, key), 8), np.int32)


def dropout(x: Operand, p: float = 0.5, training: bool = True) -> Symbol:
    """Zero each element with probability `p`, afresh at every call, and divide the others by `1 - p`."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout's probability must be from 0 to 1, not {p}")
    x = as_float(x)
    if not training or p == 0:
        return x
    return (
        zeros_like(x)
        if p == 1
        else Symbol(DROPOUT, x, Symbol(NOISE, shape=(), dtype="uint64"), rate=float(p))
    )
