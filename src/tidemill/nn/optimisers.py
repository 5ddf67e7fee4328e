"""The step that turns a summed gradient into a network's next weights."""

from collections.abc import Sequence
from dataclasses import dataclass

from tidemill.graph.network import Network
from tidemill_kernels import Array, Backend, Rule
from tidemill_kernels.reference.rules import recurrence


@dataclass(frozen=True)
class Optimiser(Rule):
    """Applies its kind's formula to the batch's mean gradient, clipped to `clip_norm`, plus `l2 * w`."""

    kind: str = "momentum"

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of its flat state arrays, which start as zeros."""
        return recurrence(self.kind).slots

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
