"""Launches for a dense chain: two in all if it is narrow enough for `chains.cu`, or else layer by layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tidemill_kernels.cuda.launches import CHAIN_LINKS, CHAIN_WIDTH, THREADS, TILE, address, blocks_for
from tidemill_kernels.cuda.layers import ACTIVATIONS, loss_arguments
from tidemill_kernels.reference import dense
from tidemill_kernels.specs import Array, Call, Criterion, Layer

if TYPE_CHECKING:
    from tidemill_kernels.cuda.fused import FusedBackend

MOST_WEIGHTS = 4096
"""Plain loops are worth their saved launches only while a thread has a few thousand products to make."""
MOST_SHARES = 128

LINK = np.dtype(
    [(pointer, np.uint64) for pointer in ("weight", "bias", "d_weight", "d_bias")]
    + [(number, np.int32) for number in ("inputs", "outputs", "activation", "offset")]
)
CHAIN = np.dtype([("links", LINK, (CHAIN_LINKS,))])


@dataclass(frozen=True)
class NarrowChain:
    """The two launches, with the layers whose bare addresses they carry."""

    run: Call
    finish: Call
    layers: tuple[Layer, ...]

    def __call__(self) -> None:
        self.run()
        self.finish()


def dense_chain(
    backend: FusedBackend,
    x: Array,
    x_rows: Array | None,
    layers: Sequence[Layer],
    criterion: Criterion,
    targets: Array,
    rows: Array,
    noise: Array,
    total: Array,
    d_x: Array | None = None,
) -> Call:
    if not _is_narrow(layers):
        return dense.dense_chain(backend, x, x_rows, layers, criterion, targets, rows, noise, total, d_x)

    chain, offset = np.zeros(1, CHAIN), 0
    for index, layer in enumerate(layers):
        inputs, outputs = layer.weight.shape
        pointers = map(address, (layer.weight, layer.bias, layer.d_weight, layer.d_bias))
        chain["links"][0, index] = (*pointers, inputs, outputs, ACTIVATIONS[layer.activation], offset)
        offset += (inputs + 1) * outputs

    count, size = min(blocks_for(len(rows), TILE), MOST_SHARES), offset + 1
    shares = backend.empty((count, size))
    links, batch = (chain, len(layers)), (x, x_rows, rows, len(rows))
    launch = backend.launches.blocks
    return NarrowChain(
        launch("run_chain", count, *loss_arguments(criterion, targets), *links, *batch, shares, size, d_x),
        launch("finish_chain", blocks_for(size, THREADS), *links, shares, count, total, size),
        tuple(layers),
    )


def _is_narrow(layers: Sequence[Layer]) -> bool:
    return (
        0 < len(layers) <= CHAIN_LINKS
        and len(layers[0].weight) + sum(layer.weight.shape[1] for layer in layers) <= CHAIN_WIDTH
        and sum(layer.weight.size for layer in layers) <= MOST_WEIGHTS
        and not any(layer.dropout for layer in layers)
        and layers[-1].activation == "identity"
    )
