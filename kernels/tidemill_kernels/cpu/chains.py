"""Chains of dense layers, which take a tile of rows from the arena to the gradients in one go."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu import activations, narrow, skipping
from tidemill_kernels.cpu.copies import clear, take
from tidemill_kernels.cpu.dense import TILE_ROWS, affine, weight_panels
from tidemill_kernels.cpu.dropout import drop
from tidemill_kernels.cpu.losses import TileLoss
from tidemill_kernels.cpu.matrices import scratch, tiles
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.programs import Program, program
from tidemill_kernels.cpu.products import Panels, multiply, packed, parameter_gradients
from tidemill_kernels.specs import Array, Criterion, Layer


class _Stage:
    """A layer of a chain with its panels, and the scratch for `most` rows that every tile reuses."""

    def __init__(self, layer: Layer, below: Layer | None, rows: int, most: int, noise: Array) -> None:
        self.layer, self.noise = layer, noise
        inputs, units = layer.weight.shape
        self.out, self.d_out = scratch(most, units), scratch(most, units)
        self.kept = scratch(most, units) if layer.dropout else self.out

        has_zeros = below is not None and below.activation == "relu"
        skips = has_zeros and skipping.pays(most, inputs, units)
        self._forwards = packed(layer.weight, skips=True) if skips else weight_panels(layer.weight, rows)
        self._x_room = scratch(inputs, most) if has_zeros and skipping.pays(inputs, most, units) else None

    @cached_property
    def _backwards(self) -> Panels:
        most, units = self.out.shape
        skips = self.layer.activation == "relu" and skipping.pays(most, units, len(self.layer.weight))
        return packed(self.layer.weight.T, skips=skips)

    @property
    def is_plain_relu(self) -> bool:
        return self.layer.activation == "relu" and not self.layer.dropout

    def forward(self, x: Array, tile: slice) -> Iterator[Program]:
        layer, out = self.layer, self.out[: len(x)]
        if tile.start == 0:
            yield self._forwards.refresh
        yield affine(x, self._forwards, layer.bias, layer.activation, out)
        if layer.dropout:
            yield drop(out, layer.dropout, self.noise, layer.stream, tile.start, self.kept)

    def backward(self, x: Array, tile: slice, *, gated: bool) -> Iterator[Program]:
        """Turn `d_out` into the gradient before the activation, unless `gated` says it is that already."""
        layer, d_out = self.layer, self.d_out[: len(x)]
        if layer.dropout:
            yield drop(d_out, layer.dropout, self.noise, layer.stream, tile.start, d_out)
        if layer.activation != "identity" and not gated:
            yield activations.undo(layer.activation, self.out[: len(x)], d_out, d_out)
        room = None if self._x_room is None else self._x_room[:, : len(x)]
        yield parameter_gradients(x, d_out, layer.d_weight, layer.d_bias, first=tile.start == 0, room=room)

    def pass_back(self, d_x: Array, tile: slice, gate: Array | None) -> Iterator[Program]:
        if tile.start == 0:
            yield self._backwards.refresh
        yield multiply(
            self.d_out[: len(d_x)], self._backwards, d_x, "store" if gate is None else "gate", gate=gate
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

    batch = list(tiles(len(rows), TILE_ROWS, LANES))
    most = batch[0].stop
    stages = [
        _Stage(layer, below, len(rows), most, noise)
        for layer, below in zip(layers, [None, *layers], strict=False)
    ]
    last = stages[-1]
    gathered = scratch(most, x.shape[1])
    tile_loss = TileLoss(criterion, targets, total, last.out.shape[1], most)

    for tile in batch:
        count = tile.stop - tile.start
        inputs = [x[tile] if x_rows is None else gathered[:count], *(stage.kept[:count] for stage in stages)]
        if x_rows is not None:
            yield take(x, x_rows[tile], inputs[0])
        for stage, stage_x in zip(stages, inputs, strict=False):
            yield from stage.forward(stage_x, tile)
        yield tile_loss.score(inputs[-1], rows[tile], last.d_out[:count])

        for index, stage in reversed(list(enumerate(stages))):
            yield from stage.backward(inputs[index], tile, gated=stage.is_plain_relu and stage is not last)
            if index > 0:
                below = stages[index - 1]
                gate = inputs[index] if below.is_plain_relu else None
                yield from stage.pass_back(below.d_out[:count], tile, gate)
            elif d_x is not None:
                yield from stage.pass_back(d_x[tile], tile, None)
