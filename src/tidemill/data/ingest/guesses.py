"""What the first file's columns seem to mean: the target, the task, and which are mere identifiers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from tidemill.config.data import DataConfig, TaskName
from tidemill.data.columns import NO_NAME, PANDAS_INDEX, Columns, asked_kinds, find_columns, weight_column
from tidemill.data.targets import MOST_GUESSED_CLASSES
from tidemill.errors import InputError
from tidemill.readers.blocks import Kind, Layout
from tidemill.readers.spelling import Spelling

_ROWS_TO_BE_SURE, _EVER_NEW = 500, 0.9


def guess_columns(name: str, layout: Layout, data: DataConfig) -> tuple[Columns, list[str]]:
    """The columns, and a note on each guess that the user may well want otherwise."""
    names, notes = layout.names, []
    ignored = find_columns("ignore", data.ignore, names) + find_columns("key", data.key, names)
    targets = find_columns("target", data.target, names) or layout.targets
    if targets is None:
        taken = (*ignored, weight_column(data, names))
        own = names[: len(names) - layout.folder_keys]
        usable = [at for at, each in enumerate(own) if at not in taken and each != PANDAS_INDEX]
        targets = tuple(usable[-1:])
        notes += [
            f"took the last column, {names[each]!r}, for the target (see data.target)" for each in targets
        ]
    if not targets:
        raise InputError(
            f"{name} has no targets. An npz file needs `y`, and IDX images need their label file."
        )
    is_image = data.shape or layout.shape
    kinds: list[Kind] = ["number" if is_image else layout.kind(each) for each in range(len(names))]
    open_to_guess = sorted(set(range(len(names))).difference(targets, ignored, asked_kinds(data, names)))
    for each in open_to_guess:
        if reason := _never_an_input(layout, each, kinds[each]):
            kinds[each] = "ignored"
            notes.append(f"ignored the column {names[each] or each!r}, which {reason}")
    task = data.task or _task(name, layout, targets, data)
    is_doubtful = not data.task and not layout.labelled and len(targets) == 1 and task == "classification"
    if is_doubtful and kinds[targets[0]] == "number" and len(set(layout.sample(targets[0]))) > 2:
        notes.append(f"took the whole numbers in {names[targets[0]]!r} for classes (see data.task)")
    columns = Columns(names, layout.named, tuple(kinds), targets, task, layout.shape, layout.sparse)
    identifiers = tuple(
        each for each in open_to_guess if kinds[each] == "category" and _is_ever_new(layout.sample(each))
    )
    doubting = replace(
        columns.with_kinds(dict.fromkeys(identifiers, "ignored")), identifiers=identifiers
    ).under(data)
    # With nothing else to learn from, they had better be categories.
    columns = doubting if doubting.inputs else columns.under(data)
    if not columns.inputs:
        raise InputError(
            f"{name} has no column to learn from besides the target. "
            "If its fields weren't told apart, set data.delimiter."
        )
    return columns, [f"{name}: {note}." for note in notes]


def why_to_ignore(name: str, kind: Kind, values: Sequence[str]) -> str | None:
    """The reason why a column looks useless as an input, if it does."""
    present = list(filter(None, map(Spelling().text, values)))
    distinct = len(set(present))
    if len(present) < 5:
        return None
    if kind == "category":
        words = sum(len(text.split()) for text in present) / len(present)
        if words >= 4 and (2 * distinct > len(present) or (distinct > 5 and 2 * len(present) < len(values))):
            return "free text"
        # Values that repeat are categories, however many there are and whatever their name.
        return "an identifier" if distinct > _EVER_NEW * len(present) else None
    if distinct > 20 and name.lower().replace(" ", "_").rpartition("_")[2] in ("id", "uuid"):
        return "an identifier"
    if kind == "number" and distinct == len(present) and all(text.isdecimal() for text in present):
        counts_up = sum(int(after) - int(before) == 1 for before, after in pairwise(present))
        if counts_up >= 0.9 * (len(present) - 1) or name.lower() == "id":
            return "an identifier"
    return None


def _never_an_input(layout: Layout, position: int, kind: Kind) -> str | None:
    """Only what is beyond doubt, since a column that isn't stored can't be had back."""
    if kind == "ignored":
        return "holds lists, records or bytes"
    if (
        layout.named
        and layout.names[position] in NO_NAME
        and position in (0, len(layout.names) - layout.folder_keys - 1)
    ):
        return "has no name"
    return None


def _is_ever_new(sample: Sequence[str]) -> bool:
    values = [text for text in sample if text.strip()]
    return len(values) >= _ROWS_TO_BE_SURE and len(set(values)) > _EVER_NEW * len(values)


def _task(name: str, layout: Layout, targets: tuple[int, ...], data: DataConfig) -> TaskName:
    spelling = Spelling(layout.guesses.get("decimal"), missing=data.missing)
    if len(targets) > 1:
        rows = zip(*(map(spelling.number, layout.sample(each)) for each in targets), strict=False)
        one_hot = [row.count(1) == 1 and row.count(0) == len(row) - 1 for row in rows if row[0] == row[0]]
        # A few rows that aren't one-hot are bad rows, and no reason to call the rest a regression.
        return "classification" if sum(one_hot) >= 0.95 * len(one_hot) else "regression"
    sample = layout.sample(targets[0])
    if layout.labelled or not sample:
        return "classification"
    values = list(filter(None, map(spelling.text, sample)))
    kind = spelling.kind(values)
    if kind in ("empty", "date") or (kind == "category" and len(set(values)) > max(20, 0.9 * len(values))):
        holds = {"empty": "no values", "date": "dates"}.get(kind, "another text in nearly every row")
        raise InputError(
            f"{name}: the target column {layout.names[targets[0]]!r} holds {holds}. "
            "Name the right one in data.target, or set data.task."
        )
    if kind == "category":
        return "classification"
    numbers = set(filter(math.isfinite, map(spelling.number, values)))
    most = min(MOST_GUESSED_CLASSES, len(values) / 2)
    # Beside images, or as an array that counts from 0, whole numbers are labels even if they are many.
    if layout.shape or (layout.targets and numbers == set(range(len(numbers)))):
        most = len(values) if layout.shape else len(values) / 2
    are_classes = numbers and len(numbers) <= max(2, most) and all(each.is_integer() for each in numbers)
    return "classification" if are_classes else "regression"
