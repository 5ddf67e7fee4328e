"""Charts of what a version gets right and wrong, and of what it relies on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from tidemill_flows.report.canvas import BLUE, GREY, TALL, WIDTH, Chart, canvas, label

_MOST_CLASSES_IN_HALF_WIDTH = 10
_MOST_CLASSES_WITH_COUNTS = 30
_LOWEST_RECALLS = 12


def confusion(counts: Sequence[Sequence[int]], classes: Sequence[str]) -> Chart:
    """Shaded by each cell's share of its row, so that a rare class's errors show as well as a common one's."""
    matrix, size = np.array(counts), len(classes)
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    small = size <= _MOST_CLASSES_IN_HALF_WIDTH
    with canvas("Confusion matrix", *((WIDTH, TALL) if small else (2 * WIDTH, 2 * TALL))) as (chart, axes):
        axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1.15, aspect="auto", interpolation="none")
        names, points = [label(name) for name in classes], 9 if size <= _MOST_CLASSES_WITH_COUNTS else 6
        slanted: Any = {
            "rotation": 45 if small else 90,
            "ha": "right",
            "va": "center",
            "rotation_mode": "anchor",
        }
        crowded = size * max(map(len, names)) > (32 if small else 80)
        axes.set_xticks(range(size), names, fontsize=points, **(slanted if crowded else {}))
        axes.set_yticks(range(size), names, fontsize=points)
        axes.set(xlabel="predicted", ylabel="true")
        axes.tick_params(length=0, pad=6)
        axes.grid(False)
        for row, column in np.argwhere(matrix) if size <= _MOST_CLASSES_WITH_COUNTS else ():
            colour = "white" if shares[row, column] > 0.45 else "#1f2933"
            count = f"{matrix[row, column]:,}"
            axes.text(
                column, row, count, ha="center", va="center", color=colour, fontsize=9 if size < 7 else 7.5
            )
    return chart


def recalls(by_class: Mapping[str, float]) -> Chart:
    names = sorted(by_class, key=by_class.__getitem__)[:_LOWEST_RECALLS]
    title = (
        "Recall by class" if len(names) == len(by_class) else f"Lowest recall of {len(by_class):,} classes"
    )
    with canvas(title, WIDTH, TALL) as (chart, axes):
        bars = axes.barh(range(len(names)), [by_class[name] for name in names], 0.55, color=BLUE)
        axes.bar_label(bars, fmt="{:.3f}", padding=3)
        axes.set_yticks(range(len(names)), [label(name) for name in names])
        spare = max(4 - len(names), 0) / 2 + 0.5
        axes.set(
            xlim=(0, 1.13), ylim=(len(names) - 1 + spare, -spare), xlabel="share of the class's rows found"
        )
        axes.grid(False, axis="y")
    return chart


def residuals(pairs: Sequence[Sequence[float]], target: str) -> list[Chart]:
    true, predicted = np.array(pairs).T
    with canvas("Predicted against true") as (scatter, axes):
        axes.scatter(true, predicted, s=10, color=BLUE, alpha=0.5, linewidths=0)
        axes.axline((true[0], true[0]), slope=1, color=GREY, linestyle="--", linewidth=1)
        axes.set(xlabel=f"true {label(target, 40)}", ylabel="predicted")
    with canvas("Residuals") as (spread, axes):
        axes.scatter(predicted, true - predicted, s=10, color=BLUE, alpha=0.5, linewidths=0)
        axes.axhline(0, color=GREY, linestyle="--", linewidth=1)
        axes.set(xlabel=f"predicted {label(target, 40)}", ylabel="true less predicted")
    return [scatter, spread]


def calibration(points: Sequence[Sequence[float]], positive: str | None) -> Chart:
    """Of the `positive` class of two, or else of each row's likeliest class. The bars are 95% Wilson intervals."""
    given, found, rows = np.array(points).T
    middle = (found * rows + 2) / (rows + 4)
    reach = 2 * np.sqrt(rows * found * (1 - found) + 1) / (rows + 4)
    with canvas("Calibration", WIDTH, TALL) as (chart, axes):
        axes.axline((0, 0), slope=1, color=GREY, linestyle="--", linewidth=1)
        axes.vlines(given, middle - reach, middle + reach, color=BLUE, alpha=0.35, linewidth=1.5)
        axes.plot(given, found, "o-", color=BLUE, markersize=4, linewidth=1.2, clip_on=False)
        top = min(1.05 * max(*given, *(middle + reach)), 1)
        axes.set(
            xlim=(0, top),
            ylim=(0, top),
            xlabel=f"predicted probability of {label(positive) if positive else 'the likeliest class'}",
            ylabel="true rate",
        )
    return chart


def importance(ranked: Sequence[tuple[str, float]]) -> Chart:
    names, rises = zip(*ranked, strict=True)
    with canvas("Importance of the columns", 2 * WIDTH, 0.9 + 0.22 * len(names)) as (chart, axes):
        bars = axes.barh(range(len(names)), np.maximum(rises, 0), 0.6, color=BLUE)
        axes.bar_label(bars, [f"{max(rise, 0):+,.{int(rise < 0.1)}%}" for rise in rises], padding=3)
        axes.set_yticks(range(len(names)), [label(name, 32) for name in names])
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.set(xlabel="rise of the loss when the column's values are shuffled")
        axes.set(xlim=(0, 1.1 * max(*rises, 0.01)), ylim=(len(names) - 0.5, -0.5))
        axes.grid(False, axis="y")
    return chart
