"""The [model] table: a net given by its widths, as a list of layers, or by a Python function."""

import math
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, field_validator, model_validator

from tidemill import graph as g
from tidemill import nn
from tidemill.config.section import Section
from tidemill.errors import InputError
from tidemill.graph.network import Network
from tidemill.graph.ops.images import pair
from tidemill.nn.factories import from_factory

Activation = Literal["relu", "tanh", "sigmoid", "softplus", "leaky_relu", "elu", "gelu", "silu"]
Word = Literal[Activation, "flatten", "layer_norm"]
Count = Annotated[int, Field(ge=1, strict=True)]
Margin = Annotated[int, Field(ge=0, strict=True)]

ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "softplus": nn.Softplus,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}
MOST_PARAMETERS = 2**31 - 2
"""The kernels index the flat vector with 32 bits."""


class Dense(Section):
    dense: Count = Field(description="The number of outputs.")

    def modules(self, shape: Sequence[int]) -> list[nn.Module]:
        inputs = math.prod(shape)
        _check_size(inputs * self.dense)
        return [*([nn.Flatten()] if len(shape) > 1 else []), nn.Linear(inputs, self.dense)]


class Conv(Section):
    conv: Count = Field(description="The number of filters.")
    size: Count | tuple[Count, Count] = Field(3, description="A filter's side, or [height, width].")
    stride: Count | tuple[Count, Count] = Field(1, description="The step between a filter's positions.")
    padding: Margin | tuple[Margin, Margin] | Literal["same", "valid"] = Field(
        0, description='Zeros around the image, or "same" to keep its size.'
    )

    def modules(self, shape: Sequence[int]) -> list[nn.Module]:
        _check_size(shape[0] * self.conv * math.prod(pair(self.size, "size", 1)))
        return [nn.Conv2d(shape[0], self.conv, self.size, self.stride, self.padding)]


class Pool(Section):
    stride: Count | tuple[Count, Count] | None = Field(None, description="By default, the window's size.")
    padding: Margin | tuple[Margin, Margin] = Field(0, description="At most half of the window.")


class MaxPool(Pool):
    max_pool: Count | tuple[Count, Count] = Field(description="The window's side, or [height, width].")

    def modules(self, shape: Sequence[int]) -> list[nn.Module]:
        return [nn.MaxPool2d(self.max_pool, self.stride, self.padding)]


class AvgPool(Pool):
    avg_pool: Count | tuple[Count, Count] = Field(description="The window's side, or [height, width].")

    def modules(self, shape: Sequence[int]) -> list[nn.Module]:
        return [nn.AvgPool2d(self.avg_pool, self.stride, self.padding)]


class Dropout(Section):
    dropout: float = Field(ge=0, lt=1, description="The share of values that training sets to zero.")

    def modules(self, shape: Sequence[int]) -> list[nn.Module]:
        return [nn.Dropout(self.dropout)]


Table = Dense | Conv | MaxPool | AvgPool | Dropout
TABLES: dict[str, type[Table]] = {
    "dense": Dense,
    "conv": Conv,
    "max_pool": MaxPool,
    "avg_pool": AvgPool,
    "dropout": Dropout,
}


def _check_size(weights: int) -> None:
    if weights > MOST_PARAMETERS:
        raise ValueError(f"it would have {weights:,} weights, and the limit is {MOST_PARAMETERS:,}")


def _unknown(what: str, word: object, choices: Sequence[str]) -> ValueError:
    near = get_close_matches(str(word).lower(), choices, n=1)
    advice = f"did you mean {near[0]!r}?" if near else f"use one of {', '.join(choices)}"
    return ValueError(f"unknown {what} {word!r}: {advice}")


def _layer(value: Any) -> Any:
    """Settles which kind of layer is meant, so that a mistake gets one message and not one for each kind."""
    if isinstance(value, Table):
        return value
    if not isinstance(value, dict):
        if value in list(TABLES):
            raise ValueError(f"{value!r} needs a number: write {{{value} = ...}}")
        if value not in get_args(Word):
            raise _unknown("layer", value, [*get_args(Word), *TABLES])
        return value
    kinds = [key for key in value if key in TABLES]
    if len(kinds) > 1:
        raise ValueError(f"{' and '.join(kinds)} are separate layers: give each a table of its own")
    if not kinds:
        raise _unknown("kind of layer", next(iter(value), ""), list(TABLES))
    table = TABLES[kinds[0]]
    for key in value.keys() - table.model_fields.keys():
        raise _unknown(f"{kinds[0]} setting", key, list(table.model_fields))
    return table.model_validate(value)


class ModelConfig(Section):
    hidden: tuple[Count, ...] | None = Field(
        None, description="The widths of the hidden dense layers; [] gives a linear model."
    )
    activation: Activation = Field("relu", description="What follows each of the `hidden` layers.")
    layers: tuple[Annotated[Word | Table, BeforeValidator(_layer)], ...] | None = Field(
        None, description="The layers before the output layer, instead of `hidden`."
    )
    factory: str | None = Field(
        None, description='"FILE.py:FUNCTION": `FUNCTION(input_shape, outputs)` returns the whole module.'
    )

    @field_validator("factory")
    @classmethod
    def _names_a_function(cls, factory: str | None) -> str | None:
        file, _, name = (factory or "").rpartition(":")
        if factory is not None and not (file and name.isidentifier()):
            raise ValueError('name a file and a function in it, like "nets.py:build"')
        return factory

    @model_validator(mode="after")
    def _describes_one_net(self) -> Self:
        given = [key for key in ("hidden", "layers", "factory") if getattr(self, key) is not None]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each describe the whole net: keep one")
        if self.activation != "relu" and given not in ([], ["hidden"]):
            raise ValueError(f"activation goes with hidden: put the activations in {given[0]} itself")
        return self

    def build(
        self,
        input_shape: Sequence[int],
        outputs: int,
        seed: int,
        default_hidden: Sequence[int],
        *,
        logits: bool = False,
    ) -> tuple[nn.Module, Network]:
        """The net for rows of that shape, with weights that the seed decides, and its trace.

        A mistake is an InputError.
        """
        if self.factory is not None:
            file, _, name = self.factory.rpartition(":")
            return from_factory(Path(file).absolute(), name, tuple(input_shape), outputs, seed, logits=logits)
        if self.layers is not None:
            layers = [(f"model.layers[{position}]", layer) for position, layer in enumerate(self.layers)]
        else:
            widths = default_hidden if self.hidden is None else self.hidden
            layers = [("model.hidden", layer) for n in widths for layer in (Dense(dense=n), self.activation)]
        with nn.seeded(seed):
            net = _stacked([*layers, ("model's output layer", Dense(dense=outputs))], tuple(input_shape))
        return net, nn.trace(net, input_shape, logits=logits)


def _stacked(layers: Sequence[tuple[str, Word | Table]], input_shape: tuple[int, ...]) -> nn.Module:
    net, x = nn.Sequential(), g.input(shape=(1, *input_shape))
    for key, layer in layers:
        shape = x.lengths[1:]
        if isinstance(layer, Conv | Pool) and len(shape) != 3:
            advice = (
                "Move it before flatten and the dense layers."
                if len(input_shape) == 3
                else "If they are images, set data.shape = [channels, height, width]."
            )
            raise InputError(
                f"{key}: this layer needs images, but it gets rows of shape {list(shape)}. {advice}"
            )
        try:
            for module in _modules(layer, shape):
                x = module(x)
                net.append(module)
        except ValueError as error:
            raise InputError(f"{key}: {error}. Change this layer, or those before it.") from None
    _soften(net)
    return net


def _modules(layer: Word | Table, shape: tuple[int, ...]) -> list[nn.Module]:
    if not isinstance(layer, str):
        return layer.modules(shape)
    if layer == "layer_norm":
        return [nn.LayerNorm(shape)]
    return [nn.Flatten() if layer == "flatten" else ACTIVATIONS[layer]()]


def _soften(net: nn.Sequential) -> None:
    """He's variance makes up for a rectifier. Before tanh, sigmoid or the loss, Xavier's is the right one."""
    for layer, following in zip(net, [*net[1:], None], strict=True):
        if isinstance(layer, nn.Linear | nn.Conv2d) and isinstance(following, nn.Tanh | nn.Sigmoid | None):
            nn.init.xavier_uniform_(layer.weight, gain=4 if isinstance(following, nn.Sigmoid) else 1)
