"""The optimisers: each is a few constants and a rule over flat vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

from tidemill.graph.network import Network
from tidemill_kernels import Array, Backend, Rule, RuleKind

SLOTS = {"sgd": (), "momentum": ("velocity",), "nesterov": ("velocity",), "adam": ("mean", "square")}


@dataclass(frozen=True)
class Optimiser(Rule):
    """With g the batch's mean gradient, clipped to a norm of `clip_norm`, plus `l2 * w` on weights only:

    sgd       w -= rate * g
    momentum  v = momentum * v - rate * g;  w += v
    nesterov  v = momentum * v - rate * g;  w += momentum * v - rate * g
    adam      Kingma and Ba's rule, with decay rates `momentum` and 0.999, and an epsilon of 1e-8
    """

    kind: RuleKind = "momentum"

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of its flat state arrays, which start as zeros."""
        return SLOTS[self.kind]

    def update(
        self,
        backend: Backend,
        network: Network,
        weights: Array,
        slots: Sequence[Array],
        gradient: Array,
        rows: int,
        rate: float,
        step: int,
    ) -> None:
        """Take a step in place. `gradient` is a sum over `rows` rows, and `step` counts from 0."""
        backend.update(self, weights, slots, gradient, network.decayed, rows, rate, step)
