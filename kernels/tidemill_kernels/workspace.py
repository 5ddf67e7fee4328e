"""The memory that a kernel needs besides its operands, kept from one tile and one binding to the next."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from tidemill_kernels.specs import Array


@dataclass(frozen=True)
class Workspace:
    """One kernel's. The caller hands over the same `arrays` whenever it binds that kernel again."""

    arrays: dict[Hashable, Array] = field(default_factory=dict)
    steady: Sequence[Array] = ()
    """The operands that are the same for every tile: the weights."""
    prepared: set[Hashable] = field(default_factory=set)
    """What earlier tiles of this pass have made of those."""
