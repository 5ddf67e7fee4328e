"""Moving vectors between memory and registers, and between lanes. Pointers take `pointer + count`."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from tidemill_kernels.cpu.native.compiler import Function, primitive
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.vectors import FLOATS, INT, INTS, Vector, call_llvm, splat


def _type_pointer_sum(context: Any) -> Any:
    return lambda a, b: a if isinstance(a, types.CPointer) and isinstance(b, types.Integer) else None


def _pointer_sum(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [context.cast(builder, values[1], signature.args[1], types.int64)])


type_callable(operator.add)(_type_pointer_sum)
lower_builtin(operator.add, types.CPointer, types.Integer)(_pointer_sum)


def _access(builder: Any, pointer: Any, element: Any, count: Any, parts: int) -> Any:
    """Each register's address; whether `count` fills the last; and which of its lanes it does fill."""
    register = ir.VectorType(element, LANES).as_pointer()
    addresses = [builder.bitcast(builder.gep(pointer, [INT(i * LANES)]), register) for i in range(parts)]
    left = builder.sub(count, count.type((parts - 1) * LANES))
    lanes = builder.icmp_signed("<", INTS(list(range(LANES))), splat(builder, builder.trunc(left, INT)))
    return addresses, builder.icmp_signed(">=", left, left.type(LANES)), lanes


def _masked(verb: str, element: Any) -> str:
    return f"masked.{verb}.v{LANES}{element.intrinsic_name}.p0"


def _loader(pointer: Any, parts: int) -> Function:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = context.get_value_type(pointer.dtype)
        kind = ir.VectorType(element, LANES)
        addresses, is_full, lanes = _access(builder, values[0], element, values[1], parts)
        registers = [builder.load(address, align=1) for address in addresses[:-1]]
        last = cgutils.alloca_once(builder, kind)
        with builder.if_else(is_full) as (full, ragged):
            with full:
                builder.store(builder.load(addresses[-1], align=1), last)
            with ragged:
                name = _masked("load", element)
                builder.store(call_llvm(builder, name, kind, addresses[-1], INT(1), lanes, kind(None)), last)
        registers.append(builder.load(last))
        if kind != FLOATS:
            convert = builder.sitofp if pointer.dtype.signed else builder.uitofp
            registers = [convert(register, FLOATS) for register in registers]
        return cgutils.pack_array(builder, registers)

    return emit


@primitive
def load(typing: Any, pointer: Any, count: Any) -> Any:
    """`load(pointer, count)`: at most `count` numbers as one register of floats, with zeros after them."""
    return Vector()(pointer, types.int64), _loader(pointer, 1)


@primitive
def load_wide(typing: Any, pointer: Any, count: Any, parts: Any) -> Any:
    """`load_wide(pointer, count, parts)`: the same for `parts` registers, all but the last of them full."""
    return Vector(parts.literal_value)(pointer, types.int64, parts), _loader(pointer, parts.literal_value)


@primitive
def store(typing: Any, pointer: Any, count: Any, vector: Any) -> Any:
    """`store(pointer, count, vector)`: the way back, which touches nothing past `count` numbers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        element = context.get_value_type(pointer.dtype)
        addresses, is_full, lanes = _access(builder, values[0], element, values[1], vector.parts)
        registers = cgutils.unpack_tuple(builder, values[2], vector.parts)
        if element != FLOATS.element:
            kind = ir.VectorType(element, LANES)
            registers = [builder.trunc(builder.fptosi(register, INTS), kind) for register in registers]
        for register, address in zip(registers[:-1], addresses, strict=False):
            builder.store(register, address, align=1)
        with builder.if_else(is_full) as (full, ragged):
            with full:
                builder.store(registers[-1], addresses[-1], align=1)
            with ragged:
                name = _masked("store", element)
                call_llvm(builder, name, ir.VoidType(), registers[-1], addresses[-1], INT(1), lanes)

    return types.void(pointer, types.int64, vector), emit


@primitive
def full(typing: Any, number: Any, parts: Any) -> Any:
    """`full(number, parts)`: a vector with `number` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.pack_array(builder, [splat(builder, values[0])] * parts.literal_value)

    return Vector(parts.literal_value)(types.float32, parts), emit


@primitive
def nonzero_lanes(typing: Any, vector: Any) -> Any:
    """`nonzero_lanes(vector)`: an integer with a bit set for each lane of a register that is not 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = builder.fcmp_unordered("!=", builder.extract_value(values[0], 0), FLOATS(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(Vector()), emit


@primitive
def bank(typing: Any, size: Any, example: Any) -> Any:
    """`bank(size, example)`: room for values like `example`, which loops of a fixed length keep in registers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            return builder.alloca(context.get_data_type(example), size.literal_value)

    return types.CPointer(example)(size, example), emit


@primitive
def transpose_bank(typing: Any, square: Any) -> Any:
    """`transpose_bank(square)`: transpose a bank of `LANES` registers in place."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        slots = [builder.gep(values[0], [INT(row), INT(0)]) for row in range(LANES)]
        rows = [builder.load(slot) for slot in slots]
        half = LANES // 2
        zips = [INTS([start + i // 2 + i % 2 * LANES for i in range(LANES)]) for start in (0, half)]
        for _ in range(half.bit_length()):
            rows = [
                builder.shuffle_vector(rows[i], rows[i + half], lanes) for i in range(half) for lanes in zips
            ]
        for row, slot in zip(rows, slots, strict=True):
            builder.store(row, slot)

    return types.void(square), emit


@primitive
def prefetch(typing: Any, pointer: Any) -> Any:
    """`prefetch(pointer)`: start fetching a cache line. Any address is allowed."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(values[0], cgutils.voidptr_t)
        call_llvm(builder, "prefetch.p0", ir.VoidType(), address, INT(0), INT(3), INT(1))

    return types.void(pointer), emit
