"""The plain records that describe work to a kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

Array: TypeAlias = Any
"""A NumPy or CuPy array."""

Call: TypeAlias = Callable[[], object]
"""A kernel bound to its buffers."""

Device: TypeAlias = Literal["cpu", "cuda"]
Kernels: TypeAlias = Literal["fused", "reference"]
Precision: TypeAlias = Literal["float32", "tf32", "bfloat16"]
"""What a GPU rounds the inputs of matrix products and convolutions to. Their sums, and all else, are float32."""

Pair: TypeAlias = tuple[int, int]


class DeviceError(RuntimeError):
    """A device is missing, out of memory or gives wrong results."""


@dataclass(frozen=True)
class Stencil:
    """How a filter or a pool slides over an image; each pair is (down, across)."""

    size: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)

    def positions(self, height: int, width: int) -> Pair:
        """The height and width of the result."""
        return (
            (height + 2 * self.padding[0] - self.size[0]) // self.stride[0] + 1,
            (width + 2 * self.padding[1] - self.size[1]) // self.stride[1] + 1,
        )


@dataclass(frozen=True)
class Winners:
    """Which cell won each window of a max pool whose windows, of `pool` cells, do not overlap.

    `cells` has the pooled images' shape and dtype, and counts a window's cells in reading order.
    """

    pool: Pair
    cells: Array


@dataclass(frozen=True)
class Augmentation:
    """How images of a `shape` vary as they are gathered: by up to `shift` pixels each way, and by mirroring.

    A number that is drawn for each image decides. Its last two digits in base `2 * shift + 1` give the offsets
    across and down, and the bit above them whether it is mirrored. The edge's pixels fill what a shift uncovers.
    """

    shape: tuple[int, int, int]
    shift: int
    mirror: bool


@dataclass(frozen=True)
class Rule:
    """An optimiser's constants. `kind` is a key of `RULES`, and `momentum` is also Adam's first decay rate."""

    kind: str
    momentum: float = 0.9
    l2: float = 0.0
    clip_norm: float | None = None
    square_decay: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.0


class Vectors(NamedTuple):
    """The flat arrays of one part of an update. `lag` serves an average.

    The gradient may be longer than the weights, whose first `decayed` decay.
    """

    weights: Array
    slots: Sequence[Array]
    gradient: Array
    decayed: int
    lag: Array | None = None


class TapedStep(NamedTuple):
    """All that sets a step apart: each shard's row numbers and noise, and each rule's last arguments of `update`."""

    batches: Sequence[Array]
    noises: Sequence[int]
    updates: Sequence[tuple[int, float, int, float]]
