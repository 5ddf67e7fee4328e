"""Which stored rows count. A segment never changes, so a later delivery records which of its rows it replaces."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tidemill.data.history.deliveries import Delivery, History
from tidemill.data.segments.portions import Mask, Portion, unpacked
from tidemill.data.segments.segment import Segment
from tidemill.store.groups import Group, write_group
from tidemill.store.names import unique_name
from tidemill.store.objects import Store

Relation = Literal["repeated", "replaced", "confirmed"]


class RowSet:
    """Rows of any segments, as one bit for each row of those that it touches."""

    def __init__(self) -> None:
        self.bits: dict[str, NDArray[np.uint8]] = {}

    def __contains__(self, segment: Segment) -> bool:
        return segment.label in self.bits

    def __len__(self) -> int:
        return sum(int(np.bitwise_count(bits).sum()) for bits in self.bits.values())

    def add(self, picked: Iterable[tuple[Segment, NDArray[np.uint32]]]) -> None:
        for segment, rows in picked:
            mask = np.zeros(segment.rows, bool)
            mask[rows] = True
            self.update({segment.label: np.packbits(mask)})

    def update(self, bits: Mapping[str, NDArray[np.uint8]]) -> None:
        for label, each in bits.items():
            self.bits[label] = self.bits[label] | each if label in self.bits else each

    def mask(self, segment: Segment) -> Mask:
        return (
            unpacked(self.bits[segment.label], segment.rows)
            if segment in self
            else np.zeros(segment.rows, bool)
        )

    def taken_from(self, portion: Portion) -> Portion:
        """What is left of the portion."""
        return portion.where(~self.mask(portion.segment)) if portion.segment in self else portion


def write_overlap(store: Store, sets: Mapping[Relation, RowSet]) -> str:
    name = unique_name("overlaps")
    arrays: dict[str, NDArray[np.uint8]] = {
        key: np.concatenate([np.empty(0, np.uint8), *rows.bits.values()]) for key, rows in sets.items()
    }
    sizes: dict[str, dict[str, int]] = {
        key: {label: len(bits) for label, bits in rows.bits.items()} for key, rows in sets.items()
    }
    write_group(store, name, arrays, sizes)
    return name


class CountedRows:
    """The rows that count while the corrections of the deliveries `in_force` hold.

    So the rows that a delivery has replaced come back if it is held aside or rolled back. Of one that is withdrawn,
    only those rows and corrections hold that a later file has too.
    """

    def __init__(self, store: Store, history: History, in_force: Iterable[Delivery]) -> None:
        self._whole = history.whole
        partly = history.withdrawn - history.whole - history.retired
        correcting = [each for each in in_force if each.corrects]
        self._replaced = _union(store, [each for each in correcting if each.number not in partly], "replaced")
        standing = (history.deliveries[number] for number in history.whole if partly)
        witnesses = [each for each in standing if each.overlap and partly.intersection(each.overlap.repeats)]
        self._repeated = _union(store, witnesses, "repeated")
        if withdrawn := [each for each in correcting if each.number in partly]:
            replaced, confirmed = (
                _union(store, withdrawn, "replaced").bits,
                _union(store, witnesses, "confirmed").bits,
            )
            self._replaced.update(
                {label: replaced[label] & confirmed[label] for label in replaced.keys() & confirmed}
            )

    def of(self, delivery: Delivery) -> list[Portion]:
        """One portion for each of its segments, even if it is empty."""
        portions = [self._replaced.taken_from(Portion.whole(segment)) for segment in delivery.segments]
        if delivery.number in self._whole:
            return portions
        return [portion.where(self._repeated.mask(portion.segment)) for portion in portions]

    def portions(self, deliveries: Iterable[Delivery]) -> tuple[Portion, ...]:
        return tuple(portion for delivery in deliveries for portion in self.of(delivery) if portion.rows)


def _union(store: Store, deliveries: list[Delivery], relation: Relation) -> RowSet:
    rows = RowSet()
    names = [each.overlap.name for each in deliveries if each.overlap]
    # A few at a time, since each may have a bit for every row of the store.
    for start in range(0, len(names), 16):
        for bits in store.map(partial(_read, store, relation), names[start : start + 16]):
            rows.update(bits)
    return rows


def _read(store: Store, relation: Relation, name: str) -> dict[str, NDArray[np.uint8]]:
    group = Group(store, name)
    sizes: dict[str, int] = group.attributes[relation]
    return dict(
        zip(sizes, np.split(group.read(relation), np.cumsum(list(sizes.values()), dtype=int)), strict=False)
    )
