"""Where a given file has the store's columns, and what to ask of its reader."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tidemill.data.columns import Columns, places_by_name
from tidemill.errors import InputError
from tidemill.readers.blocks import Kind, Layout, Request
from tidemill.readers.spelling import listed


@dataclass(frozen=True)
class Match:
    """`places` has the position in the file of each of the store's columns that it has."""

    columns: Columns
    places: dict[int, int]
    with_targets: bool
    hashed: Mapping[int, Kind] = field(default_factory=dict)
    """The ignored columns that tell rows apart, each with how it is read."""

    @property
    def numbers(self) -> tuple[int, ...]:
        """The weight is read with the targets."""
        columns = replace(self.columns, weight=None) if self.with_targets else self.columns
        return tuple(each for each in columns.of_kind("number", "date") if each in self.places)

    @property
    def texts(self) -> tuple[int, ...]:
        return tuple(each for each in self.columns.of_kind("category", "empty") if each in self.places)

    def request(self, copied: tuple[int, ...] = ()) -> Request:
        """The label, if it is a single column, is the last of the texts."""
        columns, places = self.columns, self.places
        targets = tuple(places[each] for each in columns.targets) if self.with_targets else ()
        is_label = columns.task == "classification" and not columns.one_hot
        return Request(
            numbers=tuple(places[each] for each in self.numbers),
            dates=frozenset(places[each] for each in columns.of_kind("date")),
            targets=() if is_label else targets,
            one_hot=columns.one_hot and self.with_targets,
            texts=tuple(places[each] for each in self.texts) + (targets if is_label else ()),
            copied=copied,
            hashed=tuple((places[column], kind) for column, kind in self.hashed.items()),
            key=frozenset(places[each] for each in columns.key if each in self.hashed),
            weight=places.get(columns.weight) if self.with_targets and columns.weight is not None else None,
            to_learn_from=self.with_targets,
            notations={places[each]: notation for each, notation in columns.notations if each in places},
        )


def match(name: str, layout: Layout, columns: Columns, *, with_targets: bool) -> Match:
    """By name if both have names, otherwise by position. A missing column is refused."""
    if layout.shape and columns.shape and len(columns.shape) > 1 and layout.shape != columns.shape:
        raise InputError(f"{name} has images of shape {layout.shape}, but the model's have {columns.shape}.")
    is_alike = layout.sparse == columns.sparse or set(layout.names) <= set(columns.names)
    by_name = layout.named and columns.named and is_alike
    # Sample files did without a column while it was taken for an identifier, and must not fail once it isn't.
    optional = columns.identifiers if with_targets else ()
    places = (
        places_by_name(columns.names, layout.names)
        if by_name
        else _by_position(name, layout, columns, optional)
    )
    needed = () if columns.sparse and by_name else columns.of_kind("number", "date", "category")
    needed = tuple(each for each in needed if each not in optional)
    absent = [each for each in (*needed, *(columns.targets if with_targets else ())) if each not in places]
    if absent:
        has = f"It has {listed(layout.names, 30)}" if by_name else f"It has {len(layout.names):,} columns"
        role = "target " if absent[0] in columns.targets else ""
        raise InputError(
            f"{name} lacks the {role}column {listed([columns.names[each] for each in absent])}. {has}. "
            + ("Add it." if role else "Add it, or name it in data.ignore and train with --fresh.")
        )
    return Match(columns, places, with_targets)


def _by_position(name: str, layout: Layout, columns: Columns, optional: tuple[int, ...]) -> dict[int, int]:
    own_targets = layout.targets or ()
    others = [each for each in range(len(layout.names)) if each not in own_targets]
    untargeted = tuple(sorted((*columns.inputs, *columns.unused)))
    fewest = tuple(each for each in columns.inputs if each not in optional)
    orders = [untargeted, columns.inputs, fewest] + (
        [tuple(range(len(columns.names)))] if layout.targets is None else []
    )
    order = next((each for each in orders if len(each) == len(others)), None)
    if order is None:
        raise InputError(
            f"{name} has {len(layout.names):,} columns where {len(columns.names):,} are expected "
            f"({len(untargeted):,} without the target). With no header to match, they must stand as in the first file."
        )
    places = dict(zip(order, others, strict=True))
    if len(own_targets) == len(columns.targets):
        places |= dict(zip(columns.targets, own_targets, strict=True))
    return places
