"""Reading the parts of a file side by side, each into segments of its own.

A byte range of text can't know whether it begins inside a quoted field. It assumes that it doesn't, and
reports where its last row ended. If the next range began elsewhere, that one is read again from there.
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
from tidemill.samples.bad_rows import too_many
from tidemill.samples.batches import Batch, batch_of, joined, value_counts
from tidemill.samples.labels import aliases_of, check_class_count
from tidemill.samples.matches import Match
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


@dataclass(frozen=True)
class Job:
    """All that a task needs to ingest a part of one file."""

    name: str
    reader: Reader
    match: Match
    data: DataConfig
    store: Store


@dataclass
class Outcome:
    """What came of one part. Its faults count only once it is known to have begun at the start of a row."""

    start: int
    stop: int
    segments: list[Segment] = field(default_factory=list)
    bad: list[BadRow] = field(default_factory=list)
    error: InputError | None = None
    unlabelled: int = 0
    labels: Counter[str] = field(default_factory=Counter)
    first_values: dict[int, list[str]] = field(default_factory=dict)  # of columns that had seemed empty


def ingest_parts(job: Job, parts: Sequence[Part], run: Mapper) -> list[Outcome]:
    """The outcomes of consecutive parts, as far as the first that dooms the file."""
    outcomes = run("ingest", partial(_align_and_ingest, job), parts) if parts else []

    def is_astray(index: int) -> bool:
        return index > 0 and outcomes[index].start != outcomes[index - 1].stop

    bad: list[BadRow] = []
    for index in range(len(parts)):
        if is_astray(index):
            astray = list(filter(is_astray, range(index, len(parts))))
            discard(job.store, [outcomes[each] for each in astray])
            moved = [Part(outcomes[each - 1].stop, parts[each].stop) for each in astray]
            for each, outcome in zip(astray, run("ingest", partial(_ingest, job), moved), strict=True):
                outcomes[each] = outcome
        bad += outcomes[index].bad
        if outcomes[index].error or too_many(bad, job.data):
            discard(job.store, outcomes[index + 1 :])
            return outcomes[: index + 1]
    return outcomes


def discard(store: Store, outcomes: Iterable[Outcome]) -> None:
    for outcome in outcomes:
        for segment in outcome.segments:
            store.delete(each.key for each in store.list(segment.name))


def _align_and_ingest(job: Job, part: Part) -> Outcome:
    return _ingest(job, job.reader.align(part))


def _ingest(job: Job, part: Part) -> Outcome:
    outcome = Outcome(part.start, max(part))
    aliases, waiting = aliases_of(job.data), list[Batch]()
    try:
        for block in job.reader.read(part, job.match.request()):
            # The blocks of one stretch of text share their `stop`, and go into one segment if it has room.
            is_full = sum(each.numbers.size for each in waiting) > 2 * limits.BLOCK_VALUES
            if is_full or block.stop != outcome.stop:
                _write(job, waiting, outcome)
            outcome.stop = block.stop or outcome.stop
            outcome.bad += block.bad.values()
            if too_many(outcome.bad, job.data):
                del outcome.bad[job.data.max_bad_rows + 1 :]
                return outcome
            batch = batch_of(block, job.match, aliases)
            kept = batch.labelled()
            kept[list(block.bad)] = False
            outcome.unlabelled += len(batch) - int(np.count_nonzero(kept)) - len(block.bad)
            waiting.append(batch if kept.all() else batch.take(np.flatnonzero(kept)))
        _write(job, waiting, outcome)
    except InputError as error:
        outcome.error = error
    return outcome


def _write(job: Job, waiting: list[Batch], outcome: Outcome) -> None:
    """Turn the waiting batches into a segment, and forget them."""
    batch = joined(waiting) if sum(map(len, waiting)) else None
    waiting.clear()
    if batch is None:
        return
    if isinstance(batch.targets, Coded):
        outcome.labels.update(value_counts(batch.targets))
        check_class_count(job.name, len(outcome.labels))
    categories = dict(batch.categories)
    for column in job.match.columns.of_kind("empty"):
        if column in categories and any(values := categories.pop(column).values):
            outcome.first_values.setdefault(column, list(values[:_VALUES_TO_JUDGE]))
    batch = replace(batch, categories=categories)
    outcome.segments.append(write_segment(job.store, batch, job.match.columns, job.data.holdout))
