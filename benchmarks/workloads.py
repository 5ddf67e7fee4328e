"""The nets that the benchmarks train, and generated samples for them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

MOMENTUM = 0.9


@dataclass(frozen=True)
class Stage:
    """One layer with its shapes worked out, channels first. `kind` is the layer's name in a config."""

    kind: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    size: int = 0
    padding: int = 0

    @property
    def weight_shape(self) -> tuple[int, ...] | None:
        """In PyTorch's axis order."""
        shapes = {"dense": (), "conv": (self.size, self.size)}
        return (self.outputs[0], self.inputs[0], *shapes[self.kind]) if self.kind in shapes else None


@dataclass(frozen=True)
class Workload:
    """A classifier trained with momentum at a constant rate. `model` is a config's [model] table."""

    name: str
    input_shape: tuple[int, ...]
    classes: int
    model: dict
    batch_size: int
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
                    padding = layer.get("padding", 0)
                    sides = (side + 2 * padding - size + 1 for side in shape[1:])
                    stage = Stage("conv", shape, (filters, *sides), size, padding)
                case {"max_pool": size}:
                    stage = Stage("max_pool", shape, (shape[0], *(side // size for side in shape[1:])), size)
                case _:
                    stage = Stage(layer, shape, (math.prod(shape),) if layer == "flatten" else shape)
            shape = stage.outputs
            yield stage

    @property
    def flops_per_row(self) -> int:
        """Of the dense products forward and backward. The first layer needs no gradient of its input."""
        first, *rest = (
            2 * math.prod(stage.weight_shape) * math.prod(stage.outputs[1:])
            for stage in self.stages()
            if stage.weight_shape
        )
        return 2 * first + 3 * sum(rest)

    def initial_weights(self, seed: int = 0) -> dict[str, np.ndarray]:
        """He-initialised, under the keys of a `Sequential` of the stages."""
        rng, weights = np.random.default_rng(seed), {}
        for index, stage in enumerate(self.stages()):
            if shape := stage.weight_shape:
                spread = math.sqrt(2 / math.prod(shape[1:]))
                weights[f"{index}.weight"] = spread * rng.standard_normal(shape, np.float32)
                weights[f"{index}.bias"] = np.zeros(shape[0], np.float32)
        return weights

    def samples(self, rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Flat, standardised rows around one centre for each class, and their labels.

        A tenth of the labels are drawn again at random, so that the loss levels off above zero.
        """
        rng = np.random.default_rng(seed)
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

# E and F have odd widths, another activation, colour and padding: a check that the kernels are general.
WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("A", (1024,), 10, {"hidden": [100, 100]}, 50, 0.001),
        Workload("B", (2,), 3, {"hidden": [17, 15, 13, 7]}, 2048),
        Workload("C", (1, 28, 28), 10, _TWO_BLOCKS, 64, 0.001),
        Workload("D", (28,), 2, {"hidden": [300, 300, 300, 300]}, 1024),
        Workload("E", (123,), 26, {"hidden": [200, 75, 41], "activation": "tanh"}, 250),
        Workload("F", (3, 32, 32), 10, _THREE_BLOCKS, 48, 0.001),
    )
}
