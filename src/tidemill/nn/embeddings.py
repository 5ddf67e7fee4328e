"""Learned vectors for integer codes."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from tidemill import graph as g
from tidemill.nn import functional
from tidemill.nn.init import normal_
from tidemill.nn.layers import Layer
from tidemill.nn.module import Parameter


class Embedding(Layer):
    """Gives each code its row of `weight`, which starts standard normal. That of `padding_idx` stays zero.

    With `sparse`, a training step reads and moves only the rows that its batch uses. By default a large table is.
    """

    shown: tuple[str, ...] = ("num_embeddings", "embedding_dim", "padding_idx")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        sparse: bool | None = None,
    ) -> None:
        if min(num_embeddings, embedding_dim) < 1:
            raise ValueError(
                f"an embedding's sizes must be at least 1, not {num_embeddings} and {embedding_dim}"
            )
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"padding_idx {padding_idx} is outside an embedding of {num_embeddings} rows")
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.weight = Parameter(np.zeros((num_embeddings, embedding_dim), np.float32), sparse=sparse)
        normal_(self.weight)
        if padding_idx is not None:
            self.weight.data[padding_idx] = 0

    @classmethod
    def from_pretrained(cls, embeddings: ArrayLike, freeze: bool = True, **options: Any) -> Self:
        """With these rows, which training leaves alone if `freeze`."""
        rows, width = np.shape(embeddings)
        layer = cls(rows, width, **options)
        layer.weight.set_value(embeddings)
        return layer.requires_grad_(not freeze)

    def forward(self, codes: g.Symbol) -> Any:
        return functional.embedding(codes, self.weight, self.padding_idx)


class EmbeddingBag(Embedding):
    """The sum, mean or maximum of the vectors of each row's codes, leaving out `padding_idx`."""

    shown = (*Embedding.shown, "mode")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: Literal["sum", "mean", "max"] = "mean",
        padding_idx: int | None = None,
        sparse: bool | None = None,
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, padding_idx, sparse=sparse)
        self.mode = mode

    def forward(
        self, codes: g.Symbol, offsets: g.Symbol | None = None, per_sample_weights: g.Symbol | None = None
    ) -> Any:
        return functional.embedding_bag(
            codes,
            self.weight,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            padding_idx=self.padding_idx,
        )
