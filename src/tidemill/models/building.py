"""From the config's [model] table to a module and its network."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import assert_never

from tidemill import graph as g
from tidemill import nn
from tidemill.config.model import (
    AdaptiveAvgPool,
    AdaptiveMaxPool,
    AvgPool,
    Conv,
    Dense,
    Dropout,
    Embedding,
    MaxPool,
    ModelConfig,
    PoolLayer,
    Table,
    Word,
)
from tidemill.errors import InputError
from tidemill.graph.network import Network
from tidemill.graph.ops.images import pair
from tidemill.models.ensemble import Ensemble, TableShape
from tidemill.models.factories import Codes, from_factory
from tidemill.models.sizing import Size

MOST_PARAMETERS = 2**31 - 2
"""The kernels index the flat vector with 32 bits."""
_EMBEDDING_DEVIATION = 0.05
_WORDS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "softplus": nn.Softplus,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "flatten": nn.Flatten,
}


class _Embedded(nn.Module):
    """The vectors of a row's categories, and after them its numbers, so that new numbers come last.

    The vectors start small, and that of the rare and unseen categories starts at zero.
    """

    def __init__(self, categories: int, width: int) -> None:
        self.embedding = nn.Embedding(categories, width)
        self.embedding.weight.data *= _EMBEDDING_DEVIATION
        self.embedding.weight.data[0] = 0

    def forward(self, x: g.Symbol, codes: g.Symbol) -> g.Symbol:
        vectors = g.flatten(self.embedding(codes), 1)
        return g.concatenate([vectors, x], 1) if x.shape[1] else vectors


def build(
    model: ModelConfig,
    input_shape: Sequence[int],
    outputs: int,
    seed: int,
    hidden: Sequence[int] = (),
    *,
    logits: bool = False,
    codes: Codes | None = None,
) -> tuple[nn.Module, Network]:
    """The net for rows of that shape, with weights that the seed decides. A mistake is an InputError.

    `hidden` are the widths to use if the config describes no net. `input_shape` counts the `codes` too.
    """
    if model.takes_codes and not codes:
        key = "model.codes" if model.codes else "model.layers[0]"
        raise InputError(
            f"{key}: an embedding needs a column of categories, and the data has none. "
            "Remove it, or name such columns in data.categories."
        )
    if model.factory is not None:
        file, _, name = model.factory.rpartition(":")
        return from_factory(
            Path(file).absolute(), name, tuple(input_shape), outputs, seed, logits=logits, codes=codes
        )
    if model.layers is not None:
        layers = [(f"model.layers[{position}]", layer) for position, layer in enumerate(model.layers)]
    else:
        widths = hidden if model.hidden is None else model.hidden
        layers = [("model.hidden", layer) for n in widths for layer in (Dense(dense=n), model.activation)]
    with nn.seeded(seed):
        net = _stacked([*layers, ("model's output layer", Dense(dense=outputs))], tuple(input_shape), codes)
    return net, nn.trace(net, input_shape, logits=logits, codes=codes.columns if codes else 0)


def build_ensemble(
    size: Size, table: TableShape, outputs: int, seed: int, *, logits: bool
) -> tuple[nn.Module, Network]:
    """The default net for a table."""
    with nn.seeded(seed):
        net = Ensemble(table, outputs, size.members, size.hidden[0], logits=logits)
    return net, nn.trace(net, (len(table.knots) + len(table.is_seldom),), codes=len(table.is_seldom))


def _stacked(
    layers: Sequence[tuple[str, Word | Table]], input_shape: tuple[int, ...], codes: Codes | None
) -> nn.Module:
    net, x = nn.Sequential(), g.input(shape=(1, *input_shape))
    for key, layer in layers:
        shape = x.lengths[1:]
        if isinstance(layer, Conv | PoolLayer | AdaptiveAvgPool | AdaptiveMaxPool) and len(shape) != 3:
            advice = (
                "Move it before flatten and the dense layers."
                if len(input_shape) == 3
                else "If they are images, set data.shape = [channels, height, width]."
            )
            raise InputError(
                f"{key}: this layer needs images, but it gets rows of shape {list(shape)}. {advice}"
            )
        try:
            for module in _modules(layer, shape, codes):
                x = module(x[:, codes.columns :], x[:, : codes.columns]) if codes and not net else module(x)
                net.append(module)
        except ValueError as error:
            raise InputError(f"{key}: {error}. Change this layer, or those before it.") from None
    _soften(net)
    return net


def _modules(layer: Word | Table, shape: tuple[int, ...], codes: Codes | None) -> list[nn.Module]:
    match layer:
        case "layer_norm":
            return [nn.LayerNorm(shape)]
        case "batch_norm":
            return [(nn.BatchNorm2d if len(shape) == 3 else nn.BatchNorm1d)(shape[0])]
        case str():
            return [_WORDS[layer]()]
        case Dense():
            _check_size(math.prod(shape) * layer.dense)
            return [*([nn.Flatten()] if len(shape) > 1 else []), nn.Linear(math.prod(shape), layer.dense)]
        case Conv():
            _check_size(shape[0] * layer.conv * math.prod(pair(layer.size, "size", 1)))
            return [nn.Conv2d(shape[0], layer.conv, layer.size, layer.stride, layer.padding)]
        case MaxPool():
            return [nn.MaxPool2d(layer.max_pool, layer.stride, layer.padding)]
        case AvgPool():
            return [nn.AvgPool2d(layer.avg_pool, layer.stride, layer.padding)]
        case AdaptiveAvgPool():
            return [nn.AdaptiveAvgPool2d(layer.adaptive_avg_pool)]
        case AdaptiveMaxPool():
            return [nn.AdaptiveMaxPool2d(layer.adaptive_max_pool)]
        case Embedding():
            assert codes
            _check_size(codes.categories * layer.embedding)
            return [_Embedded(codes.categories, layer.embedding)]
        case Dropout():
            return [nn.Dropout(layer.dropout)]
    assert_never(layer)


def _check_size(weights: int) -> None:
    if weights > MOST_PARAMETERS:
        raise ValueError(f"it would have {weights:,} weights, and the limit is {MOST_PARAMETERS:,}")


def _soften(net: nn.Sequential) -> None:
    """He's variance makes up for a rectifier. Before tanh, sigmoid or the loss, Xavier's is the right one."""
    for layer, following in zip(net, [*net[1:], None], strict=True):
        if isinstance(layer, nn.Linear | nn.Conv2d) and isinstance(following, nn.Tanh | nn.Sigmoid | None):
            nn.init.xavier_uniform_(layer.weight, gain=4 if isinstance(following, nn.Sigmoid) else 1)
