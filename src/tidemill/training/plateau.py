"""The stopping rule of a first training without `epochs`: cut the rate on a plateau, and stop after a few cuts."""

from __future__ import annotations

from dataclasses import dataclass, replace

_PATIENCE = 6
_CUTS = 2
_CUT = 0.2
# An improvement counts if it is this share of the loss, and more than the floor: a net that has memorised
# its rows would otherwise go on for ever.
_LEAST_GAIN, _FLOOR = 0.002, 1e-4
_MOST_CHECKS = 400
_INTERVALS = range(200, 2001)


def check_interval(steps_per_epoch: int) -> int:
    """Steps between checks: about an epoch, and so many that no run stops before it has seen every row."""
    fewest_checks = _PATIENCE * (_CUTS + 1)
    interval = min(max(steps_per_epoch, _INTERVALS[0]), _INTERVALS[-1])
    return max(interval, -(-steps_per_epoch // fewest_checks))


@dataclass(frozen=True)
class Plateau:
    best: float | None = None
    stale: int = 0
    cuts: int = 0
    checks: int = 0

    @property
    def scale(self) -> float:
        return _CUT**self.cuts

    @property
    def over(self) -> bool:
        return self.cuts > _CUTS or self.checks >= _MOST_CHECKS

    def improves(self, loss: float) -> bool:
        return self.best is None or loss < self.best * (1 - _LEAST_GAIN) - _FLOOR

    def after(self, loss: float) -> Plateau:
        checked = replace(self, checks=self.checks + 1)
        if self.improves(loss):
            return replace(checked, best=loss, stale=0)
        if self.stale + 1 < _PATIENCE:
            return replace(checked, stale=self.stale + 1)
        return replace(checked, stale=0, cuts=self.cuts + 1)
