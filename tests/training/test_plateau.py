"""The stopping rule."""

import pytest

from tidemill.training.plateau import Plateau, Stopping


def scales(losses, rule=Stopping()):  # noqa: B008
    """The rate's scale before each check, until the rule stops."""
    plateau, seen = Plateau(), []
    for loss in losses:
        seen.append(plateau.scale)
        if (plateau := plateau.after(loss, rule)).is_over(rule):
            break
    return seen


def test_a_flat_loss_gets_two_cuts_and_then_stops():
    assert scales([1.0] * 100) == pytest.approx([1] * 7 + [0.2] * 6 + [0.04] * 6)


def test_a_loss_that_falls_keeps_its_rate_and_one_near_zero_stops_all_the_same():
    assert scales([0.9**check for check in range(40)]) == [1] * 40
    assert len(scales([1e-5 * 0.9**check for check in range(100)])) == 19


@pytest.mark.parametrize("steps_per_epoch", [1, 500, 40_000, 10**7])
def test_no_run_stops_before_it_has_seen_every_row(steps_per_epoch):
    assert len(scales([1.0] * 100)) * Stopping().interval(steps_per_epoch) >= steps_per_epoch


def test_no_cut_comes_sooner_than_the_rule_foresees():
    rule, plateau = Stopping(patience=3), Plateau().after(1.0, Stopping())
    assert not plateau.may_cut(rule)
    assert not plateau.after(1.0, rule).may_cut(rule)
    assert plateau.after(1.0, rule).after(1.0, rule).may_cut(rule)
    gained = plateau.after(1.0, rule).after(0.5, rule)
    assert not gained.may_cut(rule)
    assert not gained.after(1.0, rule).may_cut(rule)
    assert gained.after(1.0, rule).after(1.0, rule).may_cut(rule)
    assert Plateau(0.5, checks=399).may_cut(rule)


def test_a_loss_that_has_fallen_for_long_is_given_longer_but_not_for_ever():
    rule = Stopping(patience=2, later_patience=1, wait=0.5, cuts=1, most_checks=50)
    falling = [0.9**check for check in range(60)]
    assert scales(falling[:2] + [1] * 60, rule) == [1] * 4 + [0.2]
    assert scales(falling[:20] + [1] * 60, rule) == [1] * 30 + [0.2]
    assert len(scales(falling, rule)) == 50
