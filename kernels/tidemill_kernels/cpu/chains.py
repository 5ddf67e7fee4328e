"""Chains of dense layers, which take a tile of rows from the arena to the gradients in one go."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu import activations, narrow
from tidemill_kernels.cpu.copies import clear, take
from tidemill_kernels.cpu.dense import TILE_ROWS, affine, weight_panels
from tidemill_kernels.cpu.dropout import drop
from tidemill_kernels.cpu.losses import Scorer
from tidemill_kernels.cpu.matrices import scratch, tiles
from tidemill_kernels.cpu.products import (
    WHOLE_BLOCKS,
    Panels,
    multiply,
    packed,
    parameter_gradients,
)
from tidemill_kernels.cpu.programs import Program, program
from tidemill_kernels.specs import Array, Criterion, Layer


@dataclass(frozen=True)
class _Link:
    """A layer of a chain with its panels, and the scratch rows that every tile reuses."""

    layer: Layer
    forwards: Panels
    backwards: Panels | None
    out: Array
    kept: Array
    d_out: Array
    noise: Array

    @classmethod
    def of(cls, layer: Layer, rows: int, tile_rows: int, noise: Array, *, passes_back: bool) -> "_Link":
        out, d_out = (scratch(tile_rows, layer.weight.shape[1]) for _ in range(2))
        kept = scratch(*out.shape) if layer.dropout else out
        backwards = packed(layer.weight.T) if passes_back else None
        return cls(layer, weight_panels(layer.weight, rows), backwards, out, kept, d_out, noise)

    @property
    def is_plain_relu(self) -> bool:
        return self.layer.activation == "relu" and not self.layer.dropout

    def forward(self, x: Array, tile: slice) -> Iterator[Program]:
        layer, out = self.layer, self.out[: len(x)]
        if tile.start == 0:
            yield self.forwards.refresh
        yield affine(x, self.forwards, layer.bias, layer.activation, out)
        if layer.dropout:
            yield drop(out, layer.dropout, self.noise, layer.stream, tile.start, self.kept)

    def backward(self, x: Array, tile: slice, *, gated: bool) -> Iterator[Program]:
        """Turn `d_out` into the gradient before the activation, unless `gated` says it is that already."""
        layer, d_out = self.layer, self.d_out[: len(x)]
        if layer.dropout:
            yield drop(d_out, layer.dropout, self.noise, layer.stream, tile.start, d_out)
        if layer.activation != "identity" and not gated:
            yield activations.undo(layer.activation, self.out[: len(x)], d_out, d_out)
        yield parameter_gradients(x, d_out, layer.d_weight, layer.d_bias, first=tile.start == 0)

    def pass_back(self, d_x: Array, tile: slice, gate: Array | None) -> Iterator[Program]:
        assert self.backwards is not None
        if tile.start == 0:
            yield self.backwards.refresh
        yield multiply(
            self.d_out[: len(d_x)], self.backwards, d_x, "store" if gate is None else "gate", gate=gate
        )


@program
def dense_chain(
    backend: Backend,
    x: Array,
    x_rows: Array | None,
    layers: Sequence[Layer],
    criterion: Criterion,
    targets: Array,
    rows: Array,
    noise: Array,
    total: Array,
    d_x: Array | None = None,
) -> Iterator[Program]:
    yield clear(total)
    if narrow.suits(layers, len(rows)):
        yield narrow.chain(x, x_rows, layers, criterion, targets, rows, total, d_x)
        return

    batch = list(tiles(len(rows), TILE_ROWS, WHOLE_BLOCKS))
    most = batch[0].stop
    links = [
        _Link.of(layer, len(rows), most, noise, passes_back=index > 0 or d_x is not None)
        for index, layer in enumerate(layers)
    ]
    last = links[-1]
    gathered = scratch(most, x.shape[1])
    scorer = Scorer(criterion, targets, total, last.out.shape[1], most)

    for tile in batch:
        count = tile.stop - tile.start
        inputs = [x[tile] if x_rows is None else gathered[:count], *(link.kept[:count] for link in links)]
        if x_rows is not None:
            yield take(x, x_rows[tile], inputs[0])
        for link, link_x in zip(links, inputs, strict=False):
            yield from link.forward(link_x, tile)
        yield scorer.score(inputs[-1], rows[tile], last.d_out[:count])

        for index, link in reversed(list(enumerate(links))):
            yield from link.backward(inputs[index], tile, gated=link.is_plain_relu and link is not last)
            if index > 0:
                below = links[index - 1]
                gate = inputs[index] if below.is_plain_relu else None
                yield from link.pass_back(below.d_out[:count], tile, gate)
            elif d_x is not None:
                yield from link.pass_back(d_x[tile], tile, None)
