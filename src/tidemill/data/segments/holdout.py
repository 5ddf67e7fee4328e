"""Which rows are held out: decided by a hash of a row's inputs, so equal inputs fall on one side in any file.

The target is left out of the hash. Otherwise the same inputs could be trained on and scored, under two labels.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemill.config.data import DataConfig
from tidemill.data.batches import Batch
from tidemill.data.columns import Columns, from_runs
from tidemill.data.features.inputs import category_key, unpadded
from tidemill.data.segments.derived import cache_name, fill_cache
from tidemill.data.segments.portions import Mask, unpacked
from tidemill.data.segments.segment import Segment, Tables
from tidemill.data.sparse import is_sparse, row_sums
from tidemill.executor import Mapper
from tidemill.readers.hashes import WHOLE_IN_FLOAT32, Hashes, mixed, odd_factors
from tidemill.store.groups import Group
from tidemill.store.objects import Store

_VALUES_IN_CACHE = 1 << 16


@dataclass(frozen=True)
class Split:
    """The `share` of rows that is held out, by a hash of all columns but the `ignored` ones.

    A version inherits its parent's, since it must not be scored on rows that its parent has learned. Where that
    goes back to format 1, `keeps_sides` leaves the rows of that format on the side on which they were stored.
    """

    share: float
    ignored: tuple[int, ...]
    keeps_sides: bool = False

    @classmethod
    def asked(cls, data: DataConfig, columns: Columns) -> Split:
        return cls(data.holdout, columns.unused)

    def to_json(self) -> dict[str, Any]:
        return {"share": self.share, "ignored": list(self.ignored), "keeps_sides": self.keeps_sides}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Split:
        return cls(record["share"], tuple(record["ignored"]), record["keeps_sides"])


class HeldOut(NamedTuple):
    """Which rows of a segment are held out, and how many different inputs they have."""

    bits: NDArray[np.uint8]
    rows: int
    distinct: int

    @property
    def mask(self) -> Mask:
        return unpacked(self.bits, self.rows)


class Holdout:
    """A split of rows that are read as these columns."""

    def __init__(self, split: Split, columns: Columns) -> None:
        self._split = split
        self._columns = replace(columns, weight=None).with_kinds(dict.fromkeys(split.ignored, "ignored"))

    def of_segments(self, store: Store, segments: Sequence[Segment], run: Mapper) -> dict[Segment, HeldOut]:
        found = dict(zip(segments, store.map(partial(self._at_hand, store), segments), strict=True))
        names = {segment: name for segment, name in found.items() if isinstance(name, str)}
        fill_cache(store, list(names.items()), self.of_batch, run)
        cached = store.map(lambda segment: _read(Group(store, names[segment]), segment), names)
        own = {segment: held for segment, held in found.items() if isinstance(held, HeldOut)}
        return own | dict(zip(names, cached, strict=True))

    def of_batch(self, batch: Batch) -> Tables:
        hashes = self._hashes(batch)
        held = hashes < np.uint64(int(self._split.share * 2**64))
        ranked = np.sort(hashes[held])
        attributes = {
            "split": self._digest((*batch.number_columns, *batch.categories)),
            "distinct_held_out": int(np.count_nonzero(np.diff(ranked))) + bool(len(ranked)),
        }
        return Tables({"held_out": np.packbits(held)}, attributes, {})

    def _at_hand(self, store: Store, segment: Segment) -> HeldOut | str:
        """What the segment itself says, or else the name of the group in the cache that will."""
        if segment.side and self._split.keeps_sides:
            is_held = segment.side == "holdout"
            return HeldOut(np.packbits(np.full(segment.rows, is_held)), segment.rows, segment.rows * is_held)
        group = Group(store, segment.name)
        digest = self._digest(
            (*from_runs(group.attributes["numbers"]), *dict(group.attributes["categories"]))
        )
        return (
            _read(group, segment) if group.attributes.get("split") == digest else cache_name(segment, digest)
        )

    @cached_property
    def _places(self) -> dict[int, int]:
        return {column: place for place, column in enumerate(self._columns.inputs)}

    def _digest(self, stored: Iterable[int]) -> str:
        """Of all that decides the sides of rows with these columns. Columns that came later add nothing to a hash."""
        terms = [(self._places.get(column), self._columns.kinds[column]) for column in stored]
        return hashlib.sha256(repr((self._split.share, terms)).encode()).hexdigest()[:16]

    def _hashes(self, batch: Batch) -> Hashes:
        """A sum of one term per value, then mixed. Zeros and missing values add nothing, as sparse files need."""
        columns, stored = self._columns, {*batch.number_columns, *batch.categories}
        hashes = np.zeros(len(batch), np.uint64)
        for column in filter(stored.__contains__, columns.of_kind("category")):
            codes, values = batch.as_category(column)
            terms = np.array([_text_term(unpadded(category_key(value))) for value in values], np.uint64)
            hashes += (terms * odd_factors([self._places[column]])).take(codes)
        wanted = tuple(filter(stored.__contains__, columns.of_kind("number", "date")))
        factors = odd_factors([self._places[column] for column in wanted])
        if is_sparse(batch.numbers):
            numbers = batch.numbers[:, np.flatnonzero(np.isin(batch.number_columns, wanted))]
            return mixed(hashes + row_sums(numbers, lambda values, places: _bits(values) * factors[places]))
        numbers, step = batch.as_numbers(wanted, columns), max(1, _VALUES_IN_CACHE // max(1, len(factors)))
        for start in range(0, len(batch), step):
            piece = hashes[start : start + step]
            piece += np.einsum("rc,c->r", _bits(numbers[start : start + step]), factors)
            mixed(piece)
        return hashes


def _read(group: Group, segment: Segment) -> HeldOut:
    return HeldOut(group.read("held_out"), segment.rows, group.attributes["distinct_held_out"])


def _bits(numbers: NDArray[Any]) -> Hashes:
    """A number counts as its float32, unless it is so large that float32 skips whole numbers there."""
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = numbers.astype(np.float32) + np.float32(0)  # adding zero turns -0.0 into 0.0
        bits = rounded.view(np.uint32).astype(np.uint64)
        if rounded.size and not -WHOLE_IN_FLOAT32 < rounded.min() <= rounded.max() < WHOLE_IN_FLOAT32:
            large = np.abs(rounded) >= WHOLE_IN_FLOAT32
            bits[large] = mixed(numbers[large].astype(np.float64).view(np.uint64))
            bits[np.isnan(rounded)] = 0
    return bits


def _text_term(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) if text else 0
