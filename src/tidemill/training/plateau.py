"""The stopping rule of a first training without `epochs`: cut the rate on a plateau, and stop after a few cuts."""

from dataclasses import dataclass, replace

_CUT = 0.2
# A net that has memorised its rows would otherwise gain its share for ever.
_FLOOR = 1e-4
_MOST_STEPS = 2000


@dataclass(frozen=True)
class Stopping:
    """A plateau is `patience` checks without a gain of `least_gain`, as a share of the loss.

    The first is also at least `wait` times the checks that the best loss took, since a net that has gained for long
    gains slowly. Those after a cut are `later_patience` checks. A run that still gains ends after `most_checks`.
    """

    patience: int = 6
    later_patience: int = 6
    wait: float = 0.0
    cuts: int = 2
    least_gain: float = 0.002
    fewest_steps: int = 200
    most_checks: int = 400

    def interval(self, steps_per_epoch: int) -> int:
        """Steps between checks: about an epoch, and so many that no run stops before it has seen every row."""
        interval = min(max(steps_per_epoch, self.fewest_steps), _MOST_STEPS)
        return max(interval, -(-steps_per_epoch // (self.patience + self.later_patience * self.cuts)))


@dataclass(frozen=True)
class Plateau:
    """Where a run stands under that rule."""

    best: float | None = None
    stale: int = 0
    cuts: int = 0
    checks: int = 0

    @property
    def scale(self) -> float:
        return _CUT**self.cuts

    def is_over(self, rule: Stopping) -> bool:
        return self.cuts > rule.cuts or self.checks >= rule.most_checks

    def may_cut(self, rule: Stopping) -> bool:
        """Whether the next check could cut the rate or end the run."""
        return replace(self, best=0.0).after(1.0, rule).has_cut(self, rule)

    def has_cut(self, before: "Plateau", rule: Stopping) -> bool:
        return self.cuts > before.cuts or self.is_over(rule)

    def improves(self, loss: float, rule: Stopping) -> bool:
        return self.best is None or loss < self.best * (1 - rule.least_gain) - _FLOOR

    def after(self, loss: float, rule: Stopping) -> "Plateau":
        checked = replace(self, checks=self.checks + 1)
        if self.improves(loss, rule):
            return replace(checked, best=loss, stale=0)
        first_patience = max(rule.patience, rule.wait * (self.checks - self.stale))
        if self.stale + 1 < (rule.later_patience if self.cuts else first_patience):
            return replace(checked, stale=self.stale + 1)
        return replace(checked, stale=0, cuts=self.cuts + 1)
