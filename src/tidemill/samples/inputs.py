"""The inputs of a net, and how a batch of raw rows becomes them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemill.samples.batches import Batch

# A scaled input stops at this many deviations, so that no outlier can throw training or a prediction.
LIMIT = 10.0
CYCLE_SECONDS = {"year": 365.2425 * 86400, "week": 7 * 86400.0, "day": 86400.0}
_TILE_ROWS = 64


class Input(NamedTuple):
    """One input, made from a column by its `form`.

    - "value": (value - mean) * gain, and 0 if the value is missing.
    - "missing": 1 if the value is missing.
    - "is": 1 if the value is the category `detail`. Rare and unseen categories set no input at all.
    - "sine", "cosine": of a date's phase in the cycle `detail`.

    A gain of 0 silences the input of a column that has never varied, since its weights have never been trained.
    """

    column: int
    form: str
    detail: str = ""
    mean: float = 0.0
    gain: float = 1.0


def category_key(value: str) -> str:
    """Categories match whatever their case and spacing, except short codes, where case often is the meaning."""
    return value if len(value) <= 2 else " ".join(value.casefold().split())


class Encoder:
    """Makes float32 inputs of batches, from any thread. Unless `scaled`, values stay as they are, in float64."""

    def __init__(self, inputs: Sequence[Input], *, sparse: bool, scaled: bool = True) -> None:
        self._features, self._scaled, self._absent = len(inputs), scaled, 0.0 if sparse else np.nan
        by_form: dict[str, list[tuple[int, Input]]] = defaultdict(list)
        for place, each in enumerate(inputs):
            by_form[each.form].append((place, each))
        values = by_form["value"]
        self._columns = tuple(each.column for _, each in values)
        places = [place for place, _ in values]
        self._places = slice(len(places)) if places == list(range(len(places))) else places
        # Rows of a few values are scaled many rows at a time, or NumPy's inner loops would be that short.
        tile = _TILE_ROWS if len(values) < _TILE_ROWS else 1
        mean, gain = (np.tile([getattr(each, key) for _, each in values], tile) for key in ("mean", "gain"))
        self._scaling = {np.dtype(np.float64): (mean, gain)}
        if ((np.abs(mean) * gain < 1e3) & (np.abs(mean) < 1e30) & (gain < 1e30)).all():
            narrow = (mean.astype(np.float32), gain.astype(np.float32))
            self._scaling |= {np.dtype(np.float32): narrow, np.dtype(np.uint8): narrow}
        source = {column: index for index, column in enumerate(self._columns)}
        self._gaps = (
            [place for place, _ in by_form["missing"]],
            [source[each.column] for _, each in by_form["missing"]],
        )
        self._waves = [
            (place, source[each.column], wave, CYCLE_SECONDS[each.detail])
            for form, wave in (("sine", np.sin), ("cosine", np.cos))
            for place, each in by_form[form]
        ]
        self._categories: dict[int, dict[str, int]] = defaultdict(dict)
        for place, each in by_form["is"]:
            if each.gain:
                self._categories[each.column][category_key(each.detail)] = place

    def lookups(self, batch: Batch) -> dict[int, NDArray[np.intp]]:
        """The input of each code, or -1. They serve all batches that share this one's dictionaries."""
        return {
            column: self._lookup(column, coded.values)
            for column, coded in batch.categories.items()
            if column in self._categories
        }

    def __call__(self, batch: Batch, lookups: dict[int, NDArray[np.intp]] | None = None) -> NDArray[Any]:
        numbers = batch.as_numbers(self._columns, self._absent)
        values = self._scale(numbers) if self._scaled else numbers.astype(np.float64)
        if len(self._columns) == self._features:
            return values
        x = np.zeros((len(batch), self._features), values.dtype)
        x[:, self._places] = values
        x[:, self._gaps[0]] = np.isnan(numbers[:, self._gaps[1]])
        for place, index, wave, period in self._waves:
            x[:, place] = np.nan_to_num(
                wave(numbers[:, index].astype(np.float64) % period * (2 * np.pi / period))
            )
        row_starts, flat = np.arange(len(batch)) * self._features, x.reshape(-1)
        for column in self._categories:
            codes, names = batch.as_category(column)
            places = (lookups[column] if lookups and column in lookups else self._lookup(column, names)).take(
                codes
            )
            flat[(row_starts + places)[places >= 0]] = 1
        return x

    def _lookup(self, column: int, values: Sequence[str]) -> NDArray[np.intp]:
        places = self._categories[column]
        return np.array([places.get(category_key(value), -1) for value in values], np.intp)

    def _scale(self, numbers: NDArray[Any]) -> NDArray[np.float32]:
        mean, gain = self._scaling.get(numbers.dtype) or self._scaling[np.dtype(np.float64)]
        values = numbers.astype(mean.dtype, order="C")
        if values.size:
            width = len(mean) if values.size % len(mean) == 0 else numbers.shape[1]
            tiles = values.reshape(-1, width)
            with np.errstate(over="ignore", invalid="ignore"):
                tiles -= mean[:width]
                tiles *= gain[:width]
            if not -LIMIT <= tiles.min() <= tiles.max() <= LIMIT:
                np.clip(tiles, -LIMIT, LIMIT, out=tiles)
                tiles[np.isnan(tiles)] = 0
        return values.astype(np.float32, copy=False)
