"""The right-hand side of a product, cut into strips of columns that are a few registers wide."""

from functools import lru_cache
from typing import NamedTuple

from numpy.lib.stride_tricks import as_strided

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu.copies import transpose
from tidemill_kernels.cpu.loops import copy
from tidemill_kernels.cpu.matrices import has_slack
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.programs import Program
from tidemill_kernels.specs import Array


class Strips(NamedTuple):
    """`number` strips side by side from `column` on, each `width` wide. One call of compiled code does them."""

    column: int
    number: int
    width: int

    @property
    def parts(self) -> int:
        return -(-self.width // LANES)

    @property
    def is_ragged(self) -> bool:
        return self.width % LANES > 0

    @property
    def columns(self) -> slice:
        return slice(self.column, self.column + self.number * self.width)

    def of(self, b: Array) -> Array:
        """The view (strip, depth, column)."""
        down, across = b.strides
        return as_strided(
            b[:, self.columns], (self.number, len(b), self.width), (across * self.width, down, across)
        )


@lru_cache(maxsize=1024)
def strips(width: int, most_parts: int, most_strips: int) -> tuple[Strips, ...]:
    """Cut columns evenly, since a narrow strip is a slow one."""
    registers = -(-width // LANES)
    count = -(-registers // most_parts)
    groups: list[Strips] = []
    column = 0
    for n in range(count):
        each = min((registers // count + (n < registers % count)) * LANES, width - column)
        if groups and groups[-1].width == each and groups[-1].number < most_strips:
            groups[-1] = groups[-1]._replace(number=groups[-1].number + 1)
        else:
            groups.append(Strips(column, 1, each))
        column += each
    return tuple(groups)


def can_stay(b: Array) -> bool:
    """Whether whole registers can be read from `b` where it lies."""
    return bool(b.strides[1] == b.itemsize and (b.shape[1] % LANES == 0 or has_slack(b)))


def room(backend: Backend, label: object, group: Strips, depth: int) -> Array:
    """Scratch for a copy of the strips, in which each is contiguous and aligned."""
    return backend.scratch(label, (group.number, depth, group.parts * LANES))[..., : group.width]


def pack(source: Array, panel: Array) -> Program:
    is_transposed = source.strides[1] == source.itemsize != source.strides[2]
    return transpose(source.swapaxes(1, 2), panel) if is_transposed else copy(source, panel)
