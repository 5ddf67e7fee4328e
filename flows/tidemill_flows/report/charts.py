"""The report's charts. They are SVG, so that the reader's fonts draw names in any script."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from tidemill_flows.wording import plain

BLUE, ORANGE, GREY, RED = "#2563a8", "#e07b1a", "#9aa5b1", "#c23b3b"
WIDTH, HEIGHT, TALL = 4.0, 2.8, 3.4
_PIXELS_PER_INCH = 120
_LONGEST_LABEL = 20
_MOST_CLASSES_IN_HALF_WIDTH = 10
_MOST_CLASSES_WITH_COUNTS = 30
_LOWEST_RECALLS = 12
_LEAST_SCORE_SPAN = 0.03
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tidemill",
    # A name between dollar signs is no formula.
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ecf0",
    "legend.frameon": False,
    "xtick.color": "#52606d",
    "ytick.color": "#52606d",
}


@dataclass
class Chart:
    title: str
    width: float
    """In inches."""
    svg: bytes = b""

    @property
    def pixels(self) -> int:
        return round(self.width * _PIXELS_PER_INCH)

    @property
    def url(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


@contextmanager
def canvas(title: str, width: float = WIDTH, height: float = HEIGHT) -> Iterator[tuple[Chart, Axes]]:
    """The chart has its picture once the block ends."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        chart, figure = Chart(title, width), Figure((width, height), layout="constrained")
        yield chart, figure.add_subplot(title=title)
        figure.savefig(
            file := io.BytesIO(), format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
        chart.svg = file.getvalue()


def label(name: str, longest: int = _LONGEST_LABEL) -> str:
    """A name that fits an axis. It loses its middle, since names often differ only at their end."""
    text = " ".join(plain(name).split())
    return text if len(text) <= longest else f"{text[: longest - 7]}…{text[-6:]}"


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


def history(versions: Sequence[Mapping[str, Any]], key: str, score: str) -> Chart:
    with canvas(f"{score} of each version", 2 * WIDTH, 2.0) as (chart, axes):
        for outcome, style, colour in (("promoted", "o-", BLUE), ("rejected", "X", RED)):
            if points := [
                (each["version"], each["metrics"][key]) for each in versions if each["outcome"] == outcome
            ]:
                axes.plot(*zip(*points, strict=True), style, color=colour, markersize=6, label=outcome)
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
