"""Loops over chosen rows of a table. The rows lie anywhere in memory, so each loop asks for them ahead."""

import numpy as np

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu.native.compiler import Floats, Ints, inline
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.programs import loop
from tidemill_kernels.cpu.native.registers import full, load, prefetch, store
from tidemill_kernels.specs import Array, Call

_AHEAD = 16


@inline
def _copy(source: Floats, target: Floats, width: int) -> None:
    for j in range(0, width, LANES):
        store(target + j, width - j, load(source + j, width - j))


@inline
def _add(source: Floats, target: Floats, width: int) -> None:
    for j in range(0, width, LANES):
        store(target + j, width - j, load(target + j, width - j) + load(source + j, width - j))


@inline
def _fill(value: float, target: Floats, width: int) -> None:
    for j in range(0, width, LANES):
        store(target + j, width - j, full(value, 1))


@loop
def _lookup(table: Floats, rows: int, width: int, codes: Ints, count: int, out: Floats) -> None:
    for i in range(count):
        prefetch(table + codes[min(i + _AHEAD, count - 1)] * width)
        if 0 <= codes[i] < rows:
            _copy(table + codes[i] * width, out + i * width, width)
        else:
            _fill(np.nan, out + i * width, width)


def lookup(backend: Backend, table: Array, codes: Array, out: Array) -> Call:
    return _lookup(table, *table.shape, codes, len(codes), out)


@loop
def _add_rows(values: Floats, codes: Ints, count: int, out: Floats, rows: int, width: int) -> None:
    _fill(0.0, out, rows * width)
    for i in range(count):
        if 0 <= codes[i] < rows:
            _add(values + i * width, out + codes[i] * width, width)


def add_rows(backend: Backend, values: Array, codes: Array, out: Array) -> Call:
    return _add_rows(values, codes, len(codes), out, *out.shape)


@loop
def _merge_rows(firsts: Ints, rows: int, marks: Floats, values: Floats, count: int, width: int) -> None:
    for i in range(count):
        mark = int(marks[i])
        if not 0 < mark <= rows:
            marks[i] = 0
        elif firsts[mark] < 0:
            firsts[mark] = i
        else:
            _add(values + i * width, values + firsts[mark] * width, width)
            _fill(0.0, values + i * width, width)
            marks[i] = 0
    for i in range(count):
        firsts[int(marks[i])] = -1


def merge_rows(backend: Backend, rows: int, marks: Array, values: Array) -> Call:
    return _merge_rows(np.full(rows + 1, -1, np.int32), rows, marks, values, *values.shape)


@loop
def _take_rows(table: Floats, marks: Floats, out: Floats, count: int, width: int) -> None:
    for i in range(count):
        prefetch(table + (int(marks[min(i + _AHEAD, count - 1)]) - 1) * width)
        # Empty places lie at random, so a mask is cheaper than a branch.
        row, taken = table + max(int(marks[i]) - 1, 0) * width, width * (marks[i] > 0)
        for j in range(0, width, LANES):
            store(out + i * width + j, width - j, load(row + j, taken - j))


def take_rows(backend: Backend, table: Array, marks: Array, out: Array) -> Call:
    return _take_rows(table, marks, out, *out.shape)


@loop
def _put_rows(values: Floats, count: int, width: int, marks: Floats, table: Floats) -> None:
    for i in range(count):
        if marks[i] > 0:
            _copy(values + i * width, table + (int(marks[i]) - 1) * width, width)


def put_rows(backend: Backend, values: Array, marks: Array, table: Array) -> Call:
    return _put_rows(values, *values.shape, marks, table)
