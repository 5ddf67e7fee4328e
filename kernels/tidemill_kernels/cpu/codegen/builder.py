"""Writing an LLVM function in Python's own notation: pointers, variables, loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import DTypeLike

from tidemill_kernels.cpu.codegen.values import Value, element_type, shaped_like, suffix
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.vectors import INT, call_llvm

WORD = ir.IntType(64)


class Pointer:
    """An address. Offsets and strides count elements."""

    def __init__(self, builder: Any, dtype: DTypeLike, address: Any) -> None:
        self.builder, self.dtype, self.address = builder, np.dtype(dtype), address
        self._vector = ir.VectorType(element_type(self.dtype, stored=True), LANES)

    def __add__(self, offset: Value | int) -> Pointer:
        index = offset.parts[0] if isinstance(offset, Value) else WORD(offset)
        return Pointer(self.builder, self.dtype, self.builder.gep(self.address, [index]))

    def __getitem__(self, offset: Value | int) -> Value:
        return self._loaded([self.builder.load((self + offset).address)])

    def __setitem__(self, offset: Value | int, value: Value) -> None:
        self.builder.store(self._stored(value.parts[0]), (self + offset).address)

    def load(self, parts: int, mask: Value | None = None, stride: Value | None = None) -> Value:
        """That many vectors. A mask says which lanes of the last one exist."""
        builder, vectors = self.builder, []
        for start, lanes in self._vectors(parts, mask, stride):
            place, vector = builder.bitcast(start.address, self._vector.as_pointer()), self._vector(None)
            if stride is not None:
                for lane, address in enumerate(start._lanes(lanes, stride)):
                    vector = builder.insert_element(vector, builder.load(address), INT(lane))
            elif lanes is None:
                vector = builder.load(place, align=1)
            else:
                name = f"masked.load.{suffix(self._vector)}.p0"
                vector = call_llvm(builder, name, self._vector, place, INT(1), lanes, vector)
            vectors.append(vector)
        return self._loaded(vectors)

    def store(self, value: Value, parts: int, mask: Value | None = None, stride: Value | None = None) -> None:
        builder = self.builder
        for n, (start, lanes) in enumerate(self._vectors(parts, mask, stride)):
            place = builder.bitcast(start.address, self._vector.as_pointer())
            vector = self._stored(value.parts[n % len(value.parts)])
            if stride is not None:
                for lane, address in enumerate(start._lanes(lanes, stride)):
                    builder.store(builder.extract_element(vector, INT(lane)), address)
            elif lanes is None:
                builder.store(vector, place, align=1)
            else:
                name = f"masked.store.{suffix(self._vector)}.p0"
                call_llvm(builder, name, ir.VoidType(), vector, place, INT(1), lanes)

    def prefetch(self, level: int = 1) -> None:
        """Start fetching into the cache of that level. Any address is allowed."""
        address = self.builder.bitcast(self.address, cgutils.voidptr_t)
        call_llvm(self.builder, "prefetch.p0", ir.VoidType(), address, INT(0), INT(4 - level), INT(1))

    def _vectors(self, parts: int, mask: Value | None, stride: Value | None) -> Iterator[tuple[Pointer, Any]]:
        for n in range(parts):
            start = self + (n * LANES if stride is None else stride * (n * LANES))
            yield start, mask.parts[0] if mask is not None and n == parts - 1 else None

    def _lanes(self, exists: Any, stride: Value) -> Iterator[Any]:
        """Each lane's address. Those that don't exist get a spare place on the stack."""
        spare = None if exists is None else cgutils.alloca_once(self.builder, self._vector.element)
        for lane in range(LANES):
            address = (self + stride * lane).address
            if exists is not None:
                address = self.builder.select(self.builder.extract_element(exists, INT(lane)), address, spare)
            yield address

    def _loaded(self, parts: Sequence[Any]) -> Value:
        if self.dtype.kind == "b":
            parts = [self.builder.icmp_unsigned("!=", part, part.type(None)) for part in parts]
        return Value(self.builder, self.dtype, *parts)

    def _stored(self, part: Any) -> Any:
        return self.builder.zext(part, shaped_like(ir.IntType(8), part)) if self.dtype.kind == "b" else part


class Variable:
    """A value that changes in a loop. The optimiser keeps it in registers."""

    def __init__(self, first: Value) -> None:
        self._builder, self._dtype = first.builder, first.dtype
        with first.builder.goto_entry_block():
            self._slots = [first.builder.alloca(part.type) for part in first.parts]
        self.set(first)

    def get(self) -> Value:
        return Value(self._builder, self._dtype, *map(self._builder.load, self._slots))

    def set(self, value: Value) -> None:
        for part, slot in zip(value.parts, self._slots, strict=True):
            self._builder.store(part, slot)


class Code:
    """A function under construction. Its one argument is a table of words, which it takes in order."""

    def __init__(self, name: str) -> None:
        self.module = ir.Module(name)
        function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), [WORD.as_pointer()]), name)
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._table, self._taken = Pointer(self.builder, np.int64, function.args[0]), 0

    def word(self) -> Value:
        self._taken += 1
        return self._table[self._taken - 1]

    def pointer(self, dtype: DTypeLike) -> Pointer:
        kind = element_type(np.dtype(dtype), stored=True).as_pointer()
        return Pointer(self.builder, dtype, self.builder.inttoptr(self.word().parts[0], kind))

    def full(self, number: Any, dtype: DTypeLike, parts: int = 1) -> Value:
        """Vectors with `number` in every lane."""
        vector = Value(self.builder, np.int32, ir.VectorType(INT, LANES)(None)).like(number, dtype)
        return Value(self.builder, dtype, *vector.parts * parts)

    def first_lanes(self, count: Value) -> Value:
        """The mask of the first `count` lanes."""
        short = count.map(lambda part: self.builder.trunc(part, INT), dtype=np.int32)
        mask: Value = short.lane_numbers() < short.spread()
        return mask

    @contextmanager
    def range(self, start: Value | int, stop: Value, step: int = 1) -> Iterator[Value]:
        ends = (stop.like(bound).parts[0] for bound in (start, stop, step))
        with cgutils.for_range_slice(self.builder, *ends) as (index, _):
            yield Value(self.builder, np.int64, index)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(condition.parts[0]):
            yield

    @contextmanager
    def as_long_as(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, end = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().parts[0], body, end)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(end)

    def in_order(self) -> None:
        """Keep LLVM from moving loads across this point, which can run it out of registers."""
        self.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
