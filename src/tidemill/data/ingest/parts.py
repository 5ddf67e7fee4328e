"""Reading the parts of a file side by side, each into segments of its own.

A byte range of text can't know whether it begins inside a quoted field. It assumes that it doesn't, and
reports where its last row ended. If the next range began elsewhere, that one is read again from there.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tidemill.config.data import DataConfig
from tidemill.data.batches import Batch, batch_of, joined, value_counts
from tidemill.data.ingest.bad_rows import too_many
from tidemill.data.ingest.identifiers import Sketches, sketches_of
from tidemill.data.labels import aliases_of, check_class_count
from tidemill.data.matches import Match
from tidemill.data.segments.holdout import Holdout, Split
from tidemill.data.segments.identity import basis_of, hash_rows
from tidemill.data.segments.index import index_of
from tidemill.data.segments.segment import Segment, write_segment
from tidemill.errors import InputError
from tidemill.executor import Mapper
from tidemill.readers import limits
from tidemill.readers.blocks import BadRow, Coded, Part, Reader
from tidemill.store.names import delete_own
from tidemill.store.objects import Store

_VALUES_TO_JUDGE = 1000


@dataclass(frozen=True)
class Assignment:
    """All that a task needs to ingest a part of one file."""

    name: str
    reader: Reader
    match: Match
    data: DataConfig
    store: Store


@dataclass
class PartResult:
    """What came of one part. Its faults count only once it is known to have begun at the start of a row."""

    start: int
    stop: int
    segments: list[Segment] = field(default_factory=list)
    bad: list[BadRow] = field(default_factory=list)
    error: InputError | None = None
    unlabelled: int = 0
    labels: Counter[str] = field(default_factory=Counter)
    first_values: dict[int, list[str]] = field(default_factory=dict)  # of columns that had seemed empty
    sketches: list[Sketches] = field(default_factory=list)


def ingest_parts(assignment: Assignment, parts: Sequence[Part], run: Mapper) -> list[PartResult]:
    """What consecutive parts gave, as far as the first that gets the file refused."""
    results = run("ingest", partial(_align_and_ingest, assignment), parts) if parts else []

    def is_misaligned(index: int) -> bool:
        return index > 0 and results[index].start != results[index - 1].stop

    bad: list[BadRow] = []
    for index in range(len(parts)):
        if is_misaligned(index):
            misaligned = list(filter(is_misaligned, range(index, len(parts))))
            discard(assignment.store, [results[each] for each in misaligned])
            moved = [Part(results[each - 1].stop, parts[each].stop) for each in misaligned]
            for each, result in zip(
                misaligned, run("ingest", partial(_ingest, assignment), moved), strict=True
            ):
                results[each] = result
        bad += results[index].bad
        if results[index].error or too_many(bad, assignment.data):
            discard(assignment.store, results[index + 1 :])
            return results[: index + 1]
    return results


def discard(store: Store, results: Iterable[PartResult]) -> None:
    for result in results:
        for segment in result.segments:
            delete_own(store, segment.name)


def _align_and_ingest(assignment: Assignment, part: Part) -> PartResult:
    return _ingest(assignment, assignment.reader.align(part))


def _ingest(assignment: Assignment, part: Part) -> PartResult:
    result = PartResult(part.start, max(part))
    aliases, waiting = aliases_of(assignment.data), list[Batch]()
    try:
        for block in assignment.reader.read(part, assignment.match.request()):
            # The blocks of one stretch of text share their `stop`, and go into one segment if it has room.
            is_full = sum(each.numbers.size for each in waiting) > 2 * limits.BLOCK_VALUES
            if is_full or block.stop != result.stop:
                _write(assignment, waiting, result)
            result.stop = block.stop or result.stop
            result.bad += block.bad.values()
            if too_many(result.bad, assignment.data):
                del result.bad[assignment.data.max_bad_rows + 1 :]
                return result
            batch = batch_of(block, assignment.match, aliases)
            kept = batch.labelled()
            kept[list(block.bad)] = False
            result.unlabelled += len(batch) - int(np.count_nonzero(kept)) - len(block.bad)
            waiting.append(batch if kept.all() else batch.take(np.flatnonzero(kept)))
        _write(assignment, waiting, result)
    except InputError as error:
        result.error = error
    return result


def _write(assignment: Assignment, waiting: list[Batch], result: PartResult) -> None:
    """Turn the waiting batches into a segment, and forget them."""
    batch = joined(waiting) if sum(map(len, waiting)) else None
    waiting.clear()
    if batch is None:
        return
    if isinstance(batch.targets, Coded):
        result.labels.update(value_counts(batch.targets))
        check_class_count(assignment.name, len(result.labels))
    categories = dict(batch.categories)
    for column in assignment.match.columns.of_kind("empty"):
        if column in categories and any(values := categories.pop(column).values):
            result.first_values.setdefault(column, list(values[:_VALUES_TO_JUDGE]))
    batch = replace(batch, categories=categories)
    columns, basis = assignment.match.columns, basis_of(assignment.match)
    holdout = Holdout(Split.asked(assignment.data, columns), columns)
    hashes = hash_rows(batch, basis, columns)
    result.sketches.append(sketches_of(batch, hashes, columns))
    derived = index_of(hashes), holdout.of_batch(batch)
    result.segments.append(write_segment(assignment.store, batch, columns, basis, *derived))
