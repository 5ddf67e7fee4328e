"""The schema of a version: its inputs with their scaling, and its classes or the scaling of its targets."""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemill.config.data import MAX_UNKNOWN, TaskName
from tidemill.data.batches import Batch, batch_of
from tidemill.data.columns import Columns
from tidemill.data.features.bags import Bag, BagEncoder
from tidemill.data.features.indices import IndexedColumns
from tidemill.data.features.inputs import LIMIT, Encoder, Input
from tidemill.data.features.screening import FEWEST_ROWS, Screening, Vocabulary
from tidemill.data.labels import likeness
from tidemill.data.matches import Match, match
from tidemill.errors import InputError
from tidemill.readers.blocks import Layout
from tidemill.readers.formats.memory import open_rows
from tidemill.readers.spelling import Spelling

# Rows that all weigh nothing still have a mean, and no weight overflows a float32 gradient.
_WEIGHTS = (1e-12, 1e12)


class Scaling(NamedTuple):
    """inputs = clip((raw - mean) * gain, -limit, limit), and 0 where a raw value is NaN. Codes have no limit."""

    mean: NDArray[np.float64]
    gain: NDArray[np.float64]
    limit: float


class TargetScale(NamedTuple):
    """A net learns (target - mean) / deviation, cut off at ±limit, which only outliers pass.

    No prediction lies below the `floor`: 0 for a target that has never been negative.
    """

    mean: float
    deviation: float
    limit: float
    floor: float | None = None


@dataclass(frozen=True)
class Schema:
    columns: Columns
    inputs: tuple[Input, ...]
    classes: tuple[str, ...] = ()
    class_counts: tuple[int, ...] = ()  # the rows of each class, the holdout included
    target_scales: tuple[TargetScale, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    missing: tuple[str, ...] | None = None
    vocabulary: tuple[Input, ...] = ()  # the categories that have a code, in place of an input each
    seen_once: tuple[tuple[int, str], ...] = ()  # columns' categories that get an input if they come again
    mean_weight: float = 1.0  # of the first rows, and the unit of all weights, so that they keep the rate
    pixel_range: tuple[float, float] | None = None  # of the images that were trained on
    max_unknown: float = MAX_UNKNOWN
    bag: Bag | None = None  # for sparse rows, in place of all inputs

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels with many tasks, and its categories take longer to pickle than a small holdout to score."""
        return _unpickled, (self._pickled,)

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps([getattr(self, each.name) for each in fields(self)])

    @property
    def task(self) -> TaskName:
        return self.columns.task

    @property
    def features(self) -> int:
        return 2 * self.bag.slots if self.bag else len(self.inputs)

    @property
    def codes(self) -> int:
        """How many of the inputs, the last, are codes."""
        return self.bag.slots if self.bag else sum(each.form == "code" for each in self.inputs)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.columns.shape or (self.features,)

    @property
    def outputs(self) -> int:
        return len(self.classes or self.target_scales)

    @property
    def target_names(self) -> tuple[str, ...]:
        return self.columns.target_names

    @property
    def input_names(self) -> tuple[str, ...]:
        if self.bag:
            return tuple(self.columns.names[each] for each in self.columns.of_kind("number"))
        patterns = {
            "value": "{0}",
            "code": "{0}",
            "missing": "{0} is missing",
            "never": "{0} is never",
            "is": "{0} = {2}",
        }
        return tuple(
            patterns.get(each.form, "{0}: {1} of {2}").format(
                self.columns.names[each.column], each.form, each.detail
            )
            for each in self.inputs
        )

    @property
    def scaling(self) -> Scaling:
        return Scaling(
            np.array([each.mean for each in self.inputs]),
            np.array([each.gain for each in self.inputs]),
            LIMIT,
        )

    @cached_property
    def encoder(self) -> Encoder | BagEncoder:
        return BagEncoder(self.bag) if self.bag else Encoder(self.inputs, self.columns, self.vocabulary)

    @cached_property
    def known(self) -> Vocabulary:
        return Vocabulary(self)

    def encode_rows(self, rows: Any) -> NDArray[np.float32]:
        """The inputs, (rows, features), of an array, a list of lists or dicts, a dict of columns or a data frame.

        Columns with names are matched by name. Others stand as in the first file; the target, or the target and
        the ignored columns, may be left out.
        """
        batch = self._batch(rows)
        lookups = self.encoder.lookups({column: coded.values for column, coded in batch.categories.items()})
        if len(batch) >= FEWEST_ROWS or self.columns.shape:
            screening = Screening()
            screening.add(self, batch, lookups)
            screening.check("The input", self, self.max_unknown)
        return self.encoder(batch, lookups)

    def matched(self, rows: Any) -> tuple[Layout, Match]:
        """How rows in memory are laid out, and where they have each column."""
        layout = open_rows(
            rows, self._spelling, len(self.columns.inputs), self.columns.shape, self.columns.names
        )
        is_records = isinstance(rows, list) and layout.named
        return layout, match(
            "Row 0 of the input" if is_records else "The input",
            layout,
            self.known.columns,
            with_targets=False,
        )

    def spelling_of(self, column: int) -> Spelling:
        """How one value of this column is read when a program hands it over."""
        return self._spelling.of_column(self.known.notations.get(column))

    def expand_rows(self, rows: Any) -> NDArray[np.float64]:
        """The inputs before `scaling` is applied. For a bag, the dense rows that it is made of."""
        if self.bag:
            return (
                self._batch(rows).as_numbers(self.columns.of_kind("number"), self.columns).astype(np.float64)
            )
        return Encoder(self.inputs, self.columns, self.vocabulary, scaled=False)(self._batch(rows))

    def class_indices(self, labels: Sequence[str]) -> NDArray[np.int32]:
        """-1 for a label that is no class, nor another spelling of exactly one."""
        exact, alike = self._class_index
        meant = [self.aliases.get(label, label) for label in labels]
        declared = set(self.aliases.values())
        return np.array(
            [
                exact[each] if each in exact else -1 if each in declared else alike.get(likeness(each), -1)
                for each in meant
            ],
            np.int32,
        )

    def encode_targets(self, targets: NDArray[Any], *, clipped: bool = True) -> NDArray[np.float32]:
        mean, deviation, limit = np.array([each[:3] for each in self.target_scales]).T
        bound = limit if clipped else 1e15  # whose square float32 still holds
        with np.errstate(over="ignore"):
            return np.asarray(np.clip((targets - mean) / deviation, -bound, bound), np.float32, order="C")

    def encode_weights(self, batch: Batch) -> NDArray[np.float32] | None:
        """None if the rows weigh alike."""
        if self.columns.weight is None:
            return None
        weights = checked_weights(batch.as_numbers((self.columns.weight,), self.columns)[:, 0], self.columns)
        return np.asarray((weights / self.mean_weight).clip(*_WEIGHTS), np.float32)

    @cached_property
    def typed_classes(self) -> NDArray[Any]:
        """The classes as values: of the type that a frame had, or else integers if all are, or else text."""
        kind = self.columns.label_type
        if kind in ("boolean", "float"):
            values = [likeness(name) for name in self.classes]
            if all(each in (0, 1) if kind == "boolean" else not isinstance(each, str) for each in values):
                return np.array(values, bool if kind == "boolean" else float)
        whole = kind != "text" and all(
            name.removeprefix("-").isdecimal() and len(name) < 19 and str(int(name)) == name
            for name in self.classes
        )
        return np.array([int(name) for name in self.classes] if whole else self.classes)

    def to_json(self) -> dict[str, Any]:
        return {
            "columns": self.columns.to_json(),
            "inputs": [list(each) for each in self.inputs],
            "classes": list(self.classes),
            "class_counts": list(self.class_counts),
            "target_scales": [list(each) for each in self.target_scales],
            "aliases": dict(self.aliases),
            "missing": None if self.missing is None else list(self.missing),
            "vocabulary": [[each.column, each.detail] for each in self.vocabulary],
            "seen_once": [list(each) for each in self.seen_once],
            "mean_weight": self.mean_weight,
            "pixel_range": self.pixel_range and list(self.pixel_range),
            "max_unknown": self.max_unknown,
            "bag": self.bag and self.bag.to_json(),
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Schema:
        return cls(
            Columns.from_json(record["columns"]),
            tuple(map(Input.from_json, record["inputs"])),
            tuple(record["classes"]),
            tuple(record["class_counts"]),
            tuple(TargetScale(*each) for each in record["target_scales"]),
            record["aliases"],
            None if record["missing"] is None else tuple(record["missing"]),
            tuple(Input(column, "is", value) for column, value in record.get("vocabulary", ())),
            tuple((column, key) for column, key in record.get("seen_once", ())),
            record.get("mean_weight", 1.0),
            pixel_range=tuple(record["pixel_range"]) if record.get("pixel_range") else None,
            max_unknown=record.get("max_unknown", MAX_UNKNOWN),
            bag=Bag.from_json(record["bag"]) if record.get("bag") else None,
        )

    @cached_property
    def _indexed(self) -> IndexedColumns:
        return IndexedColumns(self.columns)

    @cached_property
    def _class_index(self) -> tuple[dict[str, int], dict[str | float, int]]:
        alike: dict[str | float, int] = {}
        for index, name in enumerate(self.classes):
            alike[likeness(name)] = -1 if likeness(name) in alike else index
        return {name: index for index, name in enumerate(self.classes)}, alike

    @property
    def _spelling(self) -> Spelling:
        return Spelling(self.columns.decimal, self.columns.date_order, self.missing, alone=True)

    def _batch(self, rows: Any) -> Batch:
        if self.columns.sparse and self._indexed.fits(rows):
            return self._indexed.batch(rows)
        layout, found = self.matched(rows)
        (block,) = layout.reader.read(layout.reader.parts()[0], found.request())
        for bad in block.bad.values():
            raise InputError(f"Row {bad.line - 1} of the input, column {bad.column!r}: {bad.problem}.")
        return batch_of(block, found, {})


def checked_weights(weights: NDArray[Any], columns: Columns) -> NDArray[Any]:
    """Ingest refuses bad weights, but only of the column that was the weight then."""
    if columns.weight is not None and not (weights >= 0).all():
        raise InputError(
            f"data.weight names {columns.names[columns.weight]!r}, which is empty or negative in some stored rows, "
            "or was ignored when they came. Mend their files and run `tidemill ingest CONFIG --replace FILE`."
        )
    return weights


# A candidate's and the live version's.
@lru_cache(2)
def _unpickled(message: bytes) -> Schema:
    schema = Schema(*pickle.loads(message))
    vars(schema)["_pickled"] = message
    return schema
