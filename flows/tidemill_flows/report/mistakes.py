"""The images that a version gets most wrong, each with its class and the answer."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from tidemill_flows.report.canvas import RED, WIDTH, Chart, canvas, label

_IN_A_ROW = 6
_ROW_HEIGHT, _TITLE_HEIGHT = 1.55, 0.35
# The shares of its cell that a picture takes, across and down.
_ACROSS, _DOWN = 0.9, 0.72


def worst_mistakes(mistakes: Sequence[Mapping[str, Any]]) -> Chart:
    rows = -(-len(mistakes) // _IN_A_ROW)
    with canvas("Worst mistakes", 2 * WIDTH, _TITLE_HEIGHT + rows * _ROW_HEIGHT) as (chart, axes):
        axes.set(xlim=(0, _IN_A_ROW), ylim=(0, rows))
        axes.set_axis_off()
        for place, mistake in enumerate(mistakes):
            left, bottom = place % _IN_A_ROW, rows - 1 - place // _IN_A_ROW
            bounds = left + (1 - _ACROSS) / 2, bottom + 1 - _DOWN, _ACROSS, _DOWN
            cell = axes.inset_axes(bounds, transform=axes.transData)
            picture = Image.open(io.BytesIO(base64.b64decode(mistake["png"])))
            cell.imshow(picture.convert("RGB"), interpolation="none")
            cell.set_axis_off()
            answer = f"{mistake['probability']:.0%} {label(mistake['predicted'], 14)}"
            axes.text(left + 0.5, bottom + 0.18, label(mistake["true"], 18), ha="center", weight="bold")
            axes.text(left + 0.5, bottom + 0.08, answer, ha="center", color=RED)
    return chart
