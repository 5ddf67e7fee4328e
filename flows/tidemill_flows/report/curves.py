"""Charts of scores over a run's epochs, and over a store's versions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from tidemill_flows.report.canvas import BLUE, GREY, ORANGE, RED, WIDTH, Chart, canvas

_LEAST_SCORE_SPAN = 0.03
_MOST_MARKED = 60


def loss_curves(report: Mapping[str, Any], scored_on: str) -> Chart:
    with canvas("Loss") as (chart, axes):
        losses, checks = _by_epoch(report, "losses"), _by_epoch(report, "checks")
        axes.plot(losses[0], losses[1], color=BLUE, linewidth=1.2, label="training batches")
        if checks.size:
            axes.plot(checks[0], checks[1], "o-", color=ORANGE, markersize=3, linewidth=1.4, label=scored_on)
        if losses[1].max() > 20 * losses[1].min() > 0:
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(
                LogLocator(subs=(1,) if losses[1].max() > 300 * losses[1].min() else (1, 3))
            )
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(NullFormatter())
        axes.set(xlabel="epoch", xlim=(0, None))
        axes.legend()
    return chart


def score_curve(report: Mapping[str, Any], score: str, scored_on: str, final: float) -> Chart:
    with canvas(f"{score} on the {scored_on}") as (chart, axes):
        checks = _by_epoch(report, "checks")
        if checks.size:
            axes.plot(
                checks[0], checks[2], "o-", color=ORANGE, markersize=3, linewidth=1.4, label="during the run"
            )
        axes.axhline(final, color=GREY, linestyle="--", linewidth=1, label=f"this version: {final:.3f}")
        axes.set(xlabel="epoch", xlim=(0, 1.04 * _by_epoch(report, "losses")[0, -1]))
        _calm(axes)
        axes.legend()
    return chart


def history(versions: Sequence[Mapping[str, Any]], key: str, score: str) -> Chart:
    """Each version's score on its holdout, beside what the one before it scored on the rows that it brought."""
    size = 6 if len(versions) <= _MOST_MARKED else 2
    with canvas(f"{score} of each version", 2 * WIDTH, 2.4) as (chart, axes):
        for scored, outcome, style, colour, name in (
            ("before", "promoted", "o-", BLUE, "new rows, before\nthey were learned"),
            ("before", "rejected", "X", RED, "new rows, rejected"),
            ("metrics", "promoted", "o--", GREY, "holdout"),
            ("metrics", "rejected", "x", RED, "holdout, rejected"),
        ):
            points = [
                (each["version"], value)
                for each in versions
                if each["outcome"] == outcome and (value := (each.get(scored) or {}).get(key)) is not None
            ]
            if points:
                axes.plot(*zip(*points, strict=True), style, color=colour, markersize=size, label=name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="version")
        axes.margins(y=0.15)
        _calm(axes)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return chart


def _calm(axes: Axes) -> None:
    """On an axis that fits them tightly, scores that hardly differ would look far apart."""
    low, high = axes.get_ylim()
    top = min(high + max(_LEAST_SCORE_SPAN - (high - low), 0) / 2, max(high, 1.002))
    axes.set_ylim(min(low, top - _LEAST_SCORE_SPAN), top)


def _by_epoch(report: Mapping[str, Any], curve: str) -> Any:
    """A curve's columns, with epochs for steps."""
    columns = np.array(report[curve], float).T
    columns[:1] /= report["steps_per_epoch"]
    return columns
