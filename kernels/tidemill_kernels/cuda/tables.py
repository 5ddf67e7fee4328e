"""Chosen rows of a table. Where rows are added, each thread owns some of them, in place of atomics."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tidemill_kernels.cuda.launches import THREADS, blocks_for
from tidemill_kernels.specs import Array, Call

if TYPE_CHECKING:
    from tidemill_kernels.cuda.fused import FusedBackend

_OWNERS = 256
"""A power of two. Each owner reads all the codes, and works on those that it has the low bits of."""


def lookup(backend: FusedBackend, table: Array, codes: Array, out: Array) -> Call:
    return backend.launches.over("lookup", table, *table.shape, codes, out)


def add_rows(backend: FusedBackend, values: Array, codes: Array, out: Array) -> Call:
    blocks = blocks_for(_OWNERS * out.shape[1], THREADS)
    adding = backend.launches.blocks("add_rows", blocks, _OWNERS, values, codes, len(codes), out, *out.shape)
    return backend.sequence([partial(out.fill, 0), adding])


def merge_rows(backend: FusedBackend, rows: int, marks: Array, values: Array) -> Call:
    firsts, targets = backend.upload(np.full(rows + 1, -1, np.int32)), backend.empty(marks.shape, np.int32)
    launch, (count, width) = backend.launches.blocks, values.shape
    return backend.sequence(
        [
            launch("find_firsts", blocks_for(_OWNERS, THREADS), _OWNERS, marks, count, firsts, rows, targets),
            launch(
                "merge_rows",
                blocks_for(_OWNERS * width, THREADS),
                _OWNERS,
                targets,
                marks,
                values,
                count,
                width,
            ),
        ]
    )


def take_rows(backend: FusedBackend, table: Array, marks: Array, out: Array) -> Call:
    return backend.launches.over("take_rows", table, table.shape[1], marks, out)


def put_rows(backend: FusedBackend, values: Array, marks: Array, table: Array) -> Call:
    return backend.launches.over("put_rows", table, table.shape[1], marks, values)
