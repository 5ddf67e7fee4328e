"""Ingesting one file: from how to read it to its segments, or to the reason why it is refused.

Every read of the file goes through the mapper, since the workers may see files that this process doesn't.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tidemill.config.data import DataConfig
from tidemill.errors import InputError
from tidemill.readers.blocks import BadRow, Kind, Part
from tidemill.readers.sources import Source
from tidemill.readers.spelling import Spelling
from tidemill.samples import bad_rows
from tidemill.samples.columns import Columns
from tidemill.samples.labels import check_labels, in_order
from tidemill.samples.parts import Job, Mapper, Outcome, discard, ingest_parts
from tidemill.samples.reading import plan_reading
from tidemill.samples.segments import Segment
from tidemill.store.objects import Store

__all__ = ["Ingested", "Mapper", "ingest_file"]


@dataclass(frozen=True)
class Ingested:
    """`columns` replaces those that were passed in. `rows` are those stored, the holdout included."""

    columns: Columns
    segments: tuple[Segment, ...]
    rows: int
    bad_rows: int
    unlabelled_rows: int
    notes: tuple[str, ...]
    labels: tuple[str, ...]
    bad_rows_key: str | None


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
    ((job, parts, notes),) = run("inspect", partial(_plan, data, columns, store, start), [source])
    outcomes = ingest_parts(job, parts, run)
    while kinds := _late_kinds(outcomes, data):
        discard(store, outcomes)
        job = replace(job, match=replace(job.match, columns=job.match.columns.with_kinds(kinds)))
        outcomes = ingest_parts(job, parts, run)

    segments = tuple(segment for outcome in outcomes for segment in outcome.segments)
    rows = sum(segment.train_rows + segment.holdout_rows for segment in segments)
    unlabelled = sum(outcome.unlabelled for outcome in outcomes)
    labels: Counter[str] = Counter()
    for outcome in outcomes:
        labels.update(outcome.labels)
    try:
        bad = _bad_rows(job, outcomes, run)
        if not rows and not start:
            lacking = " that can be read" if bad else " with a target" if unlabelled else ""
            raise InputError(f"{job.name} has no rows{lacking}.")
        if not job.match.columns.one_hot:
            check_labels(job.name, labels, known_labels, data)
    except InputError:
        discard(store, outcomes)
        raise

    if unlabelled:
        notes.append(f"{job.name}: left out {_rows(unlabelled)} without a target.")
    key = bad_rows.set_aside(store, job.name, job.reader.unit, bad) if bad else None
    if key:
        notes.append(f"{job.name}: set aside {_rows(len(bad))} that can't be read, in {store.path(key)}.")
    found = tuple(in_order(labels))
    return Ingested(job.match.columns, segments, rows, len(bad), unlabelled, tuple(notes), found, key)


def _plan(
    data: DataConfig, columns: Columns | None, store: Store, start: int, source: Source
) -> tuple[Job, list[Part], list[str]]:
    reading = plan_reading(source, data, columns, start)
    reader = reading.layout.reader
    return Job(source.name, reader, reading.match, data, store), reader.parts(start), list(reading.notes)


def _late_kinds(outcomes: Sequence[Outcome], data: DataConfig) -> dict[int, Kind]:
    """The kinds of the columns whose first values lay beyond the rows that were sampled."""
    spelling = Spelling(missing=data.missing)
    kinds = {
        column: spelling.kind(values)
        for outcome in reversed(outcomes)
        for column, values in outcome.first_values.items()
    }
    return {column: kind for column, kind in kinds.items() if kind != "empty"}


def _bad_rows(job: Job, outcomes: Sequence[Outcome], run: Mapper) -> list[BadRow]:
    """The rows to set aside, with their lines in the file. Raises whatever refuses the file."""
    flawed = [outcome for outcome in outcomes if outcome.bad]
    bad = []
    if flawed:
        (offsets,) = run("inspect", job.reader.lines_before, [[outcome.start for outcome in flawed]])
        for outcome, lines in zip(flawed, offsets, strict=True):
            bad += [replace(row, line=row.line + lines) for row in outcome.bad]
    if bad_rows.too_many(bad, job.data):
        raise bad_rows.refusal(job.name, job.reader.unit, bad, job.data)
    if outcomes and outcomes[-1].error:
        raise outcomes[-1].error
    return bad


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
