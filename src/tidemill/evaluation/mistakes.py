"""The held-out images that a classifier gets most wrong, as small pictures for its report."""

from __future__ import annotations

import base64
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemill.data.features.schema import Schema
from tidemill.data.sampling.chunks import Pick
from tidemill.data.segments.segment import StoredSegment
from tidemill.evaluation.metrics import Scored
from tidemill.evaluation.scoring import Sample
from tidemill.store.objects import Store

_SHOWN = 12
_LONGEST_SIDE = 64


def worst_mistakes(store: Store, sample: Sample, scored: Scored) -> list[dict[str, Any]]:
    """Those whose true class got the least probability, each with a PNG in base64. `scored` is of `sample`."""
    schema = scored.schema
    if len(schema.input_shape) != 3 or not schema.classes:
        return []
    predicted, true = scored.outputs.argmax(axis=1), scored.targets
    wrong = np.flatnonzero((predicted != true) & (true >= 0))
    if not len(wrong):
        return []
    worst = wrong[np.argsort(-scored.take(wrong).losses(), kind="stable")[:_SHOWN]]
    picks = [pick for task in sample for pick in task]
    starts = np.cumsum([0, *(len(pick.rows) for pick in picks)])
    holding = starts.searchsorted(worst, "right") - 1
    images = [
        _image(store, schema, picks[at], row - starts[at]) for at, row in zip(holding, worst, strict=True)
    ]
    chances = scored.take(worst).values()[0].max(axis=1)
    return [
        {
            "true": schema.classes[true[row]],
            "predicted": schema.classes[predicted[row]],
            "probability": round(float(chance), 3),
            "png": _png(image),
        }
        for row, chance, image in zip(worst, chances, _as_bytes(np.stack(images)), strict=True)
    ]


def _image(store: Store, schema: Schema, pick: Pick, row: int) -> NDArray[Any]:
    batch = StoredSegment(store, pick.segment).read(pick.chunk).take(pick.rows[row : row + 1])
    return batch.as_numbers(schema.columns.inputs, schema.columns).reshape(schema.input_shape)


def _as_bytes(images: NDArray[Any]) -> NDArray[np.uint8]:
    """From black for the least of their values to white for the greatest, so that images in any unit show."""
    values = np.nan_to_num(images.astype(np.float64))
    low, high = (0, 255) if images.dtype == np.uint8 and images.max() > 127 else (values.min(), values.max())
    return np.asarray(np.rint((values - low) * (255 / (high - low or 1))), np.uint8)


def _png(image: NDArray[np.uint8]) -> str:
    # Imported here, so that runs on tables don't wait for it.
    from PIL import Image

    picture = Image.fromarray(image[:3].transpose(1, 2, 0) if len(image) >= 3 else image[0])
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    picture.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()
