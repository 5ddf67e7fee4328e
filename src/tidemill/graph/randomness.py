"""The generator behind initial weights and stand-alone dropout. Each thread has its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

_current: ContextVar[np.random.Generator | None] = ContextVar("generator", default=None)


def generator() -> np.random.Generator:
    """The calling thread's NumPy generator. In a model's factory it is seeded from the config."""
    return _current.get() or np.random.default_rng()


def manual_seed(seed: int) -> None:
    """Make the calling thread's draws from now on a function of `seed`."""
    _current.set(np.random.default_rng(seed))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Like `manual_seed`, for the length of a block."""
    token = _current.set(np.random.default_rng(seed))
    try:
        yield
    finally:
        _current.reset(token)
