"""What every chart is drawn on. Charts are SVG, so that the reader's fonts draw names in any script."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tidemill.wording import plain

BLUE, ORANGE, GREY, RED = "#2563a8", "#e07b1a", "#9aa5b1", "#c23b3b"
WIDTH, HEIGHT, TALL = 4.0, 2.8, 3.4
_PIXELS_PER_INCH = 120
_LONGEST_LABEL = 20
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
    """A chart to draw on. It has its picture once the block ends."""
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
