"""Ingesting one file: its parts are read side by side, and each writes segments of its own.

A byte range of text can't know whether it begins inside a quoted field. It assumes that it doesn't, and reports
where its last row ended. If the next range began elsewhere, that one is read again from the right place.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from tidemill.config.data import DataConfig
from tidemill.errors import InputError
from tidemill.readers import limits
from tidemill.readers.blocks import BadRow, Coded, Part, Reader
from tidemill.readers.sources import Source
from tidemill.readers.spelling import Spelling
from tidemill.samples import bad_rows
from tidemill.samples.batches import Batch, batch_of, joined, value_counts
from tidemill.samples.columns import Columns, Match
from tidemill.samples.guesses import plan_reading, with_kinds
from tidemill.samples.labels import aliases_of, check_class_count, check_labels, in_order
from tidemill.samples.segments import Segment, write_segment
from tidemill.store.objects import Store

Item = TypeVar("Item")
Result = TypeVar("Result")

_VALUES_TO_JUDGE = 1000


class Mapper(Protocol):
    def __call__(
        self, name: str, function: Callable[[Item], Result], items: Sequence[Item], /
    ) -> list[Result]:
        """The function's result for each item, in their order, wherever it was computed."""


def in_process(name: str, function: Callable[[Item], Result], items: Sequence[Item], /) -> list[Result]:
    return [function(item) for item in items]


@dataclass(frozen=True)
class Ingested:
    columns: Columns
    segments: tuple[Segment, ...]
    rows: int
    bad_rows: int
    unlabelled_rows: int
    notes: tuple[str, ...]
    labels: tuple[str, ...]
    bad_rows_key: str | None = None


@dataclass(frozen=True)
class _Job:
    name: str
    reader: Reader
    match: Match
    data: DataConfig
    store: Store


@dataclass
class _Outcome:
    """What came of one part. Its faults count only once it is known to have begun at the start of a row."""

    start: int
    stop: int
    segments: list[Segment] = field(default_factory=list)
    bad: list[BadRow] = field(default_factory=list)
    error: InputError | None = None
    unlabelled: int = 0
    labels: Counter[str] = field(default_factory=Counter)
    first_values: dict[int, list[str]] = field(default_factory=dict)  # of columns that had seemed empty


def ingest_file(
    source: Source,
    data: DataConfig,
    columns: Columns | None,
    store: Store,
    run: Mapper,
    start: int = 0,
    stop: int | None = None,
    known_labels: Iterable[str] = (),
) -> Ingested:
    """Write a file's rows, or those between two line ends, as segments. A refused file leaves none behind."""
    source = source if stop is None else replace(source, size=stop)
    reading = plan_reading(source, data, columns, start)
    job = _Job(source.name, reading.layout.reader, reading.match, data, store)
    while True:
        outcomes = _read_parts(job, run, start)
        first_values = {
            each: values for outcome in outcomes[::-1] for each, values in outcome.first_values.items()
        }
        spelling = Spelling(missing=data.missing)
        kinds = {
            each: kind for each, values in first_values.items() if (kind := spelling.kind(values)) != "empty"
        }
        if not kinds:
            break
        _discard(store, outcomes)
        job = replace(job, match=replace(job.match, columns=with_kinds(job.match.columns, kinds)))
    try:
        return _accepted(job, outcomes, list(reading.notes), known_labels, is_tail=start > 0)
    except InputError:
        _discard(store, outcomes)
        raise


def _read_parts(job: _Job, run: Mapper, start: int) -> list[_Outcome]:
    """The outcomes of consecutive parts, as far as the first that dooms the file."""
    parts = job.reader.parts(start)
    if not parts:
        return []
    outcomes = run("ingest", partial(_ingest_part, job, False), parts)
    bad: list[BadRow] = []
    for index, outcome in enumerate(outcomes):
        if index and outcome.start != outcomes[index - 1].stop:
            again = [
                each for each in range(index, len(parts)) if outcomes[each].start != outcomes[each - 1].stop
            ]
            _discard(job.store, [outcomes[each] for each in again])
            moved = [Part(outcomes[each - 1].stop, parts[each].stop) for each in again]
            for each, redone in zip(
                again, run("ingest", partial(_ingest_part, job, True), moved), strict=True
            ):
                outcomes[each] = redone
        bad += outcomes[index].bad
        if outcomes[index].error or bad_rows.too_many(bad, job.data):
            _discard(job.store, outcomes[index + 1 :])
            return outcomes[: index + 1]
    return outcomes


def _ingest_part(job: _Job, is_aligned: bool, part: Part) -> _Outcome:
    part = part if is_aligned else job.reader.align(part)
    outcome = _Outcome(part.start, max(part))
    aliases, waiting = aliases_of(job.data), list[Batch]()
    try:
        for block in job.reader.read(part, job.match.request()):
            outcome.bad += block.bad.values()
            if bad_rows.too_many(outcome.bad, job.data):
                del outcome.bad[job.data.max_bad_rows + 1 :]
                outcome.stop = block.stop or outcome.stop
                return outcome
            # The blocks of one stretch of text share their `stop`, and go into one segment.
            if (
                block.stop != outcome.stop
                or sum(each.numbers.size for each in waiting) > 2 * limits.BLOCK_VALUES
            ):
                _write(job, waiting, outcome)
            outcome.stop = block.stop or outcome.stop
            batch = batch_of(block, job.match, aliases)
            kept = batch.labelled()
            kept[list(block.bad)] = False
            outcome.unlabelled += len(batch) - int(np.count_nonzero(kept)) - len(block.bad)
            waiting.append(batch if kept.all() else batch.take(np.flatnonzero(kept)))
        _write(job, waiting, outcome)
    except InputError as error:
        outcome.error = error
    return outcome


def _write(job: _Job, waiting: list[Batch], outcome: _Outcome) -> None:
    """Turn the waiting batches into a segment."""
    batch = joined(waiting) if sum(map(len, waiting)) else None
    waiting.clear()
    if batch is None:
        return
    if isinstance(batch.targets, Coded):
        outcome.labels.update(value_counts(batch.targets))
        check_class_count(job.name, len(outcome.labels))
    empty = job.match.columns.of_kind("empty")
    for column in empty:
        if column in batch.categories and any(values := batch.categories[column].values):
            outcome.first_values.setdefault(column, list(values[:_VALUES_TO_JUDGE]))
    categories = {column: coded for column, coded in batch.categories.items() if column not in empty}
    batch = replace(batch, categories=categories)
    outcome.segments.append(write_segment(job.store, batch, job.match.columns, job.data.holdout))


def _accepted(
    job: _Job, outcomes: list[_Outcome], notes: list[str], known_labels: Iterable[str], *, is_tail: bool
) -> Ingested:
    flawed = [outcome for outcome in outcomes if outcome.bad]
    offsets = job.reader.lines_before([outcome.start for outcome in flawed]) if flawed else []
    bad = [
        replace(row, line=row.line + lines)
        for each, lines in zip(flawed, offsets, strict=True)
        for row in each.bad
    ]
    if bad_rows.too_many(bad, job.data):
        raise bad_rows.refusal(job.name, job.reader.unit, bad, job.data)
    if outcomes and outcomes[-1].error:
        raise outcomes[-1].error
    segments = tuple(segment for outcome in outcomes for segment in outcome.segments)
    rows = sum(segment.train_rows + segment.holdout_rows for segment in segments)
    unlabelled = sum(outcome.unlabelled for outcome in outcomes)
    if not rows and not is_tail:
        if bad:
            raise bad_rows.refusal(job.name, job.reader.unit, [replace(bad[0], fatal=True)], job.data)
        raise InputError(f"{job.name} has no rows{' with a target' if unlabelled else ''}.")
    labels = sum((outcome.labels for outcome in outcomes), Counter[str]())
    if not job.match.columns.one_hot:
        check_labels(job.name, labels, known_labels, job.data)
    if unlabelled:
        notes.append(
            f"{job.name}: left out {unlabelled:,} {'row' if unlabelled == 1 else 'rows'} without a target."
        )
    key = bad_rows.set_aside(job.store, job.name, job.reader.unit, bad) if bad else None
    if key:
        notes.append(
            f"{job.name}: set aside {len(bad):,} bad {'row' if len(bad) == 1 else 'rows'} in {job.store.path(key)}."
        )
    return Ingested(
        job.match.columns, segments, rows, len(bad), unlabelled, tuple(notes), tuple(in_order(labels)), key
    )


def _discard(store: Store, outcomes: Iterable[_Outcome]) -> None:
    for outcome in outcomes:
        for segment in outcome.segments:
            store.delete(each.key for each in store.list(segment.name))
