"""Gathering a batch out of an arena of samples."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tidemill_kernels.specs import Array, Call

if TYPE_CHECKING:
    from tidemill_kernels.backend import Backend


def gather(backend: Backend, source: Array, rows: Array, out: Array) -> Call:
    """`out[i] = source[rows[i]]`, for float32 or int32 rows of any shape. `rows` is int32."""

    def call() -> None:
        out[...] = source[rows].reshape(out.shape)

    return call
