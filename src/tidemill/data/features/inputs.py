"""The inputs of a net, and how a batch of raw rows becomes them."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemill.data.batches import Batch
from tidemill.data.columns import Columns
from tidemill.readers.truths import truth_among

# A scaled input stops at this many deviations, so that no outlier can throw training or a prediction.
LIMIT = 10.0
CYCLE_SECONDS = {"year": 365.2425 * 86400, "week": 7 * 86400.0, "day": 86400.0}
NEVER = 7_258_118_400.0
"""The start of the year 2200. A later date, such as 9999-12-31, stands for one that has not come."""
_WAVES = {"sine": "sin", "cosine": "cos"}
_TILE_ROWS = 64
_LONGEST_PADDED = 14

Lookups = dict[int, NDArray[np.int32]]


class Input(NamedTuple):
    """One input, made from a column by its `form`.

    - "value": (value - mean) * gain, and 0 if the value is missing. A date counts as the nearest in its `window`,
      which spans those trained on: the net knows nothing of other times, and new rows are always later.
    - "missing": 1 if the value is missing.
    - "is": 1 if the value is the category `detail`. Rare and unseen categories set no input at all.
    - "code": the category's place in the schema's vocabulary, counted from 1; or 0 for a rare or unseen one.
    - "sine", "cosine": of a date's phase in the cycle `detail`.
    - "never": 1 for a date after `NEVER`.

    A gain of 0 silences the input of a column that has never varied, since its weights have never been trained.
    """

    column: int
    form: str
    detail: str = ""
    mean: float = 0.0
    gain: float = 1.0
    window: tuple[float, float] | None = None
    knots: tuple[float, ...] = ()  # scaled quantiles of the values, for a net that embeds them
    period: float = 0.0  # of a date: the seconds of a day or an hour, if such a net has a vector for each

    @classmethod
    def from_json(cls, parts: Sequence[Any]) -> Input:
        values: list[Any] = [tuple(part) if isinstance(part, list) else part for part in parts]
        return cls(*values)


def of_date(each: Input, seconds: Any, xp: ModuleType = np) -> Any:
    """A date's input other than its value and its gap. `seconds` are an array, ONNX's too, or for `math` a float."""
    if each.form == "never":
        # A step, in the arithmetic that all three kinds share.
        return (seconds - NEVER + abs(seconds - NEVER)) / (abs(seconds - NEVER) * 2.0 + 1.0)
    period = CYCLE_SECONDS[each.detail]
    return getattr(xp, _WAVES[each.form])(seconds % period * (2 * np.pi / period))


def category_key(value: str) -> str:
    """Categories match whatever their case and spacing, except short codes, where case often is the meaning."""
    return value if len(value) <= 2 else " ".join(unicodedata.normalize("NFKC", value).casefold().split())


def unpadded(value: str) -> str:
    """A code such as 01001 as it comes back from a column of numbers."""
    return (value.lstrip("0") or "0") if value.isdecimal() else value


def key_among(value: str, keys: Collection[str]) -> str | None:
    """Which of these categories a value is, if any: also 1 for True, and a code that has lost or gained zeros."""
    key = category_key(value)
    if key in keys:
        return key
    if key.isdecimal():
        digits = unpadded(key)
        spellings = [digits, *map(digits.zfill, range(len(digits) + 1, _LONGEST_PADDED + 1))]
    elif "." in key and key.lstrip("-").replace(".", "", 1).isdecimal():
        spellings = [key + "0" * zeros for zeros in range(1, 7)]
    else:
        return truth_among(key, keys)
    return next(filter(keys.__contains__, spellings), None) or truth_among(key, keys)


class Encoder:
    """Makes float32 inputs of batches, from any thread. Unless `scaled`, they are raw and in float64."""

    def __init__(
        self,
        inputs: Sequence[Input],
        columns: Columns,
        vocabulary: Sequence[Input] = (),
        *,
        scaled: bool = True,
    ) -> None:
        self._features, self._meanings = len(inputs), columns
        places = [place for place, each in enumerate(inputs) if each.form == "value"]
        self._scaler = _Scaler([inputs[place] for place in places]) if scaled else None
        self._columns = tuple(inputs[place].column for place in places)
        self._places = slice(len(places)) if places == list(range(len(places))) else places
        source = {column: index for index, column in enumerate(self._columns)}
        self._gap_places = [place for place, each in enumerate(inputs) if each.form == "missing"]
        self._gap_sources = [source[inputs[place].column] for place in self._gap_places]
        self._waves = [
            (place, source[each.column], each)
            for place, each in enumerate(inputs)
            if each.form in (*_WAVES, "never")
        ]
        self._windows = [(source[each.column], each.window) for each in inputs if each.window]
        self._categories: dict[int, dict[str, int]] = {}
        for place, each in enumerate(inputs):
            if each.form == "is" and each.gain:
                self._categories.setdefault(each.column, {})[category_key(each.detail)] = place
        self._code_places = {each.column: place for place, each in enumerate(inputs) if each.form == "code"}
        for code, each in enumerate(vocabulary, 1):
            self._categories.setdefault(each.column, {})[category_key(each.detail)] = code

    def lookups(self, dictionaries: Mapping[int, Sequence[str]]) -> Lookups:
        """The input or the vocabulary's code of each word, or -1. They serve all batches with these dictionaries."""
        return {
            column: self._lookup(column, values)
            for column, values in dictionaries.items()
            if column in self._categories
        }

    def __call__(
        self, batch: Batch, lookups: Lookups | None = None, out: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        """`out`, if given, is a contiguous array of the result's shape and type."""
        x = (
            np.empty((len(batch), self._features), np.float32 if self._scaler else np.float64)
            if out is None
            else out
        )
        numbers = values = batch.as_numbers(self._columns, self._meanings)
        if self._windows:
            values = numbers.astype(np.float64)
            for source, window in self._windows:
                values[:, source] = values[:, source].clip(*window)
        if self._scaler and len(self._columns) == self._features:
            return self._scaler(values, x)
        x.fill(0)
        x[:, self._places] = self._scaler(values, np.empty(values.shape, x.dtype)) if self._scaler else values
        if self._gap_places:
            x[:, self._gap_places] = np.isnan(numbers[:, self._gap_sources])
        for place, source, each in self._waves:
            known = np.isfinite(numbers[:, source])
            x[known, place] = of_date(each, numbers[known, source].astype(np.float64))
        row_starts, flat = np.arange(len(batch)) * self._features, x.reshape(-1)
        for column in self._categories:
            codes, words = batch.as_category(column)
            lookup = lookups[column] if lookups and column in lookups else self._lookup(column, words)
            places = lookup.take(codes)
            if column in self._code_places:
                x[:, self._code_places[column]] = np.maximum(places, 0)
            else:
                flat[(row_starts + places)[places >= 0]] = 1
        return x

    def _lookup(self, column: int, values: Sequence[str]) -> NDArray[np.int32]:
        places = self._categories[column]
        keys = (key_among(value, places) for value in values)
        return np.array([-1 if key is None else places[key] for key in keys], np.int32)


class _Scaler:
    """Works in float32 where the numbers are no wider and the means are small enough for it."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        # Rows of a few values are scaled many at a time, or NumPy's inner loops would be as short as a row.
        tile = _TILE_ROWS if len(inputs) < _TILE_ROWS else 1
        self._wide = np.tile([[each.mean for each in inputs], [each.gain for each in inputs]], tile)
        mean, gain = np.abs(self._wide)
        with np.errstate(over="ignore"):
            fits = (mean * gain < 1e3).all() and (self._wide < 1e30).all() and (mean < 1e30).all()
            self._bytes_stay_inside = ((np.maximum(mean, np.abs(255 - self._wide[0])) * gain) < LIMIT).all()
        self._narrow = self._wide.astype(np.float32) if fits else self._wide

    def __call__(self, numbers: NDArray[Any], out: NDArray[np.float32]) -> NDArray[np.float32]:
        if not numbers.size:
            return out
        mean, gain = self._wide if numbers.dtype == np.float64 else self._narrow
        values = out if mean.dtype == np.float32 else np.empty(numbers.shape)
        values[...] = numbers
        width = len(mean) if values.size % len(mean) == 0 else numbers.shape[1]
        tiles = values.reshape(-1, width)
        with np.errstate(over="ignore", invalid="ignore"):
            tiles -= mean[:width]
            tiles *= gain[:width]
        is_inside = numbers.dtype == np.uint8 and self._bytes_stay_inside
        if not (is_inside or -LIMIT <= tiles.min() <= tiles.max() <= LIMIT):
            np.clip(tiles, -LIMIT, LIMIT, out=tiles)
            tiles[np.isnan(tiles)] = 0
        if values is not out:
            out[...] = values
        return out
