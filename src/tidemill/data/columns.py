"""What the columns of a store mean, and which of them the config refers to."""

from __future__ import annotations

import base64
import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tidemill.config.data import DataConfig, DateOrder, TaskName
from tidemill.errors import InputError
from tidemill.readers.blocks import Hints, Kind, Notation, positions
from tidemill.readers.sources.frames import ValueType
from tidemill.readers.spelling import listed, name_key

PANDAS_INDEX = "__index_level_0__"
# What a data frame's row numbers are called once it is saved.
NO_NAME = ("", "Unnamed: 0", PANDAS_INDEX)
MOST_NARROW_COLUMNS = 300

_LETTERS: dict[Kind, str] = {"number": "n", "date": "d", "category": "c", "empty": "e", "ignored": "-"}
_KINDS = {letter: kind for kind, letter in _LETTERS.items()}


@dataclass(frozen=True)
class Columns:
    """The columns of the first file, in its order. Segments and inputs refer to them by index."""

    names: tuple[str, ...]
    named: bool
    kinds: tuple[Kind, ...]
    targets: tuple[int, ...]
    task: TaskName
    shape: tuple[int, ...] | None = None
    sparse: bool = False
    date_order: DateOrder | None = None
    decimal: str | None = None  # the mark of the first file that showed one
    resting: tuple[tuple[int, Kind], ...] = ()  # the kinds that the config's ignored columns would have
    key: tuple[int, ...] = ()  # ignored too
    weight: int | None = None  # stored like a number, but no input
    notations: tuple[tuple[int, Notation], ...] = ()
    partitioned: bool = False  # the first file got columns from its folders' names
    identifiers: tuple[int, ...] = ()  # as they seemed at first. They may turn out to be categories.
    label_type: ValueType | None = None  # of the target in the first frame; a file's labels are guessed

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
        """The columns of these kinds, other than the targets and the weight."""
        others = {*self.targets, self.weight}
        return tuple(each for each, kind in enumerate(self.kinds) if kind in kinds and each not in others)

    @property
    def unused(self) -> tuple[int, ...]:
        """The columns that are neither inputs nor targets."""
        return self.of_kind("ignored") + (() if self.weight is None else (self.weight,))

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.of_kind("number", "date", "category", "empty")

    @property
    def is_wide(self) -> bool:
        return len(self.inputs) > MOST_NARROW_COLUMNS

    @property
    def hints(self) -> Hints:
        names = tuple(self.names[each] for each in (*self.inputs, *self.targets)) if self.named else ()
        widths = (len(self.names), len(self.names) - len(self.targets))
        optional = tuple(self.names[each] for each, notation in self.notations if notation.optional)
        kinds = list(zip(self.names, self.kinds, strict=True)) if self.named and not self.sparse else []
        return Hints(
            names,
            widths,
            not self.named,
            self.date_order,
            self.decimal,
            shape=self.shape,
            optional=optional,
            partitioned=self.partitioned,
            numbers=tuple(name for name, kind in kinds if kind == "number"),
            categories=tuple(name for name, kind in kinds if kind == "category"),
        )

    def with_notations(self, notations: Mapping[int, Notation]) -> Columns:
        merged = dict(self.notations) | dict(notations)
        return replace(self, notations=tuple(each for each in sorted(merged.items()) if any(each[1])))

    def with_kinds(self, kinds: Mapping[int, Kind]) -> Columns:
        return replace(self, kinds=tuple(kinds.get(each, kind) for each, kind in enumerate(self.kinds)))

    def under(self, data: DataConfig) -> Columns:
        """These columns with the task, the kinds and the shape that the config asks for. The target can't change."""
        targets = find_columns("target", data.target, self.names) or self.targets
        task = data.task or self.task
        # One-hot columns are stored as a single label.
        if targets != self.targets or (task != self.task and len(targets) > 1):
            raise InputError(
                f"This store holds samples for {self.task} of {listed(self.target_names)}. Another "
                f"data.{'task' if targets == self.targets else 'target'} needs a store of its own: change `store`."
            )
        key = find_columns("key", data.key, self.names)
        ignored = tuple(dict.fromkeys(find_columns("ignore", data.ignore, self.names, optional=True) + key))
        for each in set(ignored) & set(targets):
            raise InputError(
                f"data.{'key' if each in key else 'ignore'} names {self.names[each]!r}, which is the target."
            )
        weight = weight_column(data, self.names)
        if weight is not None and weight in (*targets, *ignored):
            role = "the target" if weight in targets else "in data.key" if weight in key else "in data.ignore"
            raise InputError(f"data.weight names {self.names[weight]!r}, which is {role}.")
        awake = self.with_kinds(dict(self.resting) | asked_kinds(data, self.names))
        resting = tuple((each, awake.kinds[each]) for each in ignored)
        shape = data.shape if data.shape is None or len(data.shape) != 2 else (1, *data.shape)
        columns = replace(
            awake.with_kinds(dict.fromkeys(ignored, "ignored")),
            task=task,
            shape=shape or self.shape,
            resting=resting,
            key=key,
            weight=weight,
        )
        numbers = len(columns.of_kind("number"))
        if columns.shape and not math.prod(columns.shape) == numbers == len(columns.inputs):
            raise InputError(
                f"data.shape = {list(columns.shape)} needs {math.prod(columns.shape):,} columns of numbers and no "
                f"other inputs, but {numbers:,} of the {len(columns.inputs):,} inputs are numbers."
            )
        return columns

    def to_json(self) -> dict[str, Any]:
        kinds = "".join(_LETTERS[kind] for kind in self.kinds)
        # A sparse file's columns are its label and its indices.
        indices = self.sparse and all(name.isdecimal() and name == str(int(name)) for name in self.names[1:])
        names = [self.names[0], *_packed(self.names[1:])] if indices else list(self.names)
        return {
            "names": names if self.named else None,
            "named": self.named,
            "task": self.task,
            "sparse": self.sparse,
            "date_order": self.date_order,
            "decimal": self.decimal,
            "key": list(self.key),
            **({"identifiers": list(self.identifiers)} if self.identifiers else {}),
            "weight": self.weight,
            "kinds": kinds,
            "targets": list(self.targets),
            "shape": self.shape and list(self.shape),
            "resting": [list(each) for each in self.resting],
            "notations": [[each, _set_fields(notation)] for each, notation in self.notations],
            "partitioned": self.partitioned,
            "label_type": self.label_type,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Columns:
        tuples: dict[str, Any] = {
            "names": tuple(map(str, _unpacked(record["names"] or positions(len(record["kinds"]))))),
            "key": tuple(record.get("key", ())),
            "identifiers": tuple(record.get("identifiers", ())),
            "kinds": tuple(_KINDS[letter] for letter in record["kinds"]),
            "targets": tuple(record["targets"]),
            "shape": record["shape"] and tuple(record["shape"]),
            "resting": tuple(map(tuple, record.get("resting", ()))),
            "notations": tuple((each, _notation(fields)) for each, fields in record.get("notations", ())),
        }
        return cls(**record | tuples)


def _set_fields(notation: Notation) -> dict[str, Any]:
    fields = notation._asdict().items()
    return {key: list(value) if isinstance(value, tuple) else value for key, value in fields if value}


def _notation(fields: Mapping[str, Any]) -> Notation:
    values: dict[str, Any] = {
        key: tuple(each) if isinstance(each, list) else each for key, each in fields.items()
    }
    return Notation(**values)


def _packed(names: Sequence[str]) -> list[Any]:
    """Indices as one run; or else the steps between them, deflated, since each new one puts all in the log again."""
    indices = np.array(names, "<i8")
    if (np.diff(indices) == 1).all():
        return to_runs(indices.tolist())
    planes = np.diff(indices, prepend=0).astype("<i8").view(np.uint8).reshape(-1, 8).T
    return [{"steps": base64.b64encode(zlib.compress(planes.tobytes(), 1)).decode()}]


def _unpacked(items: Sequence[Any]) -> tuple[Any, ...]:
    if not isinstance(items[-1], dict):
        return from_runs(items)
    planes = np.frombuffer(zlib.decompress(base64.b64decode(items[-1]["steps"])), np.uint8).reshape(8, -1)
    return (*items[:-1], *planes.T.copy().view("<i8").cumsum().tolist())


def to_runs(numbers: Iterable[int]) -> list[list[int]]:
    """Each run of consecutive numbers as its start and its stop, which keeps a long list short in JSON."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][1] == number:
            runs[-1][1] += 1
        else:
            runs.append([number, number + 1])
    return runs


def from_runs(items: Iterable[Any]) -> tuple[Any, ...]:
    """An item that is no run stands for itself."""
    return tuple(each for item in items for each in (range(*item) if isinstance(item, list) else [item]))


def asked_kinds(data: DataConfig, names: Sequence[str]) -> dict[int, Kind]:
    keys: dict[str, Kind] = {"numbers": "number", "categories": "category", "dates": "date"}
    kinds = {
        each: kind for key, kind in keys.items() for each in find_columns(key, getattr(data, key), names)
    }
    weight = weight_column(data, names)
    return kinds if weight is None else {**kinds, weight: "number"}


def weight_column(data: DataConfig, names: Sequence[str]) -> int | None:
    return None if data.weight is None else find_columns("weight", [data.weight], names)[0]


def find_columns(
    key: str, wanted: Iterable[int | str], names: Sequence[str], *, optional: bool = False
) -> tuple[int, ...]:
    """The columns that a key of the config means. An `optional` one may belong to later files only."""
    found = []
    for each in wanted:
        if isinstance(each, str) and (matched := places_by_name([each], names)):
            found.append(matched[0])
        elif str(each).removeprefix("-").isdecimal() and -len(names) <= int(each) < len(names):
            found.append(int(each) % len(names))
        elif not optional:
            is_nameless = names == positions(len(names))
            has = f"no header, and the columns 0 to {len(names) - 1}" if is_nameless else listed(names, 30)
            raise InputError(f"data.{key} names the column {each!r}, but the data has {has}.")
    return tuple(dict.fromkeys(found))


def places_by_name(wanted: Sequence[str], names: Sequence[str]) -> dict[int, int]:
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
