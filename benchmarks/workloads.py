"""The nets that the benchmarks train, and generated samples for them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidemill import nn
from tidemill.config.model import ModelConfig
from tidemill.models.building import build
from tidemill.training.shards import default_shards

MOMENTUM = 0.9


@dataclass(frozen=True)
class Stage:
    """One layer with its shapes worked out, channels first. `kind` is the layer's name in a config.

    A "residual" is `x + down(gelu(up(layer_norm(x))))`, with `size` units in between.
    """

    kind: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    size: int = 0
    padding: int = 0
    stride: int = 1

    @property
    def weight_shape(self) -> tuple[int, ...] | None:
        """In PyTorch's axis order."""
        shapes = {"dense": (), "conv": (self.size, self.size)}
        return (self.outputs[0], self.inputs[0], *shapes[self.kind]) if self.kind in shapes else None


@dataclass(frozen=True)
class Workload:
    """A classifier trained with momentum at a constant rate. `model` describes it as a config does.

    The samples hold `batches` batches, and `epochs` of them take a peer a second or two.
    """

    name: str
    input_shape: tuple[int, ...]
    classes: int
    model: dict
    batch_size: int
    batches: int
    epochs: int = 1
    learning_rate: float = 0.01

    @property
    def features(self) -> int:
        return math.prod(self.input_shape)

    def stages(self) -> Iterator[Stage]:
        """Every layer, the output layer included."""
        activation = self.model.get("activation", "relu")
        hidden = [layer for width in self.model.get("hidden", ()) for layer in ({"dense": width}, activation)]
        shape = self.input_shape
        for layer in [*self.model.get("layers", hidden), {"dense": self.classes}]:
            match layer:
                case {"dense": width}:
                    stage = Stage("dense", shape, (width,))
                case {"conv": filters, "size": size}:
                    padding, stride = layer.get("padding", 0), layer.get("stride", 1)
                    sides = ((side + 2 * padding - size) // stride + 1 for side in shape[1:])
                    stage = Stage("conv", shape, (filters, *sides), size, padding, stride)
                case {"max_pool": size} | {"avg_pool": size}:
                    stage = Stage(*layer, shape, (shape[0], *(side // size for side in shape[1:])), size)
                case {"residual": size}:
                    stage = Stage("residual", shape, shape, size)
                case _:
                    stage = Stage(layer, shape, (math.prod(shape),) if layer == "flatten" else shape)
            shape = stage.outputs
            yield stage

    @property
    def flops_per_row(self) -> int:
        """Of the dense products forward and backward. The first layer needs no gradient of its input."""
        first, *rest = (
            2 * math.prod(stage.weight_shape) * math.prod(stage.outputs[1:])
            if stage.weight_shape
            else 4 * stage.inputs[0] * stage.size
            for stage in self.stages()
            if stage.weight_shape or stage.kind == "residual"
        )
        return 2 * first + 3 * sum(rest)

    @property
    def config(self) -> dict:
        """The [model] table. Layers that a config has no word for come from a factory."""
        is_plain = all(stage.kind not in ("layer_norm", "residual") for stage in self.stages())
        return self.model if is_plain else {"factory": f"{Path(__file__).with_name('layers.py')}:{self.name}"}

    def module(self) -> nn.Sequential:
        """The net as `tidemill train` builds it with the default seed."""
        return build(ModelConfig(**self.config), self.input_shape, self.classes, 0)[0]

    def default_shards(self) -> int:
        return default_shards(nn.trace(self.module(), self.input_shape), self.batch_size, "cpu")

    def initial_weights(self) -> dict[str, np.ndarray]:
        """Under the keys of a `Sequential` of the stages."""
        return self.module().state_dict()

    def samples(self, rows: int = 0, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Flat, standardised rows around one centre for each class, and their labels.

        A tenth of the labels are drawn again at random, so that the loss levels off above zero.
        """
        rng, rows = np.random.default_rng(seed), rows or self.batches * self.batch_size
        centres = rng.standard_normal((self.classes, self.features), np.float32)
        labels = rng.integers(0, self.classes, rows, np.int32)
        x = centres[labels] + rng.standard_normal((rows, self.features), np.float32)
        labels = np.where(rng.random(rows) < 0.1, rng.integers(0, self.classes, rows, np.int32), labels)
        return (x - x.mean(axis=0)) / x.std(axis=0), labels


def _convolutional(*filters: dict, dense: int) -> dict:
    blocks = [layer for conv in filters for layer in (conv, "relu", {"max_pool": 2})]
    return {"layers": [*blocks, "flatten", {"dense": dense}, "relu"]}


_TWO_BLOCKS = _convolutional({"conv": 32, "size": 5}, {"conv": 64, "size": 5}, dense=128)
_THREE_BLOCKS = _convolutional(*({"conv": n, "size": 3, "padding": 1} for n in (24, 40, 56)), dense=90)

_RESIDUAL = [{"dense": 144}, *[{"residual": 288}] * 3, "layer_norm"]
_DEEP_RESIDUAL = [{"dense": 72}, *[{"residual": 100}] * 6, "layer_norm"]
_NORMED = [layer for width in (220, 180, 140) for layer in ({"dense": width}, "layer_norm", "silu")]
_STRIDED = [
    layer for n in (28, 56, 80) for layer in ({"conv": n, "size": 3, "padding": 1, "stride": 2}, "gelu")
]
_AVERAGED = [{"conv": 20, "size": 5, "stride": 2}, "gelu", {"conv": 48, "size": 3}, "gelu", {"avg_pool": 2}]

# E and F have odd widths, another activation, colour and padding: a check that the kernels are general.
WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("A", (1024,), 10, {"hidden": [100, 100]}, 50, 400, 3, 0.001),
        Workload("B", (2,), 3, {"hidden": [17, 15, 13, 7]}, 2048, 500),
        Workload("C", (1, 28, 28), 10, _TWO_BLOCKS, 64, 80, 1, 0.001),
        Workload("D", (28,), 2, {"hidden": [300, 300, 300, 300]}, 1024, 50),
        Workload("E", (123,), 26, {"hidden": [200, 75, 41], "activation": "tanh"}, 250, 400),
        Workload("F", (3, 32, 32), 10, _THREE_BLOCKS, 48, 60, 1, 0.001),
        # The compiler was tuned on none of these.
        Workload("G", (90,), 12, {"hidden": [352, 352, 176], "activation": "gelu"}, 320, 150),
        Workload("H", (54,), 7, {"layers": _NORMED}, 400, 200),
        Workload("I", (40,), 5, {"layers": _RESIDUAL}, 256, 150),
        Workload("J", (20,), 4, {"layers": _DEEP_RESIDUAL}, 192, 250),
        Workload("K", (400,), 10, {"hidden": [1400, 1100]}, 512, 20, 1, 0.001),
        Workload("L", (3, 32, 32), 10, {"layers": [*_STRIDED, {"avg_pool": 4}, "flatten"]}, 64, 120),
        Workload("M", (1, 28, 28), 10, {"layers": [*_AVERAGED, "flatten"]}, 96, 100),
    )
}
