"""What the columns of a store mean, and where a given file has them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tidemill.config.data import DataConfig, DateOrder, Task
from tidemill.errors import InputError
from tidemill.readers.blocks import Hints, Kind, Layout, Request, positions
from tidemill.readers.spelling import listed, name_key

_LETTERS: dict[Kind, str] = {"number": "n", "date": "d", "category": "c", "empty": "e", "ignored": "-"}
_KINDS = {letter: kind for kind, letter in _LETTERS.items()}


@dataclass(frozen=True)
class Columns:
    """The columns of the first file, in its order. Segments and inputs refer to them by index."""

    names: tuple[str, ...]
    named: bool
    kinds: tuple[Kind, ...]
    targets: tuple[int, ...]
    task: Task
    shape: tuple[int, ...] | None = None
    sparse: bool = False
    date_order: DateOrder | None = None

    @property
    def one_hot(self) -> bool:
        return self.task == "classification" and len(self.targets) > 1

    @property
    def target_names(self) -> tuple[str, ...]:
        return tuple(self.names[each] for each in self.targets)

    @property
    def one_hot_classes(self) -> tuple[str, ...]:
        return self.target_names if self.named else positions(len(self.targets))

    def of_kind(self, *kinds: Kind) -> tuple[int, ...]:
        """The columns of these kinds that aren't targets."""
        targets = set(self.targets)
        return tuple(each for each, kind in enumerate(self.kinds) if kind in kinds and each not in targets)

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.of_kind("number", "date", "category", "empty")

    @property
    def hints(self) -> Hints:
        names = tuple(self.names[each] for each in (*self.inputs, *self.targets)) if self.named else ()
        return Hints(
            names, (len(self.names), len(self.names) - len(self.targets)), not self.named, self.date_order
        )

    def with_kinds(self, kinds: Mapping[int, Kind]) -> Columns:
        return replace(self, kinds=tuple(kinds.get(each, kind) for each, kind in enumerate(self.kinds)))

    def under(self, data: DataConfig) -> Columns:
        """These columns with the kinds and the shape that the config asks for. The target can't change."""
        targets = find_columns("target", data.target, self.names) or self.targets
        if targets != self.targets or (data.task or self.task) != self.task:
            raise InputError(
                f"This store holds samples for {self.task} of {listed(self.target_names)}. "
                "Another data.target or data.task needs a store of its own: change `store`."
            )
        kinds = list(self.kinds)
        asked: list[tuple[str, Kind]] = [
            ("numbers", "number"),
            ("categories", "category"),
            ("dates", "date"),
            ("ignore", "ignored"),
        ]
        for key, kind in asked:
            for each in find_columns(key, getattr(data, key), self.names, optional=key == "ignore"):
                if each in targets and key == "ignore":
                    raise InputError(f"data.ignore names {self.names[each]!r}, which is the target.")
                kinds[each] = kind
        shape = data.shape if data.shape is None or len(data.shape) != 2 else (1, *data.shape)
        columns = replace(self, kinds=tuple(kinds), shape=shape or self.shape)
        numbers = len(columns.of_kind("number"))
        if columns.shape and not math.prod(columns.shape) == numbers == len(columns.inputs):
            raise InputError(
                f"data.shape = {list(columns.shape)} needs {math.prod(columns.shape):,} columns of numbers and no "
                f"other inputs, but {numbers:,} of the {len(columns.inputs):,} inputs are numbers."
            )
        return columns

    def to_json(self) -> dict[str, Any]:
        kinds = "".join(_LETTERS[kind] for kind in self.kinds)
        lists = {"names": list(self.names) if self.named else None, "targets": list(self.targets)}
        return {**vars(self), **lists, "kinds": kinds, "shape": self.shape and list(self.shape)}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Columns:
        tuples: dict[str, Any] = {
            "names": tuple(record["names"] or positions(len(record["kinds"]))),
            "kinds": tuple(_KINDS[letter] for letter in record["kinds"]),
            "targets": tuple(record["targets"]),
            "shape": record["shape"] and tuple(record["shape"]),
        }
        return cls(**record | tuples)


def find_columns(
    key: str, wanted: Iterable[int | str], names: Sequence[str], *, optional: bool = False
) -> tuple[int, ...]:
    """The columns that a key of the config means. An `optional` one may belong to later files only."""
    found = []
    for each in wanted:
        if isinstance(each, str) and (matched := _by_name([each], names)):
            found.append(matched[0])
        elif str(each).removeprefix("-").isdecimal() and -len(names) <= int(each) < len(names):
            found.append(int(each) % len(names))
        elif not optional:
            has = (
                "has no header, and its columns count from 0 to" if names == positions(len(names)) else "has"
            )
            shown = listed(names, 30) if has == "has" else len(names) - 1
            raise InputError(f"data.{key} names the column {each!r}, but the data {has} {shown}.")
    return tuple(dict.fromkeys(found))


@dataclass(frozen=True)
class Match:
    """Where one file has the store's columns."""

    columns: Columns
    places: dict[int, int]
    with_targets: bool

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(each for each in self.columns.of_kind("number", "date") if each in self.places)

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
            to_learn_from=self.with_targets,
        )


def match(name: str, layout: Layout, columns: Columns, *, with_targets: bool) -> Match:
    """By name if both have names, otherwise by position. A missing column is refused."""
    if layout.shape and columns.shape and len(columns.shape) > 1 and layout.shape != columns.shape:
        raise InputError(f"{name} has images of shape {layout.shape}, but the model's have {columns.shape}.")
    is_alike = layout.sparse == columns.sparse or set(layout.names) <= set(columns.names)
    by_name = layout.named and columns.named and is_alike
    places = _by_name(columns.names, layout.names) if by_name else _by_position(name, layout, columns)
    needed = () if columns.sparse and by_name else columns.of_kind("number", "date", "category")
    absent = [each for each in (*needed, *(columns.targets if with_targets else ())) if each not in places]
    if absent:
        has = f"It has {listed(layout.names, 30)}" if by_name else f"It has {len(layout.names):,} columns"
        role = "target " if absent[0] in columns.targets else ""
        raise InputError(
            f"{name} lacks the {role}column {listed([columns.names[each] for each in absent])}. {has}."
        )
    return Match(columns, places, with_targets)


def _by_name(wanted: Sequence[str], names: Sequence[str]) -> dict[int, int]:
    """Exact names first, then those that differ in case or spacing. Equal names pair off in order."""
    places: dict[int, int] = {}
    for key in (str, name_key):
        if len(places) == len(wanted):
            break
        free, taken = defaultdict(list), set(places.values())
        for position in reversed(range(len(names))):
            if position not in taken:
                free[key(names[position])].append(position)
        for index, name in enumerate(wanted):
            if index not in places and free[key(name)]:
                places[index] = free[key(name)].pop()
    return places


def _by_position(name: str, layout: Layout, columns: Columns) -> dict[int, int]:
    own_targets = layout.targets or ()
    others = [each for each in range(len(layout.names)) if each not in own_targets]
    untargeted = columns.of_kind(*_LETTERS)
    orders = [untargeted, columns.inputs] + (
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
