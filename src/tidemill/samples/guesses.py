"""What a file's columns seem to mean: which is the target, what the task is, and which are mere identifiers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from tidemill.config.data import DataConfig, Task
from tidemill.errors import InputError
from tidemill.readers.blocks import Hints, Kind, Layout, quoted
from tidemill.readers.dates import needs_order
from tidemill.readers.formats import open_file
from tidemill.readers.sources import Source
from tidemill.readers.spelling import Spelling, listed, name_key
from tidemill.samples.columns import Columns, Match, find_columns, match

_MOST_GUESSED_CLASSES = 30
_ROWS_TO_BE_SURE = 500


@dataclass(frozen=True)
class Reading:
    """How a file will be read, and what the user should hear of that."""

    layout: Layout
    match: Match
    notes: tuple[str, ...]


def plan_reading(source: Source, data: DataConfig, columns: Columns | None, start: int = 0) -> Reading:
    """How to read a file with its targets, given the columns that earlier files have fixed."""
    if columns is None:
        named = (*data.target, *data.ignore, *data.numbers, *data.categories, *data.dates)
        layout = open_file(source, data, Hints(tuple(each for each in named if isinstance(each, str))))
        columns, notes = _first_columns(source.name, layout, data)
    else:
        columns = columns.under(data)
        layout, notes = open_file(source, data, replace(columns.hints, start=start)), []
        if layout.sparse and columns.sparse and not columns.shape:
            known = set(columns.names)
            added = tuple(name for name in layout.names if name not in known)
            columns = replace(
                columns, names=columns.names + added, kinds=columns.kinds + ("number",) * len(added)
            )
    found = match(source.name, layout, columns, with_targets=True)
    filled = {
        each: layout.kind(found.places[each]) for each in columns.of_kind("empty") if each in found.places
    }
    columns = replace(
        with_kinds(columns, filled), date_order=columns.date_order or layout.guesses.get("date_order")
    )
    found = replace(found, columns=columns)
    check_dates(source.name, layout, found)
    expected = {*found.places.values(), *find_columns("ignore", data.ignore, layout.names, optional=True)}
    if extra := [name for position, name in enumerate(layout.names) if position not in expected and name]:
        notes.append(f"{source.name}: left out {listed(extra)}, which the first file didn't have.")
    return Reading(layout, found, tuple(notes))


def with_kinds(columns: Columns, kinds: Mapping[int, Kind]) -> Columns:
    return replace(columns, kinds=tuple(kinds.get(each, kind) for each, kind in enumerate(columns.kinds)))


def check_dates(name: str, layout: Layout, found: Match) -> None:
    for column in () if layout.guesses.get("date_order") else found.columns.of_kind("date"):
        if doubtful := next(filter(needs_order, layout.sample(found.places[column])), None):
            raise InputError(
                f"{name}, column {found.columns.names[column]!r}: {quoted(doubtful)} could have the day or the month "
                'first. Set data.date_order to "day-first" or "month-first".'
            )


def why_to_ignore(name: str, kind: Kind, values: Sequence[str]) -> str | None:
    """The reason why a column looks useless as an input, if it does."""
    spelling = Spelling()
    present = [text for value in values if (text := spelling.text(value))]
    distinct = len(set(present))
    if len(present) < 5 or 2 * distinct <= len(present):
        return None
    if kind == "category" and sum(text.count(" ") for text in present) >= 3 * len(present):
        return "free text"
    if kind == "category" and (distinct == len(present) or distinct > 50):
        return "an identifier"
    if kind == "number" and distinct == len(present) and all(text.isdecimal() for text in present):
        steps = Counter(int(after) - int(before) for before, after in pairwise(present))
        if (
            steps[1] >= 0.9 * (len(present) - 1)
            or name_key(name) in ("id", "index")
            or name.lower().endswith(("_id", " id"))
        ):
            return "an identifier"
    return None


def _first_columns(name: str, layout: Layout, data: DataConfig) -> tuple[Columns, list[str]]:
    names, notes = layout.names, []
    targets = find_columns("target", data.target, names) or layout.targets
    ignored = find_columns("ignore", data.ignore, names)
    if targets is None:
        targets = tuple(each for each in range(len(names)) if each not in ignored)[-1:]
    if not targets:
        raise InputError(
            f"{name} has no targets. An npz file needs `y` beside `x`, and IDX images their label file beside them."
        )
    shape = data.shape or layout.shape
    kinds: list[Kind] = ["number" if shape else layout.kind(each) for each in range(len(names))]
    chosen = {
        each
        for key in ("numbers", "categories", "dates")
        for each in find_columns(key, getattr(data, key), names)
    }
    for each in sorted(set(range(len(names))) - {*targets, *ignored, *chosen}):
        if reason := _never_an_input(layout, each, kinds[each]):
            kinds[each] = "ignored"
            notes.append(f"{name}: ignored column {names[each] or each!r}, which {reason}.")
    task = data.task or _task(name, layout, targets)
    if (
        not data.task
        and not layout.labelled
        and len(targets) == 1
        and task == "classification"
        and kinds[targets[0]] == "number"
    ):
        notes.append(
            f'{name}: took the whole numbers in {names[targets[0]]!r} for classes; data.task = "regression" says otherwise.'
        )
    columns = Columns(names, layout.named, tuple(kinds), targets, task, layout.shape, layout.sparse).under(
        data
    )
    if not columns.inputs:
        raise InputError(
            f"{name} has no column to learn from besides the target. If its fields weren't told apart, set data.delimiter."
        )
    return columns, notes


def _never_an_input(layout: Layout, position: int, kind: Kind) -> str | None:
    """Only what is beyond doubt, since a column that isn't stored can't be had back."""
    if kind == "ignored":
        return "holds lists, records or bytes"
    if (
        layout.named
        and layout.names[position] in ("", "Unnamed: 0", "__index_level_0__")
        and position in (0, len(layout.names) - 1)
    ):
        return "has no name"
    if kind == "category":
        values = [text for text in layout.sample(position) if text.strip()]
        if len(values) >= _ROWS_TO_BE_SURE and len(set(values)) > 0.98 * len(values):
            return "has another value in nearly every row (list it in data.categories to use it)"
    return None


def _task(name: str, layout: Layout, targets: tuple[int, ...]) -> Task:
    spelling = Spelling(layout.guesses.get("decimal"))
    if len(targets) > 1:
        rows = zip(
            *([spelling.number(text) for text in layout.sample(each)] for each in targets), strict=True
        )
        one_hot = [row.count(1) == 1 and row.count(0) == len(row) - 1 for row in rows if row[0] == row[0]]
        # A few rows that aren't one-hot are bad rows, and no reason to call the rest a regression.
        return "classification" if sum(one_hot) >= 0.95 * len(one_hot) else "regression"
    values = [text for value in layout.sample(targets[0]) if (text := spelling.text(value))]
    kind, distinct, column = spelling.kind(values), len(set(values)), layout.names[targets[0]]
    if layout.labelled or not layout.sample(targets[0]):
        return "classification"
    if kind in ("empty", "date") or (kind == "category" and distinct > max(20, 0.9 * len(values))):
        holds = {"empty": "no values", "date": "dates"}.get(kind, "another text in nearly every row")
        raise InputError(
            f"{name}: the target column {column!r} holds {holds}. Name the right one in data.target."
        )
    if kind == "category":
        return "classification"
    numbers = {number for text in values if abs(number := spelling.number(text)) < float("inf")}
    whole = all(number.is_integer() for number in numbers)
    few = len(numbers) <= max(2, min(_MOST_GUESSED_CLASSES, len(values) / 2))
    return "classification" if numbers and whole and few else "regression"
